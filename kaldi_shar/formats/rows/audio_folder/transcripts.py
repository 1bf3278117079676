"""The transcripts in a tree of audio that has no metadata: beside the files, in a folder of their own, or in lists."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import StoredRecord
from kaldi_shar.errors import DataError, located
from kaldi_shar.formats.rows.audio_folder.folders import Folder, walk
from kaldi_shar.formats.rows.columns import NONE
from kaldi_shar.formats.rows.manifest.path_columns import PATH_COLUMNS
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.streams import lines
from kaldi_shar.streams.reader import Reader, open_path
from kaldi_shar.support import advice
from kaldi_shar.support.skips import Skips

_ENDINGS = (".txt", ".lab", ".normalized.txt")  # Of one file's transcript, best first.
_TRANSCRIPT = r"trans(cripts?|criptions?)?"
_LIST = re.compile(rf"(.*[._-])?{_TRANSCRIPT}([._-].*)?\.txt", re.IGNORECASE)
_TEXT_FOLDER = re.compile(rf"txts?|texts?|{_TRANSCRIPT}", re.IGNORECASE)
_MICROPHONE = re.compile(r"_mic[0-9]+$")  # VCTK has one transcript for both of its microphones.
_TIME = r"([0-9][0-9:]*(?:\.[0-9]+|(?<=:[0-9]{2}),[0-9]+)?)"
_TIMED = re.compile(rf"([\[(<])?{_TIME}\s*(?:-->|(?(1)[-,\s]|\s))\s*{_TIME}[\])>]?\s+([^\s0-9].*)")
_FESTIVAL = re.compile(rb'\(\s*(\S+)\s+"(.*)"\s*\)')  # As in CMU Arctic's txt.done.data.
_FEWEST_SAMPLES = 3000  # Two numbers that are closer than this were spoken, as years may be.


@contextmanager
def _opened(path: str, encoding: str | None) -> Iterator[Reader]:
    with open_path(path) as reader:
        yield lines.recoded(reader, encoding) if encoding else reader


def _stem_and_text(line: bytes, only_at_spaces: bool) -> Sequence[bytes]:
    if festival := _FESTIVAL.fullmatch(line):
        return festival.groups()
    return line.split(None, 1) if only_at_spaces else re.split(rb"\s+|\s*[:|]\s*", line, maxsplit=1)


class _List:
    """A file whose lines each have the stem of an audio file, and then its transcript."""

    def __init__(self, path: str, encoding: str | None, is_named: bool = False) -> None:
        """Unless the user or LibriSpeech's name says that it is such a list, its faults count only once it is used."""
        self._is_librispeech = path.endswith(".trans.txt")
        self._path, self._is_certain = path, is_named or self._is_librispeech
        self._stems, self._lines, self._repeats = KeyIndex(), RowStore(), list[tuple[int, str]]()
        with _opened(path, encoding) as reader:
            for number, line in lines.numbered_lines(reader):
                stem, *text = _stem_and_text(line, self._is_librispeech)
                if self._stems.add(lines.key_text(stem)) == len(self._lines):
                    self._lines.add(b"%d %s" % (number, b"".join(text)))
                else:
                    self._repeats.append((number, lines.key_text(stem)))
        self._used = bytearray(len(self._lines))

    def _line(self, at: int) -> tuple[str, bytes]:
        number, _, text = self._lines[at].partition(b" ")
        return f"{self._path}, line {int(number)}", text

    def take(self, stem: str, audio: str) -> str | None:
        if (at := self._stems.get(stem)) is None:
            return None
        self._used[at] = 1
        origin, text = self._line(at)
        with located(origin):
            if (b"\t" in text or b"|" in text) and not self._is_librispeech:
                raise DataError("it has more cells than a name and a transcript; read the file as a manifest:")
            return _without_times([lines.utf8(text)], audio)

    def faults(self) -> Iterator[DataError]:
        if not (self._is_certain or 1 in self._used):
            return
        for number, stem in self._repeats:
            first = self._line(self._stems.add(stem))[0]
            yield DataError(f"{self._path}, line {number}: {stem} already has a transcript in {first}; remove one")
        for at in (at for at, used in enumerate(self._used) if not used):
            yield DataError(f"{self._line(at)[0]}: there is no audio file for {self._stems[at]}; restore the file")


