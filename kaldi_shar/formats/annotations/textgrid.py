"""Praat's TextGrid. Its long and short forms are one stream of numbers and quoted strings, and all else is comment.

praatio is not used, as it takes a truncated file for a shorter one, and fails on a time such as 5e-05.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.formats.annotations.annotation import Annotation, Cue, at_line, check_times
from kaldi_shar.model.supervisions import is_word_unit
from kaldi_shar.support import advice

_TOKEN = re.compile(r'"([^"]*(?:""[^"]*)*)("?)|!.*|\[[^\]\n"]{0,20}\]|([-+]?[0-9.][^\s"]*)|[A-Za-z_][\w?]*|<absent>')
_ALIGNED = ("word", "words", "phone", "phones")
_NO_WORDS = ("<eps>", "<sil>", "!SIL")


class _Tier(NamedTuple):
    name: str
    cues: list[Cue]

    @property
    def speaker(self) -> str | None:
        """The Montreal Forced Aligner names a speaker's tiers SPEAKER - words."""
        return self.name.rpartition(" - ")[0] or None

    @property
    def unit(self) -> str:
        return self.name.rpartition(" - ")[2]


class _Values:
    def __init__(self, text: str, path: str) -> None:
        self._text, self._path, self._tokens = text, path, _TOKEN.finditer(text)
        self.line, self._counted = 1, 0

    def _next(self) -> re.Match[str] | None:
        token = next((token for token in self._tokens if token[2] or token[3] or token[0] == "<absent>"), None)
        at = token.start() if token else len(self._text.rstrip())
        self.line, self._counted = self.line + self._text.count("\n", self._counted, at), at
        return token

    def fault(self, what: str) -> DataError:
        return at_line(self._path, self.line, f"{what}; restore the TextGrid, or save it from Praat as a text file")

    def _wanted(self, token: re.Match[str] | None, wanted: str) -> DataError:
        return self.fault(f"{wanted} should stand here" if token else "the file ends early")

    def text(self) -> str:
        if not ((token := self._next()) and token[2]):
            raise self._wanted(token, "a text in quotes")
        return token[1].replace('""', '"')

    def number(self) -> float:
        token = self._next()
        try:
            return 0 if token and token[0] == "<absent>" else float(((token and token[3]) or "").replace(",", "."))
        except ValueError:
            raise self._wanted(token, "a number") from None

    def count(self) -> range:
        if not (0 <= (number := self.number()) < 2**31 and number == int(number)):
            raise self.fault("a count should stand here")
        return range(int(number))

    def check_end(self) -> None:
        if self._next():
            raise self.fault("more follows than the file's counts say")


def _intervals(values: _Values, path: str) -> Iterator[Cue]:
    for _ in values.count():
        start, line = values.number(), values.line
        end, text = values.number(), " ".join(values.text().split())
        if text and text not in _NO_WORDS:
            check_times(path, line, start, end)
            yield Cue(start, end, line, text)


def _tiers(text: str, path: str) -> Iterator[_Tier]:
    """The interval tiers. Those of points have no lengths."""
    values = _Values(text, path)
    if not values.text().startswith("ooTextFile") or values.text() != "TextGrid":
        raise values.fault("this is not a TextGrid")
    values.number(), values.number()
    for _ in values.count():
        kind, name = values.text(), values.text()
        values.number(), values.number()
        if kind == "IntervalTier":
            yield _Tier(name.strip(), list(_intervals(values, path)))
        elif kind == "TextTier":
            for _ in values.count():
                values.number(), values.text()
        else:
            raise values.fault(f"there is no kind of tier called {kind!r:.40}")
    values.check_end()


def _main_tiers(tiers: list[_Tier], names: Sequence[str], path: str) -> list[_Tier]:
    """Those that give the supervisions. There are none if all are of words and phones."""
    listed = ", ".join(tier.name for tier in tiers) or "none"
    if names:
        wanted = {name.casefold() for name in names}
        if not (named := [tier for tier in tiers if wanted & {tier.name.casefold(), tier.unit.casefold()}]):
            raise DataError(f"it has no interval tier {' or '.join(names)}; its tiers are {listed}").at(path)
        return named
    filled = [tier for tier in tiers if tier.cues]
    others = [tier for tier in filled if tier.unit.lower() not in _ALIGNED] if len(filled) > 1 else filled
    is_plain = len(others) == 1 or (all(tier.speaker for tier in others) and len({tier.unit for tier in others}) == 1)
    if is_plain or not filled or (not others and any(is_word_unit(tier.unit) for tier in filled)):
        return others
    raise UsageError(
        f"{path} has the tiers {listed}; say which gives the supervisions with "
        f"{advice.options(tier=(others or filled)[0].name)}, and repeat that if each speaker has one"
    )


def read_textgrid(text: str, path: str, names: Sequence[str]) -> Annotation:
    """Where several tiers are named, each is a speaker's."""
    tiers = list(_tiers(text, path))
    main, annotation = _main_tiers(tiers, names, path), Annotation(path, [], {})
    for tier in tiers:
        if not any(tier is one for one in main):
            cues = (cue._replace(speaker=tier.speaker) for cue in tier.cues)
            annotation.aligned.setdefault(tier.unit, []).extend(cues)
            continue
        if empty := next((cue for cue in tier.cues if cue.start == cue.end), None):
            raise at_line(path, empty.line, "this interval has words but no length; mend its times")
        speaker = tier.speaker or (tier.name if len(names) > 1 else None)
        annotation.cues.extend(cue._replace(speaker=speaker) for cue in tier.cues)
    return annotation._replace(aligned={unit: cues for unit, cues in annotation.aligned.items() if cues})
