"""However shar-map is stopped, it resumes to the same bytes. shar-field leaves the old set or the new one."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from tools import ROOT, call, environment, without_history

import kaldi_shar

FUNCTION = """
import os, time
import numpy as np

def describe(sample):
    number = int(sample["__key__"][1:])
    with open("calls", "a") as calls:
        calls.write(f"{number}\\n")
    if number == 8 and "HANG" in os.environ:  # Item 8 starts the last shard, so an earlier one is done by now.
        time.sleep(120)
    return {"vector": np.full(3, number), "speaker": f"s{number}", "late": number if number > 7 else None}
"""
TARGETS = {
    "set": ("shar:set/", "shar:set/"),
    "added": ("shar:set/", "shar:set/,added/"),
    "column": ("tar:tars/", "tar:tars/,column/"),
}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("f.py").write_text(FUNCTION)
    with kaldi_shar.SampleWriter("shar,shard-size=4:before/") as writer:
        for at in range(12):
            writer[f"u{at:02d}"] = {"features": np.full((9, 2), at, "f4"), "text": "a b"}
    call("shar-copy", "shar:before/", "tar,shard-size=4:tars/")
    start_again()


def start_again():
    for folder in TARGETS:
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("before", "set")
    Path("calls").write_text("")


def in_child(moment, *command):
    """Kill a command before its change to a file with this number, from 0. Returns how many it made, or None."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        changes = count()
        sys.dont_write_bytecode = True  # Or the first run in a new clone would count more changes than later ones.

        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            is_change = writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link")
            if is_change and next(changes) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            call(*command)
            os.write(writer, b"%d" % next(changes))
        finally:
            os._exit(0)
    os.close(writer)
    _, status = os.waitpid(child, 0)
    with open(reader) as pipe:
        return None if os.WIFSIGNALED(status) else int(pipe.read())


def moments(total, most):
    return random.Random(0).sample(range(total), min(total, int(os.environ.get("KILLS", most))))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("folder", TARGETS)
def test_kills_at_random_moments_resume_to_the_same_bytes(folder):
    command = ["shar-map", "--num-jobs=1", "--resume", "f.py:describe", *TARGETS[folder]]
    total = in_child(-1, *command)
    whole, saved = without_history(folder), 0
    for moment in moments(total, 12):
        start_again()
        assert in_child(moment, *command) is None
        assert len({len(sample) for sample in kaldi_shar.SampleReader("shar:set/", ["text", "speaker"])}) == 1
        in_child(moment // 2, *command)  # The resumed run is killed too.
        Path("calls").write_text("")
        call(*command)
        saved += len(Path("calls").read_text().split()) < 12
        assert without_history(folder) == whole, moment
    assert saved


@pytest.mark.parametrize("lost", ["plan", "part-0.tar*"])
def test_receipts_are_void_once_a_kill_has_left_their_work_half_cleared(lost):
    Path("g.py").write_text("import os\ndef f(s): return {'n': 1 // (s['__key__'] != os.environ['BAD'])}")

    def run(bad):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BAD", bad)
            return call("shar-map", "--num-jobs=1", "--resume", "g.py:f", *TARGETS["column"], check=False)

    assert run("u05").returncode
    (path,) = Path("column").rglob(lost)
    path.unlink()
    assert "key u02" in run("u02").stderr  # It is computed again, and its file is left unfinished.
    assert run("").returncode == 0
    assert [sample["n.json"] for sample in kaldi_shar.SampleReader(TARGETS["column"][1])] == [1] * 12


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_parallel_run_that_gets_a_signal_resumes_to_the_same_bytes(number):
    arguments = ["--num-jobs=2", "f.py:describe", *TARGETS["set"]]
    call("shar-map", *arguments)
    whole = without_history("set")
    start_again()
    with subprocess.Popen(
        [ROOT / "bin/shar-map", *arguments],
        env=environment(HANG="1"),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as command:
        while "8" not in Path("calls").read_text().split() and command.poll() is None:
            time.sleep(0.01)
        command.send_signal(number)
        assert b"Traceback" not in command.stderr.read()  # This ends when the workers have ended too.
    assert command.returncode in (128 + number, -number)
    assert "Resuming with" in call("shar-map", "--resume", *arguments).stderr
    assert without_history("set") == whole


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("arguments", ["drop set features", "rename set features fbank", "rename set text raw"])
def test_a_killed_shar_field_leaves_the_old_set_or_the_new(arguments):
    def content():
        return repr(list(kaldi_shar.SampleReader("shar:set/")))

    old = content()
    total = in_child(-1, "shar-field", *arguments.split())
    new, found = content(), set()
    for moment in moments(total, 10):
        start_again()
        assert in_child(moment, "shar-field", *arguments.split()) is None
        found.add(content())
        call("shar-index", "set")
        call("shar-verify", "set")
    assert found == {old, new}
