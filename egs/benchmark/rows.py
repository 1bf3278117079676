"""The rows that compare us with a peer. They run in the corpus folder and write below out/."""

from __future__ import annotations

import filecmp
import glob
import gzip
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import PEERS, ROOT, Failure, Result, afresh, agree, digest, in_turn, kaldi, ours, reading, run, script

COLUMNS = ["Peer", "Peer's time", "Ours", "Ratio", "Target", "Met", "Floor", "Peer's MB", "Our MB", "Outputs"]
Rows = dict[str, Callable[[], list[str]]]
Job = Callable[[], Result]
OURS, THEIRS = "out/ours", "out/theirs"


def seconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2}f} s"


def cells(peer: str, theirs: Result, mine: Result, target: float | None, floor: Result, outputs: str) -> list[str]:
    ratio = theirs.seconds / mine.seconds
    verdict = ["", ""] if target is None else [f"{target:g}x", "yes" if ratio >= target else "**no**"]
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{ratio:.2f}x"]
    return [peer, *times, *verdict, seconds(floor.seconds), f"{theirs.megabytes:.0f}", f"{mine.megabytes:.0f}", outputs]


def writing(command: list[str], target: str) -> Job:
    return partial(afresh, command, target)


def cat(source: str) -> Job:
    return writing(["sh", "-c", f"cat {source} > out/floor"], "out/floor")


def closeness(archive: str) -> str:
    difference = float(run(script("jobs.py", "largest_difference", archive, THEIRS)).output)
    if not difference < 1e-4:
        raise Failure(f"the outputs differ by {difference:.2g}")
    return f"within {difference:.0e}"


def beside_kaldi(line: str, source: str, target: float | None = None, exact: bool = True) -> list[str]:
    floor, theirs, mine = in_turn(
        cat(source), writing(kaldi(line.format(THEIRS)), THEIRS), writing(ours(line.format(OURS)), OURS)
    )
    outputs = "same bytes"
    if not filecmp.cmp(OURS, THEIRS, shallow=False):
        if exact:
            raise Failure("the outputs differ")
        outputs = closeness(OURS)
    return cells("Kaldi", theirs, mine, target, floor, outputs)


def packing(codec: str, folder: str) -> list[str]:
    if codec in ("wav", "flac"):
        return ours(f"shar-pack --audio={codec} --shard-size=250 audio {folder}")
    return ours(f"copy-feats scp:data/feats.scp shar,codec={codec},shard-size=250:{folder}/")