class Transcripts:
    """Call `enter` for each folder in the order of a walk, then `of` for its audio, and at the end `finish`.

    A list, or a folder of text files, serves all the audio below the folder that it lies in. A list in a folder of
    text files serves what that folder does.
    """

    def __init__(self, top: str, given: Mapping[str, str], skips: Skips) -> None:
        self._encoding, self._skips = given.get("encoding"), skips
        self._lists: list[tuple[str, _List]] = []  # Each with the folder that it serves.
        self._folders: list[tuple[str, str]] = []  # Likewise.
        asked = given.get("text")
        self._searches = asked is None
        place = os.path.join(top, asked) if asked not in (None, NONE, *PATH_COLUMNS) and asked else ""
        self.is_named = os.path.exists(place)
        if os.path.isdir(place):
            self._folders.append((os.path.join(top, ""), place))
        elif self.is_named:
            self._lists.append((os.path.join(top, ""), _List(place, self._encoding, is_named=True)))

    def enter(self, folder: Folder) -> None:
        served = os.path.join(folder.path, "")
        while self._lists and not served.startswith(self._lists[-1][0]):
            self._end_list()
        self._folders = [one for one in self._folders if served.startswith(one[0])]
        if not self._searches or any(served.startswith(os.path.join(path, "")) for _, path in self._folders):
            return
        self._add_lists(served, folder)
        for path in (os.path.join(folder.path, name) for name in folder.inner if _TEXT_FOLDER.fullmatch(name)):
            if not any(inner.audio for inner in walk(path)):
                self._folders.append((served, path))
                self._add_lists(served, next(walk(path)))

    def _add_lists(self, served: str, folder: Folder) -> None:
        names = [name for name in folder.others.values() if _LIST.fullmatch(name)]
        stems = {os.path.splitext(name)[0] for name in folder.audio} if names else ()
        for name in (name for name in names if os.path.splitext(name)[0] not in stems):
            found = _List(os.path.join(folder.path, name), self._encoding)
            self._lists.append((served, found))

    def _end_list(self) -> None:
        for fault in self._lists.pop()[1].faults():
            self._skips.add(fault)

    def finish(self) -> None:
        while self._lists:
            self._end_list()

    def of(self, folder: Folder, name: str) -> str | None:
        """The transcript of an audio file."""
        stem, audio = os.path.splitext(name)[0], os.path.join(folder.path, name)
        listed = {text for _, one in self._lists for its in (stem, name) if (text := one.take(its, audio)) is not None}
        if len(listed) > 1:
            raise DataError(f"two lists give it different transcripts; name one with {advice.options(text='FILE')}")
        if listed:
            return listed.pop()
        path = next(self._files_for(folder, stem), None)
        return None if path is None else _transcript_in(path, audio, self._encoding)

    def _files_for(self, folder: Folder, stem: str) -> Iterator[str]:
        stems = dict.fromkeys((stem, _MICROPHONE.sub("", stem)))
        names = [one + ending for one in stems for ending in _ENDINGS]
        if self._searches:
            yield from (os.path.join(folder.path, folder.others[name]) for name in names if name in folder.others)
        for served, texts in reversed(self._folders):
            steps = os.path.join(folder.path, "").removeprefix(served).split("/")
            for first in range(len(steps)):  # The folders of the text may lack the outer ones of the audio.
                paths = (os.path.join(texts, *steps[first:], name) for name in (*names, f"{stem}.TXT"))
                yield from filter(os.path.isfile, paths)


def _transcript_in(path: str, audio: str, encoding: str | None) -> str:
    with _opened(path, encoding) as reader, located(path):
        return _without_times([lines.utf8(line) for _, line in lines.numbered_lines(reader)], audio)


def _without_times(found: list[str], audio: str) -> str:
    """Lines joined by spaces, less the first and last sample that TIMIT puts before them. Other times are refused."""
    timed = list(filter(None, map(_TIMED.fullmatch, found)))
    if not timed or len(timed) < len(found):
        return " ".join(found)
    bracket, first, last, text = timed[0].groups()
    if len(timed) > 1 or bracket or not (first + last).isdigit():
        remedy = f"remove them, or give {advice.options(text=NONE)}"
        raise DataError(f"its lines start with times, which are no part of a transcript; {remedy}")
    if int(last) - int(first) < _FEWEST_SAMPLES:
        return found[0]
    return text if first == "0" or abs(int(last) / max(_samples_in(audio), 1) - 1) < 0.1 else found[0]


def _samples_in(path: str) -> int:
    with open_path(path) as reader, located(path):
        return WAVE.describe(StoredRecord("", *WAVE.frame(reader, whole=True), path)).samples
