"""As program.py, for the classes of release 0.1.0 that need torch."""

import json
from pathlib import Path

from torch.utils.data import DataLoader

from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

SOURCES = "shar:many", "tar:many-tars/", "shar:many::set"
OPTIONS = {
    "stored order": {},
    "shuffled": {"shuffle": True},
    "small buffer": {"shuffle": True, "seed": 7, "buffer_size": 6},
    "shards only": {"shuffle": True, "seed": 7, "buffer_size": 1},
    "even rank": {"shuffle": True, "rank": 2, "world_size": 3},
    "uneven rank": {"shuffle": True, "rank": 2, "world_size": 3, "even": False},
    "dropping rank": {"shuffle": True, "rank": 0, "world_size": 3, "drop_last": True},
}


def keys(items):
    return " ".join(f"[{keys(item)}]" if isinstance(item, list) else item["__key__"] for item in items)


def datasets():
    for source in SOURCES:
        for label, options in OPTIONS.items():
            yield f"{source}, {label}", SampleDataset(rspecifier=source, fields=["features"], **options)
        shuffled = SampleDataset(source, ["features"], True, 3)
        yield f"{source}, batches", DurationBatches(shuffled, max_duration=0.2)
        field = "features.npy" if source.startswith("tar") else "features"
        options = {"boundaries": [0.05, 0.1], "duration": field, "frame_shift": 0.02}
        yield (
            f"{source}, buckets",
            DurationBatches(dataset=SampleDataset(source, ["features"]), max_duration=0.5, **options),
        )


def orders():
    for label, dataset in datasets():
        for epoch in 0, 2:
            dataset.set_epoch(epoch=epoch)
            yield f"{label}, epoch {epoch}", keys(dataset)
    yield "workers", keys(DataLoader(SampleDataset("shar:many", shuffle=True), batch_size=None, num_workers=2))


def stored_states():
    states = json.loads(Path("states.json").read_text())
    for label, dataset in datasets():
        dataset.load_state_dict(state=states[label])
        yield label, [dataset.epoch, keys(dataset)]


def batches():
    dataset = SampleDataset("shar:set", ["features", "text", "recording"])
    batch = pad_collate(samples=list(dataset)[:2], padding={"features": -1})
    yield "padded", {name: value.numpy() if hasattr(value, "numpy") else value for name, value in batch.items()}
    yield "bytes", list(SampleDataset("tar:texts/", decode=False))
    yield "decoders", list(SampleDataset("tar:texts/", decoders={"txt": len}, map_fn=lambda sample: sample["txt"]))
    yield "layout", list(SampleDataset("tar:layout.tar", member_fn=lambda name: (Path(name).stem, name.split("/")[0])))
    yield "own duration", keys(DurationBatches(dataset, 2, duration=lambda sample: 1))


PARTS = [orders, stored_states, batches]
