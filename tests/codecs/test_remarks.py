"""One warning, with a count, when stored audio is not what an option seemed to ask for."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
from sets import write
from tools import call, error_of, ours

import kaldi_shar as ks

_NOISE = np.random.default_rng(0).uniform(-9000, 9000, (1, 800))
WAVES = {f"u{at}": ks.Wave(_NOISE if at % 2 else _NOISE.round(), 8000 if at < 4 else 16000) for at in range(7)}


def write_samples(wspecifier, field):
    with ks.SampleWriter(wspecifier) as writer:
        for key, wave in WAVES.items():
            writer[key] = {field: wave}


def write_cuts():
    with ks.SharWriter("s", {"recording": "flac"}) as writer:
        for key, wave in WAVES.items():
            writer.write(ks.Cut.from_arrays(key, wave))


def warnings_of(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    return [str(one.message) for one in caught]


def make_data():
    Path("data").mkdir()
    for key, wave in WAVES.items():
        soundfile.write(f"{key}.wav", wave.normalized().T, wave.sample_freq, "FLOAT")
    Path("data/wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in WAVES))


@pytest.mark.parametrize(
    "writing",
    [
        (write, "Wave", "shar,codec=flac:s/", WAVES),
        (write, "Wave", "tar,codec=flac:s.tar", WAVES),
        (write_samples, "shar,codec=flac:s/", "recording"),
        (write_samples, "tar:s.tar", "flac"),
        (write_cuts,),
    ],
)
def test_writers_count_the_floats_that_flac_cannot_hold(writing):
    (text,) = warnings_of(*writing)
    assert text.startswith("3 recording(s) (u1, ...) are stored as wav") and "bits=" in text


@pytest.mark.parametrize("options", ["", ",codec=wav", ",codec=flac,bits=24", ",codec=original"])
def test_nothing_is_said_when_the_codec_is_as_asked(options):
    assert not warnings_of(write, "Wave", f"shar{options}:s/", WAVES)


def test_too_many_channels_get_other_advice():
    (text,) = warnings_of(write, "Wave", "shar,codec=flac:s/", {"a": ks.Wave(np.ones((9, 100)), 8000)})
    assert "channels" in text and "bits=" not in text


@pytest.mark.parametrize("writing", [(write, "Wave", "{}", WAVES), (write_samples, "{}", "recording")])
def test_writers_refuse_a_sampling_rate_that_the_audio_lacks(writing):
    with pytest.raises(ValueError, match="put resample=16000 in the rspecifier"):
        warnings_of(*("shar,sampling-rate=16000:s/" if word == "{}" else word for word in writing))


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("wav-copy scp:data/wav.scp shar,codec=flac:s/", "3 recording(s)"),
        ("shar-pack --num-jobs=2 --shard-size=2 --audio=flac data s", "3 recording(s)"),
        ("shar-copy --num-jobs=1 scp:data/wav.scp tar,codec=flac:s/", "3 recording(s)"),
    ],
)
def test_commands_warn_once_over_all_workers(command, start):
    make_data()
    stderr = (ours if "jobs=2" in command else call)(*command.split()).stderr
    (line,) = [line for line in stderr.splitlines() if "recording(s)" in line]
    assert f") {start}" in line and "bits=" in line


@pytest.mark.parametrize("text", ["clean wav", "an wspecifier", "a rspecifier {0} %s", "ark,clean wav:x"])
def test_a_mistyped_specifier_is_quoted_as_typed(text):
    for open_it in (ks.SequentialWaveReader, ks.WaveWriter, ks.SampleReader, ks.SampleWriter):
        with pytest.raises(ks.KaldiSharError) as caught:
            open_it(text)
        assert text in str(caught.value)
    assert text in error_of("wav-to-duration", text, "ark:x", runner=call)
