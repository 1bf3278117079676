"""Checking a data directory: all that Kaldi's validate_data_dir.sh reports, and then every payload."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from kaldi_shar.codecs.arrays import DOUBLE_MATRIX
from kaldi_shar.codecs.decoding import Decoder
from kaldi_shar.codecs.record import place
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.kaldi_dir import rules
from kaldi_shar.formats.kaldi_dir.read.keyed_file import check_line
from kaldi_shar.formats.kaldi_dir.read.source import KaldiSource
from kaldi_shar.formats.kaldi_dir.read.tables import LENGTHS, files_in, is_label_file
from kaldi_shar.model.side_tables import CMVN, FILE_NAMES
from kaldi_shar.sets.checking import Faults, Report
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.samples import Sampler
from kaldi_shar.sets.source import Reading, good_items
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams import disk
from kaldi_shar.streams.lines import key_text, numbered_lines
from kaldi_shar.streams.reader import open_path
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress

_BY_RECORDING = ("wav.scp", "reco2dur", FILE_NAMES)
_BY_SPEAKER = ("spk2utt", "spk2gender", "spk2warp", CMVN)
_CHECKED = ("text", "segments", "feats.scp", "vad.scp", *LENGTHS, *_BY_RECORDING, *_BY_SPEAKER)
_REPAIR = "or let shar-copy kaldi,p:DIR kaldi:NEW do it"


class _Table(NamedTuple):
    name: str
    lines: dict[bytes, int]  # The first line of each key.
    words: dict[bytes, list[bytes]]  # What follows each key, in the files that refer to others.


class _Check:
    def __init__(self, folder: str) -> None:
        self.folder, self.files, self.faults = folder, files_in(folder), Faults()

    def fault(self, name: str, text: str, key: bytes = b"", line: int = 0) -> None:
        self.faults.found.append(f"{place(os.path.join(self.folder, name), key_text(key), line)}: {text}")

    def _check_layout(self, name: str) -> None:
        """Each kind of fault is told once for a file, since it is usually on every line."""
        path = os.path.join(self.folder, name)
        first_lines: dict[str, int] = {}
        with disk.doing(f"read {path}"), open(path, "rb") as file:
            for number, raw in enumerate(file, 1):
                if text := rules.layout_fault(raw):
                    first_lines.setdefault(text, number)
        for text, number in first_lines.items():
            self.fault(name, text, line=number)

    def read(self, name: str) -> _Table:
        """Check a file by itself. An error means that it cannot be read to its end."""
        table, path = _Table(name, {}, {}), os.path.join(self.folder, name)
        with open_path(path) as reader:
            for number, line in numbered_lines(reader):
                key, *words = line.split()
                if (first := table.lines.setdefault(key, number)) != number:
                    self.faults.add(repeated_key().at(f"{place(path, key_text(key), number)} (and line {first})"))
                try:
                    check_line(name, line)
                except KaldiSharError as error:
                    self.faults.add(error.at(place(path, key_text(key), number)))
                else:
                    for text in rules.line_faults(name, line):
                        self.fault(name, text, key, number)
                if name in ("utt2spk", "spk2utt", "segments") and words and first == number:
                    table.words[key] = words if name == "spk2utt" else words[:1]
        self._check_layout(name)
        if disorder := next((pair for pair in pairwise(table.lines) if pair[0] > pair[1]), None):
            text = f"it belongs before {key_text(disorder[0])}; sort the file with LC_ALL=C, {_REPAIR}"
            self.fault(name, text, disorder[1], table.lines[disorder[1]])
        if not table.lines:
            self.fault(name, "the file is empty; fill or remove it")
        return table

    def compare(self, table: _Table, other: str, keys: Mapping[bytes, int]) -> None:
        """`keys` are those that the table must have, each with a line of the file `other` that names it."""
        for key in sorted(keys.keys() - table.lines.keys()) if table.lines else ():
            self.fault(other, f"{table.name} has no line for it; add one or remove this, {_REPAIR}", key, keys[key])
        for key in sorted(table.lines.keys() - keys.keys()):
            self.fault(table.name, f"{other} does not name it; remove the line, {_REPAIR}", key, table.lines[key])

    def check_speaker_order(self, utt2spk: _Table) -> None:
        for (_, before), (key, speaker) in pairwise(sorted(utt2spk.words.items())):
            if speaker < before:
                text = "the utterances and their speakers sort differently; start each id with its speaker and -"
                self.fault("utt2spk", text, key, utt2spk.lines[key])
                return

    def check_spk2utt(self, spk2utt: _Table, utt2spk: _Table) -> None:
        expected: dict[bytes, list[bytes]] = {}
        for key, (speaker,) in sorted(utt2spk.words.items()):
            expected.setdefault(speaker, []).append(key)
        for speaker, keys in spk2utt.words.items():
            if expected.get(speaker, keys) != keys:
                odd = sorted(map(key_text, set(keys) ^ set(expected[speaker])))
                what = log.examples(odd, len(odd)) if odd else "the order or the number of its utterances"
                text = f"utt2spk disagrees about {what}; make spk2utt from it again, {_REPAIR}"
                self.fault("spk2utt", text, speaker, spk2utt.lines[speaker])

    def check_presence(self) -> None:
        for name in ("utt2spk", "spk2utt"):
            if name not in self.files:
                self.fault(name, f"the file is missing, and Kaldi's scripts need it; write it, {_REPAIR}")
        if "segments" in self.files and "wav.scp" not in self.files:
            self.fault("segments", "there is no wav.scp for its recordings; add one, or remove this file")
        for name, flag in (("text", "--no-text"), ("wav.scp", "--no-wav"), ("feats.scp", "--no-feats")):
            if name not in self.files:
                log.warn(f"{self.folder} has no {name}, so Kaldi's validate_data_dir.sh would need {flag}.")


def _referred(table: _Table) -> dict[bytes, int]:
    """The speakers of utt2spk or the recordings of segments, each with the first line that names it."""
    return {words[0]: table.lines[key] for key, words in reversed(table.words.items())}


def _check_tables(check: _Check) -> None:
    tables: dict[str, _Table] = {}
    names = [name for name in check.files if name in _CHECKED or is_label_file(name)]
    leading = [name for name in ("utt2spk", "segments", "wav.scp", "feats.scp") if name in names]
    for name in dict.fromkeys([*leading, *names]):
        with check.faults.noting():
            table = check.read(name)
            if name in ("utt2spk", "segments") or not tables:
                tables[name] = table
            _check_keys(check, table, tables)


def _check_keys(check: _Check, table: _Table, tables: Mapping[str, _Table]) -> None:
    """The first of `tables` lists the utterances."""
    name, utterances, utt2spk = table.name, next(iter(tables.values())), tables.get("utt2spk")
    if name == "utt2spk":
        check.check_speaker_order(table)
        if len(_referred(table)) == 1:
            log.warn(f"{check.folder} has only one speaker, so Kaldi cannot split it into jobs by speaker.")
    elif name in _BY_SPEAKER:
        if utt2spk:
            check.compare(table, "utt2spk", _referred(utt2spk))
        if utt2spk and name == "spk2utt":
            check.check_spk2utt(table, utt2spk)
    elif name in _BY_RECORDING and "segments" in check.files:
        if "segments" in tables:
            check.compare(table, "segments", _referred(tables["segments"]))
    elif utterances.lines:
        check.compare(table, utterances.name, utterances.lines)


def _check_statistics(path: str, faults: Faults) -> None:
    loader = Loader(DOUBLE_MATRIX)
    with open_path(path) as reader:
        for number, line in numbered_lines(reader):
            key, *rest = line.split(None, 1)
            with faults.noting():
                for rxfilename in rest:
                    DOUBLE_MATRIX.decode(loader.record(key_text(key), os.fsdecode(rxfilename), path, number))


def _check_payloads(folder: str, spec: Specifier, deep: bool, faults: Faults) -> int:
    with log.collecting():  # Where the files disagree has been told line by line.
        source = KaldiSource(folder, Faults(), Reading(), spec.frame_shift)
    sampler = Sampler(decoder=Decoder(deep))
    for item in progress(good_items(source.read(None, list(source.schema or ())), faults), source.estimate):
        with faults.noting(item.place):
            sampler(item)
    return source.count()


def verify_directory(folder: str, spec: Specifier, deep: bool) -> Iterator[Report]:
    check, count = _Check(folder), 0
    check.check_presence()
    _check_tables(check)
    with check.faults.noting():
        count = _check_payloads(folder, spec, deep, check.faults)
    if CMVN in check.files:
        with check.faults.noting():
            _check_statistics(os.path.join(folder, CMVN), check.faults)
    yield Report(count, list(dict.fromkeys(check.faults.found)))
