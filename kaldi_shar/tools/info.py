"""What a table or a set holds, from headers and manifests."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, cast

from kaldi_shar.codecs import jsontext
from kaldi_shar.codecs.guess import Guess, common_type, guess, of_value
from kaldi_shar.codecs.record import DEFERRED, VALUE, AudioInfo, Field, Record, StoredRecord
from kaldi_shar.errors import DataError, located
from kaldi_shar.model import manifests, slicing
from kaldi_shar.model.item import Item
from kaldi_shar.model.members import CUT_MEMBER
from kaldi_shar.model.side_tables import SEGMENT_START
from kaldi_shar.sets.named_values import Row, small_value
from kaldi_shar.sets.row_runs import RunReader, as_columns
from kaldi_shar.sets.source import Fault, Fields, SavedColumns, ValueList, good_items
from kaldi_shar.support.executor import Workers
from kaldi_shar.support.progress import progress
from kaldi_shar.tools.looking import FEW_VALUES, MOST_COLUMNS, aligned, looking_at, quantity_in, records_of, round_edges

_BINS, _BAR = 10, 40
_SHORT_TEXT, _LONGEST_NUMBER = 24, 1000
_DTYPES = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class _Payload(NamedTuple):
    """The form and the size in bytes of a stored value, without its data."""

    form: Guess
    size: int


class _Forms(NamedTuple):
    """The values of one field in some items: how many have each form, and their bytes."""

    counts: Counter[Guess]
    bytes: int


class _Run(NamedTuple):
    """What some intact items add to the totals."""

    size: int
    forms: dict[str, _Forms]
    rates: Counter[int]
    durations: list[float]
    speakers: set[str]
    values: dict[str, list[object]]  # Those to give ranges of.
    faults: Sequence[Fault] = ()


class _Field:
    """Running totals, whose size does not grow with the number of items."""

    def __init__(self) -> None:
        self.count = self.bytes = 0
        self.forms: set[tuple[str, str, str]] = set()
        self.lengths: Counter[int] = Counter()
        self.least: list[int] = []
        self.most: list[int] = []

    def add(self, forms: _Forms) -> None:
        self.count += forms.counts.total()
        self.bytes += forms.bytes
        for found, count in forms.counts.items():
            self.forms.add((found.type, found.encoding, found.dtype))
            shape = found.audio[1:] if found.audio else found.shape
            if len(shape) > len(self.most):
                self.least, self.most = list(shape), list(shape)
            elif len(shape) == len(self.most):
                self.least, self.most = list(map(min, self.least, shape)), list(map(max, self.most, shape))
            if found.shape:
                self.lengths[found.shape[0]] += count

    def summary(self, items: int) -> dict[str, object]:
        kind = common_type({form[0] for form in self.forms})
        shaped = kind not in ("int", "float", "text")
        return {
            "type": kind,
            "encodings": sorted({form[1] for form in self.forms}),
            "dtypes": sorted({_dtype_name(form[2]) for form in self.forms if form[2]}),
            "count": self.count,
            "coverage": self.count / items if items else 0.0,
            "bytes": self.bytes,
            "min_shape": self.least if shaped else [],
            "max_shape": self.most if shaped else [],
        }


class _Column:
    """The range of a small value: its least and greatest if all are numbers, and its values if they are few."""

    def __init__(self) -> None:
        self.count = 0
        self.least, self.most = math.inf, -math.inf
        self.is_numeric = True
        self.values: Counter[str] | None = Counter()

    def add(self, values: Sequence[object]) -> None:
        self.count += len(values)
        if self.is_numeric:
            self._add_numbers(values)
        for value in values:
            if self.values is None:
                break
            text = "" if isinstance(value, list | dict) else str(value)
            self.values[text] += 1
            if len(self.values) > FEW_VALUES or len(text) > _SHORT_TEXT or isinstance(value, list | dict):
                self.values = None

    def _add_numbers(self, values: Sequence[object]) -> None:
        if not set(map(type, values)) <= {int, float}:
            values = [quantity_in(value) for value in values if value != ""]
        self.is_numeric = None not in values
        if self.is_numeric:  # JSON has no NaN and no infinity.
            finite = [number for number in cast(Sequence[float], values) if -1e308 < number < 1e308]
            self.least, self.most = min([self.least, *finite]), max([self.most, *finite])

    def summary(self) -> dict[str, object] | None:
        if self.is_numeric and self.least <= self.most:
            return {"count": self.count, "min": self.least, "max": self.most}
        return {"count": self.count, "values": dict(self.values.most_common())} if self.values else None


class _Totals:
    """What is known of a set so far."""

    def __init__(self, declared: Iterable[str]) -> None:
        self.count, self.seconds = 0, 0.0
        self.fields = defaultdict(_Field, {field: _Field() for field in declared})
        self.columns: defaultdict[str, _Column] = defaultdict(_Column)
        self.speakers: set[str] = set()
        self.rates: Counter[int] = Counter()
        self.hundredths: Counter[int] = Counter()

    def add(self, run: _Run) -> None:
        self.count += run.size
        for field, forms in run.forms.items():
            self.fields[field].add(forms)
        self.rates += run.rates
        self.speakers |= run.speakers
        self.seconds += math.fsum(run.durations)
        self.hundredths.update([int(duration * 100 + 1e-6) for duration in run.durations])
        ranged: dict[str, ValueList] = {"duration": run.durations, **run.values}
        for name, values in ranged.items():
            if values and (name in self.columns or len(self.columns) < MOST_COLUMNS):
                self.columns[name].add(values)


def _present(column: Iterable[object]) -> list[object]:
    return [value for value in column if value is not None]


def _forms_of(column: ValueList) -> _Forms:
    """Its values are JSON or `_Payload`s. Only a list has a form that its type does not tell."""
    payloads = [one for one in column if type(one) is _Payload]
    values = [one for one in column if one is not None and type(one) is not _Payload]
    counts, examples = Counter(one.form for one in payloads), dict(zip(map(type, values), values, strict=True))
    for kind, count in Counter(map(type, values)).items():
        if kind is list:
            counts.update(of_value(one) for one in values if type(one) is list)
        else:
            counts[of_value(examples[kind])] += count
    text_size = len(jsontext.dumps(values)) - len(values) - 1 if values else 0  # Without brackets and commas.
    return _Forms(counts, sum(one.size for one in payloads) + text_size)


def _run_of(
    stored: Mapping[str, ValueList], listed: ValueList, speakers: ValueList, values: Mapping[str, ValueList]
) -> _Run:
    """From columns: what each field holds, the durations in the cuts, the lists of speakers, and the small values."""
    forms = {field: _forms_of(column) for field, column in stored.items()}
    audio = [
        [one.form.audio if type(one) is _Payload else None for one in stored[field]]
        for field in forms
        if any(form.audio for form in forms[field].counts)
    ]
    rates = Counter(rate for of_item in zip(*audio, strict=True) for rate in {one.rate for one in of_item if one})
    for column in audio:
        listed = [
            one and one.seconds if seconds is None else seconds for seconds, one in zip(listed, column, strict=True)
        ]
    ranged = {name: _present(column) for name, column in values.items() if name not in ("text", "duration")}
    every_speaker = set(chain.from_iterable(cast(Sequence[list[str]], speakers)))
    return _Run(len(listed), forms, rates, cast(list[float], _present(listed)), every_speaker, ranged)


def _run_of_columns(columns: SavedColumns) -> _Run:
    stored = {
        field: [_payload(one) if type(one) is StoredRecord else one for one in column]
        for field, column in columns.stored().items()
    }
    listed, speakers = columns.implied("listed_duration"), columns.implied("all_speakers")
    return _run_of(stored, listed, speakers, columns.small_values())


class _Facts(NamedTuple):
    """One item's part of the columns that `_run_of` takes."""

    stored: dict[str, object]
    listed: float | None
    speakers: list[str]
    values: dict[str, object]


