"""Specifiers: `options:name`, cut at the first colon. docs/specifiers.md has the grammar."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from kaldi_shar.errors import UsageError, ValueTypeError
from kaldi_shar.registry import FORMATS, VIEW_OPTIONS, Format

ARRAY_CODECS = ("numpy", "lilcom")
AUDIO_CODECS = ("flac", "wav", "opus", "mp3", "original")
MISSING_POLICIES = ("none", "skip", "error")
REPEATABLE = ("where", "annotations", "tier")  # The values of these options add up.


class Specifier(NamedTuple):
    source: str  # The whole specifier, as typed.
    container: str
    name: str
    scp: str | None = None  # The script that a writer makes beside its table.
    text: bool = False
    flush: bool = False
    permissive: bool = False
    sorted: bool = False
    called_sorted: bool = False
    once: bool = False
    background: bool = False
    field: str | None = None
    codec: str | None = None
    mode: str | None = None
    tick_power: int = -5
    shard_size: int = 1000
    frame_shift: float | None = None
    sampling_rate: int | None = None
    bits: int | None = None
    digits: int | None = None
    missing: str = "none"
    split: str = "first"
    encoding: str | None = None
    job: tuple[int, int] | None = None
    keys: str | None = None
    where: tuple[str, ...] = ()
    prefix: str = ""
    resample: int | None = None
    channel: int | str | None = None
    speed: float | None = None
    annotations: tuple[str, ...] = ()
    tier: tuple[str, ...] = ()
    trim_to_supervisions: bool = False
    group_supervisions: float | None = None
    split_at_pauses: float | None = None
    window: float | None = None
    hop: float | None = None
    max_pause: float = 2.0
    given: Mapping[str, str] = {}  # Each option with a value that was typed, and its text.

    @property
    def format(self) -> Format:
        return FORMATS[self.container]

    @property
    def has_views(self) -> bool:
        """Whether an option chooses among the items or changes them."""
        return any(option in self.given for option in VIEW_OPTIONS.split() if option != "field")

    @property
    def cuts_items(self) -> bool:
        return bool(self.trim_to_supervisions or self.group_supervisions or self.split_at_pauses or self.window)

    @property
    def annotation_files(self) -> list[str]:
        return [place for place in self.annotations if place != "none"]

    @property
    def expects_annotations(self) -> bool:
        """A file with no annotation beside it is not known to be silent. Elsewhere, a set lists what speech it has."""
        return self.format.has_annotations and not self.annotations

    @property
    def shows_members(self) -> bool:
        """Whether its items are the samples of tars. Once annotated or cut, their fields have the common names."""
        return self.format.has_members and not (self.cuts_items or self.annotation_files)


class Location(NamedTuple):
    """One item of a name that may chain and join several. Backslashes are still in `name`, unless it is a command."""

    name: str
    prefix: str = ""


def _on_off(attribute: str, on: str, off: str) -> dict[str, tuple[str, bool]]:
    return {on: (attribute, True), off: (attribute, False)}


_READ_FLAGS = {
    **_on_off("text", "t", "b"),
    **_on_off("permissive", "p", "np"),
    **_on_off("sorted", "s", "ns"),
    **_on_off("called_sorted", "cs", "ncs"),
    **_on_off("once", "o", "no"),
    "bg": ("background", True),
}
_WRITE_FLAGS = {**_on_off("text", "t", "b"), **_on_off("flush", "f", "nf"), "p": ("permissive", True)}


def _choice(*choices: str) -> tuple[Callable[[str], object], str]:
    return (lambda text: text if text in choices else None), "one of " + ", ".join(choices)


def _between(convert: Callable[[str], float], low: float, high: float) -> Callable[[str], object]:
    return lambda text: convert(text) if low <= convert(text) <= high else None


def parse_job(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) else None


def _encoding(name: str) -> str | None:
    try:
        "a".encode(name)
    except LookupError:
        return None
    return name


_LENGTH = _between(float, 0.01, 1e6), "a time in seconds from 0.01, such as 30"

# Each option's parser, which gives None for a bad value, and what it wants.
_VALUES: dict[str, tuple[Callable[[str], object], str]] = {
    "field": (lambda text: text or None, "a field name"),
    "keys": (lambda text: text or None, "a file that lists keys"),
    "prefix": (lambda text: text if text.split() == [text] else None, "text with no whitespace"),
    "resample": (_between(int, 100, 1_000_000), "a whole number of Hz from 100 to 1000000, such as 16000"),
    "channel": (lambda text: text if text == "mix" else _between(int, 0, 65535)(text), "a number from 0, or mix"),
    "speed": (_between(float, 0.1, 10), "a factor from 0.1 to 10, such as 0.9"),
    "annotations": (lambda text: text or None, "a file, a folder, a pattern or none"),
    "tier": (lambda text: text or None, "the name of a tier"),
    "trim-to-supervisions": ({"true": True, "false": False}.get, "true or false"),
    **dict.fromkeys(("group-supervisions", "split-at-pauses", "window", "hop"), _LENGTH),
    "max-pause": (_between(float, 0, 1e6), "a time in seconds, such as 2"),
    "codec": _choice(*ARRAY_CODECS, *AUDIO_CODECS, "jsonl", "kaldi"),
    "mode": _choice("replace", "update", "append"),
    "tick-power": (_between(int, -20, 20), "a whole number from -20 to 20"),
    "shard-size": (_between(int, 0, 2**31), "a count of items, or 0 for one shard"),
    "frame-shift": (_between(float, 1e-6, 9.99), "a time in seconds, such as 0.01"),
    "sampling-rate": (_between(int, 2, 2**31 - 1), "a whole number of Hz"),
    "bits": (lambda text: int(text) if text in ("16", "24") else None, "16 or 24"),
    "digits": (_between(int, 1, 17), "a number of significant digits from 1 to 17"),
    "missing": _choice(*MISSING_POLICIES),
    "split": _choice("first", "last"),
    "encoding": (_encoding, "the name of an encoding of text, such as cp1252 or utf-16"),
    "job": (parse_job, "I/N with I from 1 to N, such as 3/8"),
}


_OPTION = re.compile(r"[a-z]*|[a-z][-_a-z]*=.*")


def _is_list_of_options(piece: str) -> bool:
    """Kaldi lets spaces part options, as commas do."""
    return " " not in piece or all(map(_OPTION.fullmatch, piece.split(" ")))


def _cut(text: str) -> tuple[list[str], str | None]:
    """The options and the name, which is None if there is no colon. A backslash makes a comma or a colon plain."""
    options, colon, name = text.partition(":")
    if "\\" in options and (match := re.fullmatch(r"((?:\\.|[^\\:])*):(.*)", text, re.S)):
        options, name = match.groups()
    words: list[str] = []
    for piece in re.split(r"(?<!\\),", options):
        if "|" not in piece and not piece.startswith("where=") and _is_list_of_options(piece):
            words += piece.split(" ")
        elif any(word.startswith("where=") for word in (*words, piece)):  # An expression may have spaces and bars.
            words.append(piece)
        else:
            return [], None  # A command such as "tar -xOf a.tar b:c |" is not a list of options.
    return [re.sub(r"\\([,:])", r"\1", word) for word in words], name if colon else None


def is_specifier(text: str) -> bool:
    """Whether `text` is meant as a table and not as one file. It may still have a mistake."""
    words, name = _cut(text)
    return name is not None and any(word in FORMATS for word in words[:12])


def with_options(spec: Specifier, options: Iterable[tuple[str, object]], writing: bool = False) -> Specifier:
    """A specifier with more options, as a command's flags give them. Only those that add up may come in both ways."""
    words, known = ([f"{option}={value}" for option, value in pairs] for pairs in (options, spec.given.items()))
    found = _options(spec.source, words, spec.container, writing, known)
    for option, value in found["given"].items():
        if option not in REPEATABLE and spec.given.get(option, value) != value:
            raise UsageError(f"{spec.source} has its own {option}=, and a flag asks for {option}={value}; keep one")
    more = {option: getattr(spec, option) + found[option] for option in REPEATABLE}
    found |= more | {"given": {**spec.given, **found["given"]}}
    return spec._replace(**found)


