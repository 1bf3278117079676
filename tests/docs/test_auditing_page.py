"""The audit of docs/auditing.md, on a corpus whose faults are known."""

from pathlib import Path

import numpy as np
from browsing import WORST, write_corpus
from speech import speech
from tools import examples, shell

import kaldi_shar


def test_an_audit():
    write_corpus(count=80)
    with kaldi_shar.WaveWriter("shar,mode=update:set/") as writer:
        writer["ann-001"] = kaldi_shar.Wave(np.zeros(8200), 16000)
    with kaldi_shar.SampleWriter("shar:test/") as writer:
        writer["other"] = {"text": "ITEM NUMBER 3 SPEAKS", "speaker": "cy", "recording": speech(8800, seed=4)}
    (commands,) = examples("docs/auditing.md", "sh")
    assert b"\nbob %WER" in shell(commands).stdout
    assert Path("bad.list").read_text() == "ann-001\n"
    assert Path("worst_first.tsv").read_text().startswith(WORST)
    assert Path("leaked").read_text().split() == ["ann-003", "ann-004"]
    kept = set(kaldi_shar.SampleReader("shar:train/").keys())
    assert len(kept) == 80 - 10 - 2 and kept.isdisjoint([WORST, "ann-003", "ann-010"])
