"""The option `annotations=`: files that give the items of any set their supervisions."""

from __future__ import annotations

import glob
import hashlib
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, SupportsIndex

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, MissingFileError, UsageError, replaced
from kaldi_shar.formats.annotations import nist
from kaldi_shar.formats.annotations.annotation import Annotation, Cue
from kaldi_shar.formats.annotations.files import ENDINGS, AnnotationReader, ending_of, names_of, stems_of, two_files
from kaldi_shar.formats.annotations.supervising import supervised
from kaldi_shar.formats.rows.audio_folder.folders import walk
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.side_tables import SEGMENT_START, recording_of
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.sets.source import Entries, Fields, Positions, Source, peek_items
from kaldi_shar.sets.views.base import Mapped
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.streams.names import is_url
from kaldi_shar.support import advice, log
from kaldi_shar.support.recent import Recent
from kaldi_shar.support.skips import Skips


def _files_at(place: str) -> tuple[str, list[str]]:
    """The folder that a file, a folder or a pattern starts from, and the annotation files that it means."""
    if os.path.isfile(place) or is_url(place):
        if ending_of(place) not in ENDINGS:
            raise UsageError(f"the ending of {place} does not tell its format; give it one of .{', .'.join(ENDINGS)}")
        return os.path.dirname(place), [place]
    if os.path.isdir(place):
        top, paths = place, [os.path.join(one.path, name) for one in walk(place) for name in one.others.values()]
    else:
        top, paths = os.path.dirname(place.partition("*")[0]), sorted(glob.glob(place, recursive=True))
    if not (paths := [path for path in paths if ending_of(path) in ENDINGS]):
        raise MissingFileError(f"there is no file at {place} that ends in .{', .'.join(ENDINGS)}; check the path")
    return top, paths


class _Entry(NamedTuple):
    """A file for one recording, or a run of one recording's `lines` in a NIST file. `names` are the likeliest first."""

    path: str
    names: list[str]
    lines: list[tuple[bool, Cue]] | None = None


class _Listing:
    """The annotations at one place, by the names that their recordings may have."""

    def __init__(self, place: str, reader: AnnotationReader, is_key: Callable[[str], bool]) -> None:
        self._reader, self._is_key, self._rows = reader, is_key, RowStore()
        self._names, self._latest = KeyIndex(), array("q")  # For each name, its last link.
        self._entry_of, self._before = array("q"), array("q")  # For each link, its entry and the name's link before.
        self._from_0: set[str] = set()
        self.digest = hashlib.sha256()
        self._top, paths = _files_at(place)
        self.used = bytearray()
        for path in paths:
            for entry in self._entries_in(path, is_one_of_many=path != place):
                self._add(entry)

    def _entries_in(self, path: str, is_one_of_many: bool) -> Iterator[_Entry]:
        inside = os.path.dirname(os.path.relpath(path, self._top or "."))
        stems = ["_".join(name.split()) for stem in stems_of(path) for name in (os.path.join(inside, stem), stem)]
        if ending_of(path) not in nist.FORMS:
            self.digest.update(repr(os.path.getmtime(path) if os.path.isfile(path) else 0).encode())
            yield _Entry(path, stems)
            return
        held = None
        for number, (name, run) in enumerate(groupby(self._reader.lines(path), lambda line: line[0])):
            if held:
                yield held
            held = _Entry(path, names_of(name), [line[1:] for line in run])
            self._from_0.update(path for _, cue in held.lines or () if cue.channel == 0)
            is_one_of_many &= not number
        if held:  # A file of one recording may call it anything, as diarizers do.
            yield held._replace(names=stems + held.names) if is_one_of_many else held

    def _add(self, entry: _Entry) -> None:
        lines = [(is_word, list(cue)) for is_word, cue in entry.lines] if entry.lines else None
        row = b"\0".join((jsontext.dumps(lines), *map(key_bytes, (entry.path, *entry.names))))
        self.digest.update(row)
        number = self._rows.add(row)
        key = next(filter(self._is_key, entry.names), None)
        self.used.append(key is not None)
        for name in dict.fromkeys(entry.names) if key is None else [key]:
            if (at := self._names.add(name)) == len(self._latest):
                self._latest.append(-1)
            self._entry_of.append(number)
            self._before.append(self._latest[at])
            self._latest[at] = len(self._entry_of) - 1

    def entry(self, number: int) -> _Entry:
        lines, path, *names = self._rows[number].split(b"\0")
        found = jsontext.loads(lines)
        return _Entry(key_text(path), list(map(key_text, names)), found and [(one, Cue(*cue)) for one, cue in found])

    def numbers(self, name: str) -> list[int]:
        """The entries that may be of this recording. They count as used."""
        at, found = self._names.get(name), []
        link = -1 if at is None else self._latest[at]
        while link >= 0:
            found.append(self._entry_of[link])
            self.used[found[-1]], link = 1, self._before[link]
        return found[::-1]

    def annotation(self, name: str) -> Annotation | None:
        if not (entries := list(map(self.entry, self.numbers(name)))):
            return None
        first, *others = entries
        if other := next((entry for entry in others if entry.path != first.path), None):
            raise two_files(name, first.path, other.path, self._top)
        if first.lines is None:
            return self._reader.of_one_recording(first.path)
        lines = (line for entry in (first, *others) for line in entry.lines or ())
        return nist.annotation_of(first.path, ending_of(first.path), lines, first.path in self._from_0)

    def report_unused(self, source: str, skips: Skips) -> None:
        for entry in map(self.entry, (number for number, is_used in enumerate(self.used) if not is_used)):
            place = f"{entry.path}, line {entry.lines[0][1].line}" if entry.lines else entry.path
            remedy = f"restore its audio, or pass over such annotations with {advice.permissive()}"
            skips.add(DataError(f"{source} has no recording {entry.names[0]}; {remedy}").at(place))


