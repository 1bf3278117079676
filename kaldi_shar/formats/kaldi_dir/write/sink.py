"""A set into a Kaldi data directory."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple, cast

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import KALDI_BINARY, VALUE, Encoded, Record, Timing
from kaldi_shar.errors import DataError, UsageError, located
from kaldi_shar.formats.kaldi_dir.read.source import Lines, positive_or_zero
from kaldi_shar.formats.kaldi_dir.read.tables import LENGTHS
from kaldi_shar.formats.kaldi_dir.side_files import by_recording, write_side_tables
from kaldi_shar.formats.kaldi_dir.write import listing
from kaldi_shar.formats.kaldi_dir.write.files import KaldiFiles
from kaldi_shar.formats.kaldi_dir.write.payloads import Payloads
from kaldi_shar.formats.kaldi_dir.write.utterances import Remarks, add_labels, add_utterances
from kaldi_shar.model import manifests, side_tables
from kaldi_shar.model.edits.with_cut import with_cut
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.model.lhotse import storage
from kaldi_shar.model.manifests import CutLine
from kaldi_shar.model.side_tables import CMVN, SEGMENT_START, SideTables
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Sink, Writing
from kaldi_shar.sets.source import LINES, Fields, Source
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.database import scratch_database
from kaldi_shar.streams.spans import load
from kaldi_shar.support import log


class _Loaded(NamedTuple):
    """An item with its payloads read, so that a damaged one is found before any line is written."""

    item: Item
    cut: CutLine
    wave: Encoded | None
    arrays: dict[str, Record]


class KaldiSink(Sink, PartWriter):
    """The files are sorted together at the end, so the sink is its own one part."""

    keeps_side_tables = True

    def __init__(self, spec: Specifier, writing: Writing, folder: str) -> None:
        super().__init__(spec, writing)
        if writing.link and writing.compress:
            raise UsageError("--link copies no features, so it cannot compress them; drop one of the two options")
        self._stack = ExitStack()
        self._files = KaldiFiles(folder, self._stack.enter_context(scratch_database()), self.check_may_replace)
        self._storage = storage.Storage(from_set=True)
        self._remarks = Remarks()
        self._payloads = Payloads(self._files, self._remarks, writing)
        self._recordings_changed = False  # Whether any recording has lost its id or its times.
        self._count = 0

    def begin(self, source: Source, fields: Fields) -> Encoder:
        writing = self.writing
        self._source_name, self._fields, self._tables = source.name, fields, source.side_tables()
        changes = writing.speaker_prefix or writing.compress or writing.segments is False or writing.codecs.bits
        self._keeps_lines = source.has_lines and not changes
        needed = set(by_recording(self._tables)) - {"reco2dur"}
        self._restores_segments = bool(needed) and not writing.link if writing.segments is None else writing.segments
        return self._encode

    def fields_to_read(self, source: Source, fields: Fields) -> Fields:
        return [LINES, *(fields or source.schema or ())] if self._keeps_lines else fields

    def part(self, number: int) -> PartWriter:
        return self

    def _is_put_back(self, cut: CutLine) -> bool:
        return self._restores_segments and manifests.entry(cut, SEGMENT_START) is not None

    def _encode(self, item: Item) -> EncodedItem:
        return EncodedItem(item.key, {}, notes=self._load(item))

    def _load(self, item: Item) -> _Loaded | Item:
        if LINES in item.fields:
            return item
        item = with_cut(item, Timing())
        line = item.line()
        for field, manifest in manifests.data_fields(line).items():
            if field not in item.fields and manifests.is_stub(manifest):  # Its shards were deleted, or are not read.
                manifests.set_entry(line, field, None)
        described = manifests.data_fields(line)
        payloads = item._replace(cut=line)
        payloads = payloads._replace(
            fields=self._storage.payloads(payloads, described if self._fields is None else self._fields)
        )
        wave, loaded = None, {}
        for field in payloads.fields:
            if field == "recording":
                if self._is_put_back(line) or not self.writing.link:
                    wave = WAVE.convert(payloads.payload(field), KALDI_BINARY)
            elif manifests.type_of(described[field]) in ("recording", "image") or not _can_name_file(field):
                self._remarks.left_out.add(field)
            else:
                record = loaded[field] = payloads.payload(field)
                if record.encoding != VALUE and not self.writing.link:
                    record.data = load(record.data)
        wave = wave and wave._replace(parts=tuple(map(load, wave.parts)))
        return _Loaded(payloads._replace(fields=item.fields | payloads.fields), payloads.line(), wave, loaded)

    def write(self, encoded: EncodedItem) -> None:
        loaded = cast(_Loaded | Item, encoded.notes)
        if isinstance(loaded, Item):
            self._write_lines(loaded)
        else:
            with located(loaded.item.place):
                self._write_payloads(*loaded)
        self._count += 1

    def _write_lines(self, item: Item) -> None:
        lines, payloads = cast(Lines, item.payload(LINES).data), self._payloads
        with located(item.place):
            payloads.recordings.add(listing.add_lines(self._files, item.key, lines))
        payloads.segmented |= "segments" in lines.values
        if lines.frame_shift and "feats.scp" in lines.values:
            payloads.shifts.add(lines.frame_shift)

    def _write_payloads(self, item: Item, cut: CutLine, wave: Encoded | None, arrays: dict[str, Record]) -> None:
        payloads = self._payloads
        utterances = add_utterances(self._files, item, cut, self.writing.speaker_prefix, self._remarks)
        if utterances and self._is_put_back(cut):
            payloads.add_segment(item, cut, wave, utterances)
        elif utterances:
            if "recording" in item.fields:
                payloads.add_audio(item, cut, wave, utterances)
            is_segment = manifests.entry(cut, SEGMENT_START) is not None
            self._recordings_changed |= is_segment or (len(utterances) == 1 and utterances[0].key != item.key)
            payloads.recordings.add(item.key)
        for field, record in arrays.items():
            payloads.add_array(item, cut, field, record, utterances)
        for utterance in utterances:
            add_labels(self._files, cut, utterance, self._remarks)

    def close(self) -> Receipt:
        return Receipt(self._count)

    def _true_tables(self, speakers: set[str], has_features: bool) -> SideTables:
        """The side tables that describe what was written. reco2dur comes from the audio."""
        tables = {name: rows for name, rows in self._tables.items() if name != "reco2dur"}
        if not has_features:
            tables = side_tables.without(tables, [CMVN], "the features are not copied")
        if self._recordings_changed:
            reason = "the recordings have other ids or times than in the source, which shar-unpack --segments restores"
            tables = side_tables.without(tables, by_recording(tables), reason)
        return side_tables.cut_down(tables, speakers, self._payloads.recordings)

    def _mend_gaps(self, speakers: int) -> None:
        """Kaldi's scripts want a line for every utterance, speaker or recording in each file."""
        files, remarks, counts = self._files, self._remarks, self._files.counts()
        for name, count in counts.items():
            noun, total = "utterance", counts["utt2spk"]
            if side_tables.is_by_speaker(name):
                noun, total = "speaker", speakers
            elif name.startswith("reco2"):
                noun, total = "recording", counts.get("wav.scp") or len(self._payloads.recordings)
            elif name == "wav.scp":
                count = counts.get("segments", count)
            if count >= total:
                continue
            if name == "spk2gender":
                files.drop(name)
                remarks.left_out.add("genders, which some speakers lack")
            elif name == "text":
                files.fill(name)
                remarks.counts["utterance(s) have no text, and get an empty one"] = total - count
            else:
                self._note_gap(name, noun, total - count)

    def _note_gap(self, name: str, noun: str, lacking: int) -> None:
        """Deal with a file that lacks lines. Most are renamed NAME.some, which Kaldi's scripts ignore."""
        if name in LENGTHS:
            if self._keeps_lines:  # Kaldi's scripts work these out again.
                self._files.drop(name)
        elif name in ("wav.scp", "segments") or (name.endswith(".scp") and name != CMVN and not self._keeps_lines):
            if name != "segments":
                remark = f"utterance(s) are missing from {name}; Kaldi's fix_data_dir.sh would drop them"
                self._remarks.counts[remark] = lacking
        else:
            self._files.rename(name, f"{name}.some")
            self._remarks.counts[f"{noun}(s) have no line for {name}, so it is named {name}.some"] = lacking

    def commit(self, receipts: Sequence[Receipt]) -> int:
        files, remarks, payloads = self._files, self._remarks, self._payloads
        counts, speakers = files.counts(), files.speakers()
        if not speakers:
            raise DataError(f"{self._source_name} has no utterances to unpack; check it with shar-info")
        payloads.finish({row.key: positive_or_zero(row.text) for row in self._tables.get("reco2dur", ())})
        if self.writing.segments and not payloads.segmented:
            log.warn(f"No item of {self._source_name} is a piece of a longer recording, so there is no segments file.")
        if self._keeps_lines and self._fields and "wav.scp" not in counts and not self._restores_segments:
            files.drop("segments")  # The audio was left out, and Kaldi's scripts refuse segments without it.
            files.drop("reco2dur")
        elif not payloads.segmented:
            files.drop("segments")
        elif self._keeps_lines:
            listing.segment_the_rest(files)
        write_side_tables(files, self._true_tables(speakers, "feats.scp" in counts), self._keeps_lines)
        if remarks.speaker_with_two_genders:
            files.drop("spk2gender")
            remarks.left_out.add(f"genders, since {remarks.speaker_with_two_genders} has two")
        self._mend_gaps(len(speakers))
        shifts = payloads.shifts
        if shifts and min(shifts) > 0.99 * max(shifts):  # Whole-sample hops differ a little by rate.
            files.write("frame_shift", [b"%.12g\n" % max(shifts)])
        elif shifts:
            remarks.left_out.add("frame_shift, as the features have several")
        if disorder := files.speakers_out_of_order():
            log.warn(
                f"the utterances do not sort by speaker, as Kaldi needs: {disorder}; try shar-unpack --speaker-prefix"
            )
        remarks.report()
        with self._stack:
            files.close()
        return counts["utt2spk"]

    def abort(self, keep_work: bool = False) -> None:
        with self._stack:
            self._files.abort()


def _can_name_file(field: str) -> bool:
    return field not in ("wav", "feats", "cmvn") and field.replace("-", "_").isidentifier()