def parse_rspecifier(text: str) -> Specifier:
    return _parse(text, writing=False)


def parse_wspecifier(text: str) -> Specifier:
    spec = _parse(text, writing=True)
    if spec.text and not spec.format.is_table and spec.codec != "kaldi":
        raise UsageError(f"{text}: {spec.container}: has no text form; drop t, or write to ark,t:")
    return spec


def _container_in(text: str, words: list[str], writing: bool) -> tuple[str, bool]:
    """The container, and whether a script is to be written beside it."""
    named = [word for word in words if word in FORMATS]
    with_scp = writing and len(named) == 2 and FORMATS[named[0]].writes_script and named[1] == "scp"
    if len(named) > 1 and not with_scp:
        role, pairs = ("a wspecifier", ", or ark,scp, shar,scp or tar,scp") if writing else ("an rspecifier", "")
        raise UsageError(f"{text}: {role} has one of {', '.join(FORMATS)}{pairs}" + (" in that order" if pairs else ""))
    return named[0], with_scp


def _parse(text: str, writing: bool) -> Specifier:
    role = "wspecifier" if writing else "rspecifier"
    if not isinstance(text, str):
        raise ValueTypeError(f"the {role} must be a str such as 'ark:{text}', not a {type(text).__name__}")
    if not is_specifier(text):
        raise UsageError(f"'{text}' is not a valid {role}; start it with ark:, scp:, shar:, tar: or another container")
    if text != text.rstrip(" \t\r\n\f\v"):
        raise UsageError(f"the {role} '{text}' ends in whitespace; remove it")
    words, name = _cut(text)
    name = name or ""
    container, with_scp = _container_in(text, words, writing)
    found = _options(text, [word for word in words if word not in FORMATS], container, writing)
    if with_scp:
        name, found["scp"] = _split_script(text, container, name)
    if not name and FORMATS[container].needs_name:
        raise UsageError(f"{text} names no folder; write {container}:DIR")
    return Specifier(text, container, name, **found)


