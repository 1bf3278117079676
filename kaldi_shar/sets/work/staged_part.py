"""A part that waits as a tar of payloads and a file of JSON rows, for a format that writes its own files at the end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.record import Encoded
from kaldi_shar.model.item import EncodedItem
from kaldi_shar.sets.sink import PartWriter, Receipt
from kaldi_shar.streams import disk
from kaldi_shar.streams.output import Output, commit
from kaldi_shar.streams.tar.archive import TarWriter
from kaldi_shar.streams.transaction import create_staged


class StagedPart(PartWriter):
    """Writes each item's `fields` under their names, and its key and its `notes`, which are its row, as a line."""

    def __init__(self, work: str, number: int, loose: bool = False) -> None:
        self._work, self._number, self._loose, self._count = work, number, loose, 0
        self._outputs: list[Output] = []

    def write(self, encoded: EncodedItem) -> None:
        if not self._outputs:
            for ending in ("tar", "jsonl"):
                self._outputs.append(create_staged(self._work, f"part-{self._number}.{ending}"))
            self._tar = TarWriter(self._outputs[0])
        for name, payload in encoded.fields.items():
            self._store(name, payload)
        self._outputs[1].write(b"%s\t%s\n" % (jsontext.dumps(encoded.key), jsontext.dumps(encoded.notes)))
        self._count += 1

    def _store(self, name: str, payload: Encoded) -> None:
        if self._loose:
            with create_staged(self._work, name) as output:
                output.write(payload.joined())
        else:
            self._tar.add(name, payload.parts)

    def close(self) -> Receipt:
        if self._outputs:
            self._tar.end()
        for output in self._outputs:
            commit([output])
        return Receipt(self._count, [output.name for output in self._outputs])

    def abort(self) -> None:
        for output in self._outputs:
            output.abort()


def _lines_of(receipt: Receipt) -> Iterator[list[bytes]]:
    """The key and the row of each item of a part, both as JSON."""
    with disk.doing(f"read {receipt.files[1]}"), open(receipt.files[1], "rb") as file:
        yield from (line.split(b"\t", 1) for line in file)


def staged_rows(receipt: Receipt) -> Iterator[dict[str, Any]]:
    return (jsontext.loads(row) for _, row in _lines_of(receipt))


def staged_tar(receipt: Receipt) -> str:
    return receipt.files[0]


def staged_keys(receipt: Receipt) -> Iterator[str]:
    return (jsontext.loads(key) for key, _ in _lines_of(receipt))
