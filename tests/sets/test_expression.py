"""The language of where=, on plain dicts."""

import pickle
import random
from operator import methodcaller

import pytest

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.sets.views.expression import Expression

ROW = {"n": 3, "x": 0.5, "text": "ça va 12", "cell": " 0.90", "id": "19", "empty": "", "flag": "True", "tags": ["a", 1]}


def getter(name):
    return methodcaller("get", name)


def has(row, name):
    return row.get(name) is not None


def holds(text, row=ROW):
    return bool(Expression(text, getter, has).value(row))


@pytest.mark.parametrize(
    "text",
    [
        *("1 < n <= 3", "n ** 2 - 1 == 8", "-n < 0 < +n", "n // 2 == n % 2", " not n > 3", "n in (-1, 3)", "n"),
        *("'va' in text", "'a' in tags", "len(tags) == 2", "len(text) == 8", "text > 'b'", "text not in ['a']"),
        *("gone != 1", "gone != 'a'", "gone not in (1, 2)", "'a' not in gone", "n / 0 != 1"),
        *(r"matches(text, '^\w+ va \d+$')", "matches(text, '(?i)ÇA')", "matches(n, '3')"),
        *("contains(text, 'ÇA V')", "contains(gone, n, tags, '3')", "field('n') == 3", "field('gone') is None"),
        *("wer(text, 'Ça va, 12!') == 0", "wer(tags, 'a') == 0.5", "cer(id, n) == 1", "wer(text, gone) is None"),
        *("-1 < x < 1", "x >= -0.5", "id != '019'", "n != 'three'"),
        *(
            "cell > x",
            "0 < cell < 1",
            "0.5 <= x < 1",
            "(gone or n) == 3",
            "cell == 0.9",
            "id == 19",
            "id in (19, 20)",
            "id > '9'",
            "n == '3'",
            "flag == True",
        ),
        *("gone is None", "n is not None", "not gone == 1", "n / 0 is None", "len(gone) is None", "gone + 1 is None"),
        *("n ** 9 ** 9 ** 9 is None", "(-n) ** x is None", "empty is not None", "text != 1"),
    ],
)
def test_what_holds(text):
    assert holds(text)
    assert pickle.loads(pickle.dumps(Expression(text, getter, has))).value(ROW)


@pytest.mark.parametrize(
    "text",
    [
        *("gone == 1", "gone < 1", "gone >= 1", "gone in (1, 2)", "'a' in gone", "gone"),
        *(
            "gone == gone",
            "matches(gone, '')",
            "empty > 0",
            "empty <= 0",
            "id == '019'",
            "1 < n < 3",
            "0 < gone < 3",
            "0 <= empty < 3",
            "n / 0 == 1",
        ),
    ],
)
def test_what_fails(text):
    assert not holds(text)


def test_random_expressions_mean_what_they_do_in_python():
    chance = random.Random(0)

    def number(depth):
        if not depth:
            return chance.choice(["n", "x", "len(text)", "2", "-1.5"])
        return f"({number(depth - 1)} {chance.choice('+-*')} {number(chance.randrange(depth))})"

    def condition(depth):
        if depth:
            return (
                f"({chance.choice(['', 'not'])} {condition(depth - 1)} {chance.choice(['and', 'or'])} {condition(0)})"
            )
        steps = (
            f" {chance.choice(['<', '<=', '>', '>=', '==', '!='])} {number(2)}" for _ in range(chance.randint(1, 2))
        )
        return "n" + "".join(steps)

    for text in (condition(chance.randrange(4)) for _ in range(300)):
        assert holds(text) == eval(text, {}, ROW), text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("open('made', 'w')", "only calls"),
        ("text.upper() == 'A'", "only calls"),
        ("matches(text, id)", "only calls"),
        ("text.__class__", "only into JSON"),
        ("''.join == n", "only into JSON"),
        ("text[0] == 'a'", "Subscript"),
        ("[a for a in tags]", "ListComp"),
        ("(lambda: n)", "Lambda"),
        ("f'{n:>999999999}'", "JoinedStr"),
        ("(n := 1)", "NamedExpr"),
        ("n << 99999999999", "BinOp"),
        ("'a' * 10 ** 10 == text", "takes numbers"),
        ("[1] * n", "takes numbers"),
        ("n = 3", "with =="),
        ("", "not an expression"),
        ("n\0", "not an expression"),
        ("n > 1, x > 1", "write and"),
        ("'n > 3'", "check its quotes"),
        ("n == None", "is None"),
        ("n is 3", "compare with =="),
        ("matches(text, '(')", "not a regular expression"),
        ("matches(text, '((a{999}){999}){999}')", "too many repeats"),
        ("matches(text, '(?x)a{9 9}')", "flag x"),
        pytest.param("matches(text, '" + "(" * 40 + "a" + ")+" * 40 + "')", "too many repeats", id="repeats"),
        pytest.param("(" * 3000 + "n" + ")" * 3000, "nested", id="brackets"),
        pytest.param("-" * 9000 + "n", "nested", id="signs"),
        pytest.param("n" + "+1" * 4000, "nested", id="sum"),
        pytest.param("n" * 10001, "10,000 characters", id="long"),
    ],
)
def test_what_is_refused_before_any_item(text, words):
    with pytest.raises(UsageError, match=words):
        Expression(text, getter, has)


@pytest.mark.parametrize("text", ["text > 1", "text * 9999999999", "tags + tags", "n in text", "1 in n"])
def test_a_value_of_the_wrong_type_is_the_items_fault(text):
    with pytest.raises(DataError):
        holds(text)


def test_a_dotted_name_is_one_name():
    assert holds("json.a.b * 2 == 2", {"json.a.b": 1})


def test_a_search_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr("kaldi_shar.sets.views.operations._SEARCH_SECONDS", 0.02)
    with pytest.raises(UsageError, match="takes too long"):
        holds("matches(text, '^(a|aa|a?)+$')", {"text": "a" * 200 + "b"})
