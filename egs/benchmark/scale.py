"""The rows that show growth: one job on tiny items, at two sizes. Each runs in the folder of its size."""

from __future__ import annotations

import atexit
import os
import shutil
from collections.abc import Callable
from functools import cache

from measure import Result, agree, digest, ours, reading, remove, run, script
from rows import seconds

SIZES = (100_000, 1_000_000)
MOST_GROWTH = 13  # Ten times the keys, and some noise.


@cache
def _features(folder: str) -> str:
    return digest("native_table", "Matrix", f"ark:{folder}/data/feats.ark")


def check_features(found: str) -> None:
    agree(found, _features(os.getcwd()))


def check_vectors(found: str) -> None:
    agree(found, digest("native_table", "Vector", "ark:unordered.ark"))


def read_once(*reader: str) -> Result:
    return reading("--untimed", *reader)


def pack(line: str = "shar-pack data out/set") -> Result:
    result = run(ours(line))
    check_features(digest("ours_table", "Matrix", "shar:out/set"))
    return result


@cache
def _packed(folder: str) -> str:
    """One set for all the rows of this run."""
    path = f"{folder}/packed"
    remove(path)
    atexit.register(remove, path)
    run(ours("copy-feats scp:data/feats.scp shar:packed/"))
    return path


def make_set() -> None:
    shutil.copytree(_packed(os.getcwd()), "out/set")


def read_in_order() -> Result:
    make_set()
    result = read_once("ours_table", "Matrix", "shar:out/set")
    check_features(result.output)
    return result


def read_one_tar() -> Result:
    run(ours("copy-feats scp:data/feats.scp tar:out/one.tar"))
    result = read_once("ours_table", "Matrix", "tar:out/one.tar")
    check_features(result.output)
    return result


def add_field() -> Result:
    make_set()
    result = run(ours("copy-vector ark:unordered.ark shar:out/set/"))
    check_vectors(digest("ours_table", "Vector", "shar:out/set"))
    return result


def join() -> Result:
    run(ours("copy-feats scp:data/feats.scp tar:out/base/"))
    run(ours("copy-vector ark:unordered.ark tar,field=vector:out/extra/"))
    result = read_once("ours_second_field", "tar:out/base/,out/extra/", "vector.npy")
    check_vectors(result.output)
    return result


def one_key() -> Result:
    """The whole process counts here, imports included."""
    make_set()
    result = run(script("readers.py", "--untimed", "ours_look_ups", "shar:out/set", "middle.scp"))
    agree(result.output.split('"')[1], digest("native_table", "Matrix", "scp:middle.scp"))
    return result


# A job, and the most megabytes or seconds that it may take at the larger size.
JOBS: dict[str, tuple[Callable[[], Result], float, str]] = {
    "`shar-pack`": (pack, 400, "MB"),
    "`copy-feats scp: shar:`": (lambda: pack("copy-feats scp:data/feats.scp shar:out/set/"), 400, "MB"),
    "reading in order": (read_in_order, 150, "MB"),
    "reading one huge tar in order": (read_one_tar, 150, "MB"),
    "adding an unordered field": (add_field, 400, "MB"),
    "joining an unordered folder": (join, 400, "MB"),
    "starting Python, opening and fetching one key": (one_key, 0.5, "s"),
}


def columns(sizes: list[int]) -> list[str]:
    return [*(f"{size:,} keys" for size in sizes), "Growth", *(f"MB at {size:,}" for size in sizes), "Target", "Met"]


def cells(small: Result, large: Result, most: float, unit: str) -> list[str]:
    growth = large.seconds / small.seconds
    met = growth <= MOST_GROWTH and (large.megabytes if unit == "MB" else large.seconds) < most
    return [
        *(seconds(small.seconds), seconds(large.seconds), f"{growth:.1f}x"),
        *(f"{small.megabytes:.0f}", f"{large.megabytes:.0f}", f"under {most:g} {unit}", "yes" if met else "**no**"),
    ]
