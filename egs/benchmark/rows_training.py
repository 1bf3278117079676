"""Samples a second into padded batches with two DataLoader workers, beside Lhotse's loader and at a million keys.

Run as a script, this file makes a set or times one loader. The million keys are in 1,000 shards, and take 2 GB while
these rows run.
"""

from __future__ import annotations

import atexit
import json
import os
import resource
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import rows_lookup
from measure import Failure, Result, agree, in_turn, kept, ours, remove, run, script
from rows import verdict

WORKERS, MAX_DURATION, EPOCHS = 2, 200, 2
SAMPLES, BATCH_SIZE = 100_000, 100  # Of a timed run over many shards.
MOST_SECONDS, MOST_MEGABYTES = 10, 400


def our_loader(folder: str, field: str, sounds: str) -> tuple[Any, Iterable[Any]]:
    from torch.utils.data import DataLoader

    from kaldi_shar.torch import DurationBatches, SampleDataset, k2_collate
    from kaldi_shar.transforms import Fbank, MixNoise, Reverberate, SpecAugment

    transforms = [Fbank(preset="lhotse")] if field == "recording" else []
    if sounds:
        rooms = [Reverberate(f"audio:{sounds}/rooms")] if transforms else []
        transforms = [*rooms, MixNoise(f"shar:{sounds}/set"), *transforms, SpecAugment()]
    dataset = SampleDataset(f"shar:{folder}", [field, "text"], shuffle="global", transforms=transforms)
    batches = DurationBatches(dataset, MAX_DURATION)
    return batches, DataLoader(batches, None, num_workers=WORKERS, collate_fn=k2_collate)


def lhotse_loader(folder: str, field: str, sounds: str) -> tuple[Any, Iterable[Any]]:
    """As Lhotse's Shar tutorial has it: each worker samples from its own shards."""
    from lhotse import CutSet, Fbank
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures
    from lhotse.dataset.iterable_dataset import IterableDatasetWrapper
    from torch.utils.data import DataLoader

    files = {name: sorted(map(str, Path(folder).glob(f"{name}.*"))) for name in ("cuts", field)}
    cuts = CutSet.from_shar(files, shuffle_shards=True, split_for_dataloading=True)
    cuts = cuts.map(partial(_mixable, field)) if sounds else cuts
    sampler = DynamicBucketingSampler(cuts, max_duration=MAX_DURATION, shuffle=True, duration_bins=_bins(files))
    options = {"input_strategy": OnTheFlyFeatures(Fbank())} if field == "recording" else {}
    options |= _lhotse_transforms(field, sounds) if sounds else {}
    wrapper = IterableDatasetWrapper(K2SpeechRecognitionDataset(**options), sampler)
    return wrapper, DataLoader(wrapper, None, num_workers=WORKERS)


def _mixable(field: str, cut: Any) -> Any:
    """Lhotse mixes only features whose extractor it knows, and a data directory does not name one."""
    cut.features = None if field == "recording" else replace(cut.features, type="kaldi-fbank")
    return cut


def _lhotse_transforms(field: str, sounds: str) -> dict[str, Any]:
    """With icefall's settings, except that noise does not lengthen an item."""
    from lhotse import CutSet, RecordingSet
    from lhotse.dataset import CutMix, ReverbWithImpulseResponse, SpecAugment

    cuts = CutSet.from_file(f"{sounds}/cuts.jsonl").with_features_path_prefix(sounds).with_recording_path_prefix(sounds)
    noise = CutMix(cuts.to_eager(), (10, 20), 0.5, pad_to_longest=False)
    rooms = ReverbWithImpulseResponse(list(RecordingSet.from_dir(f"{sounds}/rooms", "*.wav")), p=0.5)
    return {"cut_transforms": [rooms, noise] if field == "recording" else [noise], "input_transforms": [SpecAugment()]}


