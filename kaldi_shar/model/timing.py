"""Seconds, samples and frames, and the rules that tie a cut's duration to its features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from kaldi_shar.codecs.record import Manifest
from kaldi_shar.errors import UsageError
from kaldi_shar.model.manifests import CutLine, Supervision
from kaldi_shar.support import log

FRAME_SLACK = 3  # Kaldi's features with snipped edges are up to this many frames short.
TIME_SLACK = 0.1  # Seconds by which audio may fall short of its cut.
DEFAULT_SHIFT = 0.01
CODEC_SHIFT = 1 / 75  # As of EnCodec.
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
    step = max(1, round(manifest["frame_shift"] * rate))
    return (samples_in(duration, rate) + step // 2) // step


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


def exact_shifts(rate: int | None) -> list[float]:
    """The usual shifts, also as whole samples at a rate. Over a long recording, the two drift apart."""
    hops = [*(int(shift * rate + 0.01) for shift in _USUAL_SHIFTS), *_USUAL_HOPS, 1] if rate else []
    return [*_USUAL_SHIFTS, CODEC_SHIFT, *(samples / rate for samples in hops if samples and rate)]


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


def has_own_times(supervision: Supervision, cut: CutLine) -> bool:
    """Whether a supervision covers another span than its cut does."""
    return bool(supervision["start"] or abs(supervision["duration"] - cut["duration"]) > 1e-3)


def framed_duration(cut: CutLine) -> float:
    """The part of a cut that its features cover, which is the duration that Lhotse is told."""
    return cut.get("frames_end", cut["duration"])


def allowed_shortfall(cut: CutLine, frame_shift: float, snipped_frames: int = 0) -> int:
    """How many frames an array may lack: the usual few, or as many as it or the cut's features lost by snipping."""
    return max(FRAME_SLACK, snipped_frames, samples_in((cut["duration"] - framed_duration(cut)) / frame_shift, 1))


def set_duration(cut: CutLine, duration: float) -> None:
    """Give a cut another length. Supervisions that covered all of it still do."""
    for supervision in cut["supervisions"]:
        if (supervision["start"], supervision["duration"]) == (0, cut["duration"]):
            supervision["duration"] = duration
    cut["duration"] = duration
    cut.pop("frames_end", None)


def fit_to_frames(cut: CutLine, features: Manifest, has_audio: bool = True, shortfall: int = FRAME_SLACK) -> int:
    """Fit a cut to features that are a few frames off, so that Lhotse can batch them and drops none.

    Short features set its `frames_end`. Long ones lengthen it, unless audio fixes its length. Returns the frames that
    the features have beyond those expected. If they have over FRAME_SLACK more, or lack more than `shortfall`, the cut
    is not fitted, and the caller decides what that means.
    """
    cut.pop("frames_end", None)
    frames, rate = features["num_frames"], features["sampling_rate"]
    end = frames * round(features["frame_shift"] * rate) / rate
    surplus = frames - frames_in(cut["duration"], features)
    if 0 < surplus <= FRAME_SLACK and not has_audio:
        set_duration(cut, end)
    elif frames and -shortfall <= surplus < 0:
        cut["frames_end"] = end
        if surplus < -FRAME_SLACK:
            cut.setdefault("features", features)  # A reader believes so large a clip only with these in the line.
    return surplus