def beside_lhotse(codec: str, target: float) -> list[str]:
    data, field, source = (
        ("audio", "recording", "wav/*") if codec in ("wav", "flac") else ("data", "features", "feats.ark")
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    counts = sorted({1, min(cores, 8)})
    lhotse = [writing(script("jobs.py", "lhotse_pack", data, THEIRS, field, codec, jobs), THEIRS) for jobs in counts]
    floor, mine, *theirs = in_turn(cat(source), writing(packing(codec, OURS), OURS), *lhotse)
    tries = dict(zip(counts, theirs, strict=True))
    jobs = min(tries, key=lambda jobs: tries[jobs].seconds)
    agree(*(digest("tarfile_payloads", f"{folder}/{field}.*.tar") for folder in (OURS, THEIRS)))
    return cells(f"Lhotse, {jobs} job{'s' * (jobs > 1)}", tries[jobs], mine, target, floor, "same values")


def start_up() -> list[str]:
    floor, theirs, mine = in_turn(
        partial(run, [sys.executable, "-c", ""]),
        partial(run, [sys.executable, "-c", "import click, numpy"]),
        writing(ours(f"copy-int-vector ark:one.txt ark:{OURS}"), OURS),
    )
    run(kaldi(f"copy-int-vector ark:one.txt ark:{THEIRS}"))
    agree(Path(OURS).read_bytes(), Path(THEIRS).read_bytes())
    imports = run(ours("copy-feats scp:tenth.scp ark:/dev/null"), PYTHONPROFILEIMPORTTIME="1").log
    if re.search(r"\| +numpy$", imports, re.M):
        raise Failure("copy-feats loads numpy to pass bytes through")
    return cells("`import click, numpy`", theirs, mine, 1, floor, "same bytes; a plain copy loads no numpy")


def reader(*arguments: object, **variables: str) -> Job:
    return partial(reading, *arguments, **variables)


def read_both(peer: str, their_job: Job, my_job: Job, target: float | None, source: str) -> list[str]:
    floor, theirs, mine = in_turn(reader("bare", source), their_job, my_job)
    agree(mine.output, theirs.output)
    return cells(peer, theirs, mine, target, floor, "same values")


def read_ark(kind: str, path: str, target: float | None, options: str = "") -> list[str]:
    mine = reader("ours_table", kind, f"ark{options}:{path}")
    if target is None:
        return read_both("kaldiio", reader("kaldiio_table", path), mine, None, path)
    return read_both("kaldi-native-io", reader("native_table", kind, f"ark:{path}"), mine, target, path)


def compressed_beside_kaldiio() -> list[str]:
    """kaldiio rounds otherwise than Kaldi, so Kaldi's own decoding is the judge of both."""
    path = "compressed.ark"
    floor, theirs, mine = in_turn(
        reader("bare", path), reader("kaldiio_table", path), reader("ours_table", "Matrix", f"ark,bg:{path}")
    )
    run(kaldi(f"copy-feats ark:{path} ark:{THEIRS}"))
    agree(mine.output, digest("kaldiio_table", THEIRS))
    return cells("kaldiio", theirs, mine, None, floor, closeness(path))


def read_shar(kind: str, codec: str, target: float) -> list[str]:
    run(packing(codec, OURS))
    mine = reader("ours_table", kind, f"shar,bg:{OURS}")
    return read_both("Lhotse", reader("lhotse_shar", kind, OURS), mine, target, f"{OURS}/*.tar")


def read_tar(joined: bool, target: float) -> list[str]:
    join = "out/audio/,out/text/,out/feats/"
    run(ours("wav-copy scp:data/wav.scp tar,shard-size=250:out/audio/"))
    run(ours("copy-text ark:data/text tar:out/audio/,out/text/"))
    run(ours("copy-feats scp:data/feats.scp tar:out/audio/,out/feats/"))
    run(ours(f"shar-copy tar:{join} tar,shard-size=250:out/merged/"))
    os.sync()
    mine = reader("ours_samples", f"tar:{join if joined else 'out/merged/'}")
    return read_both("webdataset", reader("webdataset_samples", "out/merged"), mine, target, "out/merged/*.tar")


def look_ups(target: float) -> list[str]:
    run(packing("numpy", OURS))
    os.mkdir(THEIRS)  # The same shards, with the unzipped cuts that Lhotse's index needs.
    for path in map(Path, glob.glob(f"{OURS}/*.*")):
        if path.suffix == ".gz":
            Path(THEIRS, path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        else:
            os.link(path, Path(THEIRS, path.name))
    mine = reader("ours_look_ups", f"shar:{OURS}", "data/feats.scp")
    theirs = reader("lhotse_look_ups", THEIRS, "data/feats.scp", PYTHONPATH=f"{PEERS / 'lhotse2'}{os.pathsep}{ROOT}")
    return read_both("Lhotse 2.0, by position", theirs, mine, target, f"{OURS}/*.tar")


def transform(line: str, source: str = "quarter.ark") -> Callable[[], list[str]]:
    return partial(beside_kaldi, line + " ark:{}", source, exact=False)


COMMANDS: Rows = {
    "`copy-feats scp: ark:`": partial(beside_kaldi, "copy-feats scp:data/feats.scp ark:{}", "feats.ark", 1),
    "`copy-feats --compress=true`": partial(
        beside_kaldi, "copy-feats --compress=true scp:data/feats.scp ark:{}", "feats.ark", 1.5
    ),
    "`copy-feats` from compressed": partial(beside_kaldi, "copy-feats ark:compressed.ark ark:{}", "feats.ark", 1),
    "`copy-feats` to text": partial(beside_kaldi, "copy-feats scp:tenth.scp ark,t:{}", "tenth.txt", 2),
    "`copy-feats` from text": partial(beside_kaldi, "copy-feats ark:tenth.txt ark:{}", "tenth.txt", 1.3),
    "`copy-int-vector`, binary": partial(beside_kaldi, "copy-int-vector ark:ali.ark ark:{}", "ali.ark", 4),
    "`copy-int-vector` to text": partial(beside_kaldi, "copy-int-vector ark:ali.ark ark,t:{}", "ali.txt", 1.5),
    "`copy-int-vector` from text": partial(beside_kaldi, "copy-int-vector ark:ali.txt ark:{}", "ali.txt", 2),
    "`copy-vector scp: ark:`, x-vectors": partial(
        beside_kaldi, "copy-vector scp:xvector.scp ark:{}", "xvector.ark", 1.3
    ),
    "`copy-feats scp: shar:`, numpy": partial(beside_lhotse, "numpy", 6),
    "`copy-feats scp: shar:`, lilcom": partial(beside_lhotse, "lilcom", 2.5),
    "`shar-pack`, wav": partial(beside_lhotse, "wav", 8),
    "`shar-pack`, flac": partial(beside_lhotse, "flac", 3),
    "start-up: a one-line `copy-int-vector`": start_up,
}

READING: Rows = {
    "ark: matrices": partial(read_ark, "Matrix", "feats.ark", 0.8),
    "ark: compressed (`bg`)": partial(read_ark, "Matrix", "compressed.ark", 1.2, ",bg"),
    "ark: alignments (`as_numpy`)": partial(read_ark, "IntVector", "ali.ark", 4),
    "ark: x-vectors": partial(read_ark, "Vector", "xvector.ark", 1.2),
    "Shar with `bg`: numpy": partial(read_shar, "Matrix", "numpy", 5),
    "Shar with `bg`: wav": partial(read_shar, "Wave", "wav", 5),
    "Shar with `bg`: flac": partial(read_shar, "Wave", "flac", 1.7),
    "`tar:` samples": partial(read_tar, False, 4),
    "`tar:` samples, a three-folder join": partial(read_tar, True, 3),
    "random look-ups in Shar, by key": partial(look_ups, 2),
    "kaldiio: matrices": partial(read_ark, "Matrix", "feats.ark", None),
    "kaldiio: compressed (`bg`)": compressed_beside_kaldiio,
    "kaldiio: alignments": partial(read_ark, "IntVector", "ali.ark", None),
    "kaldiio: x-vectors": partial(read_ark, "Vector", "xvector.ark", None),
}

TRANSFORMS: Rows = {
    "`add-deltas`": transform("add-deltas ark:quarter.ark"),
    "`splice-feats`": transform("splice-feats --left-context=2 --right-context=2 ark:quarter.ark"),
    "`compute-cmvn-stats`": transform("compute-cmvn-stats ark:quarter.ark"),
    "`apply-cmvn`": transform("apply-cmvn --norm-vars=true ark:cmvn.ark ark:quarter.ark"),
    "`apply-cmvn-sliding`": transform("apply-cmvn-sliding --center=true --cmn-window=300 ark:quarter.ark"),
    "`transform-feats`": transform("transform-feats lda.mat ark:quarter.ark"),
    "`paste-feats`": transform("paste-feats ark:quarter.ark scp:quarter.scp"),
    "`select-feats`": transform("select-feats 0-39 ark:quarter.ark"),
    "`subsample-feats`": transform("subsample-feats --n=3 ark:quarter.ark"),
    "`feat-to-len`": partial(beside_kaldi, "feat-to-len scp:data/feats.scp ark,t:{}", "data/feats.scp"),
    "`wav-copy`": partial(beside_kaldi, "wav-copy scp:data/wav.scp ark:{}", "wav/*"),
    "`extract-segments`": partial(beside_kaldi, "extract-segments scp:data/wav.scp segments ark:{}", "wav/*"),
}
