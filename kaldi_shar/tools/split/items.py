"""What a split needs to know of each item of a set."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from typing import NamedTuple, cast

from kaldi_shar.codecs.record import place
from kaldi_shar.codecs.tokens import check_token
from kaldi_shar.model.edits.changed_cut import original_name
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.named_values import SPEAKER_NAMES, NameCheck, Row, fields_for, getter
from kaldi_shar.sets.queries import Conditions, Derived, Implied, ValueQuery, Wanted
from kaldi_shar.sets.source import Source, ValueList
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.progress import progress

Labels = tuple[str, ...]  # What ties an item to others, such as its speakers. Items that share one stay together.


def key_label(key: str) -> str:
    """Copies at other speeds are the same speech, so they share a label."""
    return f"key {original_name(key)}"


def _labels(values: Iterable[object]) -> Labels:
    return tuple(f"value {original_name(str(value))}" for value in values if value not in (None, ""))


def _labels_of(row: Row, by: str) -> Labels:
    return _labels(row.speakers() if by in SPEAKER_NAMES else [getter(by)(row)])


def _listable(key: object) -> str:
    return check_token(key, "key")


class _Run(NamedTuple):
    """Some items. Equal speakers and labels are one object, also once they are unpickled."""

    keys: Sequence[str]
    seconds: Sequence[float]
    speakers: list[tuple[str, ...]]
    labels: list[list[Labels]]  # For each name to split by.


def _run_of(by: Sequence[str], columns: list[ValueList]) -> _Run:
    keys, seconds, every_speaker, *others = columns
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    speakers = [shared.setdefault(one, one) for one in map(tuple, cast(Sequence[list[str]], every_speaker))]
    labels_of, values = cache(_labels), iter(others)
    labels = [list(map(labels_of, speakers if name in SPEAKER_NAMES else map(_as_text, next(values)))) for name in by]
    return _Run(cast(Sequence[str], keys), cast(Sequence[float], seconds), speakers, labels)


def _as_text(value: object) -> tuple[str, ...]:
    return () if value is None else (str(value),)


class Items:
    """The items of a set, by position.

    Attributes:
        seconds: 0 where it is not known.
        labels: For each name in `by`, or for "key" if there is none, the labels of each item.
    """

    def __init__(self, source: Source, by: Sequence[str]) -> None:
        self.keys = KeyIndex()
        self.seconds = array("d")
        self.speakers: list[tuple[str, ...]] = []
        self.labels: dict[str, list[Labels]] = {name: [] for name in by or ["key"]}
        unlabelled = dict.fromkeys(by, 0)
        for run in progress(_runs(source, by), source.estimate, weight=lambda run: len(run.keys)):
            if (repeated := self.keys.extend(run.keys)) is not None:
                raise repeated_key().at(place(source.name, repeated))
            self.seconds.extend(run.seconds)
            self.speakers += run.speakers
            none: list[Labels] = [()] * len(run.keys)
            for name, labels in zip(self.labels, run.labels or [none], strict=True):
                self.labels[name] += [own or (key_label(key),) for key, own in zip(run.keys, labels, strict=True)]
                if by:
                    unlabelled[name] += labels.count(())
        for name, count in unlabelled.items():
            if count:
                log.warn(f"{count} items have no {name}, so each of them is placed by itself")

    def speakers_of(self, position: int) -> Labels:
        return _labels(self.speakers[position])

    def group_by_speaker(self) -> None:
        """Tie the items by their speakers instead of their keys, as --by=speaker would have."""
        self.labels = {"speaker": [self.speakers_of(at) or own for at, own in enumerate(self.labels["key"])]}


def _runs(source: Source, by: Sequence[str]) -> Iterator[_Run]:
    check = NameCheck(source, by, has_value=lambda row, name: bool(_labels_of(row, name)))
    check.fields = fields_for(source, [*by, "duration", "speaker"])
    others = [name for name in by if name not in SPEAKER_NAMES]
    wanted: list[Wanted] = [Derived(_listable, "key"), Implied("seconds"), Implied("all_speakers"), *others]
    query = ValueQuery(Conditions(()), wanted, partial(_run_of, by))
    with closing(query.run(source, check, Workers())) as runs:
        yield from (run for _, run in runs)