def _facts(fields: Fields, whole: Row) -> _Facts:
    """A tar member that cannot be decoded is left out, and is no fault here. shar-verify reports it."""
    stored = _described(item := whole.item, fields)
    readable = {field: one for field, one in item.fields.items() if not one.member or _is_readable(field, one)}
    row = Row(item._replace(fields=readable))
    wanted = {*item.fields, *fields} if fields else None
    values = {
        name: _stand_in(value) for name, value in row.values() if wanted is None or name.partition(".")[0] in wanted
    }
    return _Facts(stored, row.listed_duration(), row.speakers(), values)


def _run_of_items(outcomes: list[_Facts | Fault]) -> _Run:
    facts = [one for one in outcomes if not isinstance(one, Fault)]
    stored, values = as_columns([one.stored for one in facts]), as_columns([one.values for one in facts], MOST_COLUMNS)
    run = _run_of(stored, [one.listed for one in facts], [one.speakers for one in facts], values)
    return run._replace(faults=[one for one in outcomes if isinstance(one, Fault)])


def _is_readable(field: str, member: Field) -> bool:
    try:
        small_value(field, member)
    except DataError:
        return False
    return "." not in field and member.member != CUT_MEMBER


def _segment_info(item: Item, field: str) -> AudioInfo | None:
    """What the headers tell of audio that is still to be cut out of a longer recording."""
    record, manifest, cut = item.fields[field], item.manifest(field), item.cut
    if record.encoding != DEFERRED or not cut or not manifest or manifests.type_of(manifest) != "recording":
        return None
    whole, span = manifests.audio_info(manifest), slicing.sample_span(cut, field, manifest)
    samples = len(range(whole.samples)[span.start : span.stop])
    if samples == whole.samples and manifests.entry(cut, SEGMENT_START) is None:
        return None
    return AudioInfo(whole.rate, len(slicing.channels_used(cut, field, manifest)), samples)


