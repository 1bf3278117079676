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

from measure import (
    PEERS,
    ROOT,
    Failure,
    Result,
    afresh,
    agree,
    cores,
    digest,
    in_turn,
    kaldi,
    kept,
    ours,
    reading,
    run,
    script,
)

COLUMNS = ["Peer", "Peer's time", "Ours", "Ratio", "Target", "Met", "Floor", "Peer's MB", "Our MB", "Outputs"]
Rows = dict[str, Callable[[], list[str]]]
Job = Callable[[], Result]
OURS, THEIRS = "out/ours", "out/theirs"
ABOVE_LIBRARY = 1.25  # Our time for packing, over that of the codec alone.
ABOVE_CLICK = 1.3  # Our time for a tiny copy, over that of importing click.


def seconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2}f} s"


def verdict(target: str, met: bool) -> list[str]:
    return [target, "yes" if met else "**no**"]


def cells(peer: str, theirs: Result, mine: Result, target: float | None, floor: Result, outputs: str) -> list[str]:
    ratio = theirs.seconds / mine.seconds
    judged = ["", ""] if target is None else verdict(f"{target:.3g}x", ratio >= target)
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{ratio:.2f}x"]
    return [peer, *times, *judged, seconds(floor.seconds), f"{theirs.megabytes:.0f}", f"{mine.megabytes:.0f}", outputs]


def writing(command: list[str], target: str) -> Job:
    return partial(afresh, command, target)


def cat(source: str) -> Job:
    return writing(["sh", "-c", f"cat {source} > out/floor"], "out/floor")


def closeness(archive: str) -> str:
    difference = float(run(script("jobs.py", "largest_difference", archive, THEIRS)).output)
    if not difference < 1e-4:
        raise Failure(f"the outputs differ by {difference:.2g}")
    return f"within {difference:.0e}"


def agreement(exact: bool) -> str:
    """How the two outputs compare. Unless `exact`, their numbers may differ by rounding."""
    if filecmp.cmp(OURS, THEIRS, shallow=False):
        return "same bytes"
    if exact:
        raise Failure("the outputs differ")
    return closeness(OURS)


def beside_kaldi(line: str, source: str, target: float | None = None, exact: bool = True) -> list[str]:
    floor, theirs, mine = in_turn(
        cat(source), writing(kaldi(line.format(THEIRS)), THEIRS), writing(ours(line.format(OURS)), OURS)
    )
    return cells("Kaldi", theirs, mine, target, floor, agreement(exact))


def packing(codec: str, folder: str) -> list[str]:
    if codec in ("wav", "flac"):
        return ours(f"shar-pack --audio={codec} --shard-size=250 audio {folder}")
    return ours(f"copy-feats scp:data/feats.scp shar,codec={codec},shard-size=250:{folder}/")


def field_of(codec: str) -> str:
    return "recording" if codec in ("wav", "flac") else "features"


def lhotse_packing(codec: str, folder: str, jobs: int) -> list[str]:
    field = field_of(codec)
    return script("jobs.py", "lhotse_pack", "audio" if field == "recording" else "data", folder, field, codec, jobs)


def library_alone(codec: str) -> Result:
    result = run(script("jobs.py", "library_alone", codec, min(cores(), 8)))
    result.seconds = float(result.output)
    return result


def beside_lhotse(codec: str, target: float | None) -> list[str]:
    """With no target, the codec's library sets the pace. Its own time is then the floor, and we are judged by that."""
    field, jobs = field_of(codec), min(cores(), 8)
    least = cat("wav/*" if field == "recording" else "feats.ark") if target else partial(library_alone, codec)
    my_job, one_job = writing(packing(codec, OURS), OURS), writing(lhotse_packing(codec, THEIRS, 1), THEIRS)
    floor, theirs, mine = in_turn(least, writing(lhotse_packing(codec, THEIRS, jobs), THEIRS), my_job)
    if jobs > 1 and one_job().seconds < theirs.seconds:
        jobs, (floor, theirs, mine) = 1, in_turn(least, one_job, my_job)
    agree(*(digest("tarfile_payloads", f"{folder}/{field}.*.tar") for folder in (OURS, THEIRS)))
    row = cells(f"Lhotse, {jobs} job{'s' * (jobs > 1)}", theirs, mine, target, floor, "same values")
    if not target:
        at = COLUMNS.index("Target")
        row[at : at + 2] = verdict(f"{ABOVE_LIBRARY} times the floor", mine.seconds <= ABOVE_LIBRARY * floor.seconds)
    return row


def start_up(line: str, script_file: str) -> list[str]:
    """A command that moves the bytes of the first item of a script."""
    Path("out/one.scp").write_text(Path(script_file).read_text().partition("\n")[0])
    line += " scp:out/one.scp ark:{}"
    floor, theirs, mine = in_turn(
        partial(run, [sys.executable, "-c", ""]),
        partial(run, [sys.executable, "-c", "import click"]),
        writing(ours(line.format(OURS)), OURS),
    )
    run(kaldi(line.format(THEIRS)))
    imports = run(ours(line.format(os.devnull)), PYTHONPROFILEIMPORTTIME="1").log
    if heavy := re.search(r"\| +(numpy|soundfile)\b", imports):
        raise Failure(f"{heavy[1]} is loaded to pass bytes through")
    outputs = f"{agreement(exact=True)} as Kaldi's; no numpy or soundfile"
    return cells("`import click`", theirs, mine, 1 / ABOVE_CLICK, floor, outputs)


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


