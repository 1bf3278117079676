"""Filtering the cuts of a large Shar set: shar-list beside Lhotse's lazy `filter`.

Run as a script, this file makes the set (make FOLDER COUNT) or filters it with Lhotse (lhotse FOLDER).
"""

from __future__ import annotations

import gzip
import json
import random
import sys
import time
import zlib
from functools import partial
from pathlib import Path

from measure import Result, agree, in_turn, kept, ours, run, script
from rows import seconds, verdict

from kaldi_shar.codecs.record import AudioInfo

CUTS, SHARD = 1_000_000, 1000
LEAST_GAIN, MOST_MEGABYTES = 5, 200
WHERE = "2 < duration < 10 and language == 'en'"


def make(folder: str, count: str) -> None:
    """Only the cuts, as shar-pack writes them for audio and features. Neither side reads any other file."""
    from kaldi_shar.model import manifests

    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(2000)]

    def line(number: int) -> str:
        speaker, frames = f"s{number // 200:05d}", rng.randint(100, 2000)
        key = f"{speaker}-{number:07d}"
        cut = manifests.new_cut(key) | {"duration": frames / 100}
        labels = {"text": " ".join(rng.sample(words, 12)), "speaker": speaker, "language": rng.choice(["en", "fr"])}
        cut["supervisions"] = [manifests.new_supervision(cut, key) | labels]
        cut["recording"] = manifests.recording(key, AudioInfo(16000, 1, frames * 160))
        cut["features"] = manifests.features((frames, 80), 160, 16000, key)
        return json.dumps(cut, separators=(",", ":")) + "\n"

    Path(folder).mkdir()
    for shard, first in enumerate(range(0, int(count), SHARD)):
        lines = "".join(map(line, range(first, min(first + SHARD, int(count)))))
        Path(folder, f"cuts.{shard:06d}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))


def lhotse(folder: str) -> None:
    """Print the seconds taken, without the import, and a digest of the keys."""
    from lhotse import CutSet

    start = time.perf_counter()
    cuts = CutSet.from_shar(fields={"cuts": sorted(map(str, Path(folder).glob("cuts.*.jsonl.gz")))})
    digest = 0
    for cut in cuts.filter(lambda cut: 2 < cut.duration < 10 and cut.supervisions[0].language == "en"):
        digest = zlib.crc32(f"{cut.id}\n".encode(), digest)
    print(json.dumps([time.perf_counter() - start, digest]))


def _theirs(folder: str) -> Result:
    result = run(script("rows_curate.py", "lhotse", folder))
    result.seconds, result.output = json.loads(result.output)
    return result


def _mine(folder: str) -> Result:
    result = run([*ours("shar-list"), f"--where={WHERE}", f"shar:{folder}/"])
    result.output = zlib.crc32(result.output.encode())
    return result


def filtering() -> list[str]:
    fraction = float(Path.cwd().name.partition("-")[2])  # The corpus folder is named for its share of the full size.
    count = max(1, round(CUTS * fraction))
    folder = kept(f"cuts-{count}", lambda path: run(script("rows_curate.py", "make", path, count)))
    theirs, mine = in_turn(partial(_theirs, folder), partial(_mine, folder))
    agree(theirs.output, mine.output)
    gain = theirs.seconds / mine.seconds
    target = verdict(f"{LEAST_GAIN}x, {MOST_MEGABYTES} MB", gain >= LEAST_GAIN and mine.megabytes <= MOST_MEGABYTES)
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{gain:.2f}x"]
    return ["Lhotse", *times, *target, "", f"{theirs.megabytes:.0f}", f"{mine.megabytes:.0f}", "same keys"]


TABLES = {"Curating": {"`shar-list` with a filter, over a million cuts that have no saved values": filtering}}

if __name__ == "__main__":
    {"make": make, "lhotse": lhotse}[sys.argv[1]](*sys.argv[2:])