def make_sounds(folder: str) -> None:
    """100 noises of 10 s with their features, as icefall prepares MUSAN, and 20 impulse responses of half a second."""
    import numpy as np
    import soundfile
    from lhotse import CutSet, Fbank, NumpyFilesWriter, RecordingSet

    os.mkdir(folder)
    os.chdir(folder)
    rng = np.random.default_rng(0)
    for name, count, envelope in ("noise", 100, np.ones(160_000)), ("rooms", 20, np.exp(-np.arange(8000) / 1000)):
        os.mkdir(name)
        for number in range(count):
            soundfile.write(f"{name}/{number}.wav", envelope * rng.normal(0, 0.1, len(envelope)), 16000)
    cuts = CutSet.from_manifests(RecordingSet.from_dir("noise", "*.wav"))
    cuts.compute_and_store_features(Fbank(), "features", storage_type=NumpyFilesWriter).to_file("cuts.jsonl")
    run(ours("shar-pack --audio=wav noise set"))
    run(ours("compute-fbank-feats --preset=lhotse shar:set shar:set"))


def _bins(files: dict[str, list[str]]) -> list[float]:
    """Worked out before the clock starts, from the cuts alone."""
    from lhotse import CutSet
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    cuts = list(CutSet.from_files(files["cuts"]))
    return list(estimate_duration_buckets(cuts, num_buckets=min(10, len(cuts))))


def epochs(who: str, folder: str, field: str, sounds: str = "") -> None:
    """Print the seconds, the share of padding, and the texts that came."""
    dataset, loader = {"ours": our_loader, "lhotse": lhotse_loader}[who](folder, field, sounds)
    frames, padded, texts = 0, 0, []
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        dataset.set_epoch(epoch)
        for batch in loader:
            inputs, lengths, text = batch["inputs"], *map(batch["supervisions"].get, ("num_frames", "text"))
            frames, padded = frames + int(lengths.sum()), padded + inputs.shape[0] * inputs.shape[1]
            texts += text
    print(json.dumps([time.perf_counter() - start, 1 - frames / padded, sorted(texts)]))


def make(folder: str, shards: str) -> None:
    rows_lookup.make(folder, shards, write_model_shard)


def write_model_shard(folder: str) -> None:
    import numpy as np

    import kaldi_shar

    frames = np.random.default_rng(0).integers(5, 90, rows_lookup.ITEMS)
    with kaldi_shar.SampleWriter(f"shar,shard-size={rows_lookup.ITEMS}:{folder}/") as writer:
        for item, count in enumerate(frames):
            features = np.full((count, 1), item, "f4")
            writer.write({"__key__": rows_lookup.key_of(0, item), "features": features, "text": f"utterance {item}"})


