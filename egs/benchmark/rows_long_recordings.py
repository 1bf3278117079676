"""Segments of long recordings: in a shuffled order beside segments that are stored alone, and packed beside Lhotse.

Run as a script, this file makes a recording or times one job. The recordings repeat the corpus.
"""

from __future__ import annotations

import json
import os
import random
import sys
import time
import zlib
from functools import cache, partial
from itertools import cycle
from pathlib import Path

from measure import Result, afresh, agree, cores, digest, in_turn, kept, ours, run, script
from rows import OURS, THEIRS, seconds, verdict

RATE, SEGMENTS, SEGMENT_SECONDS = 16000, 300, 3
MOST_RATIO = {"flac": 2, "mp3": 3}
LEAST_GAIN, MOST_MEGABYTES = 2, 300
ALL_JOBS = min(cores(), 8)


def record(folder: str, ending: str, minutes: str) -> None:
    """Write talk.ENDING, and talk.stm with a line for each utterance in it."""
    import soundfile

    os.mkdir(folder)
    with soundfile.SoundFile(f"{folder}/talk.{ending}", "w", RATE, 1) as talk, open(f"{folder}/talk.stm", "w") as stm:
        at = 0
        for path in cycle(sorted(Path("wav").iterdir())):
            if at >= 60 * RATE * float(minutes):
                break
            samples = soundfile.read(path, dtype="int16")[0]
            talk.write(samples := samples[: len(samples) // 160 * 160])
            stm.write(f"talk 1 ann {at / RATE:.2f} {(at := at + len(samples)) / RATE:.2f} {path.stem}\n")


def with_segments(folder: str, ending: str, minutes: str) -> None:
    """Also write the sheets of the same segments as pieces of the recording, and as files of their own."""
    import soundfile

    import kaldi_shar

    record(folder, ending, minutes)
    last = max(round(6000 * float(minutes)) - 100 * SEGMENT_SECONDS, 1)
    starts = [start / 100 for start in random.Random(0).sample(range(last), min(SEGMENTS, last))]
    rows = (f"{at},talk.{ending},{start},{start + SEGMENT_SECONDS}\n" for at, start in enumerate(starts))
    Path(folder, "pieces.csv").write_text("key,audio,start,end\n" + "".join(rows))
    Path(folder, "alone.csv").write_text("key,audio\n" + "".join(f"{at},{at}.{ending}\n" for at in range(len(starts))))
    for key, wave in kaldi_shar.SequentialWaveReader(f"manifest:{folder}/pieces.csv"):
        soundfile.write(f"{folder}/{key}.{ending}", wave.normalized()[0], RATE)


def shuffled(sheet: str) -> None:
    """Print the seconds for a segment in the second pass, the number of samples, and their checksum."""
    import kaldi_shar

    for _ in range(2):
        start, count, samples, checksum = time.perf_counter(), 0, 0, 0
        for _, wave in kaldi_shar.SequentialWaveReader(f"manifest:{sheet}"):
            count, samples, checksum = count + 1, samples + wave.data.size, zlib.crc32(wave.data, checksum)
    print(json.dumps([(time.perf_counter() - start) / count, samples, checksum]))


def key_of(start: str, end: str) -> str:
    first, last = (round(100 * float(time)) for time in (start, end))
    return f"talk-{first:06d}-{last - first:06d}"


def lhotse_pack(folder: str, target: str, jobs: str) -> None:
    import lhotse

    recording = lhotse.Recording.from_file(f"{folder}/talk.flac")
    lines = [line.split() for line in Path(folder, "talk.stm").read_text().splitlines()]
    said = [
        lhotse.SupervisionSegment(
            key_of(start, end), "talk", float(start), round(float(end) - float(start), 2), 0, text, speaker=who
        )
        for _, _, who, start, end, text in lines
    ]
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet([recording]), lhotse.SupervisionSet(said))
    os.mkdir(target)
    cuts.trim_to_supervisions(keep_overlapping=False).to_shar(target, {"recording": "flac"}, num_jobs=int(jobs))


def _made(job: str, ending: str, minutes: int) -> str:
    fraction = float(Path.cwd().name.partition("-")[2])  # The corpus folder is named for its share of the full size.
    command = partial(script, "rows_long_recordings.py", job)
    return kept(f"talk-{minutes}-{ending}", lambda folder: run(command(folder, ending, minutes * fraction)))


def _timed(sheet: str) -> Result:
    result = run(script("rows_long_recordings.py", "shuffled", sheet))
    result.seconds = json.loads(result.output)[0]
    return result


def beside_files(ending: str, minutes: int) -> list[str]:
    folder = _made("with_segments", ending, minutes)
    results = alone, pieces = in_turn(*(partial(_timed, f"{folder}/{name}.csv") for name in ("alone", "pieces")))
    agree(*(json.loads(one.output)[1 : 3 if ending == "flac" else 2] for one in results))
    ratio, most = alone.seconds / pieces.seconds, MOST_RATIO[ending]
    times = [*(f"{1000 * one.seconds:.2f} ms" for one in results), f"{ratio:.2f}x"]
    outputs = "same values" if ending == "flac" else "same lengths"
    memory = [f"{one.megabytes:.0f}" for one in results]
    return ["stored alone", *times, *verdict(f"{1 / most:.2g}x", ratio >= 1 / most), "", *memory, outputs]


@cache
def _packings() -> tuple[Result, dict[int, Result]]:
    """Ours, and Lhotse's for each number of jobs."""
    folder = _made("record", "flac", 600)
    peers = {jobs: script("rows_long_recordings.py", "lhotse_pack", folder, THEIRS, jobs) for jobs in (1, ALL_JOBS)}
    mine, *others = in_turn(
        partial(afresh, ours(f"shar-pack --trim-to-supervisions {folder} {OURS}"), OURS),
        *(partial(afresh, command, THEIRS) for command in peers.values()),
    )
    agree(*(digest("tarfile_payloads", f"{target}/recording.*.tar") for target in (OURS, THEIRS)))
    return mine, dict(zip(peers, others, strict=True))


def beside_lhotse(jobs: int) -> list[str]:
    mine, theirs = _packings()[0], _packings()[1][jobs]
    ratio = theirs.seconds / mine.seconds
    met = verdict(f"{LEAST_GAIN}x, {MOST_MEGABYTES} MB", ratio >= LEAST_GAIN and mine.megabytes < MOST_MEGABYTES)
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{ratio:.2f}x"]
    memory = [f"{one.megabytes:.0f}" for one in (theirs, mine)]
    return [f"Lhotse, {jobs} job{'s' * (jobs > 1)}", *times, *met, "", *memory, "same values"]


TABLES = {
    "Long recordings": {
        **{
            f"a shuffled segment of {minutes} minutes of {ending.upper()}": partial(beside_files, ending, minutes)
            for ending in MOST_RATIO
            for minutes in (20, 200)
        },
        "packing ten hours of FLAC into segments": partial(beside_lhotse, 1),
        "packing them, with Lhotse on all the cores": partial(beside_lhotse, ALL_JOBS),
    }
}

if __name__ == "__main__":
    {job.__name__: job for job in (record, with_segments, shuffled, lhotse_pack)}[sys.argv[1]](*sys.argv[2:])
