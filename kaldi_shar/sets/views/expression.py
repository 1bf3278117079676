"""The language of `where=`. Python's parser reads it, and each node that is allowed becomes a small function.

Nothing is given to `eval`. None stands for a value that an item lacks.
"""

from __future__ import annotations

import ast
import math
import operator
import re
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

from kaldi_shar.errors import DataError, UsageError

Term = Callable[[Any], object]  # From a row to a value.
_Operator = Callable[[Any, Any], Any]

_MOST_CHARACTERS, _MOST_DEPTH = 10_000, 100
_MOST_PATTERN_SIZE = 1_000_000  # With its repeats written out, as the regex library stores them.
_SEARCH_SECONDS, _SECONDS_PER_SEARCH = 1.0, 0.001
_NUMBERS = {int, float, bool}
_DECIMAL = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)")
_ALLOWED = "names, literals, comparisons, and, or, not, in, arithmetic, len() and matches()"


def number_in(value: object) -> float | None:
    """A number, or the one that a text spells, since data directories and spreadsheets hold only text."""
    if type(value) is not str:
        return cast(float, value) if type(value) in _NUMBERS else None
    text = value.strip().lower()
    if len(text) > 100 or not _DECIMAL.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _operand(value: object) -> float | None:
    """A value where a number is needed. An empty cell has none."""
    number = number_in(value)
    if number is None and value is not None and value != "":
        raise DataError(f"{value!r:.60} is not a number; mend the value or the expression")
    return number


def _equal(left: object, right: object) -> bool:
    if type(left) is type(right) or str not in (type(left), type(right)):
        return bool(left == right)
    text, other = (left, right) if type(left) is str else (right, left)
    if type(other) is bool and str(text).lower() == str(other).lower():
        return True
    return other is not None and bool(number_in(text) == other)


def _ordering(compare: _Operator) -> _Operator:
    def ordered(left: Any, right: Any) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return compare(left, right)
        first, second = number_in(left), number_in(right)
        if type(left) is type(right) is str and None in (first, second):
            return compare(left, right)
        first, second = _operand(left), _operand(right)
        return first is not None and second is not None and compare(first, second)

    return ordered


class _Choices(list[object]):
    """A list of literals, which answers `in` at once however long it is."""

    def __init__(self, values: list[object]) -> None:
        super().__init__(values)
        self.texts = {value for value in values if type(value) is str}
        self.others = [value for value in values if type(value) is not str]


def _is_in(part: object, whole: object) -> bool:
    if type(whole) is _Choices and type(part) is str:
        return part in whole.texts or any(_equal(part, other) for other in whole.others)
    if isinstance(whole, list | dict):
        return any(_equal(part, other) for other in whole)
    if type(whole) is type(part) is str:
        return part in whole
    raise DataError(f"{part!r:.60} cannot be looked for in {whole!r:.60}; `in` takes two texts, or a value and a list")


_COMPARISONS: dict[type, _Operator] = {
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: _ordering(operator.lt),
    ast.LtE: _ordering(operator.le),
    ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge),
    ast.In: _is_in,
    ast.NotIn: lambda part, whole: not _is_in(part, whole),
}
_NEGATIONS = (ast.NotEq, ast.NotIn)  # These hold for a missing value, and all other comparisons fail.
_ARITHMETIC: dict[type, _Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}


def _calculate(operation: _Operator, left: object, right: object) -> float | None:
    """Only with numbers, and only with those that a float can hold, so that no result can grow large."""
    left, right = _operand(left), _operand(right)
    if left is None or right is None:
        return None
    try:
        result: float = operation(left, right)
        return result if abs(result) < 2**64 else float(result)
    except (ArithmeticError, ValueError):
        return None


def _length(value: object) -> int | None:
    if value is None:
        return None
    return len(value if isinstance(value, str | list | dict) else str(value))


class _Pattern:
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
        self._seconds_left = _SEARCH_SECONDS

    def is_in(self, value: object) -> bool:
        """Each search adds to the time that is allowed, so that a pattern cannot be slow on every item either."""
        if value is None:
            return False
        text, start = str(value), time.thread_time()
        allowed = min(self._seconds_left, _SEARCH_SECONDS) + _SECONDS_PER_SEARCH * (1 + len(text) / 100)
        try:
            found = self._search(text, timeout=max(allowed, _SECONDS_PER_SEARCH), concurrent=False)
        except (TimeoutError, MemoryError):
            raise UsageError("the pattern takes too long; avoid a repeat within a repeat, as in (a+)+") from None
        self._seconds_left = allowed - (time.thread_time() - start)
        return found is not None


