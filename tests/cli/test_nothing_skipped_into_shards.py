"""What Kaldi skips with a warning is an error on the way into shards, and the closing count tells what was written."""

from pathlib import Path

import numpy as np
import pytest
from sets import matrices, read, write
from speech import speech
from tools import call, error_of

import kaldi_shar as ks

LINES = {
    "compute-fbank-feats ark{}:rates.ark": "resample=16000",
    "compute-mfcc-feats ark{}:rates.ark": "resample=16000",
    "compute-spectrogram-feats ark{}:rates.ark": "resample=16000",
    "compute-fbank-feats --channel=1 ark{}:channels.ark": "no channel 1",
    "apply-cmvn ark:cmvn.ark ark{}:feats.ark": "u1",
    "paste-feats ark{}:feats.ark ark:one.ark": "u1",
    "extract-segments ark{}:rates.ark segments": "mend the times",
}


@pytest.fixture(autouse=True)
def tables(_in_scratch_folder):
    write("Wave", "ark:rates.ark", {"u0": speech(8000), "u1": speech(8000, 22050)})
    write("Wave", "ark:channels.ark", {"u0": speech(8000, channels=2), "u1": speech(8000)})
    write("Matrix", "ark:feats.ark", matrices(2))
    write("Matrix", "ark:one.ark", matrices(1))
    call("compute-cmvn-stats", "ark:one.ark", "ark:cmvn.ark")
    Path("segments").write_text("u0 u0 0 0.3\nu1 u0 7 8\n")


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("target", ["shar:out/", "tar:out/"])
def test_only_p_skips(line, target):
    assert LINES[line] in error_of(*line.format("").split(), target, runner=call)
    assert not Path("out").exists()
    call(*line.format(",p").split(), target)
    call(*line.format("").split(), "ark:out.ark")
    assert ks.SampleReader(target).keys() == ks.SampleReader("ark:out.ark").keys() == ["u0"]


def test_a_threshold_that_was_asked_for_is_no_fault():
    call("compute-fbank-feats", "--min-duration=0.4", "ark,resample=16000:rates.ark", "shar:long/")
    Path("segments").write_text("u0 u0 0 0.3\nshort u0 0 0.05\n")
    assert "--min-segment-length" in error_of("extract-segments", "ark:rates.ark", "segments", "shar:cut/", runner=call)
    call("extract-segments", "--min-segment-length=0.1", "ark:rates.ark", "segments", "shar:cut/")
    assert ks.SampleReader("shar:long/").keys() == ks.SampleReader("shar:cut/").keys() == ["u0"]


def test_a_second_channel_is_not_dropped_on_the_way_into_shards():
    assert "channel=mix" in error_of("compute-fbank-feats", "ark:channels.ark", "shar:out/", runner=call)
    assert "only the first is used" in call("compute-fbank-feats", "ark:channels.ark", "ark:out.ark").stderr


def test_a_sum_into_shards_has_all_its_terms():
    assert "lacks the key u1" in error_of("matrix-sum", "ark:feats.ark", "ark:one.ark", "shar:out/", runner=call)


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("copy-feats ark:feats.ark shar,p,field=x:set/", "Copied 1 feature"),
        ("copy-feats ark:feats.ark tar,p,field=x:base/,x/", "Copied 1 feature"),
        ("copy-feats ark:feats.ark scp,p:files.scp", "Copied 1 feature"),
        ("shar-copy ark:feats.ark tar,p:base/,x/", "Copied 1 items"),
        ("shar-map --num-jobs=1 f.py:f ark:feats.ark shar,p:set/", "Mapped 1 items"),
        ("shar-map --num-jobs=1 f.py:f ark:feats.ark tar,p:base/,x/", "Mapped 1 items"),
    ],
)
def test_the_count_leaves_out_what_the_writer_dropped(line, count):
    write("Matrix", "shar:set/", matrices(1))
    write("Matrix", "tar:base/", matrices(1))
    Path("files.scp").write_text("u0 u0.mat\n")
    Path("f.py").write_text("def f(sample): return {'x': 1}\n")
    assert count in call(*line.split()).stderr


def test_subsampled_features_of_an_archive_are_not_called_10_ms():
    call("subsample-feats", "--n=3", "ark:one.ark", "shar:thin/")
    (cut,) = ks.SharReader(in_dir="thin")
    assert np.isclose(cut.duration, 0.03 * len(read("Matrix", "shar:thin/")["u0"]))