def _described(item: Item, fields: Fields) -> dict[str, object]:
    """Each field as a `_Payload`. A segment has no file of its own, and counts as 16-bit samples."""
    described: dict[str, object] = {}
    with located(item.place):
        for field in item.fields:
            if info := _segment_info(item, field):
                described[field] = _Payload(Guess("audio", "range", audio=info), 2 * info.channels * info.samples)
    if described:
        item = item._replace(fields={field: record for field, record in item.fields.items() if field not in described})
    records = records_of(item, fields, whole=True)
    return described | {field: _payload(one) for field, one in records.items()}


def _stand_in(value: object) -> object:
    """As much of a value as its range needs, since a whole run of them is held."""
    return [] if isinstance(value, list | dict) else value[:_LONGEST_NUMBER] if isinstance(value, str) else value


def _payload(record: Record) -> _Payload:
    if record.is_json:
        return _Payload(guess(record), len(jsontext.dumps(record.data)))
    return _Payload(guess(record), record.size() if record.encoding == VALUE else len(record.data))


def _dtype_name(dtype: str) -> str:
    return f"{_DTYPES[dtype[1]]}{8 * int(dtype[2:])}" if dtype[1] in _DTYPES else {"|b1": "bool"}.get(dtype, dtype)


def describe(name: str) -> dict[str, object]:
    """The facts as plain JSON values. `name` is an rspecifier, a folder or a file."""
    with looking_at(name) as (spec, source, chosen):
        totals = _Totals(field for field in source.schema or () if source.shard_count and spec.field in (None, field))
        reader = RunReader(partial(_facts, chosen), _run_of_items, None if chosen else _run_of_columns, checked=False)
        with closing(reader.read(source, chosen, Workers())) as runs:
            for run in progress(runs, source.estimate, weight=attrgetter("size")):
                totals.add(run)
                for fault in run.faults:
                    source.skips.add(fault)
    fields = {field: found.summary(totals.count) for field, found in totals.fields.items()}
    lengths = next((totals.fields[field].lengths for field in fields if fields[field]["max_shape"]), Counter())
    return {
        "source": spec.source,
        "container": spec.container,
        "count": totals.count,
        "shards": source.shard_count,
        "hours": totals.seconds / 3600 if totals.hundredths else None,
        "speakers": len(totals.speakers) or None,
        "sampling_rates": {str(rate): totals.rates[rate] for rate in sorted(totals.rates)},
        "fields": fields,
        "columns": {column: summary for column, found in totals.columns.items() if (summary := found.summary())},
        "histogram": _histogram(totals.hundredths, "seconds", 100) or _histogram(lengths, "frames", 1),
    }


