"""What passes between containers and codecs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, Literal, NamedTuple, TypedDict, cast

from kaldi_shar.streams.spans import Payload, Span, load

Encoding = Literal["kaldi", "text", "npy", "llc", "audio", "json", "bytes"]
"""How a payload is to be read. "kaldi" is binary or text, and "bytes" is what only its reader's Kind can tell."""

Framed = tuple[Encoding, Payload]
VALUE: Final = "value"
DEFERRED: Final = "deferred"


class Timing(NamedTuple):
    """How the rows of an array lie in time: the seconds between frames, and the rate of the audio they came from."""

    frame_shift: float | None = None
    sampling_rate: int | None = None
    snipped_frames: int = 0  # How many frames, at most, the array lacks because its edges were snipped.
    feature_type: str | None = None  # Lhotse's name for features that are still as they were computed.


class _Record:
    """One value of one key, and where it came from.

    Attributes:
        info: What a manifest says of audio.
        timing: What the source knows of an array's frames.
        suffix: How the name of its tar member ends, which says how to decode it.
        member: What SampleReader calls it, if it is from a WebDataset tar: `wav`, or `clean.wav`.
    """

    __slots__ = ("info", "key", "line", "member", "origin", "suffix", "timing")
    key: str
    origin: str
    line: int
    info: AudioInfo | None
    timing: Timing | None
    suffix: str
    member: str

    @property
    def place(self) -> str:
        return place(self.origin, self.key, self.line)


class StoredRecord(_Record):
    """A payload that is not yet decoded, and perhaps not yet read."""

    __slots__ = ("data", "encoding")
    is_json = False

    def __init__(
        self,
        key: str,
        encoding: Encoding,
        data: Payload,
        origin: str,
        line: int = 0,
        info: AudioInfo | None = None,
        suffix: str = "",
        member: str = "",
    ) -> None:
        self.key = key
        self.encoding = encoding
        self.data = data
        self.origin = origin
        self.line = line
        self.info = info
        self.timing = None
        self.suffix = suffix
        self.member = member

    def size(self) -> int:
        """Roughly the bytes held, for bounding queues. An unread payload counts for the open file it holds too."""
        return max(self.data.size, 1 << 16) if isinstance(self.data, Span) else len(self.data)


class ValueRecord(_Record):
    """A value in memory: an array, Samples, or what JSON can hold."""

    __slots__ = ("data",)
    encoding: Literal["value"] = VALUE

    def __init__(self, key: str, data: object, origin: str, line: int = 0, timing: Timing | None = None) -> None:
        self.key = key
        self.data = data
        self.origin = origin
        self.line = line
        self.timing = timing
        self.info = None
        self.suffix = self.member = ""

    @property
    def is_json(self) -> bool:
        return not hasattr(self.data, "nbytes")

    def size(self) -> int:
        return int(getattr(self.data, "nbytes", 4096))


Record = StoredRecord | ValueRecord


class DeferredRecord(_Record):
    """A field of an Item whose record takes work to make, such as a piece of a recording. `Item.value` calls `load`."""

    __slots__ = ("load",)
    encoding: Literal["deferred"] = DEFERRED
    is_json = False

    def __init__(self, key: str, load: Callable[[], Record], origin: str, info: AudioInfo | None = None) -> None:
        self.key = key
        self.load = load
        self.origin = origin
        self.line = 0
        self.info = info
        self.timing = None
        self.suffix = self.member = ""


Field = Record | DeferredRecord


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


class AudioSource(TypedDict):
    type: str
    channels: list[int]
    source: str | bytes


class Manifest(TypedDict, total=False):
    """Lhotse's description of a Recording, Features, an Array or a TemporalArray. `manifests.type_of` tells which."""

    id: str
    sources: list[AudioSource]
    sampling_rate: int
    num_samples: int
    channel_ids: list[int]
    transforms: list[object]
    type: str
    num_frames: int
    num_features: int
    frame_shift: float
    start: float
    duration: float
    recording_id: str
    channels: int | list[int]
    storage_type: str
    storage_path: str
    storage_key: str | bytes
    shape: list[int]
    array: Manifest
    temporal_dim: int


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
    readable: tuple[str, ...] | None = None  # The only extensions of audio files that may be kept as they are.


KALDI_BINARY = Form("kaldi")


class Encoded(NamedTuple):
    """A payload ready to be written, in pieces so that no large one has to be copied."""

    key: str
    extension: str
    parts: tuple[Payload, ...]
    info: AudioInfo | ArrayInfo | None = None
    timing: Timing | None = None
    manifest: Manifest | None = None  # In a Shar shard, what describes audio or an array.
    remarks: tuple[str, ...] = ()  # For the writer's Tally.

    @property
    def audio(self) -> AudioInfo:
        """`info`, where the payload is known to be audio."""
        return cast(AudioInfo, self.info)

    @property
    def array(self) -> ArrayInfo:
        """`info`, where the payload is known to be an array."""
        return cast(ArrayInfo, self.info)

    def joined(self) -> bytes:
        return b"".join(map(load, self.parts))
