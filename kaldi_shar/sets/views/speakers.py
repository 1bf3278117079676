"""Kaldi's spk2utt, made from the speakers of a set."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from kaldi_shar.codecs.record import StoredRecord
from kaldi_shar.codecs.tokens import TOKEN, check_token
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.model.item import Item
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.table import Table
from kaldi_shar.specifier import Specifier, job_range
from kaldi_shar.streams.lines import key_bytes
from kaldi_shar.support.skips import Skips


class SpeakerSource(Source):
    """Each speaker with its utterances, both in byte order as in a data directory. `job=` shares out the speakers."""

    only_field = "utterances"

    def __init__(self, utt2spk: Table, spec: Specifier, skips: Skips) -> None:
        super().__init__(spec.source, skips)
        self._utt2spk, self._job = utt2spk, spec.job

    @cached_property
    def _listing(self) -> tuple[KeyIndex, list[bytes]]:
        utterances = defaultdict(list)
        for record in self._utt2spk.records():
            try:
                key = key_bytes(check_token(record.key, "key"))
                utterances[TOKEN.decode(record)].append(key)
            except KaldiSharError as error:
                self.skips.add(error.at(record.place))
        everyone, speakers = sorted(utterances, key=key_bytes), KeyIndex()
        for at in job_range(self._job, len(everyone)):
            speakers.add(everyone[at])
        return speakers, [b" ".join(sorted(utterances[speaker])) for speaker in speakers]

    def shard_sizes(self) -> list[int]:
        return [len(self._listing[0])]

    def position(self, key: str) -> int | None:
        return self._listing[0].get(key)

    def at(self, position: int, fields: Fields = None) -> Item:
        speakers, lines = self._listing
        return Item(
            speakers[position], {"utterances": StoredRecord(speakers[position], "kaldi", lines[position], self.name)}
        )

    def close(self) -> None:
        self._utt2spk.source.close()
