"""kaldiio's readers. Wherever one takes the name of an ark or an scp, it also takes a specifier."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

from kaldi_shar.api.tables.objects import read_record
from kaldi_shar.api.tables.records import RecordReader
from kaldi_shar.codecs.record import Record, StoredRecord
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.formats.kaldi import ark
from kaldi_shar.kaldiio import mappings
from kaldi_shar.kaldiio.decoding import DETECTED
from kaldi_shar.kaldiio.names import FileOrName, binary_side, can_seek, check_endian, for_reading, name_of, open_reader
from kaldi_shar.specifier import is_specifier, parse_rspecifier
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import Reader
from kaldi_shar.support.closing import Closing
from kaldi_shar.support.skips import Skips

KeyedValues = Generator[tuple[str, Any], None, None]


def _specifier(file: FileOrName) -> str | None:
    name = name_of(file)
    return for_reading(name) if name and is_specifier(name) else None


def _record_reader(rspecifier: str) -> RecordReader:
    return RecordReader(rspecifier, DETECTED)


def _decoded(blocks: Iterable[Record | Run]) -> KeyedValues:
    for block in blocks:
        if isinstance(block, Run):
            yield from zip(block.names(), DETECTED.run_values(block), strict=True)
        else:
            yield block.key, DETECTED.value(block)


def _in_order(rspecifier: str) -> KeyedValues:
    with ReadHelper(rspecifier) as reader:
        yield from reader


@contextmanager
def _borrowed(stream: IO[bytes]) -> Iterator[Reader]:
    """A reader of the caller's file object. One that can seek is left where the reader stands."""
    start = stream.tell() if can_seek(stream) else None
    with open_reader(stream) as reader:
        try:
            yield reader
        finally:
            if start is not None and not stream.closed and reader.position < len(reader.buffer):
                stream.seek(start + reader.tell())


def _from_file_object(stream: IO[bytes]) -> KeyedValues:
    with _borrowed(stream) as reader:
        for _, block in ark.scan_blocks(reader, DETECTED, Skips(False, reader.name)):
            if not isinstance(block, Run):
                yield block.key, DETECTED.value(block)
                continue
            for count, pair in enumerate(zip(block.names(), DETECTED.run_values(block), strict=True), 1):
                try:
                    yield pair
                except GeneratorExit:  # The caller has stopped, and may go on from the next record.
                    _unread(reader, block, len(block.keys) - count)
                    raise


def _unread(reader: Reader, run: Run, count: int) -> None:
    """Put the reader back before the last `count` records of the run that it has just taken."""
    if run.data is reader.buffer:
        reader.position = run.ends[-count - 1]
    else:  # The run was made from lines of text.
        for _ in range(count):
            reader.position = reader.buffer.rfind(b"\n", 0, reader.position - 1) + 1


def _from_script(reader: Reader, separator: str | None) -> KeyedValues:
    loader = Loader(DETECTED, sequential=True, script=ListPin(reader.name))
    for number, key, target in mappings.script_entries(reader, separator):
        yield key, DETECTED.value(loader.record(key, target, reader.name, number))


def load_ark(fname: FileOrName, endian: str = "<") -> KeyedValues:
    """Yields `(key, value)` from an archive, given by name or as a file object."""
    check_endian(endian)
    name = name_of(fname)
    return _from_file_object(binary_side(fname)) if name is None else _in_order(_specifier(name) or f"ark:{name}")


def load_scp(
    fname: FileOrName,
    endian: str = "<",
    separator: str | None = None,
    segments: FileOrName | None = None,
    max_cache_fd: int = 0,
) -> Mapping[str, Any]:
    """A dict that loads a value when it is asked for. With `segments`, it holds the pieces of the recordings.

    `max_cache_fd` has no effect: a few files are always kept open, in a way that is safe across a fork.
    """
    check_endian(endian)
    table: Mapping[str, object]
    if rspecifier := _specifier(fname):
        table = mappings.open_by_key(rspecifier, audio=segments is not None)
    else:
        table = mappings.ScriptDict(fname, separator)
    return table if segments is None else mappings.Segments(table, segments, separator)


def load_wav_scp(
    fname: FileOrName, segments: FileOrName | None = None, separator: str | None = None
) -> Mapping[str, Any]:
    """As `load_scp`, except that shards give their audio where they also have features."""
    rspecifier = _specifier(fname)
    if rspecifier and segments is None:
        return mappings.open_by_key(rspecifier, audio=True)
    return load_scp(fname, separator=separator, segments=segments)


def load_scp_sequential(
    fname: FileOrName, endian: str = "<", separator: str | None = None, segments: FileOrName | None = None
) -> KeyedValues:
    """Yields `(key, value)` in the order of the script, or of `segments`."""
    check_endian(endian)
    name = name_of(fname)
    if segments is not None:
        yield from load_scp(fname, separator=separator, segments=segments).items()
    elif name is not None and separator is None:
        yield from _in_order(_specifier(name) or f"scp:{name}")
    else:
        with open_reader(fname) as reader:
            yield from _from_script(reader, separator)


def load_mat(ark_name: FileOrName, endian: str = "<", fd_dict: dict[str, object] | None = None) -> Any:
    """One matrix, vector or `(rate, samples)`, from a file, `FILE:offset`, a range or `COMMAND |`.

    `fd_dict` has no effect.
    """
    check_endian(endian)
    name = name_of(ark_name)
    if name is not None:
        return DETECTED.value(read_record(name, DETECTED))
    with _borrowed(binary_side(ark_name)) as reader:
        try:
            return DETECTED.value(StoredRecord("", *DETECTED.frame(reader), reader.name))
        except KaldiSharError as error:
            raise error.at(reader.name) from None


class ReadHelper(Closing):
    """Iterate for `(key, value)` from any rspecifier. The first argument has kaldiio's name for it."""

    def __init__(self, wspecifier: str, segments: FileOrName | None = None) -> None:
        rspecifier = for_reading(wspecifier)
        self.closed = False
        self._name = wspecifier
        self._reader: RecordReader | None = None
        spec = parse_rspecifier(rspecifier)
        if segments is not None:
            table = mappings.open_by_key(rspecifier, audio=True)
            self._pairs = mappings.Segments(table, segments).in_order(Skips(spec.permissive, wspecifier))
        else:
            self._reader = mappings.open_table(rspecifier, _record_reader)
            self._pairs = _decoded(self._reader.blocks())

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        if self.closed:
            raise UsageError(f"the reader of {self._name} is closed; open a new one")
        return self._pairs

    def close(self) -> None:
        self.closed = True
        self._pairs.close()
        if self._reader:
            self._reader.close()
