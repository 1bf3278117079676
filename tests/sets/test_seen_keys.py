"""The check for repeated keys."""

from kaldi_shar.sets.key_index import Seen


class Colliding(str):
    def __hash__(self):
        return 7


def test_keys_with_one_hash_are_told_apart():
    seen = Seen()
    assert [seen.add(Colliding(key)) for key in "abcab"] == [True, True, True, False, False]


def test_no_key_is_forgotten_as_the_table_grows():
    seen, keys = Seen(), list(map(str, range(60_000)))
    assert all(map(seen.add, keys))
    assert not any(map(seen.add, keys))
