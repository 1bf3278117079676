"""The audio and arrays of items as lines of a data directory's scripts: copied into archives, or linked."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping
from functools import cached_property

from kaldi_shar.codecs import arrays, ints, ranges
from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.audio.decode import wave_layout
from kaldi_shar.codecs.record import KALDI_BINARY, VALUE, Encoded, Record, StoredRecord, ValueRecord
from kaldi_shar.codecs.script import links
from kaldi_shar.codecs.typed import kind_of
from kaldi_shar.errors import UsageError
from kaldi_shar.features.segments import sample_at
from kaldi_shar.formats.kaldi_dir.write.files import KaldiFiles
from kaldi_shar.formats.kaldi_dir.write.recordings import Recordings, seconds, shortest_time
from kaldi_shar.formats.kaldi_dir.write.utterances import Remarks, Utterance, token
from kaldi_shar.model import manifests, slicing, timing
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.side_tables import SEGMENT_END, SEGMENT_START, recording_of
from kaldi_shar.sets.sink import Writing
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.spans import Span
from kaldi_shar.support.lazy import np

_COMPRESSED = KALDI_BINARY._replace(method=1)  # Kaldi's automatic method, as in copy-feats --compress.


def _kaldi_kind(axes: int, dtype: str) -> Array[np.generic] | None:
    letter, double = str(dtype)[1], str(dtype)[1:] in ("f8", "i4", "i8", "u4", "u8")
    if letter not in "biuf":
        return None
    if axes == 1:
        return ints.INT_ARRAY if letter != "f" else arrays.DOUBLE_VECTOR if double else arrays.VECTOR
    return (arrays.DOUBLE_MATRIX if double else arrays.MATRIX) if axes == 2 else None


class Payloads:
    """Writes the scripts, and the segments and lengths that follow from them.

    Attributes:
        segmented: Whether any utterance is not simply a recording of the same name.
        recordings: The ids of the recordings that were written.
        shifts: The frame shifts of the features.
    """

    def __init__(self, files: KaldiFiles, remarks: Remarks, writing: Writing) -> None:
        self._files, self._remarks = files, remarks
        self._link, self._compress = writing.link, writing.compress
        self._rebuilt = Recordings(files.work)
        self._one_channel: list[tuple[str, str, int]] = []  # Each rebuilt segment of one channel, with its recording.
        self.segmented = False
        self.recordings: set[str] = set()
        self.shifts: set[float] = set()

    @cached_property
    def _program(self) -> str:
        """The kaldi-shar beside the running command, since Kaldi's recipes set a PATH of their own."""
        beside = os.path.dirname(os.path.abspath(sys.argv[0]))
        found = shutil.which("kaldi-shar", path=os.pathsep.join([beside, *os.get_exec_path()]))
        return os.path.abspath(found) if found else "kaldi-shar"

    def _link_to(self, item: Item, field: str, tool: str) -> str:
        """The rxfilename of a field's whole payload in its shard. Kaldi reads only a 16-bit wave there by itself."""
        record = item.fields[field]
        span = record.data if isinstance(record, StoredRecord) and record.suffix else None
        if not isinstance(span, Span) or span.file.name != record.origin:
            raise UsageError(f"{field} is not in an uncompressed shard, so nothing can point at it; drop --link")
        path = record.origin if is_url(record.origin) else os.path.abspath(record.origin)
        if {"\n", "\r", "|"} & set(path):
            raise UsageError(f"an scp line cannot point into {path!r}; rename the folder, or drop --link")
        target = f"{path}:{span.offset}"
        layout = wave_layout(span) if record.suffix == "wav" and not is_url(path) else None
        return target if layout and layout.plain else links.command_for(self._program, tool, target)

    def add_audio(self, item: Item, cut: CutLine, wave: Encoded | None, utterances: list[Utterance]) -> None:
        """The item's audio as a recording of its own. Without `wave`, it is linked."""
        name = utterances[0].key if len(cut["supervisions"]) < 2 else token(item.key)
        used = stored = slicing.channels_used(cut, "recording", cut["recording"])
        if wave:
            rxfilename, info, offset = self._files.append("wav", name, wave.parts), wave.audio, 0.0
            duration = info.seconds
        else:
            rxfilename, info = self._link_to(item, "recording", "wav-copy"), manifests.audio_info(cut["recording"])
            offset, stored = cut["start"], manifests.channels_in(cut["recording"])
            span = slicing.sample_span(cut, "recording", cut["recording"])
            duration = (min(span.stop, info.samples) - span.start) / info.rate
            self.segmented |= bool(offset) or stored != used or span.stop < info.samples - 1
        self._files.add("wav.scp", name, rxfilename)
        self._files.add("reco2dur", name, seconds(info.seconds))
        for key, _, supervision, times in utterances:
            start, end = times or (0, duration)
            named = manifests.channels_of(supervision.get("channel", []))
            channel = next((one for one in named if one in used), used[0])
            column = f" {stored.index(channel)}" if info.channels > 1 else ""
            self._files.add("segments", key, f"{name} {seconds(offset + start)} {seconds(offset + end)}{column}")
            self._files.add("utt2dur", key, seconds(end - start))
            self.segmented |= times is not None or key != name

    def add_segment(self, item: Item, cut: CutLine, wave: Encoded | None, utterances: list[Utterance]) -> None:
        """The item as the part of a longer recording that it was cut from, which `finish` assembles."""
        name, start = (
            self._remarks.token("recording", recording_of(item)),
            manifests.seconds_in(cut, SEGMENT_START) or 0,
        )
        channel = manifests.channels_of(cut.get("channel", 0))[0] if wave and wave.audio.channels == 1 else None
        if wave:
            first = sample_at(start, wave.audio.rate)
            self._rebuilt.add(name, first, channel or 0, wave)
            end = float(shortest_time(first + wave.audio.samples, wave.audio.rate))
        else:
            end = manifests.seconds_in(cut, SEGMENT_END) or start + cut["duration"]
        for key, _, _, times in utterances:
            begins, ends = (start + times[0], start + times[1]) if times else (start, end)
            self._files.add("segments", key, f"{name} {seconds(begins)} {seconds(ends)}")
            self._files.add("utt2dur", key, seconds(ends - begins))
            if channel is not None:
                self._one_channel.append((key, name, channel))
        self.segmented = True
        self.recordings.add(name)

    def finish(self, durations: Mapping[str, float]) -> None:
        """Write the assembled recordings. `durations` are those that they had in the source."""
        several = set()
        for name, info, parts in self._rebuilt.waves(durations):
            self._files.add("wav.scp", name, self._files.append("wav", name, parts))
            self._files.add("reco2dur", name, shortest_time(info.samples, info.rate))
            if info.channels > 1:
                several.add(name)
        for key, name, channel in self._one_channel:
            if name in several:
                self._files.extend("segments", key, b" %d" % channel)

    def add_array(self, item: Item, cut: CutLine, field: str, record: Record, utterances: list[Utterance]) -> None:
        manifest, stored_as = manifests.data_fields(cut)[field], kind_of(record)
        shape, dtype = stored_as.describe(record) if isinstance(stored_as, Array) else ((), "|O")
        kind = _kaldi_kind(len(shape), dtype)
        framed = manifests.type_of(manifest) != "array" and not manifest.get("temporal_dim")
        if kind is None or not isinstance(stored_as, Array) or (not framed and len(cut["supervisions"]) > 1):
            self._remarks.left_out.add(field)
            return
        stem = "feats" if field == "features" else field
        for key, _, _, times in utterances:
            rows = range(shape[0])
            if times and framed:
                first = timing.frames_in(times[0], manifest)
                rows = rows[first : first + timing.frames_in(times[1] - times[0], manifest)]
            if shape[0] and not rows:
                self._remarks.counts[f"utterance(s) are too short to have a frame of {field}"] += 1
                continue
            whole = len(rows) == shape[0] and record.encoding != VALUE
            if self._link and kind is not ints.INT_ARRAY:  # No command gives Kaldi one int vector in a table's form.
                skipped = slicing.frame_span(cut, manifest).start if framed else 0
                ranged = "" if whole else f"[{skipped + rows.start}:{skipped + rows.stop - 1}]"
                rxfilename = self._link_to(item, field, "copy-feats" if len(shape) == 2 else "copy-vector") + ranged
            else:
                part = None if whole else kind.adopt(ranges.take_rows(stored_as, record, rows.start, rows.stop))
                piece = record if part is None else ValueRecord(key, part, record.origin)
                form = _COMPRESSED if self._compress and field == "features" else KALDI_BINARY
                rxfilename = self._files.append(stem, key, kind.convert(piece, form).parts)
            self._files.add(f"{stem}.scp", key, rxfilename)
            if field == "features":
                self._files.add("utt2num_frames", key, str(len(rows)))
        if field == "features":
            self.shifts.add(manifest["frame_shift"])
        elif field != "vad":  # That one is read back with the shift of the features.
            timing.warn_of_lost_shift(field, manifest.get("frame_shift"), "a data directory has one only for features")
