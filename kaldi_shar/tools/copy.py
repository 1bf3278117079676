"""Copying whole sets: the work of shar-copy, shar-pack and shar-unpack."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kaldi_shar import formats
from kaldi_shar.errors import UsageError
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISION_FIELDS, SUPERVISIONS
from kaldi_shar.sets.convert import convert
from kaldi_shar.sets.listed import check_files
from kaldi_shar.sets.samples import check_fields, is_in_cuts
from kaldi_shar.sets.sink import Sink, Writing
from kaldi_shar.sets.source import Reading, Source, check_splits_apart
from kaldi_shar.sets.views import selections
from kaldi_shar.sets.views.chain import chained, check_unique
from kaldi_shar.sets.views.filtering import deduplicated
from kaldi_shar.specifier import Specifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.skips import Skips

# A container may store these fields under other names, so an item that lacks one is no sign of a typing error.
_COMMON_NAMES = {"cut", *MAIN_FIELDS, *SUPERVISION_FIELDS, SUPERVISIONS}


class Choice(NamedTuple):
    """Which items and fields to copy, and in what order.

    Attributes:
        include, exclude: Files that list keys.
        seed: Shuffles the items. With `by_key`, the order depends on their keys and not on the order they had.
        dedupe: A field of which no two items may have the same value.
        job: The part to copy, counted after all the rest.
    """

    fields: tuple[str, ...] | None = None
    include: str = ""
    exclude: str = ""
    seed: int | None = None
    by_key: bool = False
    job: tuple[int, int] | None = None
    dedupe: str = ""


def _earlier_keys(parts: Sequence[tuple[Specifier, Source]], key: str) -> Iterator[str]:
    """The key without what `prefix=` and `speed=` put before it. A test utterance must stay excluded when renamed."""
    from kaldi_shar.model.edits.changed_cut import speed_prefix

    for spec, part in parts:
        outer, inner = spec.prefix or "", speed_prefix(spec.speed)
        if key.startswith(outer + inner) and (not part.seekable or part.position(key) is not None):
            yield from (key.removeprefix(outer), key.removeprefix(outer + inner))


def _chosen(source: Source, choice: Choice, parts: Sequence[tuple[Specifier, Source]], sink: Sink) -> Source:
    if choice.include or choice.exclude:
        renamed = [(spec, part) for spec, part in parts if spec.prefix or spec.speed not in (None, 1)]
        earlier_keys = partial(_earlier_keys, renamed) if renamed else None
        source = selections.with_keys(source, selections.KeyLists(choice.include, choice.exclude, earlier_keys))
    if choice.dedupe:
        source = deduplicated(source, choice.dedupe)
    if sink.writing.skip_existing:
        message = "Passed over {} keys that the set has, or that were removed from it."
        source = selections.with_keys(source, selections.KeyTest(sink.is_new, message))
    if len(parts) > 1 and source.seekable:
        check_unique(source)  # This is better found before the long work.
    if choice.seed is not None:
        source = selections.shuffled(source, choice.seed, choice.by_key)
    return selections.share(source, choice.job) if choice.job else source


def _open(spec: Specifier, target: Specifier, reading: Reading, skips: Skips) -> Source:
    """Open a source. Without a frame-shift= of its own it gets the target's, which copy-feats honours too."""
    spec = spec._replace(frame_shift=spec.frame_shift or target.frame_shift)
    return formats.open_source(spec, reading._replace(timed=True), skips)


def _label(sources: Sequence[Specifier], choice: Choice) -> str:
    """The same for a command that is run again. What comes from standard input is never the same."""
    names = [os.urandom(8).hex() if spec.name in ("", "-") else os.path.abspath(spec.name) for spec in sources]
    options = [(spec.container, spec.given, spec.where, spec.annotations, spec.tier) for spec in sources]
    return hashlib.sha256(ascii([names, options, choice.include, choice.exclude]).encode()).hexdigest()[:12]


def copy_set(
    sources: Sequence[Specifier],
    target: Specifier,
    choice: Choice,
    reading: Reading,
    writing: Writing,
    workers: Workers,
) -> int:
    """Returns the number of items copied."""
    if writing.skip_existing and target.mode != "append":
        raise UsageError("--skip-existing is for an append; give --append too")
    sink = formats.open_sink(target, writing._replace(origin=_label(sources, choice)))
    if sink.finished is not None:
        return sink.finished
    try:
        name = " ".join(dict.fromkeys(spec.source for spec in sources))
        skips = Skips(all(spec.permissive for spec in sources), name)
        parts = [_open(spec, target, reading, skips) for spec in sources]
        # Key lists and --dedupe may yet drop a repeated key, so the keys are compared after those.
        source = chained(name, parts, unique=not all(part.seekable for part in parts))
        check_splits_apart(source)
        fields = choice.fields or tuple(spec.field for spec in sources if spec.field) or None
        if reading.exclude and source.schema is not None and source.schema.keys() & reading.exclude:
            fields = tuple(field for field in fields or source.schema if field not in reading.exclude)
        check_fields(source, [field for field in fields or () if field != "cut"])
        for field in reading.include:
            if source.schema is not None and field not in source.schema and not is_in_cuts(source, field):
                raise UsageError(f"{source.name} has no field {field}; drop its --field, or check the name")
        if left_out := [*source.left_out, *(() if sink.keeps_side_tables else source.side_tables())]:
            log.warn(f"Left out: {', '.join(left_out)}.")
        source = _chosen(source, choice, list(zip(sources, parts, strict=True)), sink)
        check_files(source, fields)
    except BaseException:
        sink.abort(keep_work=writing.resume)
        raise
    plan = (
        [writing.codecs, fields, sorted(reading.exclude), [spec.given for spec in sources], target.source]
        if writing.resumable
        else None
    )
    expected = {*writing.codecs.by_field}
    # Tars list no fields ahead, and when they are read in parts, no one reader sees that a field is in none of them.
    if source.schema is None and source.seekable and sink.work_path:
        expected.update(fields or ())
    return convert(source, sink, fields, workers, plan, () if writing.resume else expected - _COMMON_NAMES)
