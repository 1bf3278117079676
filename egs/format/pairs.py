"""An example of a format: a folder of audio files with a pairs.tsv of keys, files, speakers and transcripts.

Copy it to kaldi_shar/formats/, and register it as docs/architecture.md says.
"""

import os
from functools import partial
from urllib.parse import quote

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import StoredRecord, place
from kaldi_shar.errors import DataError
from kaldi_shar.formats.paths import one_folder
from kaldi_shar.formats.rows.items import row_item
from kaldi_shar.formats.rows.sink import RowsSink, export_recording, labels_of, target_path
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.sets.listed import ListedSource
from kaldi_shar.sets.work.staged_part import staged_rows
from kaldi_shar.streams.lines import numbered_lines, utf8
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.transaction import create_staged, entries, settle

LIST = "pairs.tsv"


class PairsSource(ListedSource):
    """ListedSource suits a format that lists its items in a file, and its `add` refuses a repeated key.

    Any other format subclasses Source, and gives `shard_sizes`, `at` and `position`.
    """

    def __init__(self, folder, skips):
        super().__init__(os.path.join(folder, LIST), skips)
        settle(folder)  # This completes a publication that was killed.
        self.schema, self.folders = {"recording": "payload"}, [folder]
        self.list_pins = [ListPin(self.name)]  # Readers then notice that the set was replaced.
        with open_path(self.name) as reader:
            for number, line in numbered_lines(reader):
                key, _, row = line.partition(b"\t")
                try:
                    self.add(utf8(key), row)
                except DataError as error:
                    skips.add(error.at(place(self.name, "", number)))  # This raises unless the user gave p.
        self.end_listing()

    def item(self, key, row, fields):
        """A damaged item raises DataError."""
        name, *labels = utf8(row).split("\t", 2)
        audio = None
        if fields is None or "recording" in fields:
            with open_path(os.path.join(self.folders[0], name)) as reader:
                audio = StoredRecord(key, *WAVE.frame(reader, whole=True), reader.name)
        return row_item(key, audio, dict(zip(("speaker", "text"), labels, strict=False)), {}, fields, self.name)

    def input_files(self, position):
        """--resume checks these for changes."""
        return [os.path.join(self.folders[0], utf8(self.row(position)[1]).split("\t")[0])]


def encode(codecs, item):
    """Runs in the workers. It gives the payloads under their file names, and any JSON value as the item's row."""
    exported, left_out = export_recording(item, codecs)
    audio, labels = exported.fields["recording"], labels_of(exported)
    name = f"audio-{quote(item.key, safe='')}.{audio.extension}"
    cells = [item.key, name, labels.get("speaker", item.key), labels.get("text", "")]
    if any(set(cell) & set("\t\r\n") for cell in cells):
        raise DataError("a tab or a line break cannot go into pairs.tsv; remove it")
    return EncodedItem(item.key, {name: audio}, notes={"cells": cells, "left_out": left_out})


class PairsSink(RowsSink):
    """RowsSink refuses repeated keys, follows shard-size= and --resume, and publishes all or nothing.

    It stages each part's payloads as a tar, or with `loose` as files. A format whose parts are its finished shards
    subclasses StagedSink instead, as formats/shar/write/sink.py does.
    """

    loose, lists = True, [LIST]

    def begin(self, source, fields):
        return partial(encode, self.codecs)

    def old_files(self):
        """What an earlier set consists of."""
        return [name for name in entries(self.home, writing=True) if name == LIST or name.startswith("audio-")]

    def stage(self, parts):
        """Make the remaining files, and return the names of all that are to be published."""
        names, left_out = [], set()
        with create_staged(self.work_path, LIST) as output:
            for row in (row for part in parts for row in staged_rows(part)):
                output.write("\t".join(row["cells"]).encode() + b"\n")
                names.append(row["cells"][1])
                left_out.update(row["left_out"])
        self.warn_of_left_out(left_out)
        return [*names, LIST]


def open_source(locations, spec, skips, reading):
    """`locations` is the name, split at commas. A chain with :: opens each of its sets alone."""
    return PairsSource(one_folder(spec, locations), skips)


def open_sink(spec, writing):
    return PairsSink(spec, writing, target_path(spec), "pairs")
