"""wav-reverberate and Reverberate, beside Kaldi."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from answers import kaldi_answer, kaldi_options
from noises import hiss, room, stored
from numpy.random import default_rng
from speech import speech
from tools import call, error_of, kaldi, ours, program

import kaldi_shar as ks
from kaldi_shar.cli.main import load
from kaldi_shar.transforms import Reverberate


def save(**waves):
    for name, wave in waves.items():
        soundfile.write(f"{name}.wav", wave.data.T.astype(np.int16), wave.sample_freq)


def samples(data):
    return soundfile.read(io.BytesIO(data), dtype="int16", always_2d=True)[0].astype(int)


def assert_within_a_step(found, expected):
    assert found.shape == expected.shape and np.abs(expected).max() > 100
    difference = np.abs(found - expected).max()
    assert difference <= 1


def files(seconds):
    save(voice=speech(round(8000 * seconds), 8000), stereo=speech(round(8000 * seconds), 8000, channels=2))
    save(room=room(seconds / 2, 8000), rooms=room(seconds / 3, 8000, 1, channels=2), hall=room(2 * seconds, 8000, 2))
    save(fan=hiss(seconds / 3, 8000), rain=hiss(2 * seconds, 8000, 1, channels=2), direct=room(0.02, 8000, delay=0))


NOISES = "--additive-signals=fan.wav,rain.wav --snrs=10,17.5 --start-times=0.03,0"
CASES = [
    "voice.wav",
    "--impulse-response=room.wav voice.wav",
    "--impulse-response=hall.wav voice.wav",
    "--impulse-response=room.wav --shift-output=false voice.wav",
    "--impulse-response=room.wav --normalize-output=false voice.wav",
    "--impulse-response=room.wav --volume=2 voice.wav",
    "--impulse-response=rooms.wav --rir-channel=1 --input-wave-channel=1 stereo.wav",
    "--impulse-response=room.wav --duration=0.07 voice.wav",
    "--impulse-response=room.wav --duration=0.21 --shift-output=false voice.wav",
    "--duration=0.23 fan.wav",
    f"{NOISES} voice.wav",
    f"{NOISES} --impulse-response=room.wav voice.wav",
    f"{NOISES} --impulse-response=direct.wav voice.wav",
    f"{NOISES} --impulse-response=room.wav --shift-output=false --volume=0.5 --duration=0.2 voice.wav",
    "--additive-signals=rain.wav --noise-channel=1 --snrs=-3 --start-times=99 voice.wav",
    "--additive-signals=rain.wav --snrs=5 --start-times=0 --impulse-response=rooms.wav --multi-channel-output fan.wav",
]


@pytest.mark.parametrize("arguments", CASES)
def test_the_command_agrees_with_kaldi(arguments):
    files(0.1)
    expected = kaldi_answer("wav-reverberate", *arguments.split(), "-").stdout
    assert_within_a_step(samples(call("wav-reverberate", *arguments.split(), "-").stdout), samples(expected))


@pytest.mark.parametrize("arguments", CASES)
def test_it_agrees_on_audio_of_a_usual_length(arguments):
    files(7.3)
    expected = kaldi("wav-reverberate", *arguments.split(), "-").stdout
    assert_within_a_step(samples(call("wav-reverberate", *arguments.split(), "-").stdout), samples(expected))


def test_options_and_defaults_are_kaldis():
    own = [param for param in load("wav-reverberate").params if param.opts[0].startswith("--") and param.expose_value]
    defaults = {param.opts[0]: str(param.default).lower().removesuffix(".0") for param in own}
    assert defaults == kaldi_options("wav-reverberate")


def test_the_lines_of_kaldis_augmentation_scripts():
    files(2)
    Path("wav.scp").write_text(
        'reverb cat voice.wav | wav-reverberate --shift-output=true --impulse-response="cat room.wav |"  - - |\n'
        "music wav-reverberate --shift-output=true --additive-signals='wav-reverberate --duration=2.0 \"fan.wav\" - |' "
        "--start-times='0' --snrs='8' voice.wav - |\n"
        "noise wav-reverberate --shift-output=true --additive-signals='fan.wav,fan.wav' --start-times='0,1.67' "
        "--snrs='15,0' voice.wav - |\n"
        'point cat voice.wav | wav-reverberate --shift-output=true --impulse-response="room.wav" --additive-signals='
        "'cat fan.wav | wav-reverberate --impulse-response=\"hall.wav\" --duration=2.0 - - |' --start-times='0' "
        "--snrs='10' - - |\n"
    )
    folder = Path(program("wav-reverberate")).parent
    kaldi("wav-copy", "scp:wav.scp", "ark:theirs.ark", env={"PATH": f"{folder}:/usr/bin:/bin"})
    ours("wav-copy", "scp:wav.scp", "ark:ours.ark")
    found, expected = (dict(ks.SequentialWaveReader(f"ark:{name}.ark")) for name in ("ours", "theirs"))
    assert list(found) == ["reverb", "music", "noise", "point"]
    for key, wave in expected.items():
        assert_within_a_step(found[key].data, wave.data)


def test_silence_stays_silence():
    save(voice=speech(900), silence=hiss(0.1, level=0), room=room())
    assert not samples(call("wav-reverberate", "--impulse-response=room.wav", "silence.wav", "-").stdout).any()
    mixed = call("wav-reverberate", "--additive-signals=silence.wav", "--snrs=5", "--start-times=0", "voice.wav", "-")
    assert np.array_equal(samples(mixed.stdout).T, speech(900).data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--additive-signals=fan.wav --start-times=0", "--snrs= does not fit 1 additive signal"),
        ("--additive-signals=fan.wav --snrs=5 --start-times=-1", "--start-times=-1 does not fit"),
        ("--additive-signals=fan.wav --snrs=loud --start-times=0", "--snrs=loud"),
        ("--impulse-response=wide.wav", "wide.wav: it is at 16000 Hz, and the input at 8000 Hz"),
        ("--impulse-response=lost.wav", "lost.wav"),
        ("--impulse-response=room.wav --rir-channel=1", "no channel 1; count --rir-channel from 0"),
        ("--multi-channel-output", "give --impulse-response"),
        (f"--multi-channel-output --impulse-response=rooms.wav {NOISES}", "fan.wav: it has 1 channel"),
        ("--duration=1e12", "bytes"),
    ],
)
def test_refusals(arguments, message):
    files(0.1)
    save(wide=room())
    assert message in error_of("wav-reverberate", *arguments.split(), "voice.wav", "out.wav", runner=call)
    assert not Path("out.wav").exists()


def test_the_transform_agrees_with_kaldi():
    voice, response = speech(3000, 8000), room(0.1, 8000)
    save(voice=voice, room=response)
    expected = samples(kaldi_answer("wav-reverberate", "--impulse-response=room.wav", "voice.wav", "-").stdout).T
    found = Reverberate(stored("rooms", response), p=1)({"recording": voice}, default_rng(0))["recording"]
    assert found.sample_freq == 8000 and np.abs(found.data - voice.data).max() > 1000
    assert_within_a_step(np.trunc(found.data), expected)


def test_a_response_at_another_rate_keeps_the_length_the_timing_and_the_power():
    click = np.zeros((2, 16000))
    click[:, 4000] = 10000, 5000
    transform = Reverberate(stored("rooms", room(0.3, 48000, channels=2, delay=0.05)))
    found = [
        transform({"recording": ks.Wave(click, 16000)}, default_rng(seed))["recording"].data for seed in range(100)
    ]
    changed = [data for data in found if not np.array_equal(data, click)]
    assert 35 < len(changed) < 65 and changed[0].shape == click.shape and changed[0].argmax(1).tolist() == [4000] * 2
    # As in Kaldi, the mean power is that of the input when the response's 0.3 s are counted in.
    np.testing.assert_allclose(np.square(changed[0]).sum(1) / np.square(click).sum(1), 1.3, rtol=0.01)


def test_a_silent_response_changes_nothing():
    found = Reverberate(stored("rooms", hiss(0.1, level=0)), p=1)({"recording": speech(900)}, default_rng(0))
    assert np.array_equal(found["recording"].data, speech(900).data)
