"""The language of `where=`. Python's parser reads it, and each node that is allowed becomes a small function.

Nothing is given to `eval`. None stands for a value that an item lacks.
"""

from __future__ import annotations

import ast
import keyword
import operator
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from kaldi_shar.errors import UsageError, located
from kaldi_shar.sets.views.operations import (
    ARITHMETIC,
    COMPARISONS,
    NEGATIONS,
    Choices,
    Operator,
    Pattern,
    calculate,
    error_rate,
    length,
)

Term = Callable[[Any], object]  # From a row to a value.

_MOST_CHARACTERS, _MOST_DEPTH = 10_000, 100
_ALLOWED = "names, literals, comparisons, and, or, not, in, arithmetic and calls"
_CALLS = "len(NAME), contains(NAME..., 'text'), matches(NAME, 'regex'), wer(A, B), cer(A, B) and field('any name')"
_FOR_ONE_TYPE: dict[type, Operator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def term_for(name: str) -> str:
    """How an expression names a value."""
    parts = name.split(".")
    is_plain = all(part.isidentifier() and not keyword.iskeyword(part) and not part.startswith("__") for part in parts)
    return name if is_plain and unicodedata.is_normalized("NFKC", name) else f"field({name!r})"


def is_call(text: str) -> bool:
    """Whether a text starts as one of the calls does. Any other name, however odd, may be that of a field."""
    name, bracket, _ = text.partition("(")
    return bool(bracket) and name in ("len", "contains", "matches", "wer", "cer", "field")


def sort_order(text: str, option: str) -> tuple[str, bool]:
    """An expression without a minus before all of it, and whether it had one. Text, too, then sorts downwards."""
    with located(f"{option}={text:.200}"):
        node = _parse(text)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return ast.unparse(node.operand), True
    return text, False


def negated(text: str) -> str:
    """The expression that sorts the other way."""
    return ast.unparse(ast.UnaryOp(ast.USub(), _parse(text)))


class Expression:
    """`value(row)` works it out.

    Args:
        getter: Gives the function from a row to the value of a name.
        has: Tells whether a row has anything of a name, which may also be audio or an array.
        option: Where the user wrote it, for messages.
        keep: Is given the text and the function of each error rate, and may return one that remembers the results.

    Attributes:
        names: Those whose values it uses.
        tested: Those of which it only asks whether they are None.
    """

    def __init__(
        self,
        text: str,
        getter: Callable[[str], Term],
        has: Callable[[Any, str], bool],
        option: str = "where",
        keep: Callable[[str, Term], Term] | None = None,
    ) -> None:
        self.text, self._getter, self._has, self._keep = text, getter, has, keep
        self.names: list[str] = []
        self.tested: list[str] = []
        with located(f"{option}={text:.200}"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About what a pattern may come to mean.
            self.value = self._term(_parse(text))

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
            case ast.Name() | ast.Attribute() | ast.Call(ast.Name("field"), [ast.Constant(str())], []):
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
            case ast.BinOp(left, operation, right) if type(operation) in ARITHMETIC:
                return self._arithmetic(left, ARITHMETIC[type(operation)], right)
            case ast.Call():
                return self._call(node)
        value = _literal(node)
        return lambda row: value

    def _arithmetic(self, left: ast.expr, operation: Operator, right: ast.expr) -> Term:
        for node in (left, right):
            if isinstance(node, ast.List | ast.Tuple | ast.Set) or isinstance(getattr(node, "value", 0), str):
                raise UsageError("arithmetic takes numbers, and neither text nor lists")
        first, second = self._term(left), self._term(right)
        return lambda row: calculate(operation, first(row), second(row))

    def _comparison(self, node: ast.Compare) -> Term:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operation], [ast.Constant(None)]):
                is_there, wanted = self._presence(left), isinstance(operation, ast.IsNot)
                return lambda row: is_there(row) == wanted
        first = self._term(node.left)
        if any(type(operation) not in COMPARISONS for operation in node.ops):
            raise UsageError("`is` serves only for NAME is None and NAME is not None; compare with ==")
        pairs = zip(node.ops, node.comparators, strict=True)
        steps = [(COMPARISONS[type(one)], self._term(other), type(one) in NEGATIONS) for one, other in pairs]

        def holds(row: object) -> bool:
            left = first(row)
            for compare, term, holds_if_missing in steps:
                right = term(row)
                if not (holds_if_missing if left is None or right is None else compare(left, right)):
                    return False
                left = right
            return True

        return _with_shortcut(node, [first, *(term for _, term, _ in steps)], holds)

    def _presence(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []) if "." not in name:
                self.tested.append(name)
                return lambda row: self._has(row, name)
        term = self._term(node)
        return lambda row: term(row) is not None

    def _call(self, node: ast.Call) -> Term:
        match node:
            case ast.Call(ast.Name("len"), [argument], []):
                measured = self._term(argument)
                return lambda row: length(measured(row))
            case ast.Call(ast.Name("matches"), [argument, ast.Constant(str(text))], []):
                searched, pattern = self._term(argument), Pattern(text)
                return lambda row: pattern.is_in(searched(row))
            case ast.Call(ast.Name("contains"), [*arguments, ast.Constant(str(text))], []) if arguments:
                return _containing([self._term(argument) for argument in arguments], text.casefold())
            case ast.Call(ast.Name("wer" | "cer" as name), [left, right], []):
                first, second, rate = self._term(left), self._term(right), error_rate(name)

                def term(row: object) -> object:
                    return rate(first(row), second(row))

                return self._keep(ast.unparse(node), term) if self._keep else term
        raise UsageError(f"the only calls are {_CALLS}")


