"""The same programs under kaldiio and under `kaldi_shar.kaldiio`.

Usage, for one side: rows_kaldiio.py MODULE PROGRAM ARGUMENT...    Prints the seconds taken and a digest of the result.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measure import Result, agree, in_turn, remove, run, script
from rows import Rows, cells, reader

Pairs = Iterator[tuple[str, Any]]
OUT = "out/kaldiio"


def load_ark(kaldiio: Any, path: str) -> Pairs:
    yield from kaldiio.load_ark(path)


def load_file_object(kaldiio: Any, path: str) -> Pairs:
    with open(path, "rb") as file:
        yield from kaldiio.load_ark(file)


def read_helper(kaldiio: Any, rspecifier: str, segments: str | None = None) -> Pairs:
    with kaldiio.ReadHelper(rspecifier, segments=segments) as table:
        yield from table


def load_scp(kaldiio: Any, path: str) -> Pairs:
    table = kaldiio.load_scp(path)
    for key in random.Random(0).sample(list(table), len(table)):
        yield key, table[key]


def load_mat(kaldiio: Any, path: str) -> Pairs:
    for key, rxfilename in map(str.split, Path(path).read_text().splitlines()):
        yield key, kaldiio.load_mat(rxfilename)


def write_helper(kaldiio: Any, values: dict[str, Any], options: str = "ark,scp", method: str = "") -> None:
    with kaldiio.WriteHelper(f"{options}:{OUT}/a.ark,{OUT}/a.scp", int(method) if method else None) as writer:
        for key, value in values.items():
            writer(key, value)


def save_ark(kaldiio: Any, values: dict[str, Any], function: str | None = None) -> None:
    kaldiio.save_ark(f"{OUT}/a.ark", values, scp=f"{OUT}/a.scp", write_function=function)


def save_to_file_objects(kaldiio: Any, values: dict[str, Any]) -> None:
    with open(f"{OUT}/a.ark", "wb") as ark, open(f"{OUT}/a.scp", "w") as scp:
        for key, value in values.items():
            kaldiio.save_ark(ark, {key: value}, scp=scp)


def save_mat(kaldiio: Any, values: dict[str, Any]) -> None:
    for key, value in values.items():
        kaldiio.save_mat(f"{OUT}/{key}.mat", value)


def second_run(job: Callable[[], object]) -> float:
    """The seconds that a job takes once a first run has paid for the imports."""
    for _ in range(2):
        remove(OUT)
        os.mkdir(OUT)
        start = time.perf_counter()
        job()
    return time.perf_counter() - start


def measure_one(module: str, name: str, source: str, *arguments: str) -> tuple[float, int]:
    kaldiio, program, crc = importlib.import_module(module), globals()[name], 0
    if name.startswith(("save", "write")):
        values = dict(read_helper(importlib.import_module("kaldiio"), source))
        seconds = second_run(partial(program, kaldiio, values, *arguments))
        for path in sorted(Path(OUT).iterdir()):
            crc = zlib.crc32(path.read_bytes(), crc)
        return seconds, crc
    seconds = second_run(lambda: deque(program(kaldiio, source, *arguments), maxlen=0))
    for key, value in program(kaldiio, source, *arguments):
        rate, array = value if isinstance(value, tuple) else (None, value)
        crc = zlib.crc32(f"{key} {rate} {array.dtype} {array.shape}".encode() + array.tobytes(), crc)
    return seconds, crc


def side(*arguments: str) -> Result:
    result = run(script("rows_kaldiio.py", *arguments))
    result.seconds, result.output = json.loads(result.output)
    return result


def both(files: str, program: Callable[..., object], *arguments: str) -> Callable[[], list[str]]:
    """A row. Its floor is a bare read of `files`."""

    def row() -> list[str]:
        sides = [partial(side, module, program.__name__, *arguments) for module in ("kaldiio", "kaldi_shar.kaldiio")]
        floor, theirs, mine = in_turn(reader("bare", files), *sides)
        agree(mine.output, theirs.output)
        writes = program.__name__.startswith(("save", "write"))
        return cells("kaldiio", theirs, mine, 0.8, floor, "same bytes" if writes else "same values")

    return row


ROWS: Rows = {
    "`load_ark`: matrices": both("feats.ark", load_ark, "feats.ark"),
    "`load_ark`: compressed": both("compressed.ark", load_ark, "compressed.ark"),
    "`load_ark`: text": both("tenth.txt", load_ark, "tenth.txt"),
    "`load_ark`: x-vectors": both("xvector.ark", load_ark, "xvector.ark"),
    "`load_ark`: x-vectors, file object": both("xvector.ark", load_file_object, "xvector.ark"),
    "`ReadHelper`: 200 alignments": both("ali.scp", read_helper, "scp:head -n 200 ali.scp |"),
    "`ReadHelper`: feats.scp": both("feats.ark", read_helper, "scp:data/feats.scp"),
    "`ReadHelper`: wav.scp": both("wav/*", read_helper, "scp:data/wav.scp"),
    "`ReadHelper`: segments": both("wav/*", read_helper, "scp:data/wav.scp", "segments"),
    "`load_scp`: matrices, shuffled": both("feats.ark", load_scp, "data/feats.scp"),
    "`load_scp`: x-vectors, shuffled": both("xvector.ark", load_scp, "xvector.scp"),
    "`load_mat`: matrices": both("feats.ark", load_mat, "data/feats.scp"),
    "`load_mat`: x-vectors": both("xvector.ark", load_mat, "xvector.scp"),
    "`WriteHelper`: matrices": both("quarter.ark", write_helper, "ark:quarter.ark"),
    "`WriteHelper`: compressed": both("quarter.ark", write_helper, "ark:quarter.ark", "ark,scp", "2"),
    "`WriteHelper`: text": both("cmvn.ark", write_helper, "ark:cmvn.ark", "ark,scp,t"),
    "`WriteHelper`: x-vectors": both("xvector.ark", write_helper, "ark:xvector.ark"),
    "`save_ark`: waves": both("wav/*", save_ark, "scp:data/wav.scp"),
    "`save_ark`: numpy": both("quarter.ark", save_ark, "ark:quarter.ark", "numpy"),
    "`save_ark`: x-vectors, file objects": both("xvector.ark", save_to_file_objects, "ark:xvector.ark"),
    "`save_mat`: matrices": both("quarter.ark", save_mat, "ark:quarter.ark"),
}
TABLES = {"kaldiio's calls": ROWS}

if __name__ == "__main__":
    print(json.dumps(measure_one(*sys.argv[1:])))
