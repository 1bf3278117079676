"""Giving a cut a value: the value's manifest, and what must change in the cut to fit it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from kaldi_shar.codecs.record import AudioInfo, Manifest, Timing
from kaldi_shar.errors import DataError, UsageError, ValueTypeError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.cut import checked_supervision
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISIONS, CutLine, Supervision
from kaldi_shar.model.timing import FRAME_SLACK, TIME_SLACK
from kaldi_shar.support import advice

Shape = tuple[int, ...]
_UNKNOWN = Timing()


def in_attaching_order(fields: Collection[str]) -> list[str]:
    """Audio comes first and features next, since the rest is measured against them."""
    if len(fields) < 2:
        return [*fields]
    first = (*MAIN_FIELDS, SUPERVISIONS)
    return sorted(fields, key=lambda field: first.index(field) if field in first else len(first))


class CutEditor:
    """Fits values to a cut, which it changes in place.

    `stored` has manifests that win over the cut's own. `given` is the timing that the user asked for.
    `recording_id` names the recording of a cut that has none yet.
    """

    def __init__(
        self,
        cut: CutLine,
        stored: Mapping[str, Manifest] | None = None,
        given: Timing = _UNKNOWN,
        recording_id: str | None = None,
    ) -> None:
        self._recording_id = recording_id
        self.cut = cut
        self._given = given
        self._recording: Manifest = (stored or {}).get("recording") or cut.get("recording") or {}
        self._features: Manifest = (stored or {}).get("features") or cut.get("features") or {}

    @property
    def recording_id(self) -> str:
        supervision: Supervision = self.cut["supervisions"][0] if self.cut["supervisions"] else {}
        found = self._recording.get("id") or self._features.get("recording_id") or supervision.get("recording_id")
        return str(found or self._recording_id or self.cut["id"])

    def attach(self, field: str, info: AudioInfo | Shape, known: Timing | None = None) -> Manifest:
        """Make the field's manifest with `describe`, and list it in the cut. The cut's duration may change to fit."""
        manifest = self.describe(field, info, known)
        manifests.set_entry(self.cut, field, manifest)
        return manifest

    def describe(self, field: str, info: AudioInfo | Shape, known: Timing | None = None) -> Manifest:
        """The manifest for audio, or for an array of some shape. `known` is the timing that its source knew."""
        if not isinstance(info, AudioInfo):
            if field != "features":
                return self._array(info, known or _UNKNOWN)
            self._features = self._fitted_features(info, known or _UNKNOWN)
            return self._features
        if field != "recording":
            return self._other_audio(field, info)
        self._recording = self._fitted_recording(info)
        return self._recording

    def remove(self, field: str) -> None:
        if field == "recording":
            self._recording = {}
        elif field == "features":
            self._features = {}
        manifests.set_entry(self.cut, field, None)

    def _fitted_recording(self, info: AudioInfo) -> Manifest:
        cut, features, duration = self.cut, self._features, info.seconds
        if cut["start"]:
            raise DataError("this cut does not start at 0, so audio cannot be added to it; run shar-copy on it first")
        if features and features["sampling_rate"] != info.rate:
            raise DataError(
                f"the audio is at {info.rate} Hz but the features declare {features['sampling_rate']} Hz; "
                f"write the features again with sampling-rate={info.rate}, or add the audio under another field="
            )
        before = cut["duration"]
        shortfall = timing.allowed_shortfall(cut, features.get("frame_shift", timing.DEFAULT_SHIFT))
        timing.set_duration(cut, duration)
        if features and features["num_frames"]:
            fits = -shortfall <= timing.fit_to_frames(cut, features, shortfall=shortfall) <= FRAME_SLACK
        else:
            fits = not before or abs(duration - before) <= TIME_SLACK
        if not fits:
            other = (
                "write the features again with the right frame-shift=" if features else "check that it is this key's"
            )
            raise DataError(
                f"the audio lasts {duration:g} s but the cut lasts {before:g} s; "
                f"add it under another field=, or {other}"
            )
        if len(manifests.channels_of(cut.get("channel", 0))) != info.channels:
            cut["type"] = "MonoCut" if info.channels == 1 else "MultiCut"
            cut["channel"] = 0 if info.channels == 1 else list(range(info.channels))
            for supervision in cut["supervisions"]:
                supervision["channel"] = cut["channel"]
        return manifests.recording(self.recording_id, info, manifests.channels_of(cut.get("channel", 0)))

    def _other_audio(self, field: str, info: AudioInfo) -> Manifest:
        cut, manifest = self.cut, manifests.recording(self.cut["id"], info)
        if not cut["duration"]:
            timing.set_duration(cut, manifest["duration"])
        unaligned = abs(manifest["duration"] - cut["duration"]) > 1 / info.rate or cut["start"]
        manifests.set_entry(cut, f"{field}_unaligned", True if unaligned else None)
        manifests.set_entry(cut, f"{field}_channel_selector", None)
        return manifest

    def _rate_of_features(self, shift: float, known: Timing) -> int:
        """Lhotse takes a cut's rate from its features, so they declare the audio's wherever their shift allows it."""
        given, audio = self._given.sampling_rate, self._recording.get("sampling_rate")
        if audio and given not in (None, audio):
            raise UsageError(
                f"the recording is at {audio} Hz, which the features must declare; drop sampling-rate=, "
                "or change the audio with resample= in an rspecifier"
            )
        if audio and (not known.sampling_rate or timing.is_whole_hop(shift, audio)):
            return int(audio)
        return given or known.sampling_rate or self._features.get("sampling_rate") or timing.rate_for(shift)

    def _fitted_features(self, shape: Shape, known: Timing) -> Manifest:
        cut, shift = self.cut, self._given.frame_shift or known.frame_shift or timing.DEFAULT_SHIFT
        rate = self._rate_of_features(shift, known)
        manifest = manifests.features(shape, timing.hop(shift, rate), rate, self.recording_id, cut.get("channel", 0))
        manifest |= {"type": known.feature_type or manifest["type"], "start": cut["start"]}
        if not cut["duration"]:
            timing.set_duration(cut, manifest["duration"])
            return manifest
        shortfall = timing.allowed_shortfall(cut, shift, known.snipped_frames)
        surplus = timing.fit_to_frames(cut, manifest, bool(self._recording), shortfall)
        if not -shortfall <= surplus <= FRAME_SLACK:
            raise self._wrong_length(shape[-2], shape[-2] - surplus, shift)
        return manifest

    def _array(self, shape: Shape, known: Timing) -> Manifest:
        """An array runs along time if the user says so, or if it did in its source and still fits."""
        cut, shift = self.cut, self._given.frame_shift or known.frame_shift
        if not shift or not shape:
            return manifests.array(shape)
        manifest = manifests.array(shape, shift, cut["start"])
        expected = timing.frames_in(cut["duration"], manifest)
        if not cut["duration"]:
            timing.set_duration(cut, round(shape[0] * shift, 12))
        elif not -timing.allowed_shortfall(cut, shift, known.snipped_frames) <= shape[0] - expected <= FRAME_SLACK:
            if self._given.frame_shift:
                raise self._wrong_length(shape[0], expected, shift)
            return manifests.array(shape)
        return manifest

    def _wrong_length(self, frames: int, expected: int, shift: float) -> DataError:
        option = advice.flag_or("--frame-shift", "frame-shift= or frame_shift=")
        return DataError(
            f"there are {frames} frames, but a cut of {self.cut['duration']:g} s has {expected} of {shift:g} s; "
            f"give their true shift with {option}, or store other values, such as statistics, under another field= "
            "(mode=replace starts a set of one field anew, and job= writes a part)"
        )

    def supervise(self, field: str, value: object) -> None:
        """Set text, speaker, language, gender or all the supervisions, or remove that with None."""
        supervisions = self.cut["supervisions"]
        if field == SUPERVISIONS:
            self._replace_supervisions([] if value is None else value)
        elif value is None:
            for supervision in supervisions:
                manifests.set_key(supervision, field, None)
        elif len(supervisions) < 2:
            self.cut["supervisions"] = supervisions or [manifests.new_supervision(self.cut, self.recording_id)]
            manifests.set_key(self.cut["supervisions"][0], field, value)
        elif value != manifests.own_value(self.cut, field):
            raise DataError(
                f"this cut has {len(supervisions)} supervisions, so its {field} cannot be set by the cut's key; "
                "store it under another field=, or write the field supervisions with SampleWriter"
            )

    def _replace_supervisions(self, given: object) -> None:
        if not isinstance(given, list) or not all(map(_has_times, given)):
            raise ValueTypeError("supervisions are a list of dicts, each with a start and a duration in seconds")
        cut, ours = self.cut, {"recording_id": self.recording_id}
        cut["supervisions"] = [
            checked_supervision(
                {"id": f"{cut['id']}-{number}", **ours, "channel": cut.get("channel", 0), **one, **ours}
            )
            for number, one in enumerate(given)
        ]


def _has_times(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(name), int | float) for name in ("start", "duration"))
