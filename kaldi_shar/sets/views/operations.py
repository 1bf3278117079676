"""What the operators and functions of an expression do with values. None stands for a value that an item lacks."""

from __future__ import annotations

import ast
import math
import operator
import re
import time
from collections.abc import Callable
from typing import Any, cast

from kaldi_shar.errors import DataError, UsageError

Operator = Callable[[Any, Any], Any]

_MOST_PATTERN_SIZE = 1_000_000  # With its repeats written out, as the regex library stores them.
_SEARCH_SECONDS, _SECONDS_PER_SEARCH = 1.0, 0.001
_NUMBERS = {int, float, bool}
_DECIMAL = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)")


def number_in(value: object) -> float | None:
    """A number, or the one that a text spells, since data directories and spreadsheets hold only text."""
    if type(value) is not str:
        return cast(float, value) if type(value) in _NUMBERS else None
    text = value.strip().lower()
    if len(text) > 100 or not _DECIMAL.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def operand(value: object) -> float | None:
    """A value where a number is needed. An empty cell has none."""
    number = number_in(value)
    if number is None and value is not None and value != "":
        raise DataError(f"{value!r:.60} is not a number; mend the value or the expression")
    return number


def equal(left: object, right: object) -> bool:
    if type(left) is type(right) or str not in (type(left), type(right)):
        return bool(left == right)
    text, other = (left, right) if type(left) is str else (right, left)
    if type(other) is bool and str(text).lower() == str(other).lower():
        return True
    return other is not None and bool(number_in(text) == other)


def _ordering(compare: Operator) -> Operator:
    def ordered(left: Any, right: Any) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return compare(left, right)
        first, second = number_in(left), number_in(right)
        if type(left) is type(right) is str and None in (first, second):
            return compare(left, right)
        first, second = operand(left), operand(right)
        return first is not None and second is not None and compare(first, second)

    return ordered


class Choices(list[object]):
    """A list of literals, which answers `in` at once however long it is."""

    def __init__(self, values: list[object]) -> None:
        super().__init__(values)
        self.texts = {value for value in values if type(value) is str}
        self.others = [value for value in values if type(value) is not str]


def _is_in(part: object, whole: object) -> bool:
    if type(whole) is type(part) is str:
        return part in whole
    if type(whole) is Choices and type(part) is str:
        return part in whole.texts or (bool(whole.others) and any(equal(part, other) for other in whole.others))
    if isinstance(whole, (list, dict)):
        return any(equal(part, other) for other in whole)
    raise DataError(f"{part!r:.60} cannot be looked for in {whole!r:.60}; `in` takes two texts, or a value and a list")


COMPARISONS: dict[type, Operator] = {
    ast.Eq: equal,
    ast.NotEq: lambda left, right: not equal(left, right),
    ast.Lt: _ordering(operator.lt),
    ast.LtE: _ordering(operator.le),
    ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge),
    ast.In: _is_in,
    ast.NotIn: lambda part, whole: not _is_in(part, whole),
}
NEGATIONS = (ast.NotEq, ast.NotIn)  # These hold for a missing value, and all other comparisons fail.
ARITHMETIC: dict[type, Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}


def calculate(operation: Operator, left: object, right: object) -> float | None:
    """Only with numbers, and only with those that a float can hold, so that no result can grow large."""
    if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        left, right = operand(left), operand(right)
        if left is None or right is None:
            return None
    try:
        result: float = operation(left, right)
        return result if abs(result) < 2**64 else float(result)
    except (ArithmeticError, ValueError):
        return None


def length(value: object) -> int | None:
    if value is None:
        return None
    return len(value if isinstance(value, (str, list, dict)) else str(value))


class Pattern:
    """Python's regular expressions, run by the regex library, which can stop a search that backtracks without end."""

    def __init__(self, pattern: str) -> None:
        import regex

        try:
            is_verbose = re.compile(pattern).flags & re.VERBOSE or re.search(r"\(\?[a-z]*x", pattern)
            counts = [int(count) + 1 for count in re.findall(r"\{([0-9]+)", pattern)]
            if is_verbose or len(pattern) * math.prod(counts) * 2 ** pattern.count(")+") > _MOST_PATTERN_SIZE:
                raise UsageError("the pattern has too many repeats, or the flag x; simplify it")
            self._search = regex.compile(pattern).search
        except (re.error, regex.error, ValueError, OverflowError, RecursionError) as error:
            raise UsageError(f"this is not a regular expression ({error}); correct it") from None
        self._reserve = _SEARCH_SECONDS

    def is_in(self, value: object) -> bool:
        """Each search has an allowance. What it takes beyond that comes from a reserve, which quick searches refill."""
        if value is None:
            return False
        text = str(value)
        allowance = _SECONDS_PER_SEARCH * (1 + len(text) / 100)
        try:
            found = self._search(text, None, None, False, False, allowance)
        except (TimeoutError, MemoryError):
            return self._is_in_slowly(text, allowance)
        if self._reserve < _SEARCH_SECONDS:
            self._reserve += allowance
        return found is not None

    def _is_in_slowly(self, text: str, allowance: float) -> bool:
        start = time.thread_time()
        try:
            found = self._search(text, timeout=max(self._reserve, 0) + allowance, concurrent=False)
        except (TimeoutError, MemoryError):
            raise UsageError("the pattern takes too long; avoid a repeat within a repeat, as in (a+)+") from None
        self._reserve -= time.thread_time() - start
        return found is not None


def error_rate(name: str) -> Operator:
    """The function for wer or cer."""
    from kaldi_shar.text import error_rates

    rate = error_rates.word_error_rate if name == "wer" else error_rates.character_error_rate
    return lambda first, second: None if first is None or second is None else rate(_words(first), _words(second))


def _words(value: object) -> str:
    """A transcript may be stored as a list of words, and a sheet may have made a number of one."""
    if isinstance(value, dict):
        raise DataError(f"{value!r:.60} is no transcript; name one of its members, as in json.text")
    return " ".join(map(_words, value)) if isinstance(value, list) else str(value)
