"""Carrying an exception from a worker process to its parent.

Pickle alone drops the traceback, and calls the class with `error.args`, which fails or changes the message for
most exceptions with an `__init__` of their own.
"""

from __future__ import annotations

from contextlib import suppress

from kaldi_shar.support.lazy import lazy_module

pickle, traceback = lazy_module("pickle"), lazy_module("traceback")


class WorkerTraceback(Exception):
    """The text of a traceback in another process."""


class Failure:
    """Holds an exception. After pickling, `error` has the same type and message, and the traceback as its cause.

    Attributes that do not pickle become their `repr`. A class that does not pickle becomes its nearest base that does.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[object, ...]:
        error = self.error
        text = "\n" + "".join(traceback.format_exception(error)).rstrip()
        with suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
            if type(copy) is type(error) and str(copy) == str(error):
                return _with_traceback, (error, text)
        kind = next(base for base in type(error).__mro__ if issubclass(base, BaseException) and _pickles(base))
        arguments = tuple(map(_portable, error.args)) if kind is type(error) else (f"{type(error).__name__}: {error}",)
        attributes = {name: _portable(value) for name, value in vars(error).items()}
        if isinstance(error, OSError) and error.errno is not None:  # These are not in `vars`.
            attributes |= {"errno": error.errno, "strerror": error.strerror}
            attributes |= {"filename": _portable(error.filename)} if error.filename else {}
        return _rebuild, (kind, arguments, attributes, text)


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def _portable(value: object) -> object:
    return value if _pickles(value) else repr(value)


def _rebuild(kind: type[Exception], arguments: tuple[object, ...], attributes: dict[str, object], text: str) -> Failure:
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    for name, value in attributes.items():
        object.__setattr__(error, name, value)
    return _with_traceback(error, text)


def _with_traceback(error: Exception, text: str) -> Failure:
    object.__setattr__(error, "__cause__", WorkerTraceback(text))
    return Failure(error)
