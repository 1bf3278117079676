"""Writing into a sink in this process, item by item. All the public writers are adapters over this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from kaldi_shar.codecs.audio.remarks import Tally
from kaldi_shar.codecs.record import place
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.model.item import EncodedItem, Item
from kaldi_shar.sets.sink import Encoder, PartWriter, Receipt, Sink
from kaldi_shar.sets.source import Source
from kaldi_shar.support.closing import Kept, Publishing

_R = TypeVar("_R")


class PartFiller:
    """Shares out encoded items among the parts of a sink."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._receipts: list[Receipt] = []
        self._part: PartWriter | None = None
        self._room = 0

    @property
    def begun(self) -> int:
        return len(self._receipts) + (self._part is not None)

    def admit(self, encoded: EncodedItem) -> bool:
        try:
            return self._sink.admit(encoded)
        except KaldiSharError as error:
            raise error.at(place(self._sink.spec.source, encoded.key)) from None

    def write(self, encoded: EncodedItem) -> None:
        if self._part is None:
            self._part, self._room = self._sink.part(len(self._receipts)), self._sink.size_of_next_part()
        self._part.write(encoded)
        self._room -= 1
        if not self._room:
            self.close()

    def close(self) -> list[Receipt]:
        """Finish the open part, and return the receipts of all."""
        if self._part:
            self._receipts.append(self._part.close())
            self._part = None
        return self._receipts

    def abort(self) -> None:
        if self._part:
            self._part.abort()


def _encode(encode: Encoder, target: str, item: Item) -> EncodedItem:
    try:
        return encode(item)
    except KaldiSharError as error:
        raise error.at(place(target, item.key)) from None


class ItemWriter(Publishing):
    """Items that a program hands over one by one. It takes over the sink, and ends it."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.parts = PartFiller(sink)
        self._tally = Tally()
        self._has_ended = False
        try:
            self.encode = partial(_encode, sink.encoder(Source.unlisted(sink.spec.source), None), sink.spec.source)
        except BaseException:
            sink.abort()
            raise

    def prepare(self, item: Item) -> EncodedItem | None:
        """Encode and check an item for `put`. None if `p` drops it. An error here leaves the writer as it was."""
        encoded = self.encode(item)
        return encoded if self.parts.admit(encoded) else None

    def put(self, encoded: EncodedItem | None) -> None:
        """After an error here, the output is half written and must be given up."""
        if encoded:
            self.parts.write(encoded)
            self._tally.add(encoded.fields.values())

    def _end(self, how: Callable[[Sequence[Receipt]], _R]) -> _R | None:
        if self._has_ended:
            return None
        try:
            result = how(self.parts.close())
        except BaseException:
            self.abort()
            raise
        self._has_ended = True
        return result

    def close(self) -> None:
        self._end(self.sink.commit)
        self._tally.report()

    def keep(self) -> Kept | None:
        return self._end(self.sink.keep)

    def abort(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.parts.abort()
            self.sink.abort()
