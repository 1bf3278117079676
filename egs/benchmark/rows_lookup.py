"""The cost of one item in a Shar set of 1,000 shards, beside that in one of 16 shards.

A shard has 1,000 items, with three fields in tars and three in JSONL files. The large set takes 6 GB while these
rows run. Run as a script, this file makes a set or times one way of reading it, with at most 256 open files.
"""

from __future__ import annotations

import atexit
import gzip
import json
import os
import random
import resource
import struct
import sys
import time
import zlib
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path

from measure import Failure, Result, in_turn, ours, remove, run, script

ITEMS, FEW, MANY = 1000, 16, 1000
LOOK_UPS = 10_000
MOST_GROWTH, MOST_MEGABYTES = 3, 400


def shard_mark(shard: int) -> str:
    """The end of each key in a shard. Its digits always have the same sum, as a tar header's checksum needs."""
    return f"-shard{shard:03d}{999 - shard:03d}"


def key_of(shard: int, item: int) -> str:
    """Sorted, these keys go from shard to shard."""
    return f"u{item:03d}{shard_mark(shard)}"


def write_model_shard(folder: str) -> None:
    import numpy as np

    import kaldi_shar

    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2000)]
    with kaldi_shar.SampleWriter(f"shar,shard-size={ITEMS}:{folder}/") as writer:
        for item in range(ITEMS):
            frames = rng.randint(5, 20)
            arrays = {"features": np.full((frames, 4), item, "f4"), "ali": np.arange(frames), "xvector": np.ones(8)}
            values = {"lang": rng.choice(words[:9]), "score": rng.random(), "source": key_of(0, item)}
            writer.write({"__key__": key_of(0, item), "text": " ".join(rng.sample(words, 12)), **arrays, **values})


def with_new_crcs(tar: bytes) -> bytes:
    from kaldi_shar.streams.tar import footer

    start = int.from_bytes(tar[-20:-12], "little")
    count = int.from_bytes(tar[start + 12 : start + 16], "little")
    places = struct.unpack_from(f"<{2 * count}Q", tar, start + 24)
    offsets, sizes = places[:count], places[count:]
    names = tar[start + 24 + 20 * count : -20].rstrip(b"\0").decode().split("\0")
    crcs = [zlib.crc32(tar[offset : offset + size]) for offset, size in zip(offsets, sizes, strict=True)]
    return tar[:start] + footer.build(footer.Listing(names, offsets, sizes, crcs), start)


def make(folder: str, shards: str, write_model: Callable[[str], None] = write_model_shard) -> None:
    """Copy one shard under other keys, which takes a small part of the time that encoding every item would."""
    from kaldi_shar.streams.output import Output
    from kaldi_shar.streams.zipped_lines import ZippedLines

    write_model(folder)
    for model in sorted(Path(folder).glob("*.000000.*")):
        content = model.read_bytes() if model.suffix == ".tar" else gzip.decompress(model.read_bytes())
        for shard in range(1, int(shards)):
            path = model.with_name(model.name.replace("000000", f"{shard:06d}"))
            data = content.replace(shard_mark(0).encode(), shard_mark(shard).encode())
            if model.suffix == ".tar":
                path.write_bytes(with_new_crcs(data))
                continue
            with ZippedLines(Output(str(path), os.open(path, os.O_WRONLY | os.O_CREAT, 0o644))) as output:
                for line in data.splitlines(keepends=True):
                    output.write(line)


def read(folder: str, shards: str, way: str) -> None:
    """Print the seconds that one item takes. Each is checked against its key."""
    import kaldi_shar

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    rng = random.Random(0)
    keys = [key_of(rng.randrange(int(shards)), rng.randrange(ITEMS)) for _ in range(2 * LOOK_UPS)]
    if way == "sorted":
        keys = sorted(
            key_of(shard, item) for shard in range(int(shards)) for item in range(min(ITEMS, 16_000 // int(shards)))
        )
        samples = iter(kaldi_shar.SampleReader(f"shar,s:{folder}/"))
    else:
        samples = map(kaldi_shar.SampleReader(f"shar:{folder}/").__getitem__, keys)
    pairs = zip(keys, samples, strict=False)
    times = []
    for count in (len(keys) // 2, len(keys) - len(keys) // 2):
        start = time.perf_counter()
        for key, sample in islice(pairs, count):
            if (sample["source"], sample["features"][0, 0]) != (key, int(key[1:4])):
                sys.exit(f"{key} gave the sample {sample['source']}")
        times.append((time.perf_counter() - start) / count)
    print(json.dumps(times[0] if way == "first" else times[1]))


@cache
def _set_of(shards: int) -> str:
    folder = os.path.abspath(f"shards-{shards}")
    remove(folder)
    atexit.register(remove, folder)
    run(script("rows_lookup.py", "make", folder, shards))
    run(ours(f"shar-index {folder}"))
    return folder


def _timed(shards: int, way: str) -> Result:
    result = run(script("rows_lookup.py", "read", _set_of(shards), shards, way))
    result.seconds = json.loads(result.output)
    return result


def growth(way: str, has_target: bool = True) -> list[str]:
    fraction = float(Path.cwd().name.partition("-")[2])  # The corpus folder is named for its share of the full size.
    if fraction > 1:
        raise Failure(f"the keys of this row have room for {MANY} shards; use a fraction of at most 1")
    sizes = [max(1, round(shards * fraction)) for shards in (FEW, MANY)]
    few, many = in_turn(*(partial(_timed, shards, way) for shards in sizes))
    met = many.seconds <= MOST_GROWTH * few.seconds and many.megabytes <= MOST_MEGABYTES
    verdict = [f"{1 / MOST_GROWTH:.2f}x, {MOST_MEGABYTES} MB", "yes" if met else "**no**"] if has_target else ["", ""]
    times = [f"{few.seconds * 1e6:.0f} µs", f"{many.seconds * 1e6:.0f} µs", f"{few.seconds / many.seconds:.2f}x"]
    return [f"{sizes[0]} shards", *times, *verdict, "", f"{few.megabytes:.0f}", f"{many.megabytes:.0f}", "checked"]


TABLES = {
    "One item of many shards": {
        "a random look-up of six fields": partial(growth, "random"),
        "the same, with the first use of each file": partial(growth, "first", has_target=False),
        "`shar,s:`, where the keys go from shard to shard": partial(growth, "sorted"),
    }
}

if __name__ == "__main__":
    {"make": make, "read": read}[sys.argv[1]](*sys.argv[2:])
