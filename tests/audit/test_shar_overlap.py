"""shar-overlap finds a test set inside a training set."""

import re
from pathlib import Path

import pytest
from browsing import damage
from downloads import save, sound
from long_audio import save_subtitles
from set_formats import AUDIO, FORMATS
from speech import speech
from tools import call, error_of, ours

import kaldi_shar


def write(wspecifier, **items):
    """Each item is its speaker, its text and the seed of its audio. All audio has one length."""
    with kaldi_shar.SampleWriter(wspecifier) as writer:
        for key, (speaker, text, seed) in items.items():
            writer[key] = {"speaker": speaker, "text": text, "recording": speech(3200, seed=seed)}


def compare(*arguments, runner=call, **options):
    """The status, each name's counts of values and of items on each side, and A's keys."""
    result = runner("shar-overlap", "--write-keys=leaked", *arguments, check=False, **options)
    assert "ERROR" not in result.stderr, result.stderr
    rows = re.findall(r"^(\w+) +(\d+) +(\d+) of \d+ +(\d+) of", result.stdout.decode(), re.M)
    counts = {name: tuple(map(int, numbers)) for name, *numbers in rows if numbers[0] != "0"}
    return result.returncode, counts, Path("leaked").read_text().split()


@pytest.fixture
def leaking():
    write(
        "shar:train/",
        a=("ann", "Hello, World!", 1),
        b=("bob", "only here", 2),
        c=("cat", "", 3),
        d=("dan", "...", 4),
        e=("dan", "HELLO WORLD", 5),
    )
    write("tar,codec=wav:test/", x=("xia", "hello—ｗｏｒｌｄ", 6), y=("yan", "", 2), z=("cat", "!", 7))


def test_texts_audio_and_speakers_are_found_across_containers(leaking):
    expected = {"speaker": (1, 1, 1), "text": (1, 2, 1), "recording": (1, 1, 1)}
    assert compare("train/", "test/") == (1, expected, ["a", "b", "c", "e"])
    report = call("shar-overlap", "train/", "test/", check=False).stdout.decode()
    for example in ("speaker +c +z +cat", "text +a +x +hello world", "recording +b +y"):
        assert re.search(f"^{example}$", report, re.M), report
    assert compare("--by=recording", "--by=key", "train/", "test/") == (1, {"recording": (1, 1, 1)}, ["b"])
    call("shar-remove", "--keys=leaked", "train/")
    assert compare("--by=recording", "train/", "test/") == (0, {}, [])


def test_a_stream_gives_the_same(leaking):
    expected = compare("test/", "train/")
    assert compare("tar:-", "train/", runner=ours, stdin=Path("test/shard-000000.tar").read_bytes()) == expected


def test_copies_at_other_speeds_count_as_their_original(leaking):
    call("shar-copy", "--speed=0.9,1,1.1", "train/", "shar:fast/")
    assert compare("--by=recording", "fast/", "test/") == (1, {"recording": (1, 3, 1)}, ["sp0.9-b", "b", "sp1.1-b"])
    every = {"key": (5, 5, 5), "speaker": (4, 5, 5), "recording_id": (5, 5, 5), "text": (2, 3, 3)}
    assert compare("shar,speed=0.9:train/", "train/")[1] == every


def test_segments_of_one_recording_and_a_sentence_inside_a_long_one():
    sound("talks/talk.wav", 6)
    save_subtitles("talks/talk.srt", [(0, 2, "First words."), (3, 5, "Second words.")])
    call("shar-pack", "--trim-to-supervisions", "talks/", "pieces/")
    halves = ("shar,where=segment_start<1:pieces/", "shar,where=segment_start>1:pieces/")
    assert compare(*halves)[:2] == (1, {"recording_id": (1, 1, 1)})
    assert compare("--by=text", "talks/", halves[1]) == (1, {"text": (1, 1, 1)}, ["talk"])
    assert compare("--by=recording", "audio,trim-to-supervisions=true:talks/", "pieces/")[1] == {"recording": (2, 2, 2)}


@pytest.mark.parametrize("name", FORMATS)
def test_audio_is_found_in_every_format(name):
    FORMATS[name].make()
    with kaldi_shar.WaveWriter("shar:other/") as writer:
        writer["renamed"] = AUDIO["cat-6"]
        writer["reversed"] = kaldi_shar.Wave(AUDIO["ann-1"].data[:, ::-1], 8000)
    assert compare(FORMATS[name].rspecifier, "other/") == (1, {"recording": (1, 1, 1)}, ["cat-6"])
    assert re.search(
        "text +- +- +- +none in .*B",
        call("shar-overlap", FORMATS[name].rspecifier, "other/", check=False).stdout.decode(),
    )


def test_any_column_can_be_compared_in_several_processes():
    for folder, first in (("a", 0), ("b", 380)):
        with kaldi_shar.SampleWriter(f"shar,shard-size=150:{folder}/") as writer:
            for number in range(first, first + 400):
                writer[f"{folder}{number}"] = {"json": {"book": number // 10}}
    assert compare("--by=json.book", "a/", "b/")[2] == [f"a{number}" for number in range(380, 400)]
    assert "none in A and B" in call("shar-overlap", "a/", "b/").stdout.decode()


def test_what_cannot_be_compared_is_never_called_clean(leaking):
    assert "no item of train has a value named speeker" in error_of(
        "shar-overlap", "--by=speeker", "train/", "test/", runner=call
    )
    assert "no items to compare" in error_of("shar-overlap", "shar,where=duration>9:train/", "test/", runner=call)
    damage("train/recording.000000.tar", 1500)
    assert "key a" in error_of("shar-overlap", "--write-keys=leaked", "train/", "test/", runner=call)
    assert not Path("leaked").exists()
    assert compare("--by=recording", "shar,p:train/", "test/")[2] == ["b"]


def test_a_key_with_a_space_goes_into_no_list():
    save("cuts.jsonl", '{"id": "a b", "duration": 1, "supervisions": [], "type": "MonoCut"}\n')
    assert "has a space" in error_of("shar-overlap", "--write-keys=leaked", "cuts.jsonl", "cuts.jsonl", runner=call)
