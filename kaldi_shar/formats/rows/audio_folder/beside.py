"""The annotation files that lie beside the audio of a tree."""

from __future__ import annotations

import os

from kaldi_shar.errors import DataError
from kaldi_shar.formats.annotations.files import ENDINGS, ending_of, stems_of, two_files
from kaldi_shar.formats.rows.audio_folder.folders import Folder, walk
from kaldi_shar.formats.rows.columns import NONE
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.row_store import RowStore
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.support import advice
from kaldi_shar.support.skips import Skips


class Beside:
    """With annotations= none of them counts, and with text=none only those that have no words."""

    def __init__(self, top: str, spec: Specifier, skips: Skips) -> None:
        self._top, self._skips = top, skips
        self._endings = () if spec.annotations else ("rttm",) if spec.given.get("text") == NONE else ENDINGS
        self._audio, self._files = KeyIndex(), RowStore()
        for folder in walk(top) if self._endings else ():
            self._add(folder)

    def _add(self, folder: Folder) -> None:
        names = [name for name in folder.others.values() if ending_of(name) in self._endings]
        by_stem: dict[str, list[str]] = {}
        for audio in folder.audio if names else ():
            by_stem.setdefault(os.path.splitext(audio)[0], []).append(audio)
        for name in names:
            path = os.path.join(folder.path, name)
            if (stem := next(filter(by_stem.__contains__, stems_of(name)), None)) is None:
                self._skips.add(_without_audio(path, folder))
            for audio in (os.path.join(folder.path, audio) for audio in by_stem.get(stem or "", ())):
                if (number := self._audio.add(os.path.normpath(audio))) < len(self._files):
                    raise two_files(audio, key_text(self._files[number]), path, self._top)
                self._files.add(key_bytes(path))

    def __len__(self) -> int:
        return len(self._files)

    def of(self, audio: str) -> str | None:
        number = self._audio.get(os.path.normpath(audio)) if self._files else None
        return None if number is None else key_text(self._files[number])


def _without_audio(path: str, folder: Folder) -> DataError:
    named = advice.options(annotations=path if folder.audio else folder.path)
    return DataError(
        f"no audio file beside it has its name; restore that, give {named} if it is about other files, "
        f"or do without annotations with {advice.options(annotations=NONE)}"
    ).at(path)
