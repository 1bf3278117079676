"""The table commands on a long job: the corpus listed five times under new keys, and written to /dev/null.

The outputs are compared in a run of their own, on the first lines of each list.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import in_turn, kaldi, kept, ours, run
from rows import OURS, THEIRS, Rows, agreement, cells

COPIES = 5
COMPARED_LINES = 100
HOUR = 360_000  # Frames.


def write_lists(folder: str, name: str, lines: list[str]) -> None:
    listed = [f"copy{copy}-{line}\n" for copy in range(COPIES) for line in lines]
    Path(folder, "all", name).write_text("".join(listed))
    Path(folder, "few", name).write_text("".join(listed[:COMPARED_LINES]))


def make_lists(folder: str) -> None:
    """Each list in full below all/, and its first lines below few/."""
    for part in "all", "few":
        Path(folder, part).mkdir(parents=True)
    for name, line in {
        "compressed": "copy-feats --compress=true scp:data/feats.scp",
        "cmvn": "compute-cmvn-stats scp:data/feats.scp",
        "vad": "compute-vad --vad-energy-threshold=0 --vad-energy-mean-scale=0.8 scp:data/feats.scp",
    }.items():
        run(kaldi(f"{line} ark,scp:long-{name}.ark,out/made.scp"))
        write_lists(folder, f"{name}.scp", Path("out/made.scp").read_text().splitlines())
    feats = Path("data/feats.scp").read_text().splitlines()
    write_lists(folder, "feats.scp", feats)
    write_lists(folder, "ali.scp", Path("ali.scp").read_text().splitlines()[: len(feats)])
    keys = [line.split()[0] for line in Path(folder, "all/feats.scp").read_text().splitlines()]
    segments = [f"{key}-{part} {key} {part}.0 {part}.9\n" for key in keys for part in (0, 1)]
    Path(folder, "all/segments").write_text("".join(segments))
    Path(folder, "few/segments").write_text("".join(segments[:COMPARED_LINES]))


def timed(line: str, floor_files: list[str], outputs: str) -> list[str]:
    floor, theirs, mine = in_turn(
        partial(run, ["sh", "-c", 'cat "$@" > /dev/null', "-", *floor_files]),
        partial(run, kaldi(line)),
        partial(run, ours(line)),
    )
    return cells("Kaldi", theirs, mine, None, floor, outputs)


def compared(line: str, exact: bool) -> str:
    run(kaldi(line + THEIRS))
    run(ours(line + OURS))
    return agreement(exact)


def long_job(line: str, exact: bool = True, source: str = "feats.ark") -> Callable[[], list[str]]:
    """A row. In `line`, {0} is the folder of the lists. The target's filename is added at its end."""

    def row() -> list[str]:
        folder = kept("long", make_lists)
        outputs = compared(line.format(f"{folder}/few"), exact)
        return timed(line.format(f"{folder}/all") + os.devnull, [source] * COPIES, outputs)

    return row


def ranges_of_an_hour(compress: bool) -> list[str]:
    """Pieces of 3.5 s of one recording, as a subsegmented data directory lists them. Start-up is much of the time."""
    lengths = run(kaldi("feat-to-len scp:data/feats.scp ark,t:-")).output.split()[1::2]
    frames, names = 0, []
    for name, length in zip(Path("data/feats.scp").read_text().split()[1::2], lengths, strict=True):
        if frames < HOUR:
            frames += int(length)
            names.append(name)
    run(kaldi(f"concat-feats {' '.join(names)} out/hour.mat"))
    Path("out/hour.scp").write_text("hour out/hour.mat\n")
    run(kaldi(f"copy-feats --compress={str(compress).lower()} scp:out/hour.scp ark:out/hour.ark"))
    pieces = (f"u{at:07d} out/hour.ark:5[{at}:{at + 349}]\n" for at in range(0, frames - 350, 360))
    Path("out/ranges.scp").write_text("".join(pieces))
    line = "copy-feats scp:out/ranges.scp ark:"
    return timed(line + os.devnull, ["out/hour.ark"], compared(line, exact=False))


FEATS = "scp:{0}/feats.scp ark:"
LONG_JOB: Rows = {
    "`copy-feats`": long_job(f"copy-feats {FEATS}"),
    "`copy-feats` from compressed": long_job("copy-feats scp:{0}/compressed.scp ark:", source="compressed.ark"),
    "`copy-matrix --scale`": long_job(f"copy-matrix --scale=0.5 {FEATS}"),
    "`subset-feats`": long_job(f"subset-feats --n=1000000 {FEATS}"),
    "`feat-to-len`": long_job("feat-to-len scp:{0}/feats.scp ark,t:"),
    "`compute-cmvn-stats`": long_job(f"compute-cmvn-stats {FEATS}"),
    "`apply-cmvn`": long_job("apply-cmvn --norm-vars=true scp:{0}/cmvn.scp " + FEATS, exact=False),
    "`apply-cmvn-sliding`": long_job(f"apply-cmvn-sliding --center=true --cmn-window=300 {FEATS}", exact=False),
    "`add-deltas`": long_job(f"add-deltas {FEATS}", exact=False),
    "`splice-feats`": long_job(f"splice-feats --left-context=2 --right-context=2 {FEATS}"),
    "`transform-feats`": long_job(f"transform-feats lda.mat {FEATS}", exact=False),
    "`paste-feats`": long_job("paste-feats scp:{0}/feats.scp " + FEATS),
    "`select-feats`": long_job(f"select-feats 0-39 {FEATS}"),
    "`subsample-feats`": long_job(f"subsample-feats --n=3 {FEATS}"),
    "`select-voiced-frames`": long_job("select-voiced-frames scp:{0}/feats.scp scp:{0}/vad.scp ark:"),
    "`extract-feature-segments`": long_job("extract-feature-segments scp:{0}/feats.scp {0}/segments ark:"),
    "`ali-to-post`": long_job("ali-to-post scp:{0}/ali.scp ark:", source="ali.scp"),
}
RANGES: Rows = {
    "an hour of `feats.ark:17[a:b]`": partial(ranges_of_an_hour, False),
    "the same, compressed": partial(ranges_of_an_hour, True),
}
TABLES = {"Long job": LONG_JOB, "Ranges": RANGES}
