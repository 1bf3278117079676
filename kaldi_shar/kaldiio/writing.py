"""kaldiio's writers. Wherever one takes the name of an ark, it also takes a specifier."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from kaldi_shar.api.tables.records import RecordWriter
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import Encoded, Form, place
from kaldi_shar.errors import KaldiSharError, UsageError, located
from kaldi_shar.kaldiio.encoding import Style, encode, for_shards
from kaldi_shar.kaldiio.names import (
    FileOrName,
    binary_side,
    can_seek,
    check_endian,
    for_writing,
    is_text,
    name_of,
    open_like_kaldi,
)
from kaldi_shar.sets.key_rules import check_key
from kaldi_shar.specifier import Specifier, is_specifier
from kaldi_shar.streams import lines
from kaldi_shar.streams.output import open_output
from kaldi_shar.support import settings
from kaldi_shar.support.closing import Kept, Publishing, Writer, keep_unclosed


class _Entries(Kind[object]):
    """The values of an archive, with kaldiio's bytes."""

    def __init__(self, style: Style) -> None:
        self._style = style

    def check(self, value: object) -> object:
        return value

    def encode(self, key: str, value: object, form: Form) -> Encoded:
        return Encoded(key, "kaldi", encode(key, value, self._style))


class _Table(Publishing):
    """An ark, or a field of another container, whose type the first value decides."""

    def __init__(self, spec: Specifier, style: Style) -> None:
        if spec.container == "scp":
            raise UsageError(f"{spec.source}: an scp cannot be written alone; write ark,scp:ARK,SCP")
        self._spec, self._style = spec, style
        self._writer: RecordWriter | None = None
        if spec.container == "ark":
            self._writer = RecordWriter(
                spec, _Entries(style._replace(text=style.text or spec.text, digits=spec.digits))
            )

    def _open(self, kind: Kind[object]) -> RecordWriter:
        self._writer = self._writer or RecordWriter(self._spec, kind, self._style.method or 0)
        return self._writer

    def prepare(self, key: str, value: object) -> Callable[[], None]:
        """The step that writes a value. An error here leaves the table as it was."""
        kind: Kind[object] = MATRIX
        if self._spec.container != "ark":
            with located(place(self._spec.source, str(key))):
                kind, value = for_shards(value, self._style)
        writer = self._open(kind)
        return partial(writer.put, writer.prepare_value(key, value))

    def close(self) -> None:
        self._open(MATRIX).close()

    def keep(self) -> Kept | None:
        return self._writer.keep() if self._writer else None

    def abort(self) -> None:
        if self._writer:
            self._writer.abort()


def _uncaught_exception() -> object:
    """The exception that is ending the program, if any. At a prompt, an uncaught exception ends nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _publish_unclosed(earlier_exception: object, name: str, table: Publishing) -> None:
    """kaldiio writes in place, so its programs often leave a writer unclosed. Only a crashed one is not trusted."""
    if _uncaught_exception() in (earlier_exception, None):
        table.close()
    else:
        keep_unclosed(name, table)


class WriteHelper(Writer):
    """`writer(key, value)` or `writer[key] = value`, to any wspecifier. Files appear when it is closed or dropped."""

    def __init__(
        self, wspecifier: str, compression_method: int | None = None, write_function: str | None = None
    ) -> None:
        style = Style(method=compression_method, function=write_function).checked()
        self._table = _Table(for_writing(wspecifier), style)
        super().__init__(wspecifier, self._table, partial(_publish_unclosed, _uncaught_exception()))

    def __call__(self, key: str, array: object) -> None:
        self._check_open()
        self._attempt(self._table.prepare(key, array))

    __setitem__ = __call__

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive


def save_ark(
    ark: FileOrName,
    array_dict: Mapping[str, object],
    scp: FileOrName | None = None,
    append: bool = False,
    text: bool = False,
    endian: str = "<",
    compression_method: int | None = None,
    write_function: str | None = None,
    write_kwargs: dict[str, object] | None = None,
) -> None:
    """Write a dict as an archive, and its `scp` if one is given. Each is a name or a file object.

    `write_kwargs` go to `soundfile.write`.
    """
    check_endian(endian)
    style = Style(text, compression_method, write_function, write_kwargs).checked()
    name, script = name_of(ark), None if scp is None else name_of(scp)
    if name is not None and is_specifier(name):
        if append or scp is not None:
            raise UsageError(f"{name} is a specifier, so it takes no append= or scp=; use its own options")
        spec = for_writing(name)
    elif name is None and script is None:
        _save_to_files(binary_side(ark), array_dict, scp, style)
        return
    elif name is None or append or (scp is not None and script is None):
        with _opened(ark, append) as archive, _opened(scp, append) as listing:
            _save_to_files(binary_side(archive), array_dict, listing, style)
        return
    else:
        spec = Specifier(name, "ark", name, script)
    with _Table(spec, style) as table:
        for key, value in array_dict.items():
            table.prepare(key, value)()


def _opened(file: FileOrName | None, append: bool) -> Any:
    """A context that closes only what it has opened."""
    if file is None or name_of(file) is None:
        return nullcontext(file)
    return open_like_kaldi(file, "ab" if append else "wb")


def _save_to_files(archive: Any, values: Mapping[str, object], script: Any, style: Style) -> None:
    path = getattr(archive, "name", None)
    if script is not None and not (path and not isinstance(path, int) and can_seek(archive)):
        raise UsageError("an scp cannot point into a stream or a file without a name; write the archive to a file")
    name = str(path or f"a {type(archive).__name__}")
    longest_key = settings.limit("KEY")
    for key, value in values.items():
        try:
            check_key(key, longest_key)
            parts = encode(key, value, style)
        except KaldiSharError as error:
            raise error.at(place(name, str(key))) from None
        archive.write(lines.key_bytes(key) + b" ")
        line = None if script is None else f"{key} {name}:{archive.tell()}\n"
        for part in parts:
            archive.write(part)
        if line:
            script.write(line if is_text(script) else lines.key_bytes(line))


def save_mat(fname: FileOrName, array: object, endian: str = "<", compression_method: int | None = None) -> int:
    """Write one matrix, vector or `(rate, samples)` with no key. The result is the number of bytes."""
    check_endian(endian)
    name = name_of(fname)
    parts = encode(name or "", array, Style(method=compression_method).checked())
    # A new file has no old data to protect, and a rename would double the cost of a small one.
    with nullcontext(binary_side(fname)) if name is None else open_output(name, not os.path.lexists(name)) as output:
        for part in parts:
            output.write(part)
    return sum(map(len, parts))
