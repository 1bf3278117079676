"""Trains a tiny CTC model of letters on a blend of corpora, and goes on from its checkpoint if there is one."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from kaldi_shar.features import fbank
from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

LETTERS = "_ abcdefghijklmnopqrstuvwxyz"  # The first is CTC's blank.
MEL_BINS = 23


def prepare(sample: dict[str, Any]) -> dict[str, Any]:
    features = fbank(sample["recording"], key=sample["__key__"], num_mel_bins=MEL_BINS)
    return {
        "__key__": sample["__key__"],
        "features": (features - features.mean(0)) / features.std(0),
        "letters": [LETTERS.index(letter) for letter in sample["text"]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("corpora", nargs="+", metavar="RSPECIFIER=WEIGHT")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--stop-after", type=int, metavar="STEP")
    options = parser.parse_args()

    pairs = (corpus.rsplit("=", 1) for corpus in options.corpora)
    blend = {rspecifier: float(weight) for rspecifier, weight in pairs}
    dataset = SampleDataset(blend, fields=["recording", "text"], shuffle="global", map_fn=prepare)
    batches = DurationBatches(dataset, max_duration=2.8)
    loader = DataLoader(batches, batch_size=None, collate_fn=pad_collate)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(MEL_BINS, 32), torch.nn.Tanh(), torch.nn.Linear(32, len(LETTERS)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    parts = {"model": model, "optimizer": optimizer, "data": batches}
    step = 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, weights_only=True)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(batches.epoch, options.epochs):
        batches.set_epoch(epoch)
        for batch in loader:
            scores = model(batch["features"]).log_softmax(2).transpose(0, 1)
            loss = torch.nn.functional.ctc_loss(scores, batch["letters"], batch["features_lens"], batch["letters_lens"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            print(f"epoch {epoch} step {step} loss {loss.item():.4f} keys {' '.join(batch['__key__'])}")

            partial = options.checkpoint.with_suffix(".partial")
            torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, partial)
            partial.replace(options.checkpoint)
            if step == options.stop_after:
                return


if __name__ == "__main__":
    main()
