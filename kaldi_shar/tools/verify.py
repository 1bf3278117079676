"""Checking a whole set or table. A fault is reported and the check goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from kaldi_shar import formats
from kaldi_shar.codecs.decoding import Decoder
from kaldi_shar.codecs.record import place
from kaldi_shar.sets.checking import Faults, Report, RunTasks
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.samples import Sampler
from kaldi_shar.sets.source import good_items
from kaldi_shar.specifier import Specifier, parse_rspecifier
from kaldi_shar.support.executor import Workers, ordered_map
from kaldi_shar.support.progress import progress


def _read_everything(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    """The check of a format that has none of its own."""
    faults, sampler, count = Faults(), Sampler(decoder=Decoder(deep)), 0
    source = formats.open_source(spec, skips=faults)
    for item in progress(good_items(source.read(), faults), source.estimate):
        count += 1
        with faults.noting(item.place):
            sampler(item)
    yield Report(count, faults.found)


def verify(source: str, deep: bool, num_jobs: int | None = None, scheduler: str | None = None) -> Iterator[Report]:
    """Reports on the parts of a path or an rspecifier, in order."""

    def run(function: Callable[[Any], Report], tasks: Iterable[Any], total: int | None) -> Iterator[Report]:
        with closing(ordered_map(function, tasks, Workers(num_jobs, scheduler))) as reports:
            yield from progress(reports, total, "shards")

    spec, seen = parse_rspecifier(formats.rspecifier_for(source)), Seen()
    check = formats.provided(spec.container, "verify") or _read_everything
    for report in check(spec, deep, run):
        repeats = [str(repeated_key().at(place(where, key))) for key, where in report.keys if not seen.add(key)]
        yield Report(report.items, report.faults + repeats)
