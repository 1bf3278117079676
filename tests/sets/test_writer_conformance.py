"""Every kind of writer behaves the same in every format that can be written."""

import os
from pathlib import Path

import pytest
from set_formats import AUDIO, FORMATS, KEYS, with_options
from tools import call, peer, snapshot

import kaldi_shar as ks

FUNCTION = """
import os

def same(sample):
    if sample["__key__"] == os.environ["FAILING_KEY"]:
        raise RuntimeError("it fails here")
    return {os.environ["FIELD"]: sample["recording"]}
"""


class Failure(Exception):
    """A program or a command did not get to its end."""


def audio_field(wspecifier):
    return "wav" if wspecifier.startswith("tar") else "recording"


def command(*arguments):
    if (result := call(*arguments, check=False)).returncode:
        raise Failure(result.stderr)


def lose_audio(key):
    if key:
        os.unlink(f"wav/{key}.wav")


def whole_set_command(wspecifier, failing_key=""):
    lose_audio(failing_key)
    command("shar-copy", "scp:data/wav.scp", wspecifier)


def table_command(wspecifier, failing_key=""):
    lose_audio(failing_key)
    command("wav-copy", "scp:data/wav.scp", wspecifier)


def map_command(wspecifier, failing_key=""):
    Path("function.py").write_text(FUNCTION)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAILING_KEY", failing_key)
        patch.setenv("FIELD", audio_field(wspecifier))
        command("shar-map", "--num-jobs=1", "function.py:same", "scp:data/wav.scp", wspecifier)


def table_class(wspecifier, failing_key=""):
    with ks.WaveWriter(wspecifier) as writer:
        for key in KEYS:
            if key == failing_key:
                raise Failure
            writer[key] = AUDIO[key]


def sample_class(wspecifier, failing_key=""):
    with ks.SampleWriter(wspecifier) as writer:
        for key in KEYS:
            if key == failing_key:
                raise Failure
            writer[key] = {audio_field(wspecifier): AUDIO[key]}


WRITERS = [whole_set_command, table_command, map_command, table_class, sample_class]


@pytest.fixture(params=[name for name, form in FORMATS.items() if form.wspecifier])
def target(request):
    if request.param == "parquet":
        peer("pyarrow")
    FORMATS["scp"].make()
    return FORMATS[request.param].wspecifier


def published():
    """Work that a failed run keeps for --resume is hidden, and is no part of the set."""
    files = snapshot("written") if os.path.exists("written") else {}
    return {path: data for path, data in files.items() if "/work/" not in str(path) and "lock" not in str(path)}


@pytest.mark.parametrize("write", WRITERS)
def test_what_is_written_is_read(write, target):
    write(target)
    assert dict(ks.SequentialWaveReader(target)) == AUDIO
    call("shar-verify", target)


@pytest.mark.parametrize("write", WRITERS)
def test_a_failed_write_publishes_nothing(write, target):
    with pytest.raises(Failure):
        write(target, KEYS[-1])
    assert not published()


@pytest.mark.parametrize("write", WRITERS)
def test_a_failed_write_leaves_the_earlier_set(write, target):
    whole_set_command(target)
    before = published()
    with pytest.raises((Failure, ks.KaldiSharError)):
        write(with_options(target, "mode=replace"), KEYS[-1])
    assert published() == before


@pytest.mark.parametrize("write", WRITERS)
def test_no_write_costs_a_set_its_other_fields_unasked(write, target):
    """A format that can gain fields does, and any other refuses."""
    call("shar-copy", "kaldi:data", target)
    before = list(ks.SampleReader(target, common_names=True))
    assert all(sample["text"] for sample in before)
    if target.startswith("shar") and write is not whole_set_command:
        write(target)
    else:
        with pytest.raises((Failure, ks.KaldiSharError), match="already holds"):
            write(target)
    assert list(ks.SampleReader(target, common_names=True)) == before


@pytest.mark.parametrize("write", [whole_set_command, table_command])
def test_a_repeated_key_is_refused(write, target):
    with open("data/wav.scp", "a") as script:
        script.write(f"{KEYS[1]} wav/{KEYS[0]}.wav\n")
    with pytest.raises(Failure, match=f"key {KEYS[1]}"):
        write(target)
    assert not published()


@pytest.mark.parametrize("container", ["shar", "tar"])
def test_an_update_keeps_the_values_that_it_does_not_write(container):
    table_class(f"{container}:written/")
    with ks.WaveWriter(f"{container},mode=update:written/") as writer:
        writer[KEYS[0]] = quiet = ks.Wave(AUDIO[KEYS[0]].data * 0, 8000)
    assert dict(ks.SequentialWaveReader(f"{container}:written/")) == AUDIO | {KEYS[0]: quiet}
