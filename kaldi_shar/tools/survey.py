"""What parallel tar sources hold and how well they match, for tar-prepare."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from kaldi_shar.errors import DataError, KaldiSharError, UsageError
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.read import saved
from kaldi_shar.formats.tar.read.column import Column
from kaldi_shar.formats.tar.shards import Shard, find_shards
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.specifier import Location
from kaldi_shar.streams.files import File
from kaldi_shar.streams.spans import Span
from kaldi_shar.streams.spool import Spool
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.footer import Listing
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers, ordered_map
from kaldi_shar.support.progress import progress
from kaldi_shar.support.skips import Skips


class Survey(NamedTuple):
    source: Location
    shards: list[Shard]
    keys: KeyIndex
    fields: Counter[str]  # How many samples have each. The names have no prefix.
    scans: list[tuple[int, Span]]  # For each shard, its size and its spooled listing.


def _describe(shard: Shard) -> saved.Description:
    try:
        return saved.describe(shard.open())
    except KaldiSharError as error:
        raise error.at(shard.name) from None


def _spooled(members: Span, file: File) -> Listing | None:
    listing = None if archive.is_zipped(file) else footer.parse(members.read())
    return listing and listing._replace(crcs=None)


def scan(sources: Sequence[Location], split: str | None, pattern: str | None, jobs: int) -> list[Survey]:
    member_fn = naming.member_pattern(pattern) if pattern else None
    surveys = [
        Survey(source, find_shards(source.name, at > 0), KeyIndex(), Counter(), []) for at, source in enumerate(sources)
    ]
    for survey in surveys:
        if saved.is_saved_join(survey.source.name) or not all(shard.seekable for shard in survey.shards):
            raise UsageError(f"{survey.source.name} cannot be indexed; name tar files or folders of them")
    shards = [shard for survey in surveys for shard in survey.shards]
    owners = [survey for survey in surveys for _ in survey.shards]
    spool = Spool()
    with closing(ordered_map(_describe, shards, Workers(jobs))) as results:
        for survey, (size, members) in zip(owners, progress(results, len(shards), "shards"), strict=True):
            survey.scans.append((size, spool.add(members)))
    for survey in surveys:
        name = survey.source.name
        for shard, (_, spooled) in zip(survey.shards, survey.scans, strict=True):
            shard.saved = partial(_spooled, spooled)
        for sample in progress(Column(name, survey.shards, "", split, member_fn, Skips(False, name)).samples()):
            survey.keys.add(sample.key)
            survey.fields.update(sample.members.keys())
        if not survey.fields:
            raise DataError(f"{name} holds no samples; check the path, and the member pattern if there is one")
    return surveys


def member_names(survey: Survey) -> Iterator[Sequence[str]]:
    """The names of each shard's members, in stored order."""
    for _, spooled in survey.scans:
        listing = footer.parse(spooled.read())
        yield listing.names if listing else ()


def unmatched(survey: Survey, other: Survey) -> tuple[int, str]:
    """How many keys of one source the other lacks, and a few of them."""
    count, shown = 0, []
    for key in map(survey.keys.__getitem__, range(len(survey.keys))):
        if other.keys.get(key) is None:
            count += 1
            if count <= 3:
                shown.append(key)
    return count, log.examples(shown, count)


def clash(survey: Survey, earlier: Sequence[Survey]) -> tuple[str, Survey] | None:
    """A field's name that an earlier source also gives, and that source."""
    for other in earlier:
        names = {other.source.prefix + field for field in other.fields}
        for field in survey.fields:
            if survey.source.prefix + field in names:
                return survey.source.prefix + field, other
    return None


def save(path: str, surveys: Sequence[Survey], missing: str, split: str | None, pattern: str | None) -> None:
    join = saved.SavedJoin([(survey.source, survey.shards) for survey in surveys], missing, split, pattern)
    scans = (saved.Description(size, spooled.read()) for survey in surveys for size, spooled in survey.scans)
    saved.save(path, join, scans)
