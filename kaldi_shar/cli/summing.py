"""The body of vector-sum and matrix-sum. Each has three modes, which the arguments choose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import Unsuccessful
from kaldi_shar.cli.loop import Loop, Skip, are_tables
from kaldi_shar.codecs import numbers
from kaldi_shar.codecs.arrays import Floats
from kaldi_shar.codecs.record import Record
from kaldi_shar.errors import DataError
from kaldi_shar.specifier import is_specifier
from kaldi_shar.support import log
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


BY_KEY, WHOLE_TABLE, FILES = "tables into a table", "one table into a file", "files into a file"


def mode_of(sources: Sequence[str], target: str) -> str:
    if len(sources) == 1 and is_specifier(sources[0]) and not is_specifier(target):
        return WHOLE_TABLE
    return BY_KEY if are_tables(*sources, target) else FILES


def _plural(kind: Floats) -> str:
    return "vectors" if kind.ndim == 1 else "matrices"


def _size(array: NDArray[np.floating]) -> str:
    return " x ".join(map(str, array.shape))


def _mismatch(array: NDArray[np.floating], total: NDArray[np.floating]) -> str:
    return f"its size is {_size(array)}, where the sum has {_size(total)}"


def _shown(wxfilename: str) -> str:
    return "standard output" if wxfilename == "-" else wxfilename


def sum_by_key(kind: Floats, sources: Sequence[str], target: str, scales: Sequence[float]) -> None:
    """Each key of the first table gets the scaled sum of the tables that have it in the same size."""
    found = missing = 0

    def add(record: Record) -> NDArray[np.floating]:
        nonlocal found, missing
        total = kind.decode(record) * np.float32(scales[0])
        for name, table, scale in zip(sources[1:], others, scales[1:], strict=True):
            if (term := table.find(record.key)) is None:
                loop.go_without(f"{name} lacks the key {record.key}", "the sum goes without a term")
                missing += 1
                continue
            found += 1
            array = kind.decode(term)
            if array.shape == total.shape:
                total += array * np.float32(scale)
            else:
                loop.go_without(f"{name}, key {record.key}: {_mismatch(array, total)}", "the sum goes without a term")
        return total

    with Loop() as loop:
        others = [loop.open(name, kind) for name in sources[1:]]
        loop.derive(loop.records(sources[0], kind), add, target, kind)
    log.info(
        f"Processed {loop.done} utterances: with a total of {loop.done + found} {_plural(kind)} "
        f"across {len(sources)} different systems"
    )
    log.info(f"Produced output for {loop.done} utterances; {missing} total missing {_plural(kind)}")
    if missing and 2 * missing >= loop.done:
        raise Unsuccessful(f"the {loop.done} sums were written, but lack {missing} terms; check the tables' keys")


def sum_table(kind: Floats, source: str, target: str, binary: bool, average: bool) -> None:
    total = None

    def add(record: Record) -> None:
        nonlocal total
        array = kind.decode(record)
        if not array.size:
            raise Skip("it is empty")
        if total is None:
            total = np.zeros(array.shape)
        if array.shape != total.shape:
            raise Skip(_mismatch(array, total))
        total += array

    with Loop() as loop:
        for _ in loop.each(loop.records(source, kind), add):
            pass
    if total is not None:
        objects.write_object(target, kind, numbers.narrowed(total / loop.done if average else total, "<f4"), binary)
    log.info(f"Summed {loop.done} {_plural(kind)}, {loop.skipped} with errors; wrote sum to {_shown(target)}")
    if loop.skipped >= loop.done:
        raise Unsuccessful("the sum was written, but it leaves out half of the items or more; check their sizes")


def sum_files(kind: Floats, sources: Sequence[str], target: str, binary: bool, average: bool) -> None:
    total = objects.read_object(sources[0], kind)
    for name in sources[1:]:
        array = objects.read_object(name, kind)
        if not total.size:
            total = array
        elif array.shape == total.shape:
            total = total + array
        elif array.size:
            raise DataError(f"{_mismatch(array, total)}; give files of one size").at(name)
    objects.write_object(target, kind, total / np.float32(len(sources)) if average else total, binary)
    log.info(f"Summed {len(sources)} {_plural(kind)}; wrote sum to {_shown(target)}")
