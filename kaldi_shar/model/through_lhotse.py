"""What only Lhotse can load: mixed and padded cuts, transforms, and its rarer kinds of storage."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kaldi_shar.codecs.audio_samples import Samples
from kaldi_shar.codecs.record import VALUE, AudioInfo, Record
from kaldi_shar.errors import DataError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.manifests import Manifest
from kaldi_shar.model.timing import MOST_SECONDS
from kaldi_shar.support.lazy import import_extra, np

COMPOSITE = ("MixedCut", "PaddingCut")


@contextmanager
def _lhotse_errors(remedy: str = "mend its manifest") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Lhotse raises every kind, AssertionError included.
        reason = str(error).partition("\n")[0][:300]
        raise DataError(f"Lhotse cannot load this cut ({type(error).__name__}: {reason}); {remedy}") from None


def lhotse_cut(line: Manifest, reason: str) -> Any:
    cut_sets = import_extra("lhotse.cut.set", "lhotse", reason)
    with _lhotse_errors():
        return cut_sets.deserialize_cut(copy.deepcopy(line))


def plain_cut(line: Any, cut: Any = None) -> tuple[Manifest, Any]:
    """A checked line of a cut manifest, with the Lhotse cut that can load it if it is mixed or padded."""
    if not isinstance(line, dict) or not isinstance(line.get("id"), str):
        raise DataError("this is not a cut, as it has no id; check the manifest")
    with manifests.checking(f"key {line['id']}"):
        if line.get("type") in COMPOSITE:
            cut = cut or lhotse_cut(line, f"a {line['type']}")
            line = _flattened(cut, line)
        elif not (0 <= line["duration"] < MOST_SECONDS and 0 <= line.get("start", 0) < MOST_SECONDS):
            raise DataError("its start or duration is negative or out of range; correct it")
        timing.drop_stale_mark(line)
    return line, cut


def _flattened(cut: Any, line: Manifest) -> Manifest:
    """The line of a plain cut that stands for a mixed or padding one. Its manifests are stubs."""
    with _lhotse_errors():
        channels = (getattr(cut, "num_channels", 1) or 1) if cut.has_recording else 1
        channel = list(range(channels)) if channels > 1 else 0
        flat: Manifest = manifests.new_cut(cut.id) | {"duration": cut.duration, "channel": channel}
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
            manifests.set_entry(flat, name, None if name == manifests.UNCLIPPED else manifests.stub(value))
    return flat


def _custom(line: Manifest) -> dict[str, Any]:
    """A mixed cut shows the values of its tracks. Those of a padding track only say how to pad."""
    custom: dict[str, Any] = {}
    for track in line.get("tracks", ()):
        if track.get("type") != "PaddingCut":
            custom = _custom(track["cut"]) | custom
    return custom | (line.get("custom") or {})


def load(cut: Any, field: str, manifest: Manifest) -> Record:
    is_audio, rate = manifests.type_of(manifest) == "recording", manifest.get("sampling_rate", 0)
    with _lhotse_errors(f"mend its manifest, or choose fields without {field}"):
        if field in ("recording", "features"):
            data = np.asarray(cut.load_audio() if is_audio else cut.load_features())
        else:
            data = np.asarray(cut.load_custom(field))
    value = Samples(np.ascontiguousarray(np.atleast_2d(data).T, np.float32), rate) if is_audio else data
    return Record(cut.id, VALUE, value, "Lhotse")
