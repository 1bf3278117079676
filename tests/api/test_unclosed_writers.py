"""Only close() publishes. A writer that is dropped keeps its work, and says how to finish it."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from sets import matrices, read, same, write
from tools import call, error_of, python, shell, snapshot

import kaldi_shar as ks
from kaldi_shar import kaldiio

OPEN = "import os, sys, kaldi_shar as k\ndef work():\n    w = k.IntWriter('ark,t:a'); w['x'] = 1\n"
IN_WORKER = "import multiprocessing, threading\nworker = {}(target=work); worker.start(); worker.join()"
ENDINGS = {
    "returns": "work()",
    "ends": "    return w\nw = work()",
    "exits with 1": "    sys.exit(1)\nwork()",
    "raises": "    1 / 0\nwork()",
    "catches": "    1 / 0\ntry: work()\nexcept ZeroDivisionError: pass",
    "thread": IN_WORKER.format("threading.Thread"),
    "process": "    1 / 0\n" + IN_WORKER.format("multiprocessing.get_context('fork').Process"),
    "executor": "    1 / 0\nfrom concurrent.futures import ThreadPoolExecutor as P\nwith P() as p: p.submit(work)",
    "forks": "    return w\nw = work()\nif not os.fork(): sys.exit()\nos.wait(); assert os.listdir() != ['a']",
}


def advice(stderr):
    """The path and the command in the one message."""
    ((path, command),) = re.findall(
        r"^ERROR .* never closed.* kept in (.+)\. If .* publish it with: (.+)$", stderr, re.M
    )
    assert os.path.exists(path)
    return command


@pytest.mark.parametrize("ending", ENDINGS)
def test_however_the_program_ends_the_earlier_table_stays(ending):
    Path("a").write_text("old 0\n")
    stderr = python("import warnings; warnings.simplefilter('ignore')\n" + OPEN + ENDINGS[ending], check=False).stderr
    assert Path("a").read_text() == "old 0\n"
    shell(advice(stderr))
    assert snapshot(".") == {"a": b"x 1 \n"}


@pytest.mark.parametrize(
    ("target", "source"),
    [
        ("ark:it's.ark", "ark:it's.ark"),
        ("ark,scp:a.ark,a.scp", "scp:a.scp"),
        ("tar:a.tar.gz", "tar:a.tar.gz"),
        ("tar,shard-size=2:out/", "tar:out/"),
        ("tar,shard-size=2:s-%03d.tar", "tar:s-%03d.tar"),
        ("tar,field=x:base/,new/", "tar,field=x:base/,new/"),
        ("tar,scp,shard-size=2:out/,f.scp", "scp:f.scp"),
        ("shar,scp,mode=replace:out/,f.scp", "scp:f.scp"),
        ("shar,scp,mode=replace,job=1/1:out/,f.scp", "scp:f.scp"),
        ("shar:my set/", "shar:my set/"),
        ("shar,job=1/1:jobs/", "shar:jobs/"),
    ],
)
def test_the_command_in_the_message_publishes_the_work(target, source, capsys):
    write("Matrix", "tar,shard-size=2:base/", matrices(3))
    write("Matrix", target.replace(",job=1/1", ""), matrices(3))
    writer = ks.MatrixWriter(target)
    new = matrices(4 if "scp" in target else 3, seed=1)  # The earlier scp must not do for them.
    for key, matrix in new.items():
        writer[key] = matrix
    del writer
    command = advice(capsys.readouterr().err)
    assert same(read("Matrix", source), matrices(3))
    shell(command)
    assert same(read("Matrix", source), new)
    assert not [path for path in Path().rglob("*") if "unclosed" in path.name or path.parent.name in ("kept", "parts")]


@pytest.mark.parametrize("target", ["ark:a.ark", "tar:out/", "shar:out/"])
def test_a_finished_write_clears_what_an_unclosed_one_left(target, capsys):
    ks.MatrixWriter(target)["u0"] = matrices(1)["u0"]
    assert "never closed" in capsys.readouterr().err
    write("Matrix", target, matrices(2))
    found = snapshot(".")
    shell("rm -rf a.ark out")
    write("Matrix", target, matrices(2))
    assert found == snapshot(".")


def test_a_plain_shar_commit_does_not_publish_half_a_field(capsys):
    write("Matrix", "shar:set/", matrices(3))
    ks.SampleWriter("shar:set/")["u0"] = {"score": 1}
    command = advice(capsys.readouterr().err)
    assert "never closed" in error_of("shar-commit", "set", runner=call)
    assert "score" not in ks.SampleReader("shar:set/")["u0"]
    shell(command)
    assert ks.SampleReader("shar:set/")["u0"]["score"] == 1


def test_the_command_of_one_job_does_not_vouch_for_another(capsys):
    commands = []
    for job, (key, matrix) in enumerate(matrices(2).items(), 1):
        ks.MatrixWriter(f"shar,job={job}/2:set/")[key] = matrix
        commands.append(advice(capsys.readouterr().err))
    assert "(2/2), as their writer was never closed" in shell(commands[0], check=False).stderr
    shell(commands[1])
    assert same(read("Matrix", "shar:set/"), matrices(2))


@pytest.mark.parametrize("include_cuts", [True, False])
def test_a_dropped_shar_writer(include_cuts, capsys):
    cuts = [ks.Cut.from_arrays(key, features=matrix, custom={"n": 1}) for key, matrix in matrices(3).items()]
    if not include_cuts:
        write("Matrix", "shar:set/", matrices(3))
    fields = {"features": "numpy", "n": "jsonl"} if include_cuts else {"n": "jsonl"}
    writer = ks.SharWriter("set", fields, include_cuts=include_cuts, warn_unused_fields=False)
    writer.write(cuts[0])
    del writer
    command = advice(capsys.readouterr().err)
    assert not list(Path("set").glob("n.*"))
    shell(command)
    assert [sample.get("n") for sample in ks.SampleReader("shar:set/")] == [1, None, None][: 1 if include_cuts else 3]


def test_the_reader_of_a_pipe_fails_if_its_writer_was_dropped():
    code = "import kaldi_shar as k; w = k.IntVectorWriter('ark:-'); w['a'] = [1]"
    result = shell(f'$KALDI_SHAR_PYTHON -c "{code}" | copy-int-vector ark:- ark:out', check=False)
    assert result.returncode and "never closed" in result.stderr and not os.path.exists("out")


@pytest.mark.parametrize("target", ["ark:a.ark", "shar:set/"])
def test_kaldiio_programs_need_not_close(target):
    code = (
        f"import numpy, kaldi_shar.kaldiio as io; w = io.WriteHelper('{target}'); w('a', numpy.full((2, 2), N, 'f4'))"
    )
    assert not python(code.replace("N", "1")).stderr
    crashed = python(code.replace("N", "2") + "; 1 / 0", check=False)
    assert np.all(dict(kaldiio.ReadHelper(target))["a"] == 1)
    shell(advice(crashed.stderr))
    assert np.all(dict(kaldiio.ReadHelper(target))["a"] == 2)
