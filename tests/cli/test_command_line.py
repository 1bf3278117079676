"""Option syntax, log lines, exit codes and messages, on the copy commands."""

import re
from pathlib import Path

import pytest
from answers import kaldi_answer, kaldi_options
from tools import call, error_of, foreign_flags, kaldi, ours, python, shell

from kaldi_shar.cli.main import NAMES

COPIES = ["copy-feats", "copy-matrix", "copy-vector", "copy-int-vector", "wav-copy"]


@pytest.fixture(autouse=True)
def _tables(_in_scratch_folder):
    Path("m.txt").write_text("a [ 1 2.5\n 3 4 ]\nb [ 5 6 ]\n")
    Path("v.txt").write_text("a [ 1 2 ]\n")
    Path("empty").touch()
    call("copy-feats", "ark:m.txt", "ark,scp:m.ark,m.scp")
    call("copy-vector", "ark:v.txt", "ark:v.ark")


@pytest.mark.parametrize("name", COPIES)
def test_all_of_kaldis_options_and_lines_to_paste(name):
    text = call(name, "--help").stdout.decode()
    options = [*kaldi_options(name), "--config", "--help", "--print-args", "--verbose"]
    assert all(option.replace("_", "-") in text for option in options)
    assert f"Examples:\n  {name} " in text


@pytest.mark.parametrize(
    "line",
    [
        *(f"--compress{value} ark:m.ark ark:-" for value in ("", "=true", "=T", "=1", "=False", "=0", "=", "=yes")),
        "--COMPRESS --compression_method=5 ark:m.ark ark:-",
        "--compress=true --compress=false ark:m.ark ark:-",
        "--compression-method=3 --config=conf ark:m.ark ark:-",
        "--config=conf --verbose=2 -- ark:m.ark ark:-",
        "--config=absent ark:m.ark ark:-",
        "--config=m.txt ark:m.ark ark:-",
        "--write-num-frames= --binary=false ark:m.ark ark:-",
        "--compression-method=x ark:m.ark ark:-",
        "--comp ark:m.ark ark:-",
        "--no-compress ark:m.ark ark:-",
        "",
        "ark:m.ark",
        "ark:m.ark ark:- ark:-",
        "ark:empty ark:-",
        "ark:absent ark:-",
        "ark:m.ark -",
        "ark:v.ark ark:-",
    ],
)
def test_same_status_and_output_as_kaldi(line):
    Path("conf").write_text("# For features.\n\n--compress=true  # lossy\n--compression-method=5\n")
    mine, real = (runner("copy-feats", *line.split(), check=False) for runner in (call, kaldi_answer))
    assert (mine.returncode, mine.stdout) == (real.returncode, real.stdout)


@pytest.mark.parametrize(
    "line",
    [
        "--compress true --compression-method 5 ark:m.ark ark:-",
        "ark:m.ark ark:- --compression-method=5 --compress",
        "ark:m.ark --compress --compression-method 5 ark:-",
    ],
)
def test_looser_syntax(line):
    expected = kaldi_answer("copy-feats", "--compress", "--compression-method=5", "ark:m.ark", "ark:-").stdout
    assert call("copy-feats", *line.split()).stdout == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ("copy-feats", "ark:cat 'm.ark' |", "ark,t:| cat >out"),
        ("copy-matrix", "--scale=2", "scp:m.scp", "ark:out"),
        ("copy-vector", "ark:v.ark", "ark:out"),
        ("copy-vector", "--change_dim=3", "ark:v.ark", "ark:out"),
    ],
)
def test_log_lines_say_what_kaldis_do(arguments):
    def said(runner):
        return re.sub(r"\[.*\S\) ", ") ", runner(*arguments).stderr.split(" ", 1)[1])

    assert said(call) == said(kaldi)


def test_logging_can_be_silenced():
    assert call("copy-feats", "--print-args=false", "--verbose=-1", "ark:m.ark", "ark:out").stderr == ""


