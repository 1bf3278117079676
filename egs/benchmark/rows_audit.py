"""Error rates beside Kaldi, measures beside the decoding alone, and a million items to compare and to browse.

Run as a script, this file makes the inputs. shar-map finds `decode_only` here.
"""

from __future__ import annotations

import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from measure import HERE, Result, agree, in_turn, kaldi, kept, ours, run, script
from rows import seconds, verdict

ITEMS, UTTERANCES, WORDS_IN_AN_HOUR = 1_000_000, 100_000, 10_000
MEASURES = ("peak_db", "level_db", "clipping", "silence", "bandwidth")
QUERIES = {
    "sorting by a number": {"sort": "score", "down": 1},
    "sorting by the text": {"sort": "text"},
    "a filter on two numbers and the speaker": {"where": "score > 0.1 and 0.1 < silence < 0.9 and speaker != 's1'"},
    "a search of the keys and two texts": {"search": "Tea"},
    "a filter with arithmetic": {"where": "len(text) / score > 200"},
    "a filter with a regular expression": {"where": "matches(text, 'ee[a-h]$')"},
    "sorting by `wer(text, hyp)`": {"sort": "wer(text, hyp)"},
    "the first sort by `cer(text, hyp)`": {"sort": "cer(text, hyp)"},
    "then a filter by it": {"where": "cer(text, hyp) > 0.2"},
}


def scaled(count: int) -> int:
    """The corpus folder is named for its share of the full size."""
    return max(100, round(count * float(Path.cwd().name.partition("-")[2])))


