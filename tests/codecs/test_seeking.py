"""A piece of a long recording has the samples of a whole decoding, and costs what its length does."""

import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from downloads import save
from tools import call, error_of, ours, peer, program, python, run

import kaldi_shar as ks

SECONDS = 150
FORMATS = {
    "a.wav": (16000, 1, "PCM_16"),
    "deep.wav": (8000, 2, "PCM_24"),
    "float.wav": (8000, 1, "FLOAT"),
    "a.flac": (16000, 1, "PCM_16"),
    "deep.flac": (8000, 2, "PCM_24"),
    "a.mp3": (32000, 2, None),
    "low.mp3": (24000, 1, None),
    "a.ogg": (32000, 2, "VORBIS"),
    "a.aiff": (16000, 1, "PCM_16"),
}
BY_FFMPEG = {"b.m4a": ["-b:a", "128k"], "b.opus": ["-b:a", "128k"], "b.mp3": ["-b:a", "128k"], "b.flac": []}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")

    def made(name):
        if (path := folder / name).exists():
            return path
        if name in BY_FFMPEG:
            peer("av")
            run([program("ffmpeg"), "-i", made("a.wav"), "-ar", 48000, *BY_FFMPEG[name], path])
            return path
        rate, channels, subtype = FORMATS[name]
        with soundfile.SoundFile(path, "w", rate, channels, subtype) as file:
            for second in range(SECONDS):
                file.write(np.random.default_rng(second).normal(0, 0.1 * (second % 7 > 0), (rate, channels)))
        return path

    return made


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


def sheet(*paths, count=12):
    chance = random.Random(0)
    starts = [0, SECONDS - 1, *(chance.randrange(100 * SECONDS - 100) / 100 for _ in range(count))]
    rows = [f"{path},{start},{start + 1}\n" for start in starts for path in paths]
    save("list.csv", "audio,start,end\n" + "".join(rows))
    return starts


def whole(path):
    return ks.read_wave(str(path))


@pytest.mark.parametrize("name", [*FORMATS, *BY_FFMPEG])
def test_pieces_in_any_order_are_those_of_a_whole_decoding(recording, name):
    wave, starts = whole(recording(name)), sheet(recording(name))
    rate = wave.sample_freq
    for start, (_, piece) in zip(starts, ks.SequentialWaveReader("manifest:list.csv"), strict=True):
        assert np.array_equal(piece.data, wave.data[:, round(start * rate) : round((start + 1) * rate)])


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
@pytest.mark.parametrize("container", ["shar", "tar"])
def test_a_window_of_a_recording_in_a_shard_takes_little_memory(recording, name, container):
    save("wav.scp", f"a {recording(name)}\n")
    call("shar-copy", "scp:wav.scp", f"{container},codec=original:x")
    wave, reader = whole(recording(name)), ks.RandomAccessWaveReader(f"{container},window=1:x")
    rate = wave.sample_freq
    reader["a-000000-000100"]
    tracemalloc.start()
    try:
        pieces = {start: reader[f"a-{100 * start:06d}-000100"] for start in (140, 3, 77)}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < wave.data.nbytes / 10
    assert all(np.array_equal(one.data, wave.data[:, rate * at : rate * (at + 1)]) for at, one in pieces.items())


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "b.m4a"])
def test_a_truncated_recording_is_an_error_also_for_its_first_piece(recording, name):
    data = recording(name).read_bytes()
    save(name, data[: len(data) * 9 // 10])
    save("list.csv", f"audio,start,end\n{name},1,2\n")
    assert name in error_of("shar-pack", "list.csv", "out", runner=call)


def test_damage_in_a_piece_of_flac_is_an_error(recording):
    data = bytearray(recording("a.flac").read_bytes())
    data[len(data) // 2] ^= 0xFF
    save("d/a.flac", bytes(data))
    assert "a.flac" in error_of("shar-pack", "--window=10", "d", "out", runner=call)


def test_damage_in_a_shard_is_an_error(recording):
    save("d/a.wav", recording("a.wav").read_bytes())
    call("shar-pack", "--audio=wav", "d", "x")
    data = bytearray(Path("x/recording.000000.tar").read_bytes())
    data[len(data) // 2] ^= 0xFF
    save("x/recording.000000.tar", bytes(data))
    assert "recording.000000.tar" in error_of("shar-copy", "--window=10", "shar:x", "shar:out")


def test_extract_segments_seeks_and_runs_no_command_again_and_again(recording):
    save("wav.scp", f"a {recording('a.flac')}\nb echo >>ran; cat {recording('a.wav')} |\n")
    save("segments", "".join(f"{name}{at} {name} {at} {at + 1}\n" for at in (90, 1, 50, 8) for name in "ab"))
    call("extract-segments", "scp:wav.scp", "segments", "ark:out.ark")
    data = whole(recording("a.wav")).data
    assert len(Path("ran").read_text()) <= 2 and len(pieces := dict(ks.SequentialWaveReader("ark:out.ark"))) == 8
    assert np.array_equal(pieces["b8"].data, data[:, 8 * 16000 : 9 * 16000])
    save("segments", "a1 a 100 101\n")
    tracemalloc.start()
    try:
        call("extract-segments", "scp:wav.scp", "segments", "ark:out.ark")
        assert tracemalloc.get_traced_memory()[1] < data.nbytes / 4
    finally:
        tracemalloc.stop()


WATCHING = """
import glob, os, zlib, kaldi_shar
most, sum_ = 0, 0
for _, wave in kaldi_shar.SequentialWaveReader("manifest:list.csv"):
    most = max(most, sum(map(os.path.getsize, glob.glob("tmp/kaldi-shar-cache*/*"))))
    sum_ = zlib.crc32(wave.data.tobytes(), sum_)
print(most, sum_)
"""


def test_the_cache_keeps_its_bound_and_is_gone_at_the_end(recording):
    for name in "abc":
        save(f"{name}.aiff", recording("a.aiff").read_bytes())
    sheet("a.aiff", "b.aiff", "c.aiff", count=1)
    one = 2 * 16000 * SECONDS
    (free, expected), *bounded = (
        map(int, python(WATCHING, env={"KALDI_SHAR_MAX_CACHE": str(bound)}).stdout.split())
        for bound in (10 * one, 3 * one // 2, one // 2)
    )
    (some, with_some), (none, with_none) = bounded
    assert free > 3 * one and one < some < 2 * one and none < one // 2 and with_some == with_none == expected
    assert not os.listdir("tmp")


def test_workers_share_the_cache(recording):
    starts = sheet(recording("a.ogg"))
    ours("shar-pack", "--num-jobs=2", "--shard-size=2", "--shuffle", "list.csv", "out")
    assert len(ks.SampleReader("shar:out")) == len(starts) and not os.listdir("tmp")
