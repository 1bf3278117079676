"""What a file's or a member's extension says of its content."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

from kaldi_shar.codecs.record import Encoding

ARRAY_ENCODINGS: Final = ("npy", "llc")  # numpy's and lilcom's, which hold an array of any shape.
AUDIO_EXTENSIONS = (
    *("wav", "wave", "flac", "sph", "aif", "aiff", "aifc", "au", "w64", "rf64", "caf", "wv", "ape", "tta"),
    *("opus", "mp3", "mp2", "ogg", "oga", "spx", "m4a", "m4b", "aac", "wma", "amr", "ac3", "mka", "weba"),
)
# Their sound is read wherever audio is asked for. In a sample they stay bytes, so that the picture is not lost.
VIDEO_EXTENSIONS = ("mp4", "m4v", "mov", "3gp", "webm", "mkv", "avi", "wmv", "flv", "mpg", "mpeg", "ogv")
_BY_EXTENSION: dict[str, Encoding] = {
    **dict.fromkeys((*AUDIO_EXTENSIONS, "original"), "audio"),
    **dict.fromkeys(("txt", "text", "cls"), "text"),
    "npy": "npy",
    "llc": "llc",
    "json": "json",
    "kaldi": "kaldi",
}


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower()


@lru_cache(256)
def encoding_of(name: str) -> Encoding:
    """The encoding that a file name or a field name stands for."""
    return _BY_EXTENSION.get(_extension(name), "bytes")


def is_video(name: str) -> bool:
    return _extension(name) in VIDEO_EXTENSIONS