def few_alignments_beside_kaldiio() -> list[str]:
    """kaldiio is so slow here that a tenth of the alignments tells as much as all."""
    count = max(1, len(Path("ali.scp").read_bytes().splitlines()) // 10)
    run(kaldi(f"copy-int-vector 'scp:head -n {count} ali.scp |' ark:out/ali.ark"))
    return read_ark("IntVector", "out/ali.ark", None)


def read_shar(kind: str, codec: str, target: float) -> list[str]:
    folder = kept(f"lhotse-{codec}", lambda folder: run(lhotse_packing(codec, folder, min(cores(), 8))))
    mine = reader("ours_table", kind, f"shar,bg:{folder}")
    return read_both("Lhotse", reader("lhotse_shar", kind, folder), mine, target, f"{folder}/*.tar")


def read_tar(joined: bool, target: float) -> list[str]:
    """webdataset reads the shards that it wrote. We read those too, or the same samples from three folders of ours."""
    source = merged = kept("webdataset", lambda folder: run(script("jobs.py", "webdataset_pack", folder))) + "/"
    if joined:
        run(ours("wav-copy scp:data/wav.scp tar,shard-size=250:out/audio/"))
        run(ours("copy-text ark:data/text tar:out/audio/,out/text/"))
        run(ours("copy-feats scp:data/feats.scp tar:out/audio/,out/feats/"))
        source = "out/audio/,out/text/,out/feats/"
    mine = reader("ours_samples", f"tar:{source}")
    return read_both("webdataset", reader("webdataset_samples", merged), mine, target, f"{merged}*.tar")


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


COMMANDS: Rows = {
    "`copy-feats scp: ark:`": partial(beside_kaldi, "copy-feats scp:data/feats.scp ark:{}", "feats.ark"),
    "`copy-feats --compress=true`": partial(
        beside_kaldi, "copy-feats --compress=true scp:data/feats.scp ark:{}", "feats.ark", 1.5
    ),
    "`copy-feats` from compressed": partial(beside_kaldi, "copy-feats ark:compressed.ark ark:{}", "feats.ark"),
    "`copy-feats` to text": partial(beside_kaldi, "copy-feats scp:tenth.scp ark,t:{}", "tenth.txt", 2),
    "`copy-feats` from text": partial(beside_kaldi, "copy-feats ark:tenth.txt ark:{}", "tenth.txt", 1.3),
    "`copy-int-vector`, binary": partial(beside_kaldi, "copy-int-vector ark:ali.ark ark:{}", "ali.ark", 4),
    "`copy-int-vector` to text": partial(beside_kaldi, "copy-int-vector ark:ali.ark ark,t:{}", "ali.txt", 1.5),
    "`copy-int-vector` from text": partial(beside_kaldi, "copy-int-vector ark:ali.txt ark:{}", "ali.txt", 2),
    "`copy-vector scp: ark:`, x-vectors": partial(
        beside_kaldi, "copy-vector scp:xvector.scp ark:{}", "xvector.ark", 1.3
    ),
    "`copy-feats scp: shar:`, numpy": partial(beside_lhotse, "numpy", 6),
    "`copy-feats scp: shar:`, lilcom": partial(beside_lhotse, "lilcom", None),
    "`shar-pack`, wav": partial(beside_lhotse, "wav", 8),
    "`shar-pack`, flac": partial(beside_lhotse, "flac", None),
    "`wav-copy`": partial(beside_kaldi, "wav-copy scp:data/wav.scp ark:{}", "wav/*", 1),
    "`extract-segments`": partial(beside_kaldi, "extract-segments scp:data/wav.scp segments ark:{}", "wav/*", 1),
}

READING: Rows = {
    "ark: matrices": partial(read_ark, "Matrix", "feats.ark", 0.8),
    "ark: compressed (`bg`)": partial(read_ark, "Matrix", "compressed.ark", 1.2, ",bg"),
    "ark: alignments (`as_numpy`)": partial(read_ark, "IntVector", "ali.ark", 4),
    "ark: x-vectors": partial(read_ark, "Vector", "xvector.ark", 1.2),
    "Shar with `bg`: numpy": partial(read_shar, "Matrix", "numpy", 6),
    "Shar with `bg`: wav": partial(read_shar, "Wave", "wav", 5),
    "Shar with `bg`: flac": partial(read_shar, "Wave", "flac", 2.5),
    "`tar:` samples": partial(read_tar, False, 4),
    "`tar:` samples, a three-folder join": partial(read_tar, True, 3),
    "random look-ups in Shar, by key": partial(look_ups, 2),
    "kaldiio: matrices": partial(read_ark, "Matrix", "feats.ark", None),
    "kaldiio: compressed (`bg`)": compressed_beside_kaldiio,
    "kaldiio: a tenth of the alignments": few_alignments_beside_kaldiio,
    "kaldiio: x-vectors": partial(read_ark, "Vector", "xvector.ark", None),
}

START_UP: Rows = {
    "`copy-feats`, one matrix": partial(start_up, "copy-feats", "data/feats.scp"),
    "`copy-int-vector`, one alignment": partial(start_up, "copy-int-vector", "ali.scp"),
    "`wav-copy`, one wave": partial(start_up, "wav-copy", "data/wav.scp"),
}
