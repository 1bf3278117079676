"""Kaldi's spk2utt, made from the speakers of a set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.codecs.tokens import TOKEN, check_token
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.sets.table import Table, Wanted
from kaldi_shar.specifier import Specifier, job_range
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support.skips import Skips


class SpeakerTable(Table):
    """Each speaker with its utterances, both in byte order as in a data directory. `job=` shares out the speakers."""

    def __init__(self, utt2spk: Table, spec: Specifier, skips: Skips) -> None:
        self._utt2spk, self._spec, self._skips = utt2spk, spec, skips

    @cached_property
    def _utterances(self) -> dict[str, list[bytes]]:
        utterances = defaultdict(list)
        for record in self._utt2spk.records():
            try:
                key = key_bytes(check_token(record.key, "key"))
                utterances[TOKEN.decode(record)].append(key)
            except KaldiSharError as error:
                self._skips.add(error.at(record.place))
        speakers = sorted(utterances, key=key_bytes)
        return {speakers[at]: sorted(utterances[speakers[at]]) for at in job_range(self._spec.job, len(speakers))}

    def keys(self) -> Collection[str]:
        return self._utterances.keys()

    def find(self, key: str) -> Record | None:
        found = self._utterances.get(key)
        return None if found is None else StoredRecord(key, "kaldi", b" ".join(found), self._spec.source)

    def records(self, wanted: Wanted = None) -> Iterator[Record]:
        return filter(None, map(self.find, filter(wanted, self._utterances)))

    def estimate(self, done: int) -> int | None:
        return len(self._utterances)

    def close(self) -> None:
        self._utt2spk.close()