def many_shards(folder: str, way: str) -> None:
    """Print the seconds for one sample or, for planned batches, until the first. Then the MB that torch alone takes."""
    from torch.utils.data import DataLoader

    torch_alone = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    start = time.perf_counter()
    from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

    dataset = SampleDataset(f"shar:{folder}", ["features", "text"], way != "stored" and "global", batch_size=BATCH_SIZE)
    loader = partial(DataLoader, num_workers=WORKERS, collate_fn=pad_collate)
    batches = iter(loader(DurationBatches(dataset, 60), None) if way == "planned" else loader(dataset, BATCH_SIZE))
    next(batches)
    first, count = time.perf_counter(), 0
    for batch in islice(batches, SAMPLES // BATCH_SIZE):
        count += len(batch["__key__"])
        if batch["features"][:, 0, 0].tolist() != [int(key[1:4]) for key in batch["__key__"]]:
            sys.exit("a key came with the features of another")
    seconds = first - start if way == "planned" else (time.perf_counter() - first) / count
    print(json.dumps([seconds, torch_alone]))


def _timed(*arguments: object) -> Result:
    result = run(script("rows_training.py", *arguments))
    result.seconds = json.loads(result.output)[0]
    return result


def beside_lhotse(field: str, target: float, augments: bool = False) -> list[str]:
    shard_size = max(1, len(Path("data/text").read_text().splitlines()) // 8)
    line = f"shar-pack --audio=flac --features=numpy --shard-size={shard_size} data"
    folder = kept("training", lambda folder: run(ours(f"{line} {folder}")))
    sounds = [kept("sounds", lambda folder: run(script("rows_training.py", "make_sounds", folder)))] if augments else []
    theirs, mine = in_turn(*(partial(_timed, "epochs", who, folder, field, *sounds) for who in ("lhotse", "ours")))
    (_, their_padding, their_texts), (_, my_padding, texts) = (json.loads(one.output) for one in (theirs, mine))
    agree(hash(tuple(their_texts)), hash(tuple(texts)))
    ratio = theirs.seconds / mine.seconds
    rates = [f"{len(texts) / one.seconds:.0f}/s" for one in (theirs, mine)]
    memory = [f"{one.megabytes:.0f}" for one in (theirs, mine)]
    outputs = f"same utterances; padding {their_padding:.1%} and {my_padding:.1%}"
    return ["Lhotse", *rates, f"{ratio:.2f}x", *verdict(f"{target}x", ratio >= target), "", *memory, outputs]


@cache
def _many_shards() -> tuple[str, int]:
    fraction = float(Path.cwd().name.partition("-")[2])  # The corpus folder is named for its share of the full size.
    if fraction > 1:
        raise Failure(f"the keys of this row have room for {rows_lookup.MANY} shards; use a fraction of at most 1")
    folder, shards = os.path.abspath("training-shards"), max(1, round(rows_lookup.MANY * fraction))
    remove(folder)
    atexit.register(remove, folder)
    run(script("rows_training.py", "make", folder, shards))
    run(ours(f"shar-index {folder}"))
    return folder, shards


def _beyond_torch(result: Result) -> float:
    return float(result.megabytes - json.loads(result.output)[1])


def global_shuffle() -> list[str]:
    folder, shards = _many_shards()
    results = in_turn(*(partial(_timed, "many_shards", folder, way) for way in ("stored", "global")))
    ratio = results[0].seconds / results[1].seconds
    rates = [f"{1 / one.seconds:.0f}/s" for one in results]
    memory = [f"{_beyond_torch(one):.0f}" for one in results]
    outputs = f"{shards} shards, checked; MB beyond torch"
    return ["in order", *rates, f"{ratio:.2f}x", *verdict("0.33x", ratio >= 1 / 3), "", *memory, outputs]


def first_batch() -> list[str]:
    folder, shards = _many_shards()
    (mine,) = in_turn(partial(_timed, "many_shards", folder, "planned"))
    megabytes = _beyond_torch(mine)
    met = verdict(
        f"{MOST_SECONDS} s, {MOST_MEGABYTES} MB", mine.seconds <= MOST_SECONDS and megabytes <= MOST_MEGABYTES
    )
    outputs = f"{shards * rows_lookup.ITEMS:,} keys, checked; MB beyond torch"
    return ["", "", f"{mine.seconds:.1f} s", "", *met, "", "", f"{megabytes:.0f}", outputs]


TABLES = {
    "Training": {
        "planned batches of stored features": partial(beside_lhotse, "features", 4),
        "planned batches of FLAC, with fbank on the fly": partial(beside_lhotse, "recording", 2.5),
        "stored features, noise and SpecAugment": partial(beside_lhotse, "features", 4, True),
        "FLAC, reverberation, noise, fbank and SpecAugment": partial(beside_lhotse, "recording", 3, True),
        '`shuffle="global"` over many shards': global_shuffle,
        "the first planned batch of many keys": first_batch,
    }
}

if __name__ == "__main__":
    jobs = {"make": make, "make_sounds": make_sounds, "epochs": epochs, "many_shards": many_shards}
    jobs[sys.argv[1]](*sys.argv[2:])
