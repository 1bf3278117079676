"""Every call into libsndfile.

It is given file descriptors, never Python file objects. With those it calls back into Python, where the exception
from a signal handler is swallowed: the work goes on after Ctrl-C, less the bytes of that one read or write.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import IO, TYPE_CHECKING, Any

from kaldi_shar.codecs.audio.samples import LossySamples, Samples
from kaldi_shar.codecs.audio.signatures import damaged
from kaldi_shar.codecs.record import AudioInfo
from kaldi_shar.errors import DataError, stream_error
from kaldi_shar.streams.spans import Buffer
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.signals import postponing_signals

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

soundfile, tempfile = lazy_module("soundfile"), lazy_module("tempfile")

_WITHIN_16_BITS = ("PCM_16", "PCM_S8", "PCM_U8", "ULAW", "ALAW")
_LOSSY = ("MPEG", "VORBIS", "OPUS")
_UNKNOWN_LENGTH = 2**62
_BLOCK = 1 << 22


class UnreadableError(DataError):
    """libsndfile cannot read this audio, or only a part of it. Another decoder may."""


def unreadable(reason: str) -> UnreadableError:
    return UnreadableError(*damaged(f"the audio cannot be decoded ({reason})").args)


@cache
def _sound_file() -> Any:
    class ForwardOnly(soundfile.SoundFile):  # type: ignore[misc,name-defined]
        # `with` closes the file. An exception in a finalizer is swallowed too, so this one runs no Python code.
        __del__ = tuple

        def seekable(self) -> bool:
            """soundfile seeks after every read, which is slow in FLAC and fails if the header gives no length."""
            return False

    return ForwardOnly


def _scratch_file(content: Buffer = b"") -> IO[bytes]:
    """A file with no name, at its start. It is in memory where the system can do that."""
    try:
        try:
            file = open(os.memfd_create("audio"), "w+b")  # noqa: SIM115 - the caller closes it
        except (AttributeError, OSError):
            file = tempfile.TemporaryFile()
        file.write(content)
        file.seek(0)
    except OSError as error:
        raise stream_error(error, "write a temporary audio file") from None
    return file


def _open(file: IO[bytes], *arguments: Any, **options: Any) -> Any:
    """libsndfile gets a descriptor of its own, since it closes the one that it fails to open."""
    opening = partial(_sound_file(), os.dup(file.fileno()), *arguments, **options)
    # From Python 3.14, an interrupt can leave soundfile's one lock held, and then no file ever opens again.
    return postponing_signals(opening) if sys.version_info >= (3, 14) else opening()


def blocks(data: Buffer, exact: bool = False, most: int = _UNKNOWN_LENGTH) -> Iterator[Samples]:
    """The `most` first samples, in blocks, since the header's length may be false.

    With `exact`, there must be as many as libsndfile expected on opening the file.
    """
    try:
        with _scratch_file(data) as file, _open(file) as sound:
            dtype = "int16" if sound.subtype in _WITHIN_16_BITS else "float32"
            make = LossySamples if sound.subtype.startswith(_LOSSY) else Samples
            expected, count, step = min(sound.frames, most), 0, _BLOCK // sound.channels
            while count < expected and len(block := sound.read(min(expected - count, step), dtype, always_2d=True)):
                yield make(block, sound.samplerate)
                count += len(block)
    except soundfile.SoundFileError as error:
        raise unreadable(getattr(error, "error_string", str(error))) from None
    if exact and count != expected:
        raise unreadable(f"libsndfile stops after {count} samples")


def probe(data: Buffer) -> AudioInfo | None:
    """What libsndfile expects of a file. None if a plain `soundfile.read`, which is how Lhotse reads, would fail."""
    try:
        with _scratch_file(data) as file, _open(file) as sound:
            if sound.frames >= _UNKNOWN_LENGTH or not soundfile.SoundFile.seekable(sound):
                return None
            return AudioInfo(sound.samplerate, sound.channels, sound.frames)
    except soundfile.SoundFileError:
        return None


def encode(data: NDArray[np.generic], rate: int, container: str, subtype: str) -> bytes:
    try:
        with _scratch_file() as file:
            with _open(file, "w", rate, data.shape[1], subtype, format=container) as sound:
                sound.write(data)
            # libsndfile ignores a write that fails while it closes. If there was no room, there is none for this.
            size = os.fstat(file.fileno()).st_size
            os.pwrite(file.fileno(), bytes(4096), size)
            file.seek(0)
            return file.read(size)
    except soundfile.SoundFileError as error:
        raise DataError(f"libsndfile cannot write this audio as {container} ({error}); use the wav codec") from None
    except OSError as error:
        raise stream_error(error, "write a temporary audio file") from None
