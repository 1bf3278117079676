"""The checks of shar-verify for an archive or a script."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from kaldi_shar.codecs.guess import UNKNOWN
from kaldi_shar.codecs.record import VALUE, Record
from kaldi_shar.codecs.script.loader import Loader, ScriptLine, script_lines
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.kaldi import ark
from kaldi_shar.sets.checking import Faults, Report, RunTasks
from kaldi_shar.specifier import Specifier
from kaldi_shar.streams.list_pin import ListPin
from kaldi_shar.streams.reader import open_input
from kaldi_shar.streams.spans import head, load

_LINES_PER_TASK = 500


def _check_records(records: Iterable[Record], deep: bool, faults: Faults) -> Report:
    keys = []
    for record in records:
        keys.append((record.key, record.origin))
        with faults.noting(record.place):
            if record.encoding != VALUE:
                record.data = load(record.data)
            if deep or (record.encoding == "kaldi" and head(record.data, 2) != b"\0B"):
                UNKNOWN.decode(record)
    return Report(len(keys), faults.found, keys)


def _check_lines(deep: bool, name: str, lines: list[ScriptLine]) -> Report:
    faults, loader = Faults(), Loader(UNKNOWN, sequential=True, script=ListPin(name))

    def records() -> Iterator[Record]:
        for number, key, rxfilename in lines:
            try:
                record = loader.record(key, rxfilename, name, number)
            except KaldiSharError as error:
                faults.add(error)
            else:
                yield record

    return _check_records(records(), deep, faults)


def verify_table(spec: Specifier, deep: bool, run: RunTasks) -> Iterator[Report]:
    faults = Faults()
    with open_input(spec.name) as reader:
        if spec.container == "ark":
            yield _check_records((record for _, record in ark.scan(reader, UNKNOWN, faults)), deep, faults)
            return
        lines = script_lines(reader, faults)
        batches = iter(lambda: list(islice(lines, _LINES_PER_TASK)), [])
        yield from run(partial(_check_lines, deep, reader.name), batches, None)
    yield Report(0, faults.found)