class ColumnExpression:
    """An expression whose rows are places in columns of values. Threads cannot share one.

    Attributes:
        wanted: The columns that it needs, each as a name and whether only the presence of a value counts.
    """

    def __init__(self, text: str, option: str = "where", keep: Callable[[str, Term], Term] | None = None) -> None:
        self._columns: defaultdict[tuple[str, bool], list[object]] = defaultdict(list)
        self._expression = Expression(text, self._getter, self._has, option, keep)
        self.wanted = [*self._columns, *((name, True) for name in self._expression.tested)]

    def _getter(self, name: str) -> Term:
        return self._columns[name, False].__getitem__

    def _has(self, place: int, name: str) -> bool:
        return self._columns[name, True][place] is not None

    def values(self, column_of: Callable[[str, bool], Sequence[object]], places: Iterable[int]) -> Iterator[object]:
        for wanted in self.wanted:
            self._columns[wanted][:] = column_of(*wanted)
        return map(self._expression.value, places)


def _containing(terms: list[Term], part: str) -> Term:
    def holds(row: object) -> bool:
        for term in terms:  # noqa: SIM110 - a generator would double the time of a search
            if (value := term(row)) is not None and part in str(value).casefold():
                return True
        return False

    return holds


def _with_shortcut(node: ast.Compare, terms: list[Term], holds: Term) -> Term:
    """The commonest filters hold one value against literals. A value of their own type needs no conversion."""
    literals = [_literal(one) if _is_literal(one) else None for one in (node.left, *node.comparators)]
    compare = [_FOR_ONE_TYPE[type(operation)] for operation in node.ops if type(operation) in _FOR_ONE_TYPE]
    match literals, compare:
        case [None, int() | float() as number], [first]:
            term, numbers = terms[0], (float, int)
            return lambda row: first(value, number) if type(value := term(row)) in numbers else holds(row)
        case [int() | float() as low, None, int() | float() as high], [first, second]:
            term, numbers = terms[1], (float, int)
            return lambda row: (
                first(low, value) and second(value, high) if type(value := term(row)) in numbers else holds(row)
            )
        case [None, str(text)], [first] if first in (operator.eq, operator.ne):
            term = terms[0]
            return lambda row: first(value, text) if type(value := term(row)) is str else holds(row)
    return holds


def _is_literal(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return True
    return False


def _parse(text: str) -> ast.expr:
    if len(text) > _MOST_CHARACTERS:
        raise UsageError(f"it has over {_MOST_CHARACTERS:,} characters; for a long list of keys, use keys=FILE")
    too_deep = UsageError(f"it is nested over {_MOST_DEPTH} deep; simplify it")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About '\d' in a pattern, which means what its writer wants.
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
        raise UsageError("a comma does not join expressions; write and, or repeat the option")
    return tree


def _name(node: ast.expr) -> str:
    """A dot reaches into a JSON object, and never into a Python one."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
            return name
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
            return Choices([_literal(member) for member in members])
    raise UsageError(f"it may have only {_ALLOWED}, and a list only literals; remove the {type(node).__name__}")


def _joined(terms: list[Term], is_or: bool) -> Term:
    """`or` or `and` of the terms. Joining halves keeps the calls shallow however many there are."""
    if len(terms) == 1:
        return terms[0]
    first, second = _joined(terms[: len(terms) // 2], is_or), _joined(terms[len(terms) // 2 :], is_or)
    if is_or:
        return lambda row: first(row) or second(row)
    return lambda row: first(row) and second(row)
