"""Appending, removing and undoing in a large Shar set, beside a full copy of it and beside making its index.

The items are tiny, which is the hard case: the copy has next to no payloads to move. A speaker has 100 items in a row.
Run as a script, this file makes a set (make FOLDER SHARDS) or the items to append (newcomers FOLDER).
"""

from __future__ import annotations

import os
import random
import shutil
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import rows_lookup
from measure import Failure, Result, afresh, agree, in_turn, kept, ours, remove, run, script
from rows import seconds, verdict
from rows_lookup import ITEMS, key_of, shard_mark

USUAL, LARGE = 200, 1000  # Shards of 1,000 items.
SPEAKER_ITEMS, LEAST_GAIN = 100, 10


def write_shard(folder: str, prefix: str = "") -> None:
    import numpy as np

    import kaldi_shar

    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2000)]
    with kaldi_shar.SampleWriter(f"shar,shard-size={ITEMS}:{folder}/") as writer:
        for item in range(ITEMS):
            labels = {"text": " ".join(rng.sample(words, 12)), "speaker": f"s{item // SPEAKER_ITEMS}{shard_mark(0)}"}
            values = {"features": np.full((rng.randint(5, 20), 4), item, "f4"), "score": rng.random()}
            writer[prefix + key_of(0, item)] = labels | values


def _indexed(folder: str, shards: int) -> None:
    run(script("rows_upkeep.py", "make", folder, shards))
    run(ours(f"shar-index {folder}"))


def set_of(shards: int) -> str:
    return kept(f"upkeep-{shards}", partial(_indexed, shards=shards))


def fresh(shards: int) -> None:
    """A set to change. Hard links will do, since no writer changes a file in place."""
    remove("changed")
    shutil.copytree(set_of(shards), "changed", copy_function=os.link)
    os.sync()


def _count() -> int:
    import kaldi_shar

    with kaldi_shar.SampleReader("shar:changed/", []) as reader:
        return len(reader)


def append(shards: int) -> Result:
    new = kept("upkeep-new", lambda path: run(script("rows_upkeep.py", "newcomers", path)))
    fresh(shards)
    result = run(ours(f"shar-copy --append shar:{new}/ shar:changed/"))
    agree(_count(), (shards + 1) * ITEMS)
    return result


def _removal(shards: int, option: str) -> Result:
    fresh(shards)
    result = run([*ours("shar-remove"), option, "changed"])
    agree(_count(), shards * ITEMS - SPEAKER_ITEMS)
    return result


def remove_speaker(shards: int) -> Result:
    return _removal(shards, f"--where=speaker == 's0{shard_mark(shards // 2)}'")


def remove_keys(shards: int) -> Result:
    Path("withdrawn").write_text("".join(f"{key_of(shards // 2, item)}\n" for item in range(SPEAKER_ITEMS)))
    return _removal(shards, "--keys=withdrawn")


def undo(shards: int) -> Result:
    fresh(shards)
    Path("correction").write_text(f"{key_of(shards // 2, 0)} a better transcript\n")
    run(ours("copy-text ark:correction shar:changed/"))
    name = f"cuts.{shards // 2:06d}.jsonl.gz"
    original, changed = Path(set_of(shards), name), Path("changed", name)
    if changed.read_bytes() == original.read_bytes():
        raise Failure("the correction changed nothing")
    result = run(ours("shar-undo changed"))
    agree(changed.read_bytes() == original.read_bytes(), True)
    return result


def _index(shards: int) -> Result:
    fresh(shards)
    remove("changed/cuts/kaldi_shar/index")
    return run(ours("shar-index changed"))


def _copy(shards: int) -> Result:
    return afresh(ours(f"shar-copy shar:{set_of(shards)}/ shar:changed/"), "changed")


def sizes() -> list[int]:
    fraction = float(Path.cwd().name.partition("-")[2])  # The corpus folder is named for its share of the full size.
    if fraction > 1:
        raise Failure(f"the keys of this row have room for {LARGE} shards; use a fraction of at most 1")
    return [max(1, round(shards * fraction)) for shards in (USUAL, LARGE)]


@cache
def _measured(job: Callable[[int], Result], shards: int) -> Result:
    result = in_turn(partial(job, shards))[0]
    remove("changed")
    return result


def beside_a_copy(job: Callable[[int], Result]) -> list[str]:
    copy, mine = (_measured(one, sizes()[0]) for one in (_copy, job))
    gain = copy.seconds / mine.seconds
    times = [seconds(copy.seconds), seconds(mine.seconds), f"{gain:.1f}x"]
    target = verdict(f"{LEAST_GAIN}x", gain >= LEAST_GAIN)
    return ["a full copy", *times, *target, "", f"{copy.megabytes:.0f}", f"{mine.megabytes:.0f}", "checked"]


def growth(job: Callable[[int], Result]) -> list[str]:
    """The times are the seconds that each takes more in the large set."""
    (index, large_index), (mine, large) = ([_measured(one, shards) for shards in sizes()] for one in (_index, job))
    theirs, more = large_index.seconds - index.seconds, large.seconds - mine.seconds
    times = [f"+{seconds(theirs)}", f"{more:+.2f} s", f"{theirs / more:.1f}x" if more > 0 else ""]
    megabytes = [f"{large_index.megabytes:.0f}", f"{large.megabytes:.0f}"]
    return ["`shar-index`", *times, *verdict("1x", more <= theirs), "", *megabytes, "checked"]


JOBS = {
    "appending 1,000 items": append,
    "removing a speaker's 100 by `--where`": remove_speaker,
    "the same by `--keys`": remove_keys,
    "undoing a correction": undo,
}
TABLES = {
    "Upkeep of 200,000 items": {name: partial(beside_a_copy, job) for name, job in JOBS.items()},
    "Upkeep, more for a million": {name: partial(growth, job) for name, job in JOBS.items()},
}

if __name__ == "__main__":
    if sys.argv[1] == "make":
        rows_lookup.make(sys.argv[2], sys.argv[3], write_shard)
    else:
        write_shard(sys.argv[2], "new-")
