"""Noises, impulse responses and speech to augment, made in the working directory."""

import numpy as np
from speech import speech, write_waves

import kaldi_shar as ks


def hiss(seconds, rate=16000, seed=0, level=2000, channels=1):
    return ks.Wave(np.random.default_rng(seed).normal(0, level, (channels, round(seconds * rate))).round(), rate)


def room(seconds=0.2, rate=16000, seed=0, channels=1, delay=0.004):
    """A peak after `delay` seconds, and a tail that dies away."""
    data = hiss(seconds, rate, seed, channels=channels).data * np.exp(-np.arange(round(seconds * rate)) / (0.03 * rate))
    data[:, : round(delay * rate)] /= 20
    data[:, round(delay * rate)] = 20000
    return ks.Wave(data.round(), rate)


def stored(name, *waves, options=""):
    write_waves(f"shar{options}:{name}/", {f"{name}{number}": wave for number, wave in enumerate(waves)})
    return f"shar:{name}"


def utterances(count=12, name="speech"):
    with ks.SampleWriter(f"shar,shard-size=5:{name}/") as writer:
        for number in range(count):
            writer[f"u{number:02d}"] = {"recording": speech(6000 + 700 * number, seed=number), "text": f"say {number}"}
    return f"shar:{name}"


def snr_of(clean, noisy):
    return 10 * np.log10(np.square(clean, dtype=float).sum() / np.square(noisy - clean, dtype=float).sum())
