"""Results of two versions of a function never meet in one field unasked, wherever the change was made."""

from functools import partial
from pathlib import Path

import pytest
from sets import matrices, write
from tools import call, error_of, run

import kaldi_shar as ks

VALUE = """
import os
def value(sample):
    if sample["__key__"] == "u4" and os.path.exists("crash"): 1 / 0
    return {"n": 1}
"""
# The reference, and the files. The edit is made to the last one.
PROJECTS = {
    "decorated": (
        "f.py:value",
        {
            "f.py": VALUE.replace(
                "def", "import contextlib\n@contextlib.contextmanager\ndef quiet(): yield\n@quiet()\ndef"
            )
        },
    ),
    "late import": ("f.py:f", {"f.py": "def f(s):\n    import helper\n    return helper.value(s)", "helper.py": VALUE}),
    "package": (
        "pk.f:f",
        {"pk/__init__.py": "", "pk/f.py": "from . import h\ndef f(s): return h.value(s)", "pk/h.py": VALUE},
    ),
    "made elsewhere": (
        "f.py:f",
        {
            "lib/g.py": VALUE + "def make(options): return lambda sample: value(sample) | options",
            "f.py": 'from lib.g import make\nf = make({"n": 1})',
        },
    ),
}


@pytest.fixture(autouse=True)
def source():
    write("Matrix", "shar,shard-size=2:set/", matrices(6))


def edit(path):
    Path(path).write_text(Path(path).read_text().replace('"n": 1', '"n": 22'))


@pytest.mark.parametrize("project", PROJECTS)
def test_resume(project):
    reference, files = PROJECTS[project]
    for name, text in (files | {"crash": ""}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    line = "shar-map", "--num-jobs=1", "--resume", reference, "shar:set/", "shar:set/"
    for _ in range(2):
        assert "ZeroDivisionError" in run(line, check=False).stderr
    edit([*files][-1])
    assert "--keep-finished" in error_of(*line)


def test_array_jobs():
    Path("f.py").write_text(VALUE)
    call("shar-map", "--num-jobs=1", "f.py:value", "shar:set/", "shar,job=1/2:set/")
    edit("f.py")
    call("shar-map", "--num-jobs=1", "f.py:value", "shar:set/", "shar,job=2/2:set/")
    assert "the function changed between the jobs" in error_of("shar-commit", "set", runner=call)
    call("shar-commit", "--force", "set")
    assert [sample["n"] for sample in ks.SampleReader("shar:set/")] == [1, 1, 1, 22, 22, 22]


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, sample, options=None):
        return {"n": self.factor / (sample["__key__"] != "u4")}


@pytest.mark.parametrize("make", [Scale, lambda factor: partial(Scale(1), options={"factor": [factor]})])
def test_other_arguments(make):
    for factor, fault in (1, "ZeroDivisionError"), (1, "ZeroDivisionError"), (2, "keep_finished"):
        with pytest.raises(ks.KaldiSharError, match=fault):
            ks.map_samples("shar:set/", "shar:set/", make(factor), num_jobs=1, resume=True)
