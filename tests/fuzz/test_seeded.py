"""The fuzz targets on seeded changes to their samples, with no need of atheris."""

import random

import pytest
from targets import TARGETS, attempt

PIECES = [b"\0", b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), b"9" * 25, b"-", b" ", b"\n", b"[", b"]", b",", b":"]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 5))):
        at = chance.randrange(len(data) + 1)
        piece = chance.choice([chance.choice(PIECES), chance.randbytes(1), data[chance.randrange(at + 1) : at][:20]])
        data[at : at + chance.choice((0, len(piece), len(piece), 3))] = piece
    return bytes(data[: chance.randrange(len(data) + 1)] if chance.random() < 0.1 else data)


@pytest.mark.parametrize("name", TARGETS)
def test_changed_samples_give_a_result_or_a_clean_error(name):
    chance, seeds = random.Random(name), TARGETS[name][1]()
    for data in (*seeds, *(mutated(chance.choice(seeds), chance) for _ in range(1500))):
        attempt(name, data)


@pytest.mark.parametrize(
    "name", ["manifest", "nemo", "cuts", "data-directory", "srt", "textgrid", "rttm", "stm", "ctm"]
)
def test_the_samples_of_sets_are_sound(name):
    """Or every change to them would meet the same early refusal."""
    fuzz, seeds = TARGETS[name]
    assert all(map(fuzz, seeds()))
