"""The function that shar-map runs: finding it, sending it to workers, and telling what it raised."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, reduce
from types import ModuleType
from typing import Any

from kaldi_shar.errors import KaldiSharError, UsageError, ValueTypeError
from kaldi_shar.sets.samples import generator_for
from kaldi_shar.sets.views.user_sources import sources_of

_PLAIN = (str, bytes, int, float, type(None))


class FunctionError(KaldiSharError, RuntimeError):
    """The user's code raised an exception. `trace` is its traceback, from the user's first frame on."""

    trace = ""


def failure(what: str, error: BaseException) -> FunctionError:
    """`what` names the code that raised `error`."""
    frames = error.__traceback__
    while frames and re.match(r"(kaldi_shar|importlib)\b", frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    told = f"{what} raised {traceback.format_exception_only(error)[-1].strip()}"
    result = FunctionError(str(error) if isinstance(error, KaldiSharError) and not frames else told)
    result.trace = "".join(traceback.format_exception(type(error), error, frames))
    result.__cause__ = error
    return result


class UserFunction:
    """A callable, or a class whose one instance in each process is called.

    `reference` is the MODULE:FUNCTION that it was loaded from, by which workers then find it. `file` is that module's.
    """

    def __init__(self, target: Callable[..., object], reference: str = "", file: str = "") -> None:
        if not callable(target):
            raise ValueTypeError(f"{reference or repr(target)} cannot be called; give a function or a class")
        self._target, self._reference, self._file = target, reference, file
        self._definition = _definition_of(target)
        self.name: str = self._definition.__name__

    def __reduce__(self) -> tuple[object, ...]:
        if self._reference:
            return load, (self._reference,)
        pickler = importlib.import_module("cloudpickle") if importlib.util.find_spec("cloudpickle") else pickle
        try:
            return _unpickled, (pickler.dumps(self._target),)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"{self.name} cannot be sent to the workers ({error}); define it at the top of a module, "
                "or use num_jobs=1"
            ) from None

    @cached_property
    def call(self) -> Callable[[Any], Any]:
        """What to call with a sample. A class is made here, on first use."""
        target = self._target
        if not inspect.isclass(target.func if isinstance(target, partial) else target):
            return _with_generator(target)
        try:
            instance = target()
        except (Exception, SystemExit) as error:
            raise failure(f"{self.name}()", error) from error
        if not callable(instance):
            raise ValueTypeError(f"a {self.name} cannot be called; give the class a __call__(self, sample)")
        return _with_generator(instance)

    @property
    def label(self) -> str:
        """A name for the function's work folder. It differs between functions, and survives edits to one."""
        definition = self._definition
        identity = [definition.__module__, definition.__qualname__]
        if self.name == "<lambda>":
            code = definition.__code__
            identity += [code.co_code, code.co_names, _plain(code.co_consts)]
        return f"{re.sub(r'[^A-Za-z0-9_]', '', self.name)[:40]}-{_digest(identity)[:8]}"

    @property
    def version(self) -> str:
        """Changes with the function's file, the user's modules that it imports, and plain values bound to it."""
        target, definition = self._target, self._definition
        arguments: list[object] = []
        bound: list[object] = []
        while isinstance(target, partial):
            arguments.append(_as_plain([target.args, target.keywords]))
            target = target.func
        instance = getattr(target, "__self__", target)
        if not (inspect.isclass(instance) or inspect.isfunction(instance)):
            bound += getattr(instance, "__dict__", {}).values()
        bound += getattr(definition, "__defaults__", None) or ()
        with suppress(ValueError):  # A cell may still be empty.
            bound += [cell.cell_contents for cell in getattr(definition, "__closure__", None) or ()]
        files = [self._file]
        with suppress(OSError, TypeError):
            files.append(inspect.getfile(definition))
        code = getattr(definition, "__code__", None)
        compiled = code and (code.co_code, code.co_names, _plain(code.co_consts))
        return _digest([sources_of(files), arguments, _plain(bound), compiled])


def _with_generator(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """A transform, which is a `fn(sample, rng)`, gets a generator that follows from the sample's key."""
    with suppress(ValueError, TypeError):  # Some built-in functions tell no signature.
        rng = inspect.signature(function).parameters.get("rng")
        if rng and rng.default is rng.empty:
            return lambda sample: function(sample, rng=generator_for(sample))
    return function


def _as_plain(value: object) -> object:
    """Lists and dicts, with None for each value in them whose repr may differ from run to run."""
    if isinstance(value, dict | list | tuple):
        return list(map(_as_plain, value.items() if isinstance(value, dict) else value))
    return value if isinstance(value, _PLAIN) else None


def _plain(values: Any) -> list[Any]:
    return [value for value in values if isinstance(value, _PLAIN)]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _definition_of(target: Any) -> Any:
    """The function or the class behind a partial, a decorator or an instance."""
    while isinstance(target, partial):
        target = target.func
    target = inspect.unwrap(target)
    return target if hasattr(target, "__qualname__") else type(target)


def _unpickled(data: bytes) -> UserFunction:
    return UserFunction(pickle.loads(data))


def _import_file(path: str) -> ModuleType:
    """Import a .py file under a name that hides no other module."""
    name = f"shar_map_{os.path.basename(path).removesuffix('.py')}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(spec.loader.get_data(path), path, "exec"), vars(module))  # Cached bytecode can miss a quick edit.
    return module


def load(reference: str) -> UserFunction:
    """MODULE:FUNCTION, where MODULE is a `.py` file or can be imported from the working directory."""
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    if not name or not (is_file or all(map(str.isidentifier, where.split(".")))):
        raise UsageError(f"'{reference}' is not MODULE:FUNCTION; write it as in label.py:transcribe")
    if is_file and not os.path.isfile(where):
        raise UsageError(f"{where} does not exist; check the path")
    folder = os.path.abspath(os.path.dirname(where))
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = _import_file(os.path.abspath(where)) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if not is_file and isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {where}; check the name, or give the path of a .py file") from None
        raise failure(f"importing {where}", error) from error
    try:
        target = reduce(getattr, name.split("."), module)
        return UserFunction(target, reference, getattr(module, "__file__", None) or "")  # type: ignore[arg-type]
    except AttributeError:
        own = [found for found, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UsageError(f"{where} has no {name}; it defines {', '.join(own) or 'no function'}") from None
