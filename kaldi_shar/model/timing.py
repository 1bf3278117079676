"""Seconds, samples and frames, and the rules that tie a cut's duration to its features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from kaldi_shar.errors import UsageError
from kaldi_shar.model.manifests import UNCLIPPED, Manifest, has_kaldi_frames, set_entry
from kaldi_shar.support import log

FRAME_SLACK = 3  # Kaldi's features with snipped edges are up to this many frames short.
TIME_SLACK = 0.1  # Seconds by which audio may fall short of its cut.
DEFAULT_SHIFT = 0.01
MOST_SECONDS = 1e12  # A time beyond this is a mistake, and would overflow as a count of samples.
SAME_TIME = 1e-6
_USUAL_RATES = (16000, 22050, 44100, 48000)
_USUAL_SHIFTS = (DEFAULT_SHIFT, 0.02, 0.03, 0.04, 0.0125, 0.005, 0.008, 0.016, 0.025, 0.08)
_USUAL_HOPS = (256, 512, 1024)  # In samples, as for speech synthesis.

Lengths = Sequence[tuple[int, float]]  # For some items, the frames of an array and the seconds of the item.


def samples_in(duration: float, rate: int) -> int:
    """Rounds half up, as Lhotse does. A product that is half to eight decimals counts as half."""
    return int(duration * rate + 0.500000005)


def frames_in(duration: float, manifest: Manifest) -> int:
    """How many rows of Features or of a TemporalArray Lhotse expects in this time."""
    if "array" in manifest:
        return samples_in(duration / manifest["frame_shift"], 1)
    rate = manifest["sampling_rate"]
    step = max(1, round(frame_shift_of(manifest) * rate))
    return (samples_in(duration, rate) + step // 2) // step


def frame_shift_of(manifest: Manifest) -> float:
    """The frame shift, worked out from the duration for old manifests that leave it out."""
    return float(manifest.get("frame_shift") or round(manifest["duration"] / manifest["num_frames"], 3))


def hop(frame_shift: float, rate: int) -> int:
    """Kaldi's frame shift in whole samples, rounded down: 220 for 10 ms at 22050 Hz."""
    samples = int(frame_shift * rate + 0.01)
    if samples < 1:
        raise UsageError(f"a frame shift of {frame_shift} s is under one sample at {rate} Hz; raise sampling-rate=")
    return samples


def is_whole_hop(frame_shift: float, rate: int) -> bool:
    return round(frame_shift * rate, 2).is_integer()


@lru_cache
def rate_for(frame_shift: float) -> int:
    """Features need a rate even without audio. This is a usual one at which the shift is whole samples."""
    return next((rate for rate in _USUAL_RATES if is_whole_hop(frame_shift, rate)), _USUAL_RATES[0])


def _frames_fit_one(frames: int, seconds: float, shift: float) -> bool:
    """Snipped edges cost some 30 ms or a few frames, and hops of whole samples drift a little."""
    slack, drift = 1.5 + 0.03 / shift, 0.003 * frames
    return -slack - drift <= seconds / shift - frames <= max(slack, FRAME_SLACK) + drift


def frames_fit(lengths: Lengths, shift: float) -> bool:
    """Whether this shift makes the frames as long as their items. One in 4 to 13 may be off, two in 14 to 23, etc."""
    return sum(not _frames_fit_one(frames, seconds, shift) for frames, seconds in lengths) <= (len(lengths) + 6) // 10


def usual_shift_of(lengths: Lengths, rate: int | None = None) -> float | None:
    """The usual frame shift at which the frames last the seconds, if any. With a rate, that may be a usual hop."""
    shifts = (*_USUAL_SHIFTS, *(samples / rate for samples in _USUAL_HOPS if rate))
    return next((shift for shift in shifts if frames_fit(lengths, shift)), None)


