"""The files of a Kaldi data directory, checked against each other and joined by utterance."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from kaldi_shar.codecs.extensions import encoding_of
from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.formats.kaldi_dir.read.keyed_file import KeyedFile
from kaldi_shar.formats.names import escaped, unescaped
from kaldi_shar.model import manifests
from kaldi_shar.model.side_tables import is_side_table
from kaldi_shar.streams import disk, lines, transaction
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import open_path
from kaldi_shar.support import advice, log
from kaldi_shar.support.skips import Skips

LENGTHS = ("utt2dur", "utt2num_frames", "reco2dur")  # The payloads tell these, so they are read only in their place.
_DERIVED = ("spk2utt", "frame_shift", *LENGTHS)
_BACKUPS = (".bak", ".orig", ".tmp", "~")


def files_in(folder: str) -> list[str]:
    transaction.settle(folder)  # A killed shar-unpack may have left some tables waiting.
    with disk.doing(f"read {folder}"):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return [name for name in names if not os.path.isdir(os.path.join(folder, name))]


def is_label_file(name: str) -> bool:
    """Whether a file gives each utterance a value of its own, as utt2lang does."""
    return name.startswith("utt2") and name not in _DERIVED and "." not in name and not name.endswith(_BACKUPS)


def _is_taken(field: str) -> bool:
    return f"utt2{field}" in ("utt2spk", *LENGTHS)


def label_file(field: str) -> str:
    """The file for a field of small values. One that would mean something else to Kaldi ends in _column."""
    if field.startswith("utt2") and not manifests.is_free_name(field[4:]) and not _is_taken(field[4:]):
        return field  # It was read from that file, whose own name no field can have.
    return f"utt2{escaped(field, _is_taken)}"


def label_field(file: str) -> str:
    return unescaped(file.removeprefix("utt2"), _is_taken)


def _lack(name: str, other: str, entries: Iterable[tuple[bytes, int]]) -> str | None:
    """A sentence about the keys, each with a line of the file `other`, that the file `name` lacks."""
    first_lines: dict[bytes, int] = {}
    for key, number in entries:
        first_lines.setdefault(key, number)
    if not (count := len(first_lines)):
        return None
    shown = log.examples((f"{lines.key_text(key)} on line {number}" for key, number in first_lines.items()), count)
    return f"{name} lacks {count} key{'s' * (count > 1)} of {other} ({shown})"


class DataDir:
    """The utterances in key order, and `columns`, the files that are joined to them. Call `check` after any `load`."""

    def __init__(self, folder: str, skips: Skips) -> None:
        self.folder, self.files = folder, files_in(folder)
        self.pins = {name: ListPin(self.path(name)) for name in self.files if name.endswith(".scp")}
        self._skips = skips
        if not {"wav.scp", "feats.scp"} & set(self.files):
            is_set = any(name.startswith("cuts.") for name in self.files)
            remedy = "copy a Shar set with shar-copy, or name a cut manifest" if is_set else "check the path"
            raise UsageError(f"{folder} has neither wav.scp nor feats.scp, so it is not a data directory; {remedy}")
        main = next(name for name in ("segments", "wav.scp", "feats.scp") if name in self.files)
        self._main = KeyedFile(self.path(main), skips)
        self._keys = self._main.sorted_keys()
        self._main.join(self._keys)
        self.count = len(self._keys)
        self.columns: dict[str, KeyedFile] = {main: self._main}
        self.disagreements: dict[str, list[str]] = {}  # By file.
        self._lengths: dict[str, KeyedFile | None] = {}
        for name in sorted(self.files, key=lambda name: name == "spk2gender"):
            if name in ("wav.scp", "text") or is_label_file(name):
                self.load(name)
            elif name == "spk2gender" and "utt2spk" in self.columns:
                self._load_through(name, self.columns["utt2spk"])
        for name in self.files:
            if name.endswith(".some"):
                self._load_partial(name)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def key(self, position: int) -> bytes:
        return (self._main.entry(position) or (b"",))[0]

    def left_out(self) -> list[str]:
        """Archives and audio are not named, since the scripts may point at them."""
        used = {*(column.name for column in self.columns.values()), *_DERIVED}
        unused = [name for name in self.files if name not in used and not is_side_table(name)]
        return [name for name in unused if not name.endswith(".ark") and encoding_of(name) != "audio"]

    def load(self, name: str) -> KeyedFile:
        if name in self.columns:
            return self.columns[name]
        if name == "wav.scp":
            return self._load_through(name, self._main)
        column = self.columns[name] = KeyedFile(self.path(name), self._skips)
        column.join(self._keys)
        lacking = ((self._keys[at], self._main.line_number(at)) for at in column.lacking())
        self._note(name, _lack(name, self._main.name, lacking), _lack(self._main.name, name, column.unused()))
        if name != "utt2spk":
            column.forget_keys()
        return column

    def _load_partial(self, file: str) -> None:
        """A table of labels that was given the ending .some, because some utterances have no value in it."""
        name = file.removesuffix(".some")
        if is_label_file(name) and name != "utt2spk" and name not in self.files:
            self.columns[name] = KeyedFile(self.path(file), self._skips)
            self.columns[name].join(self._keys)

    def _load_through(self, name: str, referring: KeyedFile) -> KeyedFile:
        """Join a file of recordings or of speakers, by the second word of each utterance's line in another."""
        column = self.columns[name] = KeyedFile(self.path(name), self._skips)
        keys = [None if row < 0 else referring.refers[row] for row in referring.rows]
        column.join(keys)
        lacking = ((key, referring.line_number(at)) for at in column.lacking() if (key := keys[at]))
        self._note(name, _lack(name, referring.name, lacking))
        if name == "wav.scp" and (unused := column.unused()):
            example = lines.key_text(min(unused)[0])
            log.warn(f"{column.path}: {len(unused)} recording(s) in no segment are left out, such as {example}")
        return column

    def _note(self, name: str, *sentences: str | None) -> None:
        self.disagreements[name] = list(filter(None, sentences))

    def check(self) -> None:
        """Raise, or warn if permissive, where files disagree about the keys."""
        self._keys = []
        for column in self.columns.values():
            column.forget_keys()
        if "spk2gender" in self.files and "utt2spk" not in self.columns:
            log.warn(f"{self.path('spk2gender')} cannot be used without utt2spk")
        if found := "; ".join(sentence for name in self.columns for sentence in self.disagreements.get(name, ())):
            message = f"the files of {self.folder} disagree: {found}"
            if not self._skips.permissive:
                raise DataError(f"{message}; mend them, or take what there is with {advice.permissive()}")
            log.warn(f"{message}; the utterances of {self._main.name} are read with what they have")

    def recording(self, position: int) -> bytes:
        key, rest = self._main.entry(position) or (b"", b"")
        return rest.split(None, 1)[0] if self._main.name == "segments" else key

    def length(self, name: str, position: int) -> bytes | None:
        """An utterance's value in one of the LENGTHS. Faults in those files only make it unknown."""
        if name not in self._lengths:
            self._lengths[name] = self._load_lengths(name) if name in self.files else None
        column = self._lengths[name]
        return column.value(position) if column else None

    def _load_lengths(self, name: str) -> KeyedFile | None:
        try:
            column = KeyedFile(self.path(name), Skips(True, name, quiet=True))
        except KaldiSharError as error:
            log.warn(f"{name} is not used: {error}")
            return None
        column.join(list(map(self.recording if name == "reco2dur" else self.key, range(self.count))))
        column.forget_keys()
        return column

    def frame_shift(self) -> float | None:
        return read_frame_shift(self.path("frame_shift")) if "frame_shift" in self.files else None


def read_frame_shift(path: str) -> float:
    with open_path(path) as reader:
        text = b" ".join(line for _, line in lines.numbered_lines(reader))
    shift = float(text) if re.fullmatch(rb"[0-9]*\.?[0-9]+([eE]-[0-9]+)?", text) else 0
    if not 0 < shift < 1:
        raise DataError(f"{path} must hold one number of seconds with a decimal point, such as 0.01")
    return shift
