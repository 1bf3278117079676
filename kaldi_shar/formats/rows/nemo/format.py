"""What `nemo:` offers: NeMo's tarred sets, whose tars hold only audio, and whose manifest has all the rest."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from kaldi_shar.formats.paths import is_folder
from kaldi_shar.formats.rows.nemo import layout

if TYPE_CHECKING:
    from kaldi_shar.sets.sink import Sink, Writing
    from kaldi_shar.sets.source import Reading, Source
    from kaldi_shar.specifier import Location, Specifier
    from kaldi_shar.support.skips import Skips


def recognises(path: str) -> bool:
    if is_folder(path):
        return bool(layout.manifests_in(path))
    return bool(layout.MANIFEST.fullmatch(os.path.basename(path)))


def open_source(locations: list[Location], spec: Specifier, skips: Skips, reading: Reading) -> Source:
    from kaldi_shar.formats.rows.nemo.source import NemoSource

    return NemoSource(locations, spec, skips)


def open_sink(spec: Specifier, writing: Writing) -> Sink:
    from kaldi_shar.formats.rows.nemo.sink import NemoSink

    return NemoSink(spec, writing)
