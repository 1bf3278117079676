"""Checking tars."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kaldi_shar.codecs.decoding import Decoder
from kaldi_shar.errors import DataError
from kaldi_shar.formats.tar import naming
from kaldi_shar.formats.tar.read.join import open_columns
from kaldi_shar.formats.tar.shards import Shard
from kaldi_shar.sets.checking import Faults, Report, RunTasks
from kaldi_shar.specifier import Specifier, split_locations
from kaldi_shar.streams.files import File
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.tar import archive, footer
from kaldi_shar.streams.tar.headers import BLOCK, END_MARKER


def _has_traces_of_footer(file: File) -> bool:
    listing = archive.listing_of(file)
    end = listing.offsets[-1] + listing.sizes[-1] if listing.names else 0
    start = file.read(end + -end % BLOCK + len(END_MARKER), len(footer.MAGIC))
    return footer.MAGIC in (start, file.read(max(0, file.size - len(footer.MAGIC)), len(footer.MAGIC)))


def check_headers(file: File, faults: Faults) -> None:
    """Check that the footer, by which we read a tar, agrees with the headers, by which other programs do."""
    with faults.noting(file.name):
        if archive.is_zipped(file) or not file.is_local:
            return
        listing = archive.footer_of(file)
        if listing is None and _has_traces_of_footer(file):
            raise DataError("its footer is damaged or stale, so payloads cannot be checked; rewrite it with shar-copy")
        found = [(name, len(payload)) for name, payload in archive.scan(from_file(file))]
        if listing and found != list(zip(listing.names, listing.sizes, strict=True)):
            raise DataError("its headers and its footer disagree; rewrite it with shar-copy")


def _check_tar(deep: bool, split: str, shard: Shard) -> Report:
    faults, decode = Faults(), Decoder(deep)
    split_name, keys = naming.splitter("", split, None), {}
    with faults.noting(shard.name):
        reader = from_file(shard.open(sequential=True)) if shard.seekable else shard.reader()  # type: ignore[attr-defined]
        with reader:
            file = reader.file
            for name, payload in archive.members(reader):
                key, label = split_name(name) or (name, naming.Label("", "", "bytes"))
                keys[key] = shard.name
                with faults.noting():
                    decode(label.member, label.record(key, payload, shard.name))
        if file and not faults.found:
            check_headers(file, faults)
    return Report(len(keys), faults.found)


def verify_tars(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    faults = Faults()
    for join in split_locations(spec.name):
        for at, column in enumerate(open_columns(join, spec, faults)[0]):
            check = partial(_check_tar, deep, spec.split)
            if column.seekable:  # A saved join's check of a shard stays here, as it does not pickle.
                shards = [Shard(shard.name, shard.pin) for shard in column.shards]
                reports = run(check, shards, len(shards))
            else:
                reports = map(check, column.shards)
            damaged = False
            for report in reports:
                damaged = damaged or bool(report.faults)
                yield report if at == 0 else report._replace(items=0)
            if column.seekable and not damaged:
                with faults.noting():
                    for _ in column.samples():  # This finds keys that return in a later shard.
                        pass
    yield Report(0, faults.found)