@pytest.mark.parametrize(
    ("line", "text", "words"),
    [
        ("copy-feats ark:v.ark ark:out", "", "v.ark, key a: .*copy-vector"),
        ("copy-vector ark:m.ark ark:out", "", "m.ark, key a: .*copy-feats"),
        ("copy-int-vector ark:m.txt ark:out", "", "m.txt, line 1, key a: .*copy-feats"),
        ("wav-copy ark:m.ark ark:out", "", "m.ark, key a: .*copy-feats"),
        ("copy-feats scp:bad ark:out", "a m.ark\n", "bad, line 1, key a .*no offset.*FILE.ark:17"),
        ("copy-feats scp:bad ark:out", "b m.ark\n", "bad, line 1, key b .*offset.*FILE.ark:17"),
        ("copy-feats scp:bad ark:out", "a m.ark:2\nb\n", "bad, line 2, key b: .*needs a key and then a filename"),
        ("copy-feats scp,bg:bad ark:out", "a m.ark:2\nb no.ark:2\n", "bad, line 2, key b .*no.ark.*check the path"),
        ("copy-feats scp:bad ark:out", "a m.ark:9999\n", "bad, line 1, key a .*beyond"),
        ("copy-feats ark:bad ark:out", "a [ 1 ]\nb [\n1 2\n3 ]\n", "bad, line 2, key b: row 2 has 1 values"),
        ("copy-feats ark:bad ark:out", "a [ 1e39 ]\n", "bad, line 1, key a: .*too large"),
        ("copy-int-vector ark:bad ark:out", "a 1\nb 1.5\n", "bad, line 2, key b: '1.5' is not an integer"),
        ("copy-int-vector scp:bad ark:out", "a bad:2[0:1]\n", "bad, line 1, key a .*range cannot"),
        ("copy-feats ark:m.scp ark:out", "", "m.scp, line 1, key a: .*read it with scp:"),
        ("copy-feats scp:m.ark ark:out", "", "m.ark, line 1: .*read it with ark:"),
        ("copy-feats scp:m.txt ark:out", "", "m.txt, line 1, key a .*read it with ark:"),
        ("copy-feats ark:. ark:out", "", "name a file"),
        ("copy-feats ark:m.ark scp:m.scp2", "", "m.scp2.*check the path"),
        ("copy-feats ark:m.ark scp:bad", "a out2\n", "bad has no line for the key b.*ark,scp:"),
        ("copy-feats ark:m.ark ark,scp:-,out", "", "cannot point into a stream"),
        ("copy-feats ark:m.ark ark,scp:out,./out", "", "give two names"),
        ("copy-feats ark:m.ark ark:no/out", "", "create the folder"),
        ("copy-feats ark:m.ark out", "", "give both a prefix"),
        ("copy-feats --compres ark:m.ark ark:out", "", "the options are .*--compress,"),
        ("copy-feats ark,sc:m.ark ark:out", "", "the options are .* cs,"),
        ("copy-feats --compress --compression-method=8 ark:m.ark ark:out", "", "from 1 to 7"),
        ("copy-feats --config=bad ark:m.ark ark:out", "\n--x=1\n", "bad, line 2: --x is not an option"),
        ("copy-matrix --apply-log --apply-exp ark:m.ark ark:out", "", "keep one"),
        ("copy-matrix --scale=-1 --apply-power=0.5 ark:m.ark ark:out", "", "key a: a negative value"),
    ],
)
def test_bad_input_gets_one_error_with_place_and_remedy(line, text, words):
    Path("bad").write_text(text)
    assert re.search(words, error_of(*line.split(), runner=call))
    assert not Path("out").exists()


def test_scale_applies_to_a_single_vector_too():
    assert call("copy-vector", "--binary=false", "--scale=2", "v.ark:2", "-").stdout == b" [ 2 4 ]\n"


def test_standard_streams_between_kaldi_and_us():
    packed = kaldi_answer("copy-feats", "--compress", "ark:m.ark", "ark:-").stdout
    expected = kaldi_answer("copy-feats", "ark:-", "ark:-", stdin=packed).stdout
    assert ours("copy-feats", "ark:-", "ark:-", stdin=packed).stdout == expected


def test_a_consumer_that_leaves_ends_us_quietly():
    Path("long.ark").write_bytes(Path("m.ark").read_bytes() * 40000)
    result = shell("copy-feats --print-args=false ark:long.ark ark:- | head -c1", check=False)
    assert (result.returncode, result.stderr) == (141, "")


def test_passing_bytes_through_loads_no_numpy():
    python("""
import sys
from kaldi_shar.cli.main import load
assert load("copy-feats").run(["scp:m.scp", "ark:out"]) == 0
assert not [name for name in sys.modules if name.startswith("numpy.")]
""")
    assert Path("out").read_bytes() == Path("m.ark").read_bytes()


def test_help_names_only_flags_that_the_command_has():
    for name in NAMES:
        text = call(name, "--help").stdout.decode()
        assert not foreign_flags(name, re.sub(r"-\n\s+", "-", text)), name
