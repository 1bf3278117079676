"""What Kaldi's scripts demand of a line in each file of a data directory, beyond what our own reader does."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from kaldi_shar.formats.kaldi_dir.read.source import positive_or_zero
from kaldi_shar.streams.lines import BOM, key_text

_RESERVED_WORD = re.compile(r"(?<!\w)(<s>|</s>|#0)(?!\w)")
_UNPRINTABLE = ("Cc", "Cn")  # Unicode's categories of control codes and of unassigned code points.


def text_faults(text: str) -> Iterator[str]:
    if reserved := _RESERVED_WORD.search(text):
        yield f"{reserved[0]} is a symbol that Kaldi's language models reserve; remove it"
    for letter in () if text.isprintable() else dict.fromkeys(text):
        if letter in " \t\r":
            continue
        if letter.isspace():
            yield f"U+{ord(letter):04X} is a kind of whitespace that Kaldi refuses; replace it with a space"
        elif unicodedata.category(letter) in _UNPRINTABLE:
            yield f"U+{ord(letter):04X} is not a printable character; remove it"


def _value_fault(name: str, words: list[bytes]) -> str | None:
    """`words` follow the key."""
    only = words[0] if len(words) == 1 else b""
    if name == "wav.scp" and words[0].startswith(b"~"):
        return "Kaldi does not expand ~; write the whole path"
    if name == "segments" and (len(words) > 3 or float(words[2]) < 0):
        return "Kaldi's scripts take neither a channel nor an end of -1; give a recording of one channel, and two times"
    if name == "spk2gender" and only not in (b"m", b"f"):
        return "the gender must be m or f; correct it"
    if name in ("spk2warp", "utt2warp") and not 0.5 < positive_or_zero(only) < 1.5:
        return "one warp factor between 0.5 and 1.5 must follow the key; correct it"
    if name in ("utt2dur", "reco2dur") and not positive_or_zero(only):
        return "one number of seconds above 0 must follow the key; correct it"
    if name == "utt2num_frames" and not (positive_or_zero(only) and float(only).is_integer()):
        return "one whole number above 0 must follow the key; correct it"
    if name == "reco2file_and_channel" and words[1:] not in ([b"A"], [b"B"], [b"1"]):
        return "a file name and the channel A or B must follow the key; correct the line"
    if name == "spk2utt" and not words:
        return "the speaker has no utterance; remove the line"
    return None


def line_faults(name: str, line: bytes) -> Iterator[str]:
    """`line` is one that our reader accepts, stripped."""
    if fault := _value_fault(name, line.split()[1:]):
        yield fault
    if name == "text":
        yield from text_faults(key_text(line))


def layout_fault(raw: bytes) -> str | None:
    """What our reader tidies up in a line as the file has it, and Kaldi's scripts do not."""
    if raw.startswith(BOM):
        return "Kaldi takes the byte order mark for a part of the key; remove it"
    if raw.endswith(b"\r\n"):
        return "the line ends in a carriage return; remove them with: tr -d '\\r'"
    if not raw.strip():
        return "the line is blank; remove it"
    return None if raw.endswith(b"\n") else "the last line has no line break; add one"
