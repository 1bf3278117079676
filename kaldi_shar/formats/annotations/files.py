"""Annotation files: their names, and reading one in any format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.annotations import nist
from kaldi_shar.formats.annotations.annotation import Annotation, text_in
from kaldi_shar.formats.annotations.subtitles import read_subtitles
from kaldi_shar.formats.annotations.textgrid import read_textgrid
from kaldi_shar.formats.paths import key_from_stem, stem_of
from kaldi_shar.formats.rows.json_rows import encoding_as_remedy
from kaldi_shar.support import advice

ENDINGS = ("srt", "vtt", "textgrid", *nist.FORMS)
_LANGUAGE = re.compile(r"\.[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,12}){0,3}$")


class AnnotationReader(NamedTuple):
    """The options `tier=` and `encoding=`."""

    tiers: Sequence[str] = ()
    encoding: str | None = None

    def of_one_recording(self, path: str) -> Annotation:
        """A file that is named after its recording, whatever its own lines call that."""
        if (ending := ending_of(path)) not in nist.FORMS:
            text = text_in(path, self.encoding)
            return read_textgrid(text, path, self.tiers) if ending == "textgrid" else read_subtitles(text, path)
        lines = list(self.lines(path))
        if other := next((line for line in lines if line[0] != lines[0][0]), None):
            remedy = f"give it as {advice.options(annotations=path)}"
            raise DataError(f"it names {other[0]} as well as {lines[0][0]}; {remedy}").at(
                f"{path}, line {other[2].line}"
            )
        counts_from_0 = any(cue.channel == 0 for _, _, cue in lines)
        return nist.annotation_of(path, ending, (line[1:] for line in lines), counts_from_0)

    def lines(self, path: str) -> Iterator[nist.Line]:
        with encoding_as_remedy():
            yield from nist.read_lines(path, ending_of(path), self.encoding)


def ending_of(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def stems_of(path: str) -> list[str]:
    """The stems that the file's recording may have. A language or the audio's ending may stand before its own."""
    stem = stem_of(path)
    return list(
        dict.fromkeys(
            (stem, bare := _LANGUAGE.sub("", stem), re.sub(r"(?i)\.(mp[34]|m4a|flac|opus|webm|wav)$", "", bare))
        )
    )


def names_of(name: str) -> list[str]:
    """The keys that a line of a NIST file may mean, which may also have the audio's folder or its ending."""
    return list(dict.fromkeys((name, os.path.basename(name), key_from_stem(name))))


def two_files(recording: str, first: str, second: str, folder: str) -> UsageError:
    ending = os.path.basename(first).removeprefix(stems_of(first)[-1])
    pattern = os.path.join(folder, "**", f"*{ending}")
    return UsageError(
        f"{first} and {second} both annotate {recording}; choose with {advice.options(annotations=pattern)}, "
        "and repeat that to add speakers or word times from other files"
    )
