"""SRT and WebVTT. Cues are found by their lines of times, since little else is kept to in practice."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from kaldi_shar.formats.annotations.annotation import Annotation, Cue, at_line, check_times

_TIME = r"[0-9]{1,6}[:\uff1a][0-9]{1,2}(?:[:.,\uff1a][0-9]{1,2}(?![0-9]))?(?:[:.,\uff0c\uff0e\u3002\uff1a][0-9]{0,9})?"
_MARK = re.compile(r"[:.,\uff0c\uff0e\u3002\uff1a]")
_TIMES = re.compile(rf"\s*({_TIME})\s*(?:-[- ]{{0,4}}|[\u2013\u2014])>\s*({_TIME})(?:\s.*|[A-Za-z].*)?")
_LIKE_TIMES = re.compile(
    r"\s*-?[0-9]+:\S*\s*-->|\S*\s*-->\s*[0-9]+:|\s*[0-9]+:[0-9]+:[0-9]+[.,][0-9]+\W*(?:[0-9]+:[0-9:.,]*)?\s*$"
)
_INDEX = re.compile(r"\s*-?[0-9]+(\.[0-9]*)?\s*")
_NO_SPEECH = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)(\s|$)|X-TIMESTAMP-MAP")
_STAMP = re.compile(rf"<({_TIME})>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?[ \t]+([^<>]*)>", re.IGNORECASE)
_READING = re.compile(r"<rt\b[^<>]*>[^<]*", re.IGNORECASE)  # Ruby text repeats what it stands above.
_BREAK = re.compile(r"<br\s*/?>|\\[Nh]", re.IGNORECASE)
_TAG = re.compile(r"</?[A-Za-z][^<>]*>|\{\\[^{}]*\}|\{/?[biu]\}")
_ENTITY = re.compile(r"&#?\w{1,32};")
_DIRECTION = dict.fromkeys((0x200E, 0x200F, *range(0x202A, 0x202F)))  # Marks for the display.
_FLASH = 0.02  # Between two of YouTube's cues lies one as short as this, which only repeats.
_DISPLAY_SLACK = 2.0  # The last cue often stays on the screen after the sound has ended.


class _Block(NamedTuple):
    start: float
    end: float
    line: int
    lines: list[str]


def _seconds(text: str) -> float:
    """Three numbers end in a fraction where their marks differ, as in 01:02.500 and not in 00:01:02."""
    *numbers, last = _MARK.split(text)
    has_fraction = len(numbers) == 3 or len(set(_MARK.findall(text))) > 1
    whole = 0
    for number in numbers if has_fraction else (*numbers, last or "0"):
        whole = 60 * whole + int(number)
    return round(whole + float(f"0.{last}0"), 9) if has_fraction else whole


def _without_next_heading(lines: list[str], is_vtt: bool, has_indexes: bool) -> list[str]:
    """The lines between two lines of times, less the number or the id of the second cue."""
    if lines and lines[-1].strip():
        stands_alone = len(lines) > 1 and not lines[-2].strip()
        is_index = _INDEX.fullmatch(lines[-1]) and (has_indexes or stands_alone)
        return lines[:-1] if is_index or (is_vtt and len(lines) > 1 and not lines[-2]) else lines
    filled = [at for at, line in enumerate(lines) if line.strip()]
    if (
        has_indexes
        and filled
        and _INDEX.fullmatch(lines[filled[-1]])
        and filled[-1]
        and not lines[filled[-1] - 1].strip()
    ):
        return lines[: filled[-1]]  # Every line of the file is followed by a blank one.
    return lines


def _spoken(lines: list[str], is_vtt: bool) -> Iterator[str]:
    """In WebVTT, a comment or a style follows an empty line. A line of one space is not empty."""
    is_speech, after_empty = True, False
    for line in lines:
        if is_vtt and after_empty and line:
            is_speech = not _NO_SPEECH.match(line)
        after_empty = not line
        if line and is_speech:
            yield line


def _blocks(text: str, path: str) -> Iterator[_Block]:
    lines, is_vtt = text.split("\n"), text.lstrip().startswith("WEBVTT") or path.lower().endswith(".vtt")
    timed = []
    for at, line in enumerate(lines):
        if match := ">" in line and _TIMES.fullmatch(line):
            timed.append((at, _seconds(match[1]), _seconds(match[2])))
        elif _LIKE_TIMES.match(line):
            raise at_line(path, at + 1, "these times cannot be read; write them as 00:01:02.500 --> 00:01:04.000")
    if not timed and text.strip() and not text.lstrip().startswith("WEBVTT"):
        raise at_line(path, 1, "there is no line of times in the file, so it holds no subtitles; check what it is")
    heading = [line for line in lines[: timed[0][0]] if line.strip()] if timed else []
    has_indexes = bool(heading and _INDEX.fullmatch(heading[-1]))
    for (at, start, end), following in zip(timed, [*(at for at, _, _ in timed[1:]), None], strict=False):
        check_times(path, at + 1, start, end)
        own = lines[at + 1 : following]
        own = own if following is None else _without_next_heading(own, is_vtt, has_indexes)
        yield _Block(start, end, at + 1, list(_spoken(own, is_vtt)))


def _plain(text: str) -> str:
    """Spaces are left as they are. A bare & is no entity, as in R&D."""
    text = _TAG.sub("", _BREAK.sub(" ", _READING.sub("", _STAMP.sub("", text))))
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text).translate(_DIRECTION)


def _tidy(text: str) -> str:
    return " ".join(_plain(text).split())


def _repeated(before: _Block, block: _Block) -> int:
    """How many lines at the start of a cue were the last of the one before it. A line with word times is new."""
    old = list(filter(None, map(_tidy, before.lines)))
    for count in range(min(len(old), len(block.lines), 3), 0, -1):
        lines = block.lines[:count]
        if list(map(_tidy, lines)) == old[-count:] and not any(map(_STAMP.search, lines)):
            return count
    return 0


def _unrolled(blocks: list[_Block]) -> list[_Block]:
    """YouTube's automatic captions roll: each cue repeats the line before it. Other files stay as they are."""
    repeats = [0, *(_repeated(before, block) for before, block in pairwise(blocks))]
    pairs = list(zip(blocks, repeats, strict=False))
    has_flashes = any(count and block.end - block.start <= _FLASH for block, count in pairs)
    has_stamps = any(_STAMP.search(line) for block in blocks for line in block.lines)
    rolled = sum(0 < count < len(block.lines) for block, count in pairs)
    if not (has_flashes or (has_stamps and rolled) or (rolled > 1 and 2 * rolled >= len(blocks))):
        return blocks
    kept: list[_Block] = []
    for block, count in pairs:
        if _tidy(" ".join(block.lines[count:])):
            kept.append(block._replace(lines=block.lines[count:]))
        elif count and kept and max(map(_seconds, _STAMP.findall(" ".join(kept[-1].lines))), default=0) >= kept[-1].end:
            kept[-1] = kept[-1]._replace(end=block.end)  # Its last word is said while it is repeated.
    return kept