class Expression:
    """`test(row)` tells whether it holds. `getter(name)` gives the function from a row to the value of a name.

    `has(row, name)` tells whether a row has anything of that name, which may also be audio or an array.

    Attributes:
        names: Those whose values it uses.
        tested: Those of which it only asks whether they are None.
    """

    def __init__(self, text: str, getter: Callable[[str], Term], has: Callable[[Any, str], bool]) -> None:
        self.text, self._getter, self._has = text, getter, has
        self.names: list[str] = []
        self.tested: list[str] = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About '\d' in a pattern, which means what its writer wants.
                self.test = self._term(_parse(text))
        except UsageError as error:
            raise error.at(f"where={text:.200}") from None

    def __reduce__(self) -> tuple[object, ...]:
        return Expression, (self.text, self._getter, self._has)

    def compared_with(self, name: str) -> Iterator[str]:
        """The texts that a value is held against whole, as in `name != 'a'` and `name in ['a', 'b']`."""
        for node in ast.walk(_parse(self.text)):
            if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and node.left.id == name:
                parts = (part for side in node.comparators for part in ast.walk(side))
                yield from (one.value for one in parts if isinstance(one, ast.Constant) and isinstance(one.value, str))

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name() | ast.Attribute():
                self.names.append(_name(node))
                return self._getter(self.names[-1])
            case ast.Compare():
                return self._comparison(node)
            case ast.BoolOp(operation, values):
                return _joined([self._term(value) for value in values], isinstance(operation, ast.Or))
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._term(operand)
                return lambda row: not inner(row)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self._arithmetic(ast.Constant(-1 if isinstance(sign, ast.USub) else 1), operator.mul, operand)
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                return self._arithmetic(left, _ARITHMETIC[type(operation)], right)
            case ast.Call():
                return self._call(node)
        value = _literal(node)
        return lambda row: value

    def _arithmetic(self, left: ast.expr, operation: _Operator, right: ast.expr) -> Term:
        for node in (left, right):
            if isinstance(node, ast.List | ast.Tuple | ast.Set) or isinstance(getattr(node, "value", 0), str):
                raise UsageError("arithmetic takes numbers, and neither text nor lists")
        first, second = self._term(left), self._term(right)
        return lambda row: _calculate(operation, first(row), second(row))

    def _comparison(self, node: ast.Compare) -> Term:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operation], [ast.Constant(None)]):
                is_there, wanted = self._presence(left), isinstance(operation, ast.IsNot)
                return lambda row: is_there(row) == wanted
        first = self._term(node.left)
        if any(type(operation) not in _COMPARISONS for operation in node.ops):
            raise UsageError("`is` serves only for NAME is None and NAME is not None; compare with ==")
        if quick := self._between_numbers(node):
            return quick
        pairs = zip(node.ops, node.comparators, strict=True)
        steps = [(_COMPARISONS[type(one)], self._term(other), type(one) in _NEGATIONS) for one, other in pairs]

        def holds(row: object) -> bool:
            left = first(row)
            for compare, term, holds_if_missing in steps:
                right = term(row)
                if not (holds_if_missing if left is None or right is None else compare(left, right)):
                    return False
                left = right
            return True

        return holds

    def _presence(self, node: ast.expr) -> Term:
        if isinstance(node, ast.Name):
            self.tested.append(name := node.id)
            return lambda row: self._has(row, name)
        term = self._term(node)
        return lambda row: term(row) is not None

    def _between_numbers(self, node: ast.Compare) -> Term | None:
        """The commonest filter, as in 1 < duration < 30, in fewer steps."""
        match node:
            case ast.Compare(
                ast.Constant(int() | float()) as start,
                [ast.Lt() | ast.LtE() as first, ast.Lt() | ast.LtE() as second],
                [middle, ast.Constant(int() | float()) as end],
            ):
                low, high, term = cast(float, _literal(start)), cast(float, _literal(end)), self._term(middle)
                above, below = (operator.lt if isinstance(one, ast.Lt) else operator.le for one in (first, second))
            case _:
                return None

        def holds(row: object) -> bool:
            found = term(row)
            value = found if type(found) is float else _operand(found)
            return value is not None and above(low, value) and below(value, high)

        return holds

    def _call(self, node: ast.Call) -> Term:
        match node:
            case ast.Call(ast.Name("len"), [argument], []):
                measured = self._term(argument)
                return lambda row: _length(measured(row))
            case ast.Call(ast.Name("matches"), [argument, ast.Constant(str(text))], []):
                searched, pattern = self._term(argument), _Pattern(text)
                return lambda row: pattern.is_in(searched(row))
        raise UsageError("the only calls are len(NAME) and matches(NAME, 'regex')")


def _parse(text: str) -> ast.expr:
    if len(text) > _MOST_CHARACTERS:
        raise UsageError(f"it has over {_MOST_CHARACTERS:,} characters; for a long list of keys, use keys=FILE")
    too_deep = UsageError(f"it is nested over {_MOST_DEPTH} deep; simplify it")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        advice = "write it as in Python, with ==, and, or, and quotes around text"
        reason = getattr(error, "msg", error)
        raise UsageError(f"this is not an expression ({reason}); {advice}, and in a specifier \\, and \\:") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(_MOST_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    if not any(isinstance(node, ast.Name) for node in ast.walk(tree)):
        raise UsageError("it names no value, so it is the same for all items; check its quotes")
    if isinstance(tree, ast.Tuple):
        raise UsageError("a comma does not join conditions; write and")
    return tree


def _name(node: ast.expr) -> str:
    """A dot reaches into a JSON object, and never into a Python one."""
    if isinstance(node, ast.Name):
        return node.id
    if not isinstance(node, ast.Attribute) or node.attr.startswith("__"):
        raise UsageError("a dot reaches only into JSON, as in json.NAME")
    return f"{_name(node.value)}.{node.attr}"


def _literal(node: ast.expr) -> object:
    match node:
        case ast.Constant(None):
            raise UsageError("None is no value to compare with; write NAME is None, or NAME is not None")
        case ast.Constant(str() | float() as value):
            return value
        case ast.Constant(int(number)) if number < 2**1000:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            return -cast(float, _literal(operand))
        case ast.List(members) | ast.Tuple(members) | ast.Set(members):
            return _Choices([_literal(member) for member in members])
    raise UsageError(f"it may have only {_ALLOWED}, and a list only literals; remove the {type(node).__name__}")


def _joined(terms: list[Term], is_or: bool) -> Term:
    """`or` or `and` of the terms. Joining halves keeps the calls shallow however many there are."""
    if len(terms) == 1:
        return terms[0]
    first, second = _joined(terms[: len(terms) // 2], is_or), _joined(terms[len(terms) // 2 :], is_or)
    if is_or:
        return lambda row: first(row) or second(row)
    return lambda row: first(row) and second(row)
