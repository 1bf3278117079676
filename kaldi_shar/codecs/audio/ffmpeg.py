"""The formats that libsndfile lacks, through PyAV, which is the `ffmpeg` extra."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kaldi_shar.codecs.audio.samples import LossySamples, Samples
from kaldi_shar.codecs.audio.signatures import damaged
from kaldi_shar.errors import DataError, MissingExtraError, missing_extra
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet
    from av.container import InputContainer


# The demuxer is always named. Left to guess, FFmpeg takes some data for a playlist and opens the files in it.
DEMUXERS = {
    **{name: name for name in ("wav", "w64", "aiff", "au", "caf", "ogg", "mp3", "aac", "amr", "ape", "tta", "wv")},
    **{"opus": "ogg", "mp2": "mp3", "sph": "nistsphere", "m4a": "mov", "webm": "matroska", "wma": "asf"},
    **{"avi": "avi", "flv": "flv", "ts": "mpegts"},
}
_AMR = {"amrnb": (8000, (8, 15)), "amrwb": (16000, (9, 14, 15))}  # The rate, and the frame types that hold no speech.
_LONGEST_GAP = 0.1  # In seconds. Timestamps are rounded, and some containers' wander.


def _import_av(what: str) -> Any:
    try:
        import av
    except ImportError:
        remedy = missing_extra("ffmpeg", f"reading {what}")
        raise MissingExtraError(f"{remedy}, or convert the file in wav.scp with: ffmpeg -i FILE -f wav - |") from None
    return av


def blocks(data: bytes, extension: str, what: str) -> Iterator[Samples]:
    """The one audio stream. `what` describes the file, should PyAV be missing.

    Read them under `keeping_interrupts`. PyAV discards what a signal's handler raises while it handles an exception
    of its own, as at each file's end.
    """
    av = _import_av(what)
    try:
        # BytesIO runs no Python code, so no signal handler can raise inside FFmpeg's calls to it.
        with av.open(io.BytesIO(data), format=DEMUXERS[extension], metadata_errors="ignore") as container:
            streams = container.streams.audio
            if not streams or streams[0].codec_context is None:
                raise DataError("the file has no sound that FFmpeg can decode; remove this entry")
            if len(streams) > 1:
                raise DataError(
                    f"the file has {len(streams)} audio streams, and all but one would be lost; "
                    "take out the one that is meant, as with: ffmpeg -i FILE -map 0:a:0 -f wav - |"
                )
            yield from _pieces(container, streams[0])
    except av.FFmpegError as error:
        raise damaged(f"the audio cannot be decoded ({error.strerror})") from None


def _pieces(container: InputContainer, stream: AudioStream) -> Iterator[Samples]:
    decoder = stream.codec_context
    decoder.options = {"err_detect": "crccheck+explode"}
    decoder.thread_count = 1
    is_exact = decoder.codec.lossless or decoder.name.startswith("pcm_")
    make = Samples if is_exact else LossySamples
    due = None  # When the next frame should start.
    for packet in container.demux(stream):
        # Raw samples come in blocks of one size, so FFmpeg calls the last block of a piped file corrupt.
        if packet.is_corrupt and not decoder.name.startswith("pcm_"):
            raise damaged("the audio is truncated or damaged: one of its packets is not whole")
        if pause := _amr_pause(decoder.name, packet):
            due = None
            yield pause
            continue
        for frame in packet.decode():
            if frame.time is not None:
                if due is not None and frame.time - due > _LONGEST_GAP:
                    raise damaged(f"the audio is damaged: it has nothing from {due:.2f} s to {frame.time:.2f} s")
                due = frame.time + frame.samples / frame.sample_rate
            yield make(_samples_of(frame), frame.sample_rate)


def _amr_pause(codec: str, packet: Packet) -> Samples | None:
    """20 ms of silence if this is an AMR frame that marks a pause. FFmpeg would refuse it, or leave its time out."""
    if codec not in _AMR or not packet.size:
        return None
    rate, pause_types = _AMR[codec]
    is_pause = bytes(packet)[0] >> 3 & 15 in pause_types
    return LossySamples(np.zeros((rate // 50, 1), np.float32), rate) if is_pause else None


def _samples_of(frame: AudioFrame) -> Any:
    """Samples by channels, as int16 or as float32 with full scale at 1."""
    channels = frame.layout.nb_channels
    if frame.format.is_planar and channels > 7:  # PyAV looks for planes past the end of FFmpeg's eight pointers.
        raise DataError(f"PyAV cannot give these {channels} channels; convert them with: ffmpeg -i FILE -f wav - |")
    array = frame.to_ndarray()
    data = np.ascontiguousarray(array.T) if frame.format.is_planar else array.reshape(-1, channels)
    if data.dtype == np.uint8:
        return (data.astype(np.int16) - 128) << 8
    if data.dtype == np.int32:
        return np.multiply(data, 2.0**-31, dtype=np.float32)
    return data if data.dtype == np.int16 else data.astype(np.float32, copy=False)
