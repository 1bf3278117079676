"""Noticing that a tree of audio holds transcripts, when none of its items has got one."""

from __future__ import annotations

import os
import re
from collections import Counter

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.rows.audio_folder.folders import Folder
from kaldi_shar.formats.rows.columns import NONE
from kaldi_shar.formats.rows.looks import names_audio
from kaldi_shar.model.usual_names import USUAL_NAMES
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.streams.files import File
from kaldi_shar.support import advice

_OF_ONE_FILE = ("txt", "lab", "trn", "trs", "wrd", "eaf", "cha", "json")
_SHEETS = ("csv", "tsv", "psv", "jsonl", "json", "list", "xlsx", "xls", "ods")
_LISTS = (*_SHEETS, "txt", "trn", "data", "text", "prompts")  # The last two are whole names.
_MOST_OF_A_KIND = 200  # The files with one ending that are looked at.
_START = 1 << 13  # The bytes of each that are looked at.
_JSON_TEXT = re.compile(rf'"({"|".join(USUAL_NAMES["text"])})"\s*:')


def _ending(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _shortened(stem: str) -> str:
    """A stem without its last part, as in `a_mic1`, `a.en` and `a-transcript`."""
    return re.sub(r"[-_.][^-_.]*$", "", stem)


class UnusedText:
    """Call `note` for each folder for as long as no item has a transcript, and then `check` if none has."""

    def __init__(self) -> None:
        self._stems, self._shortened = KeyIndex(), KeyIndex()
        self._files: list[str] = []
        self._counts: Counter[str] = Counter()

    def note(self, folder: Folder) -> None:
        for stem in (os.path.splitext(name)[0] for name in folder.audio):
            self._stems.add(stem)
            self._shortened.add(_shortened(stem))
        for name in folder.others.values():
            if (ending := _ending(name)) in (*_OF_ONE_FILE, *_LISTS) and self._counts[ending] < _MOST_OF_A_KIND:
                self._counts[ending] += 1
                self._files.append(os.path.join(folder.path, name))

    def check(self, top: str) -> None:
        for path in filter(os.path.isfile, self._files):
            ending = _ending(os.path.basename(path))
            start = File(path).read(0, _START).replace(b"\0", b"").decode(errors="ignore")
            if ending in _OF_ONE_FILE and self._is_of_one_file(path, start):
                remedy = "Put the transcripts into a sheet, and read that in place of the folder"
                if ending in ("txt", "lab") and (inside := os.path.relpath(os.path.dirname(path), top)) != ".":
                    remedy += f", or if they have the stems of their audio, give {advice.options(text=inside)}"
            elif ending in _SHEETS and (start.startswith("PK") or self._lists_audio(start)):
                remedy = f"Read it in place of the folder, as manifest:{path}"
            elif ending in _LISTS and self._lists_audio(start):
                remedy = f"If its lines are a stem and a text, give {advice.options(text=os.path.relpath(path, top))}"
                remedy += f", and if it has more columns, read it as manifest:{path}"
            else:
                continue
            raise UsageError(
                f"no audio file in {top} has got a transcript, though {path} seems to hold some. {remedy}. "
                f"To do without, give {advice.options(text=NONE)}"
            )

    def _is_of_one_file(self, path: str, start: str) -> bool:
        stem, ending = os.path.splitext(os.path.basename(path))
        is_named_alike = stem in self._stems or stem in self._shortened or _shortened(stem) in self._stems
        return is_named_alike and bool(_JSON_TEXT.search(start) if ending.lower() == ".json" else start.strip())

    def _lists_audio(self, start: str) -> bool:
        """Whether a line has the name of an audio file beside a word, or most lines have the stem of one."""
        lines = [re.split(r"""[\s,;:|"'()]+""", line) for line in start.splitlines() if line.strip()]
        count = 0
        for cells in lines:
            names = [cell for cell in cells if os.path.splitext(os.path.basename(cell))[0] in self._stems]
            has_word = any(cell.strip(".:!?。").isalpha() or not cell.isascii() for cell in cells if cell not in names)
            if has_word and any(map(names_audio, names)):
                return True
            count += has_word and any("." not in name for name in names)
        return count > 0 and 2 * count >= len(lines)