def _one_after_another(blocks: list[_Block]) -> list[_Block]:
    """In the older form of automatic captions, nearly every cue stays on the screen through the next."""
    overlaps = sum(before.start < after.start < before.end - _FLASH for before, after in pairwise(blocks))
    if (
        overlaps < 2
        or overlaps < 0.6 * (len(blocks) - 1)
        or any(_VOICE.search(one) for block in blocks for one in block.lines)
    ):
        return blocks
    ends = [min(one.end, after.start) if after.start > one.start else one.end for one, after in pairwise(blocks)]
    return [block._replace(end=end) for block, end in zip(blocks, [*ends, blocks[-1].end], strict=True)]


def _words(text: str, block: _Block) -> Sequence[Cue]:
    """A stamp is the start of the word after it. A cue has word times only if each of its words has one."""
    first, *rest = _STAMP.split(text)
    starts = [block.start, *(min(max(_seconds(stamp), block.start), block.end) for stamp in rest[::2])]
    spans = zip(starts, [*starts[1:], block.end], map(_tidy, [first, *rest[1::2]]), strict=True)
    words = [Cue(start, end, block.line, word) for start, end, word in spans if word]
    return words if rest and all(" " not in word.text and word.start <= word.end for word in words) else ()


def _cues(block: _Block) -> Iterator[Cue]:
    """One for each voice."""
    unnamed, *named = _VOICE.split(" ".join(block.lines))
    voices: dict[str | None, list[str]] = {None: [unnamed]} if _tidy(unnamed).strip("- ") or not named else {}
    for name, text in zip(named[::2], named[1::2], strict=True):
        voices.setdefault(_tidy(name) or None, []).append(text)
    for speaker, texts in voices.items():
        if text := _tidy(" ".join(texts)):
            words = _words(" ".join(texts), block) if len(voices) == 1 else ()
            yield Cue(block.start, block.end, block.line, text, speaker, words=words)


def _with_lengths(cues: list[Cue], path: str) -> list[Cue]:
    """Recognisers write some cues of no length. Their words were said in the cue that they touch."""
    kept: list[Cue] = []
    for cue in cues:
        last = kept[-1] if kept else None
        is_joined = last and last.speaker == cue.speaker and (cue.start == cue.end or last.start == last.end)
        if last and is_joined and cue.start <= last.end + _FLASH:
            kept[-1] = last._replace(end=max(last.end, cue.end), text=f"{last.text} {cue.text}", words=())
        else:
            kept.append(cue)
    if empty := next((cue for cue in kept if cue.start == cue.end), None):
        raise at_line(path, empty.line, "this cue has words but no length; mend its times")
    return kept


def read_subtitles(text: str, path: str) -> Annotation:
    # The pieces of a stream repeat the cues at their edges.
    distinct = {(one.start, one.end, tuple(one.lines)): one for one in _blocks(text, path)}
    blocks = _one_after_another(_unrolled(sorted(distinct.values(), key=lambda block: block.start)))
    return Annotation(path, _with_lengths([cue for block in blocks for cue in _cues(block)], path), {}, _DISPLAY_SLACK)