def keys(name: str) -> Iterator[str]:
    """With `field=`, those that have a value. No payload is opened where the format can do without."""
    with looking_at(name) as (_, source, chosen):
        fields = chosen or (None if source.skips.permissive and not source.shard_count else ())
        for item in good_items(source.read(None, fields), source.skips):
            if not chosen or records_of(item, chosen, whole=True):
                yield item.key


def _histogram(counts: Counter[int], unit: str, per_unit: int) -> dict[str, object] | None:
    if not counts:
        return None
    edges = list(steps := round_edges(min(counts), max(counts), _BINS))
    bins = [0] * (len(edges) - 1)
    for value, count in counts.items():
        bins[(value - steps.start) // steps.step] += count
    return {"unit": unit, "edges": [edge / per_unit for edge in edges] if per_unit > 1 else edges, "counts": bins}


def as_text(info: dict[str, Any]) -> str:
    lines = [*aligned(list(_overview(info)), "<<")]
    if info["fields"]:
        rows = [["field", "type", "encoding", "shape", "items", "coverage", "size"]]
        rows += [_field_row(name, field) for name, field in info["fields"].items()]
        lines += ["", *aligned(rows, "<<<<>>>")]
    if info["columns"]:
        rows = [[name, f"{column['count']:,}", _range_text(column)] for name, column in info["columns"].items()]
        lines += ["", *aligned([["column", "items", "range"], *rows], "<><")]
    if histogram := info["histogram"]:
        edges, counts = histogram["edges"], histogram["counts"]
        rows = [[histogram["unit"], "items", ""]]
        for low, high, count in zip(edges, edges[1:], counts, strict=False):
            rows.append([f"{low:.10g} to {high:.10g}", f"{count:,}", "#" * math.ceil(_BAR * count / max(counts))])
        lines += ["", *aligned(rows, ">><")]
    return "".join(f"{line}\n" for line in lines)


def _range_text(column: dict[str, Any]) -> str:
    if "values" in column:
        return ", ".join(f"{value or repr(value)} ({count:,})" for value, count in column["values"].items())
    return " to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in (column["min"], column["max"]))


def _overview(info: dict[str, Any]) -> Iterator[list[str]]:
    yield ["source", info["source"]]
    yield ["items", f"{info['count']:,}"]
    if info["shards"] is not None:
        yield ["shards", f"{info['shards']:,}"]
    if (hours := info["hours"]) is not None:
        minutes, seconds = divmod(round(hours * 3600), 60)
        yield ["hours", f"{hours:,.3f} ({minutes // 60}:{minutes % 60:02}:{seconds:02})"]
    if info["speakers"]:
        yield ["speakers", f"{info['speakers']:,}"]
    if rates := info["sampling_rates"]:
        yield ["sampling rates", ", ".join(f"{rate} Hz ({count:,})" for rate, count in rates.items())]


def _field_row(name: str, field: dict[str, Any]) -> list[str]:
    spans = zip(field["min_shape"], field["max_shape"], strict=True)
    shape = " x ".join(str(low) if low == high else f"{low}..{high}" for low, high in spans)
    encoding = ", ".join(field["encodings"] + field["dtypes"])
    percent = math.floor(field["coverage"] * 1000 + 1e-9) / 10  # Down, so that 100% means all.
    return [name, field["type"], encoding, shape, f"{field['count']:,}", f"{percent:g}%", _size(field["bytes"])]


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{count} B"
