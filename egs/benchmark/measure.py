"""Running one job in a process of its own, and taking its time and its peak memory.

A child's peak starts from its parent's size, so nothing that this process imports may be large.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PEERS = ROOT / ".peers"
_BUDGET = 15  # Seconds, after which no fourth or later round starts.
most_rounds = 15


class Failure(Exception):
    """A job failed, or two outputs differ."""


@dataclass
class Result:
    seconds: float
    megabytes: float  # The peak of the largest process.
    output: str
    log: str


def ours(line: str) -> list[str]:
    name, *arguments = shlex.split(line)
    return [str(ROOT / "bin" / name), *arguments]


def kaldi(line: str) -> list[str]:
    name, *arguments = shlex.split(line)
    return [str(PEERS / "kaldi" / "bin" / name), *arguments]


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def run(command: list[str], **variables: str) -> Result:
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "KALDI_SHAR_PYTHON": sys.executable, **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled, as the peers are.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment)
        except FileNotFoundError:
            raise Failure(f"{command[0]} is missing; run: make peers") from None
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        log = errors.read().decode(errors="replace")
        if process.returncode:
            last = log.strip().rpartition("\n")[2]
            raise Failure(f"{shlex.join(command)} ended with status {process.returncode}: {last}")
        return Result(
            seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read().decode(), log
        )


def remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def afresh(command: list[str], target: str) -> Result:
    remove(target)
    os.sync()  # Or this run's own sync would wait for what the others left unwritten.
    return run(command)


def in_turn(*jobs: Callable[[], Result]) -> list[Result]:
    """Each job's fastest run. They take turns, so that a slow spell of the machine meets them all."""
    rounds: list[list[Result]] = []
    start = time.perf_counter()
    while len(rounds) < min(3, most_rounds) or (len(rounds) < most_rounds and time.perf_counter() - start < _BUDGET):
        rounds.append([job() for job in jobs])
    return [min(results, key=lambda result: result.seconds) for results in zip(*rounds, strict=True)]


def reading(reader: str, *arguments: object, **variables: str) -> Result:
    """Run one of readers.py. The time is its own, without imports, and the output is the digest of what it read."""
    result = run(script("readers.py", reader, *arguments), **variables)
    result.seconds, result.output = json.loads(result.output)
    return result


def digest(reader: str, *arguments: object) -> str:
    return reading("--untimed", reader, *arguments).output


def agree(first: object, second: object) -> None:
    if first != second:
        raise Failure(f"the outputs differ: {first} and {second}")
