"""What passes between containers and codecs."""

from __future__ import annotations

from typing import Any, NamedTuple

from kaldi_shar.streams.files import Payload, Span, load

VALUE = "value"
DEFERRED = "deferred"


class Timing(NamedTuple):
    """How the rows of an array lie in time: the seconds between frames, and the rate of the audio they came from."""

    frame_shift: float | None = None
    sampling_rate: int | None = None
    snipped_frames: int = 0  # How many frames, at most, the array lacks because its edges were snipped.
    feature_type: str | None = None  # Lhotse's name for features that are still as they were computed.


class Record:
    """A key and its payload, not yet decoded.

    `encoding` is "kaldi" (binary or text), "text", "npy", "llc", "audio", "json", "htk", "sphinx" or "bytes", and
    `data` is then a Payload. Where the encoding is VALUE, `data` is the Python value itself. In the fields of an Item
    it may be DEFERRED, and `data` is then a function that loads the record. `info` is what a manifest says of audio,
    and `timing` what the source knows of an array's frames.
    """

    __slots__ = ("data", "encoding", "info", "key", "line", "origin", "timing")
    suffix = ""  # How the name of its tar member ends, in a MemberRecord.

    def __init__(
        self,
        key: str,
        encoding: str,
        data: Any,
        origin: str,
        line: int = 0,
        info: Any = None,
        timing: Timing | None = None,
    ) -> None:
        self.key = key
        self.encoding = encoding
        self.data = data
        self.origin = origin
        self.line = line
        self.info = info
        self.timing = timing

    @property
    def place(self) -> str:
        return place(self.origin, self.key, self.line)

    @property
    def is_json(self) -> bool:
        """Whether `data` is a plain value, and neither a payload, an array nor samples."""
        return self.encoding == VALUE and not hasattr(self.data, "nbytes")

    def size(self) -> int:
        """Roughly the bytes held, for bounding queues. An unread payload counts for the open file it holds too."""
        if isinstance(self.data, Span):
            return max(self.data.size, 1 << 16)
        if self.encoding != VALUE:
            return len(self.data)
        return int(getattr(self.data, "nbytes", 4096))


Label = tuple[str, str, str]  # A field's name, the suffix that says how to decode it, and its encoding.


class MemberRecord(Record):
    """A record from a tar. `suffix` is its member's, whatever the field has been named."""

    __slots__ = ("suffix",)

    def __init__(self, key: str, label: Label, data: Payload, origin: str) -> None:
        self.key = key
        _, self.suffix, self.encoding = label
        self.data = data
        self.origin = origin
        self.line = 0
        self.info = self.timing = None


def place(origin: str, key: str, line: int = 0) -> str:
    shown = key if len(key) <= 200 else key[:200] + "..."
    return origin + (f", line {line}" if line else "") + (f", key {shown}" if key else "")


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    samples: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


class ArrayInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # As in an npy header, such as "<f4".


class Form(NamedTuple):
    """How a value is to be stored. `text` and `method`, the compression method, go with the codec "kaldi"."""

    codec: str
    text: bool = False
    method: int = 0
    tick_power: int = -5
    bits: int | None = None  # The depth that audio is rounded to.
    digits: int | None = None  # The significant digits of text.
    named: bool = True  # False if `codec` is only the default, so that a lossy file may be kept as it is.
    sampling_rate: int | None = None  # What sampling-rate= says, which changes no audio.


KALDI_BINARY = Form("kaldi")


class Encoded(NamedTuple):
    """A payload ready to be written, in pieces so that no large one has to be copied."""

    key: str
    extension: str
    parts: tuple[Payload, ...]
    info: Any = None
    timing: Timing | None = None
    manifest: dict[str, Any] | None = None  # In a Shar shard, what describes audio or an array.
    remarks: tuple[str, ...] = ()  # For the writer's Tally.

    def joined(self) -> bytes:
        return b"".join(map(load, self.parts))