def frame_rate_of(lengths: Lengths) -> float:
    """The median of the frames in a second."""
    return sorted(frames / seconds for frames, seconds in lengths)[len(lengths) // 2]


def are_proportional(lengths: Lengths) -> bool:
    """Whether one frame shift, usual or not, makes the frames last the seconds."""
    return (rate := frame_rate_of(lengths)) > 0 and frames_fit(lengths, 1 / rate)


def warn_of_lost_shift(field: str, frame_shift: float | None, remedy: str) -> None:
    """Call this where an array is stored without its frame shift. Readers then assume the usual one."""
    if frame_shift and abs(frame_shift - DEFAULT_SHIFT) > DEFAULT_SHIFT / 100:  # Whole-sample hops differ a little.
        log.warn_once(f"The frame shift of {field}, {frame_shift:g} s, is not stored; {remedy}.")


def full_duration(item: Manifest) -> float:
    """A cut's or a supervision's duration before any clipping. A mark that outlived a later edit is ignored."""
    duration: float = item["duration"]
    before = (item.get("custom") or {}).get(UNCLIPPED)
    if before is None or not isinstance(before, (int, float)) or before <= duration:
        return duration
    if "recording_id" in item:  # A supervision may have reached far beyond its cut.
        return before
    shift = (item.get("features") or {}).get("frame_shift")
    usual_clip = (FRAME_SLACK + 0.5) * shift if shift else 2 * TIME_SLACK
    return before if before - duration <= usual_clip or _ends_with_features(item, before) else duration


def has_own_times(supervision: Manifest, cut: Manifest) -> bool:
    """Whether a supervision covers another span than its cut does."""
    return bool(supervision["start"] or abs(supervision["duration"] - cut["duration"]) > 1e-3)


def _ends_with_features(cut: Manifest, before: float) -> bool:
    """Whether the cut is still just as long as the features that we clipped it to, with the audio to go back to."""
    features, recording = cut.get("features") or {}, cut.get("recording")
    if not has_kaldi_frames(features) or (recording and recording["duration"] < before - SAME_TIME):
        return False
    return bool(abs(features["num_frames"] * frame_shift_of(features) - cut["duration"]) < SAME_TIME)


def allowed_shortfall(cut: Manifest, frame_shift: float, snipped_frames: int = 0) -> int:
    """How many frames an array may lack: the usual few, or as many as it or the cut's features lost by snipping."""
    return max(FRAME_SLACK, snipped_frames, samples_in((full_duration(cut) - cut["duration"]) / frame_shift, 1))


def unclip(cut: Manifest) -> None:
    """Undo `fit_to_frames`: give the cut and its supervisions back the durations that they had before."""
    if full_duration(cut) != cut["duration"]:
        for item in (cut, *cut.get("supervisions", ())):
            item["duration"] = full_duration(item)
            set_entry(item, UNCLIPPED, None)


def drop_stale_mark(cut: Manifest) -> None:
    """Remove the duration from before clipping if Lhotse has since trimmed the cut, as it copies `custom` then."""
    before = (cut.get("custom") or {}).get(UNCLIPPED)
    if before and (cut.get("features") or {}).get("frame_shift") and before > full_duration(cut):
        for item in (cut, *cut.get("supervisions", ())):
            set_entry(item, UNCLIPPED, None)


def set_duration(cut: Manifest, duration: float) -> None:
    """Give a cut its true length. Supervisions that covered all of it still do."""
    unclip(cut)
    for supervision in cut.get("supervisions", ()):
        if (supervision["start"], supervision["duration"]) == (0, cut["duration"]):
            supervision["duration"] = duration
    cut["duration"] = duration


def fit_to_frames(cut: Manifest, features: Manifest, has_audio: bool = True, shortfall: int = FRAME_SLACK) -> int:
    """Make a cut as long as features that are a few frames off, so that Lhotse can batch them and drops none.

    Short features clip the cut. Long ones lengthen it, unless audio fixes its length. Returns the frames that the
    features have beyond those expected. If they have over FRAME_SLACK more, or lack more than `shortfall`, nothing
    changes, and the caller decides what that means.
    """
    unclip(cut)
    frames, rate = features["num_frames"], features["sampling_rate"]
    end = frames * round(features["frame_shift"] * rate) / rate
    surplus: int = frames - frames_in(cut["duration"], features)
    if 0 < surplus <= FRAME_SLACK and not has_audio:
        set_duration(cut, end)
    elif frames and -shortfall <= surplus < 0:
        for item, start in ((cut, 0), *((one, one["start"]) for one in cut.get("supervisions", ()))):
            if start < end < start + item["duration"]:
                set_entry(item, UNCLIPPED, item["duration"])
                item["duration"] = round(end - start, 12) if start else end
        if surplus < -FRAME_SLACK and not cut.get("features"):
            cut["features"] = features  # `full_duration` believes so large a clip only with these beside it.
    return surplus
