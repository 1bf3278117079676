"""split-at-pauses=, on speech whose pauses are known."""

import io
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from long_audio import listed, save_subtitles
from tools import ROOT, call, program, run

SENTENCES = [
    "The ferry leaves at seven, so bring a warm coat",
    "Nobody had seen the key since Thursday",
    "She counted the sheep twice",
    "A thin fog hid the far shore until the sun rose over the hills",
    "Six fish",
    "Please put the heavy boxes on the lowest shelf",
]


def trimmed(samples):
    heard = np.flatnonzero(np.abs(samples) > 0.01 * np.abs(samples).max())
    return samples[heard[0] : heard[-1] + 1]


@cache
def clips(voice):
    """The demo's clips, or those of espeak-ng, and their rate."""
    if voice == "demo":
        files = sorted((ROOT / "egs/demo/data/wav").glob("*.wav"))
    else:
        files = [io.BytesIO(run([program("espeak-ng"), "--stdout", "-v", voice, text]).stdout) for text in SENTENCES]
    read = [soundfile.read(file) for file in files]
    return [trimmed(samples) for samples, _ in read], read[0][1]


def talk(voice, gain=1.0, snr=None, count=150):
    """Writes d/a.flac, and returns the start and the end of each utterance."""
    (said, rate), chance = clips(voice), random.Random(0)
    parts, times, at = [], [], 0
    for _ in range(count):
        pause, clip = round(rate * chance.choice((0.3, 0.4, 0.6, 1, 1.5, 6))), chance.choice(said)
        parts += [np.zeros(pause), clip * chance.uniform(0.6, 1)]
        times.append(((at + pause) / rate, (at := at + pause + len(clip)) / rate))
    samples = np.concatenate([*parts, np.zeros(rate)])
    if snr is not None:
        level = np.concatenate(parts[1::2]).std() / 10 ** (snr / 20)
        samples += np.random.default_rng(0).normal(0, level, len(samples))
    save(0.7 * gain * samples, rate)
    return times


def save(samples, rate=8000, name="a"):
    Path("d").mkdir(exist_ok=True)
    soundfile.write(f"d/{name}.flac", samples, rate)


def stretches(options="split-at-pauses=10"):
    return [
        (start, start + length) for start, length in listed(f"audio,{options}:d", "segment_start", "duration").values()
    ]


@pytest.mark.parametrize("voice", ["demo", "en-us+f3"])
@pytest.mark.parametrize(("gain", "snr"), [(1, None), (0.01, None), (1, 15), (0.02, 15)])
def test_cuts_fall_in_pauses_and_lose_no_speech(voice, gain, snr):
    times, found = talk(voice, gain, snr), stretches()
    edges = [edge for stretch in found for edge in stretch]
    in_speech = [edge for edge in edges if any(start < edge < end for start, end in times)]
    assert len(in_speech) <= 0.02 * len(edges) and max(end - start for start, end in found) <= 10 + 1e-6
    kept = sum(max(min(end, last) - max(start, first), 0) for start, end in times for first, last in found)
    assert kept >= 0.9995 * sum(end - start for start, end in times)
    long_pauses = [(before[1] + after[0]) / 2 for before, after in pairwise(times) if after[0] - before[1] > 5]
    assert long_pauses and not [at for at in long_pauses for start, end in found if start < at < end]


def bursts(*times, seconds=20):
    samples = np.zeros(8000 * seconds)
    for start, end in times:
        samples[8000 * start : 8000 * end] = np.random.default_rng(0).normal(0, 0.1, 8000 * (end - start))
    return samples


def test_edges_are_padded_and_max_pause_says_what_is_left_out():
    save(bursts((2, 4), (5, 6), (10, 12)))
    assert np.allclose(stretches(), [(1.8, 6.2), (9.8, 12.2)], atol=0.05)
    assert np.allclose(stretches("split-at-pauses=30,max-pause=5"), [(1.8, 12.2)], atol=0.05)


def test_sound_with_no_pause_is_all_kept():
    save(bursts((0, 20)))
    found = stretches("split-at-pauses=3")
    assert all(end - start <= 3 for start, end in found) and sum(end - start for start, end in found) == pytest.approx(
        20
    )


def test_speech_on_either_channel_is_kept():
    save(np.stack([bursts((2, 4)), bursts((10, 12))], axis=1))
    assert np.allclose(stretches(), [(1.8, 4.2), (9.8, 12.2)], atol=0.05)


def test_a_quiet_speaker_beside_a_loud_one_is_kept():
    save(bursts((1, 8)) + 0.03 * bursts((12, 15)) + 0.002 * bursts((0, 20)))
    assert np.allclose(stretches(), [(0.8, 8.2), (11.8, 15.2)], atol=0.05)


def test_a_cue_that_only_reaches_into_silence_keeps_its_words():
    save(bursts((2, 4), (10, 12), (15, 17)))
    save_subtitles("d/a.srt", [(1, 6, "one"), (9, 18, "two three")])
    assert list(listed("audio,split-at-pauses=10:d", "text").values()) == [("one",), (None,), (None,)]


def test_a_speaker_for_the_whole_does_not_say_where_speech_is():
    save(bursts((2, 4), (10, 12)))
    assert stretches("group-supervisions=30,split-at-pauses=30,speaker=stem") == stretches("split-at-pauses=30")


def test_a_silent_recording_is_counted():
    save(bursts((2, 4)))
    save(bursts(), name="b")
    assert "1 recording(s) with no sound (b)" in call("shar-pack", "--split-at-pauses=10", "d", "out").stderr
