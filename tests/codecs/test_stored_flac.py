"""FLAC in a shard with no checksums, as Lhotse writes it, comes out exactly or is refused."""

import gzip
import io
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import soundfile
from tars import make_tar

import kaldi_shar as ks


def flac(samples, subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, 16000, subtype, format="FLAC")
    return file.getvalue()


def noise(count, channels=1, seed=0):
    return np.random.default_rng(seed).normal(0, 3000, (count, channels)).astype(np.int16)


def read_as_set(files, shape):
    """The samples of each file that can be read, by its number."""
    channels = list(range(shape[1]))
    about = {"sampling_rate": 16000, "num_samples": shape[0], "duration": shape[0] / 16000}
    about |= {"id": "r", "sources": [{"type": "shar", "channels": channels, "source": ""}]}
    cuts = [{"id": str(at), "duration": about["duration"], "recording": about} for at in range(len(files))]
    os.mkdir("set")
    Path("set/cuts.000000.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, cuts)).encode()))
    pairs = (((f"{at}.flac", file), (f"{at}.json", json.dumps(about).encode())) for at, file in enumerate(files))
    make_tar("set/recording.000000.tar", dict(member for pair in pairs for member in pair))
    return {int(one["__key__"]): one["recording"].data.T for one in ks.SampleReader("shar,p:set")}


@pytest.mark.parametrize("shape", [(1, 1), (4096, 1), (9000, 2), (9000, 3), (600_000, 1)])
def test_miniaudio_gives_the_samples_of_an_intact_file(shape, monkeypatch):
    samples = noise(*shape)
    file = flac(samples)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    assert np.array_equal(read_as_set([file], shape)[0], samples)


def test_24_bits_are_kept():
    samples = noise(9000).astype(np.int32) * 65536 + 256
    assert np.array_equal(read_as_set([flac(samples, "PCM_24")], samples.shape)[0], samples / 65536)


@pytest.mark.filterwarnings("ignore:.*[Ss]kipped")
@pytest.mark.parametrize("channels", [1, 2])
def test_damage_never_gives_other_samples(channels):
    """Frames that are repeated, or that are another file's, leave the count of samples as it was."""
    samples, rng, files = noise(20_000, channels), random.Random(0), []
    whole, other = flac(samples), flac(noise(20_000, channels, seed=1) // 64)
    for _ in range(100):
        at, start, size = rng.randrange(100, len(whole)), rng.randrange(len(other)), rng.randrange(1, 20_000)
        files += [
            whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
            whole[:at] + whole[at + size :],
            whole[:at] + whole[max(at - size, 100) :],
            whole[:at] + other[start:][:size] + whole[at + size // 2 :],
        ]
    found = read_as_set(files, samples.shape)
    assert len(found) < len(files) // 2 and all(np.array_equal(one, samples) for one in found.values())
