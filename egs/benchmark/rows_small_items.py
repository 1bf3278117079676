"""Many small items, where the time goes to Python and not to payloads: beside release 0.2.0, and beside DuckDB.

The sets are those of rows_upkeep.py. Run as a script, this file opens a view, or filters with DuckDB.
"""

from __future__ import annotations

import json
import shlex
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import rows_upkeep
from measure import HERE, ROOT, Result, afresh, agree, in_turn, kept, remove, run, script
from rows import seconds, verdict
from rows_lookup import shard_mark

RELEASE = "2ab56b5"
Side = Callable[[Path], Result]  # Runs a job with the package in this folder. Its `output` is what must agree.


def trivial(sample: dict[str, str]) -> dict[str, int]:
    return {"words": len(sample["text"].split())}


def open_view(rspecifier: str) -> None:
    import kaldi_shar

    reader_class = kaldi_shar.SampleReader  # This imports it.
    start = time.perf_counter()
    with reader_class(rspecifier) as reader:
        print(json.dumps([len(reader), time.perf_counter() - start]))


def duckdb(folder: str, condition: str) -> None:
    """DuckDB is told the columns that it needs, which is quicker than letting it find them."""
    import duckdb

    columns = "{id: 'VARCHAR', duration: 'DOUBLE', supervisions: 'STRUCT(speaker VARCHAR)[]'}"
    cuts = f"read_json('{folder}/cuts.*.jsonl.gz', format = 'newline_delimited', columns = {columns})"
    keys = duckdb.sql(f"SELECT id FROM {cuts} WHERE {condition}").fetchall()
    sys.stdout.writelines(f"{key}\n" for (key,) in keys)


def _extract_release(path: str) -> None:
    Path(path).mkdir()
    run(["bash", "-o", "pipefail", "-c", f"git -C {shlex.quote(str(ROOT))} archive {RELEASE} | tar -xC {path}"])


def _command(root: Path, name: str, *arguments: str) -> list[str]:
    return [str(root / "bin" / name), *arguments]


def _usual() -> str:
    return rows_upkeep.set_of(rows_upkeep.sizes()[0])


def _digested(command: list[str]) -> Result:
    """The output becomes its checksum, since each later job's peak memory would count what this process holds."""
    return run(["bash", "-o", "pipefail", "-c", f"{shlex.join(command)} | cksum"])


def _listed(folder: str, columns: str) -> str:
    return _digested(_command(ROOT, "shar-list", f"--fields={columns}", folder)).output


def info(root: Path) -> Result:
    result = run(_command(root, "shar-info", "--json", f"shar:{_usual()}/"))
    facts = json.loads(result.output)
    result.output = repr([facts[name] for name in ("count", "speakers", "fields", "histogram")])
    return result


def split(root: Path) -> Result:
    command = _command(root, "shar-split", "--by=speaker", f"shar:{_usual()}/", "out/lists", "dev=0.05", "train=rest")
    result = afresh(command, "out/lists")
    result.output = Path("out/lists/dev").read_text()
    return result


def view(root: Path) -> Result:
    where = "duration > 0.1 and score > 0.5"
    result = run(script("rows_small_items.py", "view", f"shar,where={where}:{_usual()}/"), PYTHONPATH=str(root))
    result.output, result.seconds = json.loads(result.output)
    return result


def copy(root: Path) -> Result:
    result = afresh(_command(root, "shar-copy", f"shar:{_usual()}/", "shar:out/copy/"), "out/copy")
    result.output = _listed("out/copy", "text,speaker,score,num_frames")
    return result


def add_field(root: Path) -> Result:
    rows_upkeep.fresh(rows_upkeep.sizes()[0])
    result = run(_command(root, "shar-map", f"{HERE / 'rows_small_items.py'}:trivial", *["shar:changed/"] * 2))
    result.output = _listed("changed", "words")
    remove("changed")
    return result


def _cells(peer: str, theirs: Result, mine: Result, target: float) -> list[str]:
    agree(theirs.output, mine.output)
    ratio = theirs.seconds / mine.seconds
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{ratio:.2f}x"]
    megabytes = [f"{theirs.megabytes:.0f}", f"{mine.megabytes:.0f}"]
    return [peer, *times, *verdict(f"{target}x", ratio >= target), "", *megabytes, "same results"]


def beside_the_release(side: Side, target: float) -> list[str]:
    release = Path(kept("release", _extract_release)).resolve()
    return _cells("0.2.0", *in_turn(partial(side, release), partial(side, ROOT)), target)


def beside_duckdb(where: str, condition: str) -> list[str]:
    folder = rows_upkeep.set_of(rows_upkeep.sizes()[1])
    theirs = script("rows_small_items.py", "duckdb", folder, condition)
    mine = _command(ROOT, "shar-list", f"--where={where}", f"shar:{folder}/")
    return _cells("DuckDB", *in_turn(partial(_digested, theirs), partial(_digested, mine)), 3)


_SPEAKER = f"'s3{shard_mark(0)}'"
TABLES = {
    "Small items": {
        "`shar-list` by duration, a million": partial(
            beside_duckdb, "0.1 < duration < 0.15", "duration > 0.1 AND duration < 0.15"
        ),
        "`shar-list` by speaker, a million": partial(
            beside_duckdb, f"speaker == {_SPEAKER}", f"supervisions[1].speaker = {_SPEAKER}"
        ),
        "`shar-info`": partial(beside_the_release, info, 10),
        "`shar-split`": partial(beside_the_release, split, 3),
        "opening a `where=` view": partial(beside_the_release, view, 5),
        "`shar-copy`": partial(beside_the_release, copy, 2.5),
        "a trivial `shar-map`": partial(beside_the_release, add_field, 2.5),
    }
}

if __name__ == "__main__":
    {"view": open_view, "duckdb": duckdb}[sys.argv[1]](*sys.argv[2:])
