"""The options that the shar-* commands share."""

from pathlib import Path

import pytest
from tools import call, error_of

import kaldi_shar as ks


@pytest.fixture(autouse=True)
def tars():
    with ks.SampleWriter("tar:in/") as writer:
        for key in "abc":
            writer[key] = {"txt": key, "cls": 1, "json": {}}


def test_spaces_in_a_list_of_fields_are_no_part_of_the_names():
    call("shar-copy", "--fields=txt, cls,", "tar:in/", "tar:out/")
    assert ks.SampleReader("tar:out/")["b"] == {"__key__": "b", "txt": "b", "cls": 1}


def test_a_flag_does_not_undo_an_option_of_the_rspecifier():
    Path("ab").write_text("a\nb\n")
    Path("bc").write_text("b\nc\n")
    assert "own keys=, and a flag asks for keys=bc" in error_of(
        "shar-copy", "--keys=bc", "tar,keys=ab:in/", "tar:out/", runner=call
    )
    call("shar-copy", "--keys=ab", "--where=text != 'a'", "tar,keys=ab,where=text != 'c':in/", "tar:out/")
    assert ks.SampleReader("tar:out/").keys() == ["b"]
