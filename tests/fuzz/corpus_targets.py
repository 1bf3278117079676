"""Targets for the parsers of corpora: audio containers, manifests, data directories and kaldiio's archives."""

import gzip
import io
import json
import os
import re
import shutil
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

import kaldi_shar
from kaldi_shar import kaldiio
from kaldi_shar.codecs.audio import integrity, mpeg, ogg, signatures
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.kaldi_dir.verify import verify_directory
from kaldi_shar.specifier import parse_rspecifier
from kaldi_shar.streams.output import FileOutput
from kaldi_shar.streams.zipped_lines import ZippedLines, line_blocks
from kaldi_shar.support import log

TONE = (np.sin(np.arange(800) / 3) * 9000).astype(np.int16)
DATA_FILES = ("wav.scp", "segments", "text", "utt2spk", "spk2utt", "utt2dur", "feats.scp", "spk2gender", "frame_shift")


def sound_file(container, subtype=None):
    soundfile.write(file := io.BytesIO(), TONE, 8000, subtype, format=container)
    return file.getvalue()


def fuzz_audio(data):
    """Only our checks of the containers. The decoders are not ours."""
    extension = signatures.format_of(data)
    signatures.audio_offset(data)
    signatures.without_end_tags(data)
    for parse in (ogg.links, mpeg.streams, lambda data: integrity.checked(data, extension)):
        with suppress(KaldiSharError):
            parse(data)


def seed_audio():
    files = [sound_file(container) for container in ("AIFF", "AU", "W64", "RF64", "CAF", "NIST", "FLAC", "MP3")]
    return [
        *files,
        sound_file("OGG", "OPUS"),
        b"ID3\4\0\0\0\0\0\2ab" + files[-1] + b"TAG" + bytes(125),
        b"\0\0\0\x10ftypM4A \0\0\0\0\0\0\0\x08moov\0\0\0\1mdat\0\0\0\0\0\0\0\x12ab",
        signatures.EBML + b"\x87\x42\x82\x84webm\x18\x53\x80\x67\xff\x1f\x43\xb6\x75\x83\xe7\x81\0",
        signatures.ASF_HEADER + (134).to_bytes(8, "little") + bytes(110),
    ]


def confined(data):
    """With no slash, and no escape that could spell one, every path stays in the scratch folder."""
    return re.sub(rb"/|\\+u|\0", b"", data) if data[:1] not in b"\x1f\xfd\xfe\xffB" else b""


@contextmanager
def no_commands():
    forbidden = mock.patch.dict(os.environ, KALDI_SHAR_NO_COMMANDS="1")
    with forbidden, log.collecting(), open(os.devnull) as nothing, mock.patch("sys.stdin", nothing):
        yield


def read_set(container, name):
    """Returns the number of samples that were read."""
    count = 0
    for options in ("", ",p"):
        with no_commands(), suppress(KaldiSharError), kaldi_shar.SampleReader(f"{container}{options}:{name}") as reader:
            for sample in reader:
                reader[sample["__key__"]]
                count += 1
    return count


def write_audio():
    for name in ("a.wav", "b.wav"):
        Path(name).write_bytes(sound_file("WAV"))


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def fuzz_manifest(data):
    Path("rows.txt").write_bytes(confined(data))
    return read_set("manifest", "rows.txt")


def seed_manifest():
    write_audio()
    return [
        b'path,text,speaker,snr\na.wav,"one, ""two""",007,1.5\nb.wav,three,008,-2e-05\n',
        b"\xef\xbb\xbfA title;;\r\n\r\nFile;Transcript;Start;End\r\na.wav;x;0,01;0,05\r\nb.wav;y;00:00:00.02;0,09\r\n",
        b'client_id\tpath\tsentence\tup_votes\nc\ta.wav\t"x\t2\nd\tb.wav\ty\t\n',
        b"a|one|one\nb|two|two\n",
        b"ID,duration,wav,start,stop,spk_id\nu,0.05,a.wav,0,400,s\n",
        json_lines({"audio_filepath": "a.wav", "offset": 0.01, "duration": 0.05, "text": "x", "more": [1, {"a": 2}]}),
        json_lines({"key": "u", "wav": "a.wav", "txt": "x"}, {"key": "v", "wav": "b.wav", "txt": "y", "start": 0}),
        b"a|ann|The kettle is on.\nb|ann|It rained.\n",
        b"id,path,channel,begin_time,finish\nu,a.wav,A,0,0.1\n",
        json_lines({"wav": {"file": "a.wav", "start": 0, "stop": 800}, "meta": {"snr": 1}, "words": "x"}),
        json_lines({"audio_filepath": ["a.wav", "a.wav"], "channel_selector": 1}),
        json_lines(
            {"file_name": "a.wav", "key": "a", "text": " x", "kaldi_shar": '{"segment_start": 1, "channel": 1}'}
        ),
        json.dumps({"u": {"wav": "a.wav", "length": 0.1, "words": "x"}}, indent=1).encode(),
    ]