def transcripts(count: int, shortest: int, longest: int) -> Iterator[tuple[str, str]]:
    """References whose words follow Zipf's law, and hypotheses with 10% errors."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for _ in range(count):
        said = rng.choices(words, cum_weights=weights, k=rng.randint(shortest, longest))
        kinds = rng.choices(("same", "wrong", "lost", "extra"), (90, 6, 2, 2), k=len(said))
        heard = [word for word, kind in zip(said, kinds, strict=True) for word in _heard(word, kind, rng.choice(words))]
        yield " ".join(said), " ".join(heard)


def _heard(word: str, kind: str, other: str) -> list[str]:
    return {"same": [word], "wrong": [other], "lost": [], "extra": [word, other]}[kind]


def write_transcripts(folder: str, *sizes: str) -> None:
    Path(folder).mkdir()
    for name, texts in zip(("ref", "hyp"), zip(*transcripts(*map(int, sizes)), strict=True), strict=True):
        Path(folder, name).write_text("".join(f"u{number:06} {text}\n" for number, text in enumerate(texts)))


def compared(peer: str, theirs: Result, mine: Result, target: float, outputs: str) -> list[str]:
    ratio = theirs.seconds / mine.seconds
    times = [seconds(theirs.seconds), seconds(mine.seconds), f"{ratio:.2f}x"]
    memory = [f"{theirs.megabytes:.0f}", f"{mine.megabytes:.0f}"]
    return [peer, *times, *verdict(f"{target:g}x", ratio >= target), "", *memory, outputs]


def error_rate(count: int, shortest: int, longest: int) -> list[str]:
    folder = kept(
        f"transcripts-{count}", lambda path: run(script("rows_audit.py", "texts", path, count, shortest, longest))
    )
    line = f"compute-wer ark:{folder}/ref ark:{folder}/hyp"
    theirs, mine = in_turn(partial(run, kaldi(line)), partial(run, ours(line)))
    agree(theirs.output, mine.output)
    return compared("Kaldi", theirs, mine, 1, "same bytes")


def decode_only(sample: dict[str, object]) -> dict[str, float]:
    """It writes as many numbers as shar-measure does."""
    return dict.fromkeys(MEASURES, 0.5)


def measuring(codec: str) -> list[str]:
    folder = kept(f"measure-{codec}", lambda path: run(ours(f"wav-copy scp:data/wav.scp shar,codec={codec}:{path}/")))
    sets = f"shar:{folder}/ shar:{folder}/"
    floor = ours(f"shar-map --fields=recording {HERE}/rows_audit.py:decode_only {sets}")
    theirs, mine = in_turn(partial(run, floor), partial(run, ours(f"shar-measure {sets}")))
    return compared("decoding alone", theirs, mine, 0.5, "")


def make(folder: str, count: str) -> None:
    """Items with two texts of about 15 words, a speaker, six numbers and a few samples of audio."""
    import numpy as np

    import kaldi_shar

    rng, noise = random.Random(0), np.random.default_rng(0)
    with kaldi_shar.SampleWriter(f"shar,codec=wav:{folder}/") as writer:
        for number, (text, hyp) in enumerate(transcripts(int(count), 5, 25)):
            audio = kaldi_shar.Wave(noise.integers(-999, 999, rng.randint(16, 160)), 16000)
            numbers = {name: round(rng.random(), 4) for name in ("score", *MEASURES)}
            speaker = f"s{number // 200}"
            writer[f"{speaker}-{number:07}"] = {
                "recording": audio,
                "text": text,
                "hyp": hyp,
                "speaker": speaker,
                **numbers,
            }


def million() -> str:
    return kept(f"audit-{scaled(ITEMS)}", lambda path: run(script("rows_audit.py", "make", path, scaled(ITEMS))))


def alone(result: str, target: str, met: bool, megabytes: float) -> list[str]:
    return ["", "", result, "", *verdict(target, met), "", "", f"{megabytes:.0f}", ""]


def overlapping() -> list[str]:
    """The worst case: all texts and all audio are shared, so every recording is decoded."""
    folder = million()
    result = run(["sh", "-c", '"$@"; test $? = 1', "sh", *ours(f"shar-overlap {folder}/ shar,prefix=b-:{folder}/")])
    agree(
        re.findall(r"\n(?:text|recording) .* ([\d,]+) of \1\n", result.output.replace("\n", "\n\n")),
        [f"{scaled(ITEMS):,}"] * 2,
    )
    return alone(seconds(result.seconds), "400 MB", result.megabytes < 400, result.megabytes)


@cache
def browsing() -> tuple[dict[str, float], float]:
    """The seconds of each step, in which the page waits for its rows and its overview, and the server's peak MB."""
    command, times = ours(f"shar-browse --port=0 {million()}/"), {}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:

        def ask(path: str, query: dict[str, object]) -> dict[str, object]:
            with urlopen(f"{address}{path}?{urlencode(query)}") as response:
                return json.load(response)

        try:
            address = server.stdout.readline().strip()
            agree(len(ask("rows", {})["rows"]), 50)
            times["the first page"] = time.perf_counter() - start
            while ask("status", {})["work"]:
                time.sleep(0.3)
            times["loading all columns"] = time.perf_counter() - start
            for name, query in QUERIES.items():
                start = time.perf_counter()
                agree(ask("rows", query)["count"], ask("overview", query)["chosen"]["items"])
                times[name] = time.perf_counter() - start
            return times, int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1e3
        finally:
            server.terminate()


def browsing_step(name: str, most: float | None) -> list[str]:
    times, megabytes = browsing()
    target = f"{most:g} s, 1 GB" if most else "1 GB"
    return alone(seconds(times[name]), target, times[name] <= (most or times[name]) and megabytes < 1000, megabytes)


TABLES = {
    "Judging": {
        "`compute-wer`, 100,000 utterances": lambda: error_rate(scaled(UTTERANCES), 3, 37),
        "`compute-wer`, an hour as one utterance": partial(error_rate, 1, WORDS_IN_AN_HOUR, WORDS_IN_AN_HOUR),
        "`shar-measure`, FLAC": partial(measuring, "flac"),
        "`shar-measure`, wave": partial(measuring, "wav"),
        "`shar-overlap`, a million items on each side": overlapping,
    },
    "Browsing a million items": {
        name: partial(browsing_step, name, most)
        for name, most in {"the first page": 3, "loading all columns": None, **dict.fromkeys(QUERIES, 1)}.items()
    },
}

if __name__ == "__main__":
    {"make": make, "texts": write_transcripts}[sys.argv[1]](*sys.argv[2:])
