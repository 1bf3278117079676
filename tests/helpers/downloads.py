"""Tiny corpora as they are downloaded, made in the working directory."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import soundfile
from tools import call

import kaldi_shar as ks


def sound(path, seconds=0.5, rate=8000, channels=1):
    """Writes noise, and returns it as frames by channels."""
    data = np.random.default_rng(list(str(path).encode(errors="replace"))).integers(
        -9000, 9000, (round(seconds * rate), channels)
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, data.astype(np.int16), rate)
    return data


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode() if isinstance(text, str) else text)


def save_lines(path, *rows):
    save(path, "".join(json.dumps(row) + "\n" for row in rows))


def save_tar(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def packed(*arguments):
    """Packs into out/, and returns its rspecifier."""
    call("shar-pack", "--overwrite", "--num-jobs=1", *arguments, "out")
    return "shar:out"


def labels(rspecifier):
    """Each key's fields, without its audio."""
    return {
        sample["__key__"]: {name: value for name, value in sample.items() if name not in ("__key__", "recording")}
        for sample in ks.SampleReader(rspecifier, common_names=True)
    }


def waves(rspecifier):
    """Each key's samples, as frames by channels."""
    return {key: wave.data.T for key, wave in ks.SequentialWaveReader(rspecifier)}


def emilia(path="emilia/EN-0.tar"):
    members = {}
    for key in "EN_1", "EN_2":
        sound("clip.mp3", 1, 24000)
        row = {"id": f"id-{key}", "wav": f"x/{key}.mp3", "text": f" Said {key}", "duration": 1.0, "speaker": "S1"}
        members[f"{key}.json"] = json.dumps(row | {"language": "en", "more": {"caption": "a bell"}}).encode()
        members[f"{key}.mp3"] = Path("clip.mp3").read_bytes()
    save_tar(path, members)


def lhotse_manifests():
    """A recording of two channels, and a supervision on each. Returns the samples, the recording and those."""
    data = sound("corpus/talk.flac", 3, channels=2)
    source = {"type": "file", "channels": [0, 1], "source": "corpus/talk.flac"}
    recording = {"id": "talk", "sources": [source], "sampling_rate": 8000, "num_samples": 24000, "duration": 3.0}
    supervisions = [
        {"id": "one", "recording_id": "talk", "start": 0.5, "duration": 1.0, "channel": 0, "text": "first"},
        {"id": "two", "recording_id": "talk", "start": 1.25, "duration": 1.5, "channel": 1, "text": "second"},
    ]
    save_lines("recordings.jsonl", recording)
    save_lines("supervisions.jsonl", *supervisions)
    return data, recording, supervisions
