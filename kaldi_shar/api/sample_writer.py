"""SampleWriter: all the fields of each key."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from kaldi_shar import formats
from kaldi_shar.codecs.policy import codecs_of
from kaldi_shar.errors import UsageError, ValueTypeError
from kaldi_shar.sets.item_writer import ItemWriter
from kaldi_shar.sets.samples import KEY, item_of_sample
from kaldi_shar.sets.sink import Purpose, Writing
from kaldi_shar.specifier import parse_wspecifier
from kaldi_shar.support.closing import Writer


class SampleWriter(Writer):
    """Writes dicts of `__key__` and fields to a wspecifier. Nothing is published until `close`.

    In a tar, a field's extension says how its value is stored, and bytes are stored as they are. In a Shar set, a
    value is a Wave, an array, or anything that JSON can hold. `supervisions` takes a cut's supervisions, as
    SampleReader gives them. A field whose value is None is left out.
    """

    def __init__(self, wspecifier: str) -> None:
        spec = self._spec = parse_wspecifier(wspecifier)
        if spec.field or spec.codec == "kaldi":
            raise UsageError(f"{wspecifier}: field= and codec=kaldi are for tables; a sample names its own fields")
        self._items = ItemWriter(formats.open_sink(spec, Writing(codecs_of(spec), Purpose.ADD_FIELDS)))
        super().__init__(wspecifier, self._items)

    def write(self, sample: Mapping[str, object]) -> None:
        """A sample that is refused leaves the writer as it was. Names such as `__url__` are not fields."""
        self._check_open()
        if not isinstance(sample, Mapping) or not isinstance(key := sample.get(KEY), str):
            raise ValueTypeError(f"{self._spec.source}: a sample is a dict with a str under '{KEY}'; add one")
        encoded = self._items.prepare(item_of_sample(key, sample, self._spec.source))
        self._attempt(partial(self._items.put, encoded))

    def __setitem__(self, key: str, fields: Mapping[str, object]) -> None:
        self.write({**fields, KEY: key})
