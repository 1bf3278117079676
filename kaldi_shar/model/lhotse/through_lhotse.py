"""What only Lhotse can load: mixed and padded cuts, transforms, and its rarer kinds of storage."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, cast

from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.record import AudioInfo, Manifest, Record, ValueRecord
from kaldi_shar.errors import DataError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.cut import COMPOSITE, checked_cut, for_lhotse
from kaldi_shar.model.manifests import Channels, Custom, CutLine
from kaldi_shar.support.lazy import import_extra, np

if TYPE_CHECKING:
    from lhotse.cut import Cut as LhotseCut


@contextmanager
def _lhotse_errors(remedy: str = "mend its manifest") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Lhotse raises every kind, AssertionError included.
        reason = str(error).partition("\n")[0][:300]
        raise DataError(f"Lhotse cannot load this cut ({type(error).__name__}: {reason}); {remedy}") from None


def lhotse_cut(line: CutLine, reason: str) -> LhotseCut:
    cut_sets = import_extra("lhotse.cut.set", "lhotse", reason)
    with _lhotse_errors():
        return cut_sets.deserialize_cut(copy.deepcopy(for_lhotse(line)))


def plain_cut(line: object, cut: LhotseCut | None = None) -> tuple[CutLine, LhotseCut | None]:
    """A checked line of a cut manifest, with the Lhotse cut that can load it if it is mixed or padded."""
    with located(f"key {line.get('id')}") if isinstance(line, dict) and "id" in line else nullcontext():
        checked = checked_cut(line)
        if checked.get("type") not in COMPOSITE:
            return checked, cut
        cut = cut or lhotse_cut(checked, f"a {checked['type']}")
        return checked_cut(_flattened(cut, checked)), cut


def _flattened(cut: LhotseCut, line: CutLine) -> CutLine:
    """The line of a plain cut that stands for a mixed or padding one. Its manifests are stubs."""
    with _lhotse_errors():
        channels = (getattr(cut, "num_channels", 1) or 1) if cut.has_recording else 1
        channel: Channels = list(range(channels)) if channels > 1 else 0
        flat: CutLine = manifests.new_cut(cut.id) | {"duration": cut.duration, "channel": channel}
        flat["type"] = "MultiCut" if channels > 1 else "MonoCut"
        flat["supervisions"] = [
            supervision.to_dict() | {"recording_id": cut.id, "channel": channel} for supervision in cut.supervisions
        ]
        if cut.has_recording:
            flat["recording"] = manifests.recording(cut.id, AudioInfo(cut.sampling_rate, channels, cut.num_samples))
        if cut.has_features:
            shape = cut.num_frames, cut.num_features
            flat["features"] = manifests.features(
                shape, timing.hop(cut.frame_shift, cut.sampling_rate), cut.sampling_rate, cut.id, channel
            )
            flat["features"] |= {"type": getattr(cut, "features_type", "padding"), "frame_shift": cut.frame_shift}
        for name, value in _custom(line).items():
            manifests.set_entry(
                flat, name, manifests.stub(cast(Manifest, value)) if manifests.type_of(value) else value
            )
        manifests.set_entry(flat, manifests.UNCLIPPED, None)
    return flat


def _custom(line: Mapping[str, Any]) -> Custom:
    """A mixed cut shows the values of its tracks. Those of a padding track only say how to pad."""
    custom: Custom = {}
    for track in line.get("tracks", ()):
        if track.get("type") != "PaddingCut":
            custom = _custom(track["cut"]) | custom
    return custom | (line.get("custom") or {})


def load(cut: LhotseCut, field: str, manifest: Manifest) -> Record:
    is_audio, rate = manifests.type_of(manifest) == "recording", manifest.get("sampling_rate", 0)
    with _lhotse_errors(f"mend its manifest, or choose fields without {field}"):
        if field in ("recording", "features"):
            data = np.asarray(cut.load_audio() if is_audio else cut.load_features())
        else:
            data = np.asarray(cut.load_custom(field))
    value = Samples(np.ascontiguousarray(np.atleast_2d(data).T, np.float32), rate) if is_audio else data
    return ValueRecord(cut.id, value, "Lhotse")
