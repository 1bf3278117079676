"""SampleWriter: all the fields of each key."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from kaldi_shar import formats
from kaldi_shar.codecs.record import place
from kaldi_shar.codecs.remarks import Tally
from kaldi_shar.errors import KaldiSharError, UsageError, ValueTypeError
from kaldi_shar.sets.samples import KEY
from kaldi_shar.specifier import parse_wspecifier
from kaldi_shar.support.closing import Writer


class SampleWriter(Writer):
    """Writes dicts of `__key__` and fields to a `tar:` or `shar:` wspecifier. Nothing is published until `close`.

    In a tar, a field's extension says how its value is stored, and bytes are stored as they are. In a Shar set, a
    value is a Wave, an array, or anything that JSON can hold. `supervisions` takes a cut's supervisions, as
    SampleReader gives them. A field whose value is None is left out.
    """

    def __init__(self, wspecifier: str) -> None:
        spec = self._spec = parse_wspecifier(wspecifier)
        if spec.field or spec.codec == "kaldi":
            raise UsageError(f"{wspecifier}: field= and codec=kaldi are for tables; a sample names its own fields")
        self._sink = formats.open_sample_sink(spec)
        self._tally = Tally()
        super().__init__(wspecifier, self._sink)

    def write(self, sample: Mapping[str, Any]) -> None:
        """A sample that is refused leaves the writer as it was. Names such as `__url__` are not fields."""
        self._check_open()
        if not isinstance(sample, Mapping) or not isinstance(key := sample.get(KEY), str):
            raise ValueTypeError(f"{self._spec.source}: a sample is a dict with a str under '{KEY}'; add one")
        items = {}
        for field, value in sample.items():
            try:
                if not isinstance(field, str):
                    raise ValueTypeError("a field's name is a str; convert it with str()")
                if value is not None and not (field.startswith("__") and field.endswith("__")):
                    name, item = self._sink.encode(key, field, value)
                    if name in items:
                        raise UsageError(f"another field is also stored as {name}; rename one")
                    items[name] = item
            except KaldiSharError as error:
                raise error.at(f"{place(self._spec.source, key)}, field {field}") from None
        self._attempt(partial(self._sink.write, key, items))
        self._tally.add(items.values())

    def close(self) -> None:
        """Publish what was written. Until now, whatever was there before stays as it was."""
        super().close()
        self._tally.report()

    def __setitem__(self, key: str, fields: Mapping[str, Any]) -> None:
        self.write({**fields, KEY: key})
