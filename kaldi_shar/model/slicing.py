"""The part of a recording or an array that a cut covers. The rules are the same in a shard and in a file."""

from __future__ import annotations

from typing import cast

from kaldi_shar.codecs import ranges
from kaldi_shar.codecs.arrays import ARRAY
from kaldi_shar.codecs.record import Field, Manifest, Record, StoredRecord, ValueRecord
from kaldi_shar.errors import DataError
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.excerpts import Excerpts
from kaldi_shar.model.manifests import Channels, CutLine
from kaldi_shar.model.timing import FRAME_SLACK, TIME_SLACK


def channels_used(cut: CutLine, field: str, recording: Manifest) -> list[int]:
    """The channels of a recording that a cut uses, in the order of the sources."""
    present = manifests.channels_in(recording)
    chosen = cut.get("channel") if field == "recording" else manifests.entry(cut, f"{field}_channel_selector")
    if chosen is None:
        return present
    used = manifests.channels_of(cast(Channels, chosen))
    return sorted(used, key=[*present, *used].index)


def sample_span(cut: CutLine, field: str, recording: Manifest) -> range:
    """The samples of a recording that belong to a cut."""
    rate, length = recording["sampling_rate"], recording["num_samples"]
    if manifests.entry(cut, f"{field}_unaligned"):
        return range(length)
    first = timing.samples_in(cut["start"], rate)
    if not cut["duration"]:
        return range(first, length)
    end = first + timing.samples_in(cut["duration"], rate)
    if not first and end < length and _is_timed_by_features(cut, (length - end) / rate):
        return range(length)
    return range(first, end)


def _is_timed_by_features(cut: CutLine, seconds_beyond: float) -> bool:
    """Whether we took the cut's duration from its features, and the audio that came later has their snipped edges."""
    features = cut.get("features")
    return bool(
        features
        and manifests.has_kaldi_frames(features)
        and features["duration"] == timing.framed_duration(cut)
        and seconds_beyond <= (FRAME_SLACK + 0.5) * features["frame_shift"]
    )


def frame_span(cut: CutLine, manifest: Manifest) -> range:
    """The rows of Features or of a TemporalArray that belong to a cut."""
    offset = cut["start"] - manifest.get("start", 0)
    first = timing.frames_in(offset, manifest) if offset > 0 else 0
    return range(first, first + timing.frames_in(cut["duration"], manifest))


def rows_of(record: Record, span: range | None) -> Record:
    """Part of an array, or the record itself if that is all of it."""
    if span is None or (span.start == 0 and span.stop >= (ARRAY.describe(record).shape or (0,))[0]):
        return record
    return ValueRecord(record.key, ranges.take_rows(ARRAY, record, span.start, span.stop), record.origin, record.line)


def from_shard(cut: CutLine, field: str, manifest: Manifest, record: StoredRecord) -> Record:
    """The cut's part of a stored payload. One that the cut covers whole stays undecoded."""
    if record.encoding == "audio":
        return _stored_audio(cut, field, manifest, record)
    if not manifest.get("frame_shift") or not cut["duration"] or manifest.get("temporal_dim", 0):
        return record
    span = frame_span(cut, manifest)
    # What came from a Kaldi table may have a few frames more than Lhotse expects, and goes back with all of them.
    most = span.stop + (FRAME_SLACK if "type" not in manifest or manifests.has_kaldi_frames(manifest) else 0)
    if not span.start and manifests.shape_of(manifest)[0] <= most:
        return record
    shape = ARRAY.describe(record).shape  # Lhotse leaves the length from before a cut was trimmed in the manifest.
    by_channel = "num_frames" in manifest and len(shape) == 3
    if not span.start and shape[1 if by_channel else 0] <= most:
        return record
    seconds = shape[1 if by_channel else 0] * manifest["frame_shift"]
    if (audio := cut.get("recording")) and seconds > audio["duration"] + (FRAME_SLACK + 1) * manifest["frame_shift"]:
        fault = f"its frames last {seconds:g} s but its audio {audio['duration']:g} s, so they are of other audio"
        raise DataError(f"{fault}; compute {field} again").at(record.place)
    if by_channel:
        return ValueRecord(record.key, ARRAY.decode(record)[:, span.start : span.stop].copy(), record.origin)
    return rows_of(record, span)


def check_is_as_stored(manifest: Manifest, record: Field) -> None:
    if manifest.get("transforms"):
        raise DataError("the stored audio has transforms, which only Lhotse applies; export it again").at(record.place)


def _stored_audio(cut: CutLine, field: str, manifest: Manifest, record: StoredRecord) -> Record:
    check_is_as_stored(manifest, record)
    rate, channels, length = record.info or manifests.audio_info(manifest)
    if channels == 1 and not cut["start"] and abs(cut["duration"] * rate - length) < 1:
        return record  # The usual cut, which is all of its recording.
    span = sample_span(cut, field, manifest)
    if field != "recording" and not span.start:
        span = range(length)  # Lhotse stores just the cut's part of other audio, whatever its length.
    elif span.start + timing.samples_in(cut["duration"], rate) - length > TIME_SLACK * rate:
        fault = f"the audio lasts {length / rate:g} s but its cut ends at {span.stop / rate:g} s"
        raise DataError(f"{fault}; write the audio again, or mend the cut").at(record.place)
    present, used = manifests.channels_in(manifest), channels_used(cut, field, manifest)
    columns = [present.index(channel) for channel in used] if set(used) < set(present) else None
    # Resampling for a lossy codec can round the length up by a sample, which is no reason to encode it again.
    if not span.start and span.stop >= length - 1 and columns is None:
        return record
    return Excerpts(record).take(record.key, span.start, span.stop, columns)