def fuzz_nemo(data):
    Path("tarred/tarred_audio_manifest.json").write_bytes(confined(data))
    return read_set("nemo", "tarred/")


def seed_nemo():
    write_audio()
    os.makedirs("tarred", exist_ok=True)
    with tarfile.open("tarred/audio_0.tar", "w") as tar:
        tar.add("a.wav")
        tar.add("b.wav")
    whole = {"audio_filepath": "a.wav", "duration": 0.1, "text": "x", "shard_id": 0, "lang": "en"}
    return [json_lines(whole, {"audio_filepath": "b-sub1.wav", "offset": 0.02, "duration": 0.05, "speaker": 3})]


def fuzz_cuts(data):
    Path("cuts.jsonl").write_bytes(confined(data))
    return read_set("cuts", "cuts.jsonl") and read_set("cuts,trim-to-supervisions=true", "cuts.jsonl")


def seed_cuts():
    write_audio()
    sources = [{"type": "file", "channels": [0], "source": "a.wav"}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 8000, "num_samples": 800, "duration": 0.1}
    said = {"id": "s", "recording_id": "r", "start": 0.01, "duration": 0.02, "channel": 0, "text": "x", "speaker": "p"}
    cut = {"id": "c", "start": 0.01, "duration": 0.05, "channel": 0, "recording": recording, "type": "MonoCut"}
    return [json_lines({**cut, "supervisions": [said], "custom": {"score": 1}})]


def fuzz_data_directory(data):
    """The files of DATA_FILES, parted by form feeds."""
    shutil.rmtree("data", ignore_errors=True)
    os.mkdir("data")
    for name, content in zip(DATA_FILES, confined(data).split(b"\f"), strict=False):
        if content:
            Path("data", name).write_bytes(content)
    with no_commands(), suppress(KaldiSharError):
        list(verify_directory("data", parse_rspecifier("kaldi:data"), deep=True))
    return read_set("kaldi", "data")


def seed_data_directory():
    write_audio()
    kaldi_shar.write_mat(np.ones((5, 2), np.float32), "m.mat")
    speakers = b"u s\nv s\n\fs u v\n\fu 0.05\nv 0.05\n\fu m.mat\nv m.mat[0:4]\n\fs f\n\f0.01\n"
    return [
        b"r a.wav\n\fu r 0 0.05\nv r 0.05 -1\n\fu one two\nv\n\f" + speakers,
        b"u a.wav\nv b.wav\n\f\fu one\nv two\n\fu u\nv v\n",
    ]


def fuzz_zipped_lines(data):
    """A line that is read by its position is the one that gzip gives there."""
    blocks = line_blocks("lines", lambda offset, size: data[offset : offset + size], len(data))
    try:
        whole = gzip.decompress(data).split(b"\n")
    except Exception:  # gzip and zlib raise several kinds.
        whole = None
    for at in range(min(len(blocks or ()), 100)):
        with suppress(KaldiSharError):
            _, line = blocks[at]
            assert whole is None or line == whole[at]


def seed_zipped_lines():
    with ZippedLines(FileOutput("lines.gz")) as output:
        for number in range(70):
            output.write(b'{"id":%d}\n' % number)
    return [Path("lines.gz").read_bytes()]


def fuzz_kaldiio(data):
    Path("input.ark").write_bytes(data)
    for archive in ("input.ark", io.BytesIO(data)):
        with log.collecting(), suppress(KaldiSharError):
            list(kaldiio.load_ark(archive))
    with log.collecting(), suppress(KaldiSharError):
        kaldiio.load_mat("input.ark:2")


def seed_kaldiio():
    matrix = np.arange(18, dtype=np.float32).reshape(9, 2)
    arrays = {"k": matrix, "v": matrix[0].astype(np.float64), "i": np.arange(3, dtype=np.int32)}
    seeds = []
    for values, options in (
        ({**arrays, "w": (8000, TONE[:6])}, {}),
        ({"k": (8000, TONE[:6])}, {}),
        (arrays, {"text": True}),
        (arrays, {"write_function": "numpy"}),
        ({"k": matrix}, {"compression_method": 2}),
    ):
        kaldiio.save_ark(file := io.BytesIO(), values, **options)
        seeds.append(file.getvalue())
    return seeds


CORPUS_TARGETS = {
    "audio": (fuzz_audio, seed_audio),
    "manifest": (fuzz_manifest, seed_manifest),
    "nemo": (fuzz_nemo, seed_nemo),
    "cuts": (fuzz_cuts, seed_cuts),
    "data-directory": (fuzz_data_directory, seed_data_directory),
    "zipped-lines": (fuzz_zipped_lines, seed_zipped_lines),
    "kaldiio": (fuzz_kaldiio, seed_kaldiio),
}
