"""Resampling, channels and speed."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from tools import program, run

import kaldi_shar as ks
from kaldi_shar.codecs.audio.changes import AudioChange, changed, changed_info
from kaldi_shar.codecs.audio.encode import encode_audio
from kaldi_shar.codecs.audio.samples import LossySamples, Samples
from kaldi_shar.codecs.record import VALUE, AudioInfo, StoredRecord


def tone(count=16000, rate=16000, hertz=(440,), peak=9000):
    data = peak * np.sin(2 * np.pi / rate * np.outer(np.arange(count), hertz))
    return Samples(data.round().astype(np.int16), rate)


def value(samples):
    return StoredRecord("utt", VALUE, samples, "set")


def file(samples, codec="wav"):
    return StoredRecord("utt", "audio", b"".join(encode_audio("utt", samples, codec).parts), "set")


def test_the_predicted_info_is_exact():
    choose = random.Random(0)
    for _ in range(150):
        samples = tone(
            choose.choice([1, 2, 3, choose.randrange(1, 3000)]), choose.choice([8000, 16000, 44100]), (99, 9)
        )
        change = AudioChange(
            choose.choice([None, 8000, 22050]), choose.choice([None, 1, "mix"]), choose.choice([None, 0.9, 1.1, 2])
        )
        assert changed(value(samples), pickle.loads(pickle.dumps(change))).data.info == changed_info(
            samples.info, change
        )


def test_audio_that_needs_no_change_is_the_same_record():
    listed = StoredRecord("utt", "audio", b"never read", "set", info=AudioInfo(16000, 1, 5))
    for record in (listed, value(tone()), file(tone()), file(tone(), "flac"), file(tone(), "mp3")):
        for change in (AudioChange(), AudioChange(16000, 0, 1.0), AudioChange(channel="mix")):
            assert changed(record, change) is record


def test_pitch_and_level():
    for change, rate, hertz in [(AudioChange(8000), 8000, 440), (AudioChange(22050, None, 1.1), 22050, 484)]:
        result = changed(file(tone()), change).data
        assert result.rate == rate and result.data.dtype == np.int16
        ideal = tone(len(result.data), rate, (hertz,))
        assert np.abs(result.data - ideal.data)[500:-500].max() <= 2
        np.testing.assert_array_equal(changed(file(tone()), change).data.data, result.data)


def test_channels():
    stereo = tone(hertz=(440, 300), peak=32767)
    np.testing.assert_array_equal(changed(value(stereo), AudioChange(channel=1)).data.data[:, 0], stereo.data[:, 1])
    np.testing.assert_array_equal(
        changed(file(stereo), AudioChange(channel="mix")).data.data[:, 0], stereo.data.mean(1).round()
    )
    for channel in (2, -1):
        with pytest.raises(ks.KaldiSharError, match=rf"key utt: .* 2 channel\(s\) and so no channel {channel}"):
            changed(file(stereo), AudioChange(channel=channel))


def test_only_true_floats_stay_floats_and_clipping_warns():
    square = np.sign(tone().normalized()) * np.float32(0.999)
    assert changed(value(Samples(square, 16000)), AudioChange(8000)).data.data.max() > 1
    with pytest.warns(ks.KaldiSharWarning, match=r"key utt: \d+ samples are clipped to 16 bits"):
        assert changed(value(LossySamples(square, 16000)), AudioChange(8000)).data.data.max() == 32767


def test_speed_agrees_with_sox():
    for count, speed in [(16000, 0.9), (16000, 1.1), (12345, 0.95), (7777, 1.25), (8001, 2), (9999, 1.07)]:
        record = file(tone(count, hertz=(440, 1234)))
        Path("a.wav").write_bytes(record.data)
        theirs = np.frombuffer(run([program("sox"), "-D", "a.wav", "-t", "s16", "-", "speed", speed]).stdout, "<i2")
        ours = changed(record, AudioChange(speed=speed)).data.data
        assert ours.size == theirs.size
        assert np.abs(ours - theirs.reshape(-1, 2))[200:-200].max() <= 2
