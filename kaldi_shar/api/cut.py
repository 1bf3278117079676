"""A light cut: a Lhotse manifest line, and the means to load what it describes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.lazy_values import values
from kaldi_shar.codecs.record import Manifest, Timing, ValueRecord, place
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import DataError, MissingKeyError, UsageError, ValueTypeError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.cut import COMPOSITE, checked_cut, for_lhotse
from kaldi_shar.model.edits.attach import CutEditor
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.lhotse import through_lhotse
from kaldi_shar.model.lhotse.storage import Storage
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Cut:
    """A span of a recording with its features, supervisions and custom fields, as in Lhotse.

    `manifest` is a line of a cut manifest, as JSON text or a dict, or a real Lhotse cut. Keys that we do not know
    are kept. `supervisions` and `custom` are the manifest's own plain list and dict, and may be edited.
    """

    def __init__(self, manifest: Any) -> None:
        lhotse = None
        if isinstance(manifest, str | bytes):
            line = jsontext.loads(manifest.encode() if isinstance(manifest, str) else manifest)
        elif isinstance(manifest, Mapping):
            line = copy.deepcopy(dict(manifest))
        elif hasattr(manifest, "compute_features"):
            line, lhotse = manifest.to_dict(), manifest
        else:
            raise ValueTypeError(f"a {type(manifest).__name__} cannot make a Cut; give a Lhotse cut or its manifest")
        cut, self._lhotse = through_lhotse.plain_cut(line, lhotse)
        self._line = for_lhotse(cut)  # As Lhotse has it. The user may edit it, so it is checked again before each use.
        self._item = Item(cut["id"], {})  # Its fields are the values in memory or in a shard.

    @classmethod
    def from_arrays(
        cls,
        id: str,
        audio: ArrayLike | values.Wave | None = None,
        sampling_rate: int | None = None,
        features: ArrayLike | None = None,
        frame_shift: float = timing.DEFAULT_SHIFT,
        *,
        text: str | None = None,
        speaker: str | None = None,
        language: str | None = None,
        gender: str | None = None,
        custom: Mapping[str, Any] | None = None,
    ) -> Cut:
        """`audio` is a Wave, or channels by samples: int16, or floats with full scale at 1.

        `features` are frames by bins. Arrays in `custom` are attached whole; see `attach` for frame-wise ones.
        """
        if audio is None and features is None:
            raise UsageError(f"the cut {id} needs audio or features; give one of them")
        cut = cls(manifests.new_cut(id))
        editor = CutEditor(cut._line)
        if audio is not None:
            samples = _samples_of(id, audio, sampling_rate)
            cut._item.fields["recording"] = ValueRecord(id, samples, "audio")
            editor.attach("recording", samples.info)
        for field, value in zip(manifests.SUPERVISION_FIELDS, (text, speaker, language, gender), strict=True):
            editor.supervise(field, value)
        if features is not None:
            cut.attach("features", features, frame_shift, sampling_rate)
        for name, value in (custom or {}).items():
            cut.attach(name, value)
        return cut

    def attach(self, name: str, value: Any, frame_shift: float | None = None, sampling_rate: int | None = None) -> None:
        """Set a custom field to a JSON value or an array, or "features" to a matrix. Nothing is copied.

        An array with a `frame_shift` has one row for each frame. With a `sampling_rate`, or as a Wave, it is audio.
        """
        manifests.check_field_name(name)
        if name == "recording":
            raise UsageError("a cut's own audio cannot be replaced; make a new cut with Cut.from_arrays")
        stored: object = None
        if name == "features":
            stored = np.asarray(value)
            self._attach_features(stored.shape, frame_shift, sampling_rate)
        elif sampling_rate or isinstance(value, values.Wave):
            stored = _samples_of(self.id, value, sampling_rate)
            manifests.set_entry(self._line, name, manifests.recording(self.id, stored.info))
        elif frame_shift or (hasattr(value, "__array__") and not np.isscalar(value)):
            stored = np.asarray(value)
            manifests.set_entry(self._line, name, manifests.array(stored.shape, frame_shift, self.start))
        else:
            manifests.set_entry(self._line, name, value)
        fields = {field: other for field, other in self._item.fields.items() if field != name}
        fields |= {} if stored is None else {name: ValueRecord(self.id, stored, name)}
        described = {field: manifest for field, manifest in self._item.manifests.items() if field != name}
        self._item = self._item._replace(fields=fields, manifests=described)

    def _checked(self) -> CutLine:
        with located(self._item.place):
            supervisions = [copy.copy(one) for one in self.supervisions]
            return checked_cut({**self._line, "supervisions": supervisions})

    def _attach_features(self, shape: tuple[int, ...], frame_shift: float | None, rate: int | None) -> None:
        with located(place("features", self.id)):
            if len(shape) != 2 or not all(shape):
                raise DataError(f"features are frames by bins, not of shape {shape}; mend or remove them")
            editor = CutEditor(self._checked(), given=Timing(frame_shift, None if self.sampling_rate else rate))
            editor.attach("features", shape)
        self._line = for_lhotse(editor.cut)

    @property
    def id(self) -> str:
        return str(self._line["id"])

    @property
    def start(self) -> float:
        return float(self._line.get("start", 0))

    @property
    def duration(self) -> float:
        """In seconds. Features with snipped edges shorten it, and `load_audio` still gives all the audio."""
        return float(self._line["duration"])

    @property
    def channel(self) -> int | list[int]:
        return self._line.get("channel", 0)

    @property
    def supervisions(self) -> list[dict[str, Any]]:
        return cast(list[dict[str, object]], self._line.setdefault("supervisions", []))

    @property
    def custom(self) -> dict[str, Any]:
        return self._line.setdefault("custom", {})

    @property
    def text(self) -> str | None:
        """The text of the supervisions in time order, unless the set has a field of that name."""
        record = self._item._replace(cut=self._checked()).value("text")
        return cast(str, record.data) if record and record.is_json else None

    @property
    def sampling_rate(self) -> int | None:
        described = self._line.get("recording") or self._line.get("features")
        return described.get("sampling_rate") if described else None

    @property
    def has_recording(self) -> bool:
        return self._line.get("recording") is not None

    @property
    def has_features(self) -> bool:
        return self._line.get("features") is not None

    def has_custom(self, name: str) -> bool:
        return name in (self._line.get("custom") or {})

    def load_audio(self) -> NDArray[np.float32] | None:
        """float32, channels by samples, with full scale at 1. None if the cut has no recording."""
        return self._load("recording") if self.has_recording else None

    def load_features(self) -> NDArray[np.floating] | None:
        """Frames by bins. None if the cut has no features."""
        return self._load("features") if self.has_features else None

    def load_custom(self, name: str) -> Any:
        """A custom array, custom audio in the form of `load_audio`, or a plain JSON value."""
        if not self.has_custom(name):
            raise MissingKeyError(f"the cut {self.id} has no field {name}; it has: {', '.join(self.custom) or 'none'}")
        return self._load(name) if manifests.type_of(self.custom[name]) else self.custom[name]

    def _load(self, field: str) -> NDArray[Any]:
        record = item_of(self, [field]).value(field)
        if record is None or (kind := kind_of(record)) is None:
            raise DataError(f"{field} is neither audio nor an array; read it with SampleReader").at(self._item.place)
        value = kind.decode(record)
        return np.array(value.normalized().T, order="C") if isinstance(value, Samples) else np.asarray(value)

    def to_dict(self) -> dict[str, Any]:
        """A copy of the manifest. Data held in memory or in a shard appears as a placeholder."""
        return {key: copy.deepcopy(value) for key, value in self._line.items() if (key, value) != ("custom", {})}

    def __repr__(self) -> str:
        return f"Cut({self.id!r}, {self.duration:g} s, with {', '.join(data_fields(self)) or 'no data'})"


def cut_of(item: Item, opened: Collection[str] = ()) -> Cut:
    """An item of a set as a Cut. It lacks those of the `opened` fields for which the set has only a placeholder."""
    cut = Cut.__new__(Cut)
    with located(item.place):
        is_composite = cut_in(item).get("type") in COMPOSITE
        line, cut._lhotse = through_lhotse.plain_cut(item.cut) if is_composite else (cut_in(item), None)
        line = item._replace(cut=line).line()
    for field, manifest in manifests.data_fields(line).items():
        if field in opened and field not in item.fields and not cut._lhotse and manifests.is_stub(manifest):
            manifests.set_entry(line, field, None)
    cut._line, cut._item = for_lhotse(line), item._replace(cut=None)
    return cut


def data_fields(cut: Cut) -> dict[str, Manifest]:
    return manifests.data_fields(cut._line)


def item_of(cut: Cut, fields: Collection[str], storages: dict[bool, Storage] | None = None) -> Item:
    """A cut as an item with its audio and arrays of these `fields`. Pass the same `storages` for a run of cuts."""
    item, from_set = cut._item._replace(cut=cut._checked()), bool(cut._item.origin)
    storages = {} if storages is None else storages
    if from_set not in storages:
        storages[from_set] = Storage(from_set)
    return item._replace(fields=storages[from_set].payloads(item, fields, cut._lhotse))


def _samples_of(key: str, audio: ArrayLike | values.Wave, rate: int | None) -> Samples:
    if isinstance(audio, values.Wave):
        return WAVE.check(audio)
    array = np.atleast_2d(audio)
    if not rate or rate < 1 or rate != int(rate):
        raise UsageError(f"the audio of {key} needs a sampling_rate, a whole number of Hz; give one, or use a Wave")
    if (
        array.ndim != 2
        or not (array.dtype == np.int16 or array.dtype.kind == "f")
        or len(array) > max(array.shape[1], 64)
    ):
        raise ValueTypeError(f"audio is int16 or floats, channels by samples, not {array.dtype} of shape {array.shape}")
    return Samples(array.T if array.dtype == np.int16 else array.T.astype(np.float32), int(rate))
