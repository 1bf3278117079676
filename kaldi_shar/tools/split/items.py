"""What a split needs to know of each item of a set."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence

from kaldi_shar.codecs.tokens import check_token
from kaldi_shar.model.edits.changed_cut import original_name
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.named_values import NameCheck, Row, evaluated, fields_for, getter
from kaldi_shar.sets.source import Source
from kaldi_shar.support import log
from kaldi_shar.support.progress import progress

Labels = tuple[str, ...]  # What ties an item to others, such as its speakers. Items that share one stay together.


def key_label(key: str) -> str:
    """Copies at other speeds are the same speech, so they share a label."""
    return f"key {original_name(key)}"


def _labels(values: Iterable[object]) -> Labels:
    return tuple(f"value {original_name(str(value))}" for value in values if value not in (None, ""))


def _labels_of(row: Row, by: str) -> Labels:
    return _labels(row.speakers() if by in ("speaker", "speakers") else [getter(by)(row)])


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
        self._by = by
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        unlabelled = dict.fromkeys(by, 0)
        check = NameCheck(source, by, has_value=lambda row, name: bool(_labels_of(row, name)))
        rows = evaluated(source, fields_for(source, [*by, "duration", "speaker"]), check, self._facts)
        for _, row, (seconds, speakers, labels) in progress(rows, source.estimate):
            if self.keys.add(row.item.key) < len(self.seconds):
                raise repeated_key().at(row.item.place)
            self.seconds.append(seconds)
            self.speakers.append(shared.setdefault(speakers, speakers))
            for name, column in self.labels.items():
                own = labels.get(name)
                column.append(shared.setdefault(own, own) if own else (key_label(row.item.key),))
                if by and not own:
                    unlabelled[name] += 1
        for name, count in unlabelled.items():
            if count:
                log.warn(f"{count} items have no {name}, so each of them is placed by itself")

    def speakers_of(self, position: int) -> Labels:
        return _labels(self.speakers[position])

    def group_by_speaker(self) -> None:
        """Tie the items by their speakers instead of their keys, as --by=speaker would have."""
        self.labels = {"speaker": [self.speakers_of(at) or own for at, own in enumerate(self.labels["key"])]}

    def _facts(self, row: Row) -> tuple[float, tuple[str, ...], dict[str, Labels]]:
        check_token(row.item.key, "key")  # A list could not name it.
        return row.seconds(), tuple(row.speakers()), {name: _labels_of(row, name) for name in self._by}
