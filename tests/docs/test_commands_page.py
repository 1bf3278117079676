"""The lines of docs/commands.md, pasted in order beside the demo's data."""

import re
import shlex
import shutil

import numpy as np
from browsing import served
from tools import ROOT, call, ours

import kaldi_shar
from kaldi_shar.cli.main import NAMES

LINES = re.findall(r"^\| [^|]+ \| `([a-z-]+ [^`]+)` \|$", (ROOT / "docs/commands.md").read_text(), re.M)


def test_each_command_has_one_line():
    assert sorted(line.split()[0] for line in LINES) == sorted(NAMES)


def test_the_lines_run_and_skip_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "egs/demo/data", "data")
    kaldi_shar.write_mat(np.eye(20, 360, dtype=np.float32), "final.mat")
    with kaldi_shar.VectorWriter("ark:vad.ark") as vad, kaldi_shar.IntVectorWriter("ark:ali.ark") as ali:
        for key, feats in kaldi_shar.SequentialMatrixReader("scp:data/feats.scp"):
            vad[key], ali[key] = np.ones(len(feats), np.float32), feats.argmax(axis=1).tolist()
    with kaldi_shar.VectorWriter("ark:xvector.ark") as xvectors:
        for key, feats in kaldi_shar.SequentialMatrixReader("scp:data/feats.scp"):
            xvectors[key] = feats[:9].reshape(360)
    (tmp_path / "segments").write_text("piece ada-01 0.1 0.6\n")
    (tmp_path / "label.py").write_text(
        "def count_words(sample):\n    return {'num_words': len(sample['text'].split())}\n"
    )
    call("ali-to-post", "ark:ali.ark", "ark:1.post")
    call("copy-feats", "scp:data/feats.scp", "shar,job=1/1:parts/")
    for line in LINES:
        name, *arguments = shlex.split(line)
        if name == "shar-browse":
            with served(*arguments) as server:
                assert server.keys()
        else:
            assert "skipped" not in call(name, *arguments).stderr, line


def test_no_summary_in_the_help_is_cut_short():
    listing = ours("kaldi-shar", "--help").stdout.decode()
    assert not [line for line in listing.splitlines() if line.endswith("...")]
