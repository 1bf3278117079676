"""The README's examples run as they stand. CI itself runs its first block."""

import re
import shutil
from pathlib import Path

import numpy as np
import soundfile
from tools import ROOT, examples, peer, python, shell

import kaldi_shar as ks


def prepare_the_corpus():
    """MP3s at mixed rates, some in stereo and one too short, and a sheet as Excel saves it."""
    Path("corpus").mkdir()
    rows, rng = ["File;Transcript;Speaker"], np.random.default_rng(0)
    for number in range(20):
        rate, seconds = (8000, 22050, 44100)[number % 3], 1.5 + number / 10 if number else 0.5
        soundfile.write(f"corpus/{number:02}.mp3", rng.normal(0, 0.1, (int(rate * seconds), 1 + number % 2)), rate)
        rows.append(f"{number:02}.mp3;take {number};s{number // 2}")
    Path("corpus/transcripts.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    shell(examples("README.md", "sh")[1])


def test_from_audio_to_a_split_set():
    prepare_the_corpus()
    train, dev = (list(ks.SampleReader(f"shar,keys=lists/{name}:set/")) for name in ("train", "dev"))
    assert sorted(sample["text"] for sample in train + dev) == sorted(f"take {number}" for number in range(1, 20))
    assert dev and not {sample["speaker"] for sample in train} & {sample["speaker"] for sample in dev}
    assert {(sample["recording"].sample_freq, sample["features"].shape[1]) for sample in train} == {(16000, 80)}


def test_batches():
    peer("torch")
    prepare_the_corpus()
    printed = python(examples("README.md", "python")[0]).stdout.decode()
    assert printed.count("take ") == len(Path("lists/train").read_text().split())


def test_from_kaldi_and_back():
    shutil.copytree(ROOT / "egs/demo/data", "data")
    shell(examples("docs/kaldi-recipes.md", "sh")[0])
    assert Path("back.ark").read_bytes() == Path("data/feats.ark").read_bytes()
    printed = python(examples("docs/kaldi-recipes.md", "python")[0]).stdout
    assert re.search(rb"^bob-01 .*7,? +7,? +12", printed, re.M)
