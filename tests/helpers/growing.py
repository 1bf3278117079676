"""A small corpus as a list of dicts, and the means to write it, read it back and search for its bytes."""

import gzip
import zlib
from pathlib import Path

import numpy as np

import kaldi_shar as ks


def sound_of(key, samples=800, rate=16000):
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    return ks.Wave(rng.integers(-9000, 9000, (1, samples)).astype(np.float32), rate)


def utterance(key, **more):
    """Its speaker is the key's first word."""
    speaker = key.partition("-")[0]
    return {"__key__": key, "recording": sound_of(key), "text": f"said by {key}", "speaker": speaker, **more}


def utterances(*speakers, count=3, first=0, **more):
    return [utterance(f"{speaker}-{at}", **more) for speaker in speakers for at in range(first, first + count)]


def store(target, samples, options="shard-size=2"):
    with ks.SampleWriter(target if ":" in target else f"shar,{options}:{target}") as writer:
        for sample in samples:
            writer.write(sample)


def append(folder, samples):
    store(folder, samples, "shard-size=2,mode=append")


def update(folders, field, values):
    store(folders, [{"__key__": key, field: value} for key, value in values.items()], "mode=update")


def comparable(samples):
    def plain(value):
        value = value.data if isinstance(value, ks.Wave) else value
        return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value

    return [{name: plain(value) for name, value in sample.items()} for sample in samples]


def contents(folders, fields=None):
    return comparable(ks.SampleReader(folders if ":" in folders else f"shar:{folders}", fields))


def keys_of(folders):
    return [sample["__key__"] for sample in contents(folders, [])]


def inodes(folder):
    return {path.name: path.stat().st_ino for path in Path(folder).iterdir() if path.is_file()}


def files_with(text, *folders):
    """The files below some folders that hold a text, in their names or their bytes, zipped or not."""
    found = []
    for path in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data += gzip.decompress(data)
        if text.encode() in data or text in path.name:
            found.append(str(path))
    return found


def as_lhotse_reads(lhotse, folder):
    """The keys, audio, texts and speakers."""
    return comparable(
        {
            "__key__": cut.id,
            "recording": cut.load_audio() * np.float32(32768),
            "text": cut.supervisions[0].text,
            "speaker": cut.supervisions[0].speaker,
        }
        for cut in lhotse.CutSet.from_shar(in_dir=folder)
    )