class Annotated(Mapped):
    """`whole` is `Timed`. An annotation belongs to the item whose key it names, or to that recording's pieces."""

    def __init__(self, whole: Source, places: Sequence[str], reader: AnnotationReader) -> None:
        super().__init__(whole)
        self._places, self._reader = places, reader
        self._listings = [_Listing(place, reader, self._is_key) for place in places]
        self._recent: Recent[str, list[Annotation]] = Recent(8)
        if whole.seekable:
            self._check_all_are_used()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return _unpickled, (self.whole, self._places, self._reader, self.state())

    def _is_key(self, name: str) -> bool:
        return self.whole.seekable and self.whole.position(name) is not None

    def _check_all_are_used(self) -> None:
        if not all(all(listing.used) for listing in self._listings):
            for recording in {recording_of(item) for item in peek_items(self.whole.read(None, ()))}:
                for listing in self._listings:
                    listing.numbers(recording)
        self._report_unused()

    def _report_unused(self) -> None:
        for listing in self._listings:
            listing.report_unused(self.name, self.skips)

    def state(self) -> str:
        return " ".join([self.whole.state(), *(listing.digest.hexdigest() for listing in self._listings)])

    def _of(self, name: str) -> list[Annotation]:
        return [annotation for listing in self._listings if (annotation := listing.annotation(name))]

    def change(self, item: Item, fields: Fields) -> Item:
        if own := self._of(item.key):
            item = supervised(item, own)
        if (recording := recording_of(item)) != item.key and (found := self._recent.fetch(recording, self._of)):
            cut = cut_in(item)
            item = supervised(
                item, found, is_piece=bool(cut["start"]) or manifests.entry(cut, SEGMENT_START) is not None
            )
        return item

    def read(self, positions: Positions = None, fields: Fields = None) -> Entries:
        yield from super().read(positions, fields)
        if not self.seekable:
            self._report_unused()


def _unpickled(whole: Source, places: Sequence[str], reader: AnnotationReader, state: str) -> Annotated:
    """The original has told and counted the annotations that have no audio."""
    before = whole.skips.count
    with log.collecting():
        view = Annotated(whole, places, reader)
    whole.skips.count = before
    if view.state() != state:
        raise replaced(", ".join(places))
    return view