def _options(text: str, words: list[str], container: str, writing: bool, known: Iterable[str] = ()) -> dict[str, Any]:
    """The attributes of the Specifier. A format's own option needs no parser: its text is in `given`.

    `known` are the options that the specifier already has.
    """
    flags, about = _WRITE_FLAGS if writing else _READ_FLAGS, FORMATS[container]
    if writing and about.writes is None:
        raise UsageError(f"{text}: {container}: can only be read; write to shar:, or another container")
    valued = (about.writes or "" if writing else f"{VIEW_OPTIONS} {about.reads}").split()
    if not writing and "encoding" not in valued and any(word.startswith("annotations=") for word in (*words, *known)):
        valued.append("encoding")
    found: dict[str, Any] = {"given": {}, **dict.fromkeys(REPEATABLE, ())}
    for word in words:
        option, equals, value = word.partition("=")
        option = option.replace("_", "-")
        if word in flags:
            found[flags[word][0]] = flags[word][1]
        elif equals and option in valued:
            if option not in REPEATABLE and found["given"].setdefault(option, value) != value:
                raise UsageError(f"{text} has {option}= twice, as {found['given'][option]} and as {value}; keep one")
            found["given"][option] = value
            if option in REPEATABLE:
                found[option] += (_value(text, option, value) if option in _VALUES else value,)
            elif option in _VALUES:
                found[option.replace("-", "_")] = _value(text, option, value)
        elif found["where"] and not (word and _OPTION.fullmatch(word)):
            raise UsageError(f"{text}: '{word}' is not an option; within where=, put \\ before a comma or a colon")
        else:
            choices = ", ".join([*flags, *(f"{option}=" for option in valued)])
            action = "writing" if writing else "reading"
            raise UsageError(f"{text}: '{word}' is not an option for {action} {container}:; the options are {choices}")
    return found


def _value(text: str, option: str, value: str) -> Any:
    parse, wanted = _VALUES[option]
    try:
        result = parse(value)
    except ValueError:
        result = None
    if result is None:
        raise UsageError(f"{text}: {option}= takes {wanted}, not '{value}'")
    return result


def _split_script(text: str, container: str, name: str) -> tuple[str, str]:
    is_table = FORMATS[container].is_table
    if is_table:
        match = re.fullmatch(r"([^,]*),(.*)", name, re.S)
    else:
        match = re.fullmatch(r"(.*?[^\\]),(\|.*|(?:\\.|[^,\\])*)", name, re.S)
    if not match:
        raise UsageError(f"{text} needs two names, as in {container},scp:TABLE,SCRIPT")
    return match[1], match[2] if is_table or match[2].startswith("|") else unescape(match[2])


_PREFIX = r"(?:(?P<prefix>[A-Za-z0-9_]+)=)?"
_PLAIN = r"(?:\\.|\{[^{}]*\}|(?!::)[^,])*"
_END = r"(?P<end>::|,|\Z)"
_ITEM_FORMS = (
    r"(?P<name>\|.*)(?P<prefix>)" + _END,
    _PREFIX + r"(?P<name>pipe:.*?)(?P<end>(?:::|,)(?=(?:\w+=)?pipe:)|\Z)",
    # A command's first word has no separator in it, which tells `base/,cat a.tar |` from `cut -f1,2 |`.
    _PREFIX + r"(?P<name>\s*(?:(?!::)[^,\s|])+(?:\s.*?)??\|)" + _END,
    _PREFIX + f"(?P<name>{_PLAIN})" + _END,
)


def split_locations(name: str) -> list[list[Location]]:
    """A name as a chain (split at `::`) of joins (split at commas)."""
    chain: list[list[Location]] = [[]]
    at = 0
    while True:
        match = next(m for form in _ITEM_FORMS if (m := re.compile(form, re.S).match(name, at)))
        alone = not chain[-1] and match["end"] != ","
        if alone:  # NAME= belongs to joins; here it is part of a path, or sets a command's variable.
            chain[-1].append(Location(name[at : match.end("name")]))
        else:
            chain[-1].append(Location(match["name"], f"{match['prefix']}." if match["prefix"] else ""))
        if not chain[-1][-1].name and name:
            raise UsageError(f"'{name}' has an empty item; remove the extra separator, or put \\ before it")
        if not match["end"]:
            return chain
        if match["end"] == "::":
            chain.append([])
        at = match.end()


def unescape(name: str) -> str:
    return re.sub(r"\\(.)", r"\1", name, flags=re.S)


def escape(path: str) -> str:
    """A path as an item of a `shar:` or `tar:` name."""
    return re.sub(r"([\\,{}*?\[\]=|]|:(?!//))", r"\\\1", path)


def job_range(job: tuple[int, int] | None, count: int) -> range:
    """Which of `count` positions belong to job I of N."""
    part, parts = job or (1, 1)
    return range((part - 1) * count // parts, part * count // parts)
