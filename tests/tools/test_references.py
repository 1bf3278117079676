"""shar-list as RTTM, STM and CTM, beside NIST's tools, and speaker_activity."""

import re
from pathlib import Path

import numpy as np
import pytest
from downloads import packed, save, sound
from long_audio import cues
from tools import call, error_of, peer, program, run

import kaldi_shar as ks
from kaldi_shar.features import speaker_activity

STM = "a 1 ann 1.000 3.000 one two\na 1 bob 4.000 5.000 <> <unk> a\\;b\n"
STM += "b 1 cy 2.000 4.000 four\nb 2 dee 0.500 1.500 five\n"
CTM = (
    "a 1 1.000 0.500 one 0.9\na 1 2.000 1.000 two 0.8\na 1 4.000 0.500 <unk> 1\na 1 4.500 0.500 a\\;b 1\n"
    "b 1 2.500 1.000 four 0.5\nb 2 0.500 1.000 five 0.25\n"
)
TURNS = [("a", 1, 1, 2, "ann"), ("a", 1, 4, 1, "bob"), ("b", 1, 2, 2, "cy"), ("b", 2, 0.5, 1, "dee")]
RTTM = "".join("SPEAKER {} {} {:.3f} {:.3f} <NA> <NA> {} <NA> <NA>\n".format(*turn) for turn in TURNS)
FILES = {"stm": STM, "ctm": CTM, "rttm": RTTM}


def pack(*flags):
    sound("d/a.wav", 6, 1000)
    sound("d/b.wav", 6, 1000, 2)
    for form, text in FILES.items():
        save(f"in.{form}", text)
    return packed("--annotations=in.stm", "--annotations=in.ctm", *flags, "d")


def written(form, *flags):
    Path(f"out.{form}").write_bytes(call("shar-list", f"--format={form}", *flags, "out").stdout)
    return Path(f"out.{form}").read_text()


def sctk(*arguments):
    return run([program("sctk"), *arguments]).stdout.decode()


@pytest.mark.parametrize("flags", [[], ["--trim-to-supervisions", "--shuffle"], ["--group-supervisions=10"]])
def test_times_are_those_of_the_recording_however_it_was_cut(flags):
    pack(*flags)
    assert {form: written(form) for form in FILES} == FILES


def test_nists_tools_accept_and_score_them():
    pack("--trim-to-supervisions", "--where=recording_id == 'b' or speaker == 'ann'")
    written("stm"), written("ctm"), written("rttm", "--header")
    assert "Validated" in sctk("stmValidator", "-i", "out.stm") and "Validated" in sctk("ctmValidator", "-i", "out.ctm")
    assert "ERROR" not in sctk("rttmValidator", "-f", "-i", "out.rttm")
    scores = sctk("sclite", "-r", "out.stm", "stm", "-h", "out.ctm", "ctm", "-o", "rsum", "stdout")
    assert re.search(r"Sum\s*\|\s*3\s+4\s*\|\s*4\s+0\s+0\s+0", scores), scores
    save("ref.rttm", RTTM.replace(RTTM.splitlines()[1] + "\n", ""))
    assert "DIARIZATION ERROR = 0.00 percent" in sctk("md-eval", "-r", "ref.rttm", "-s", "out.rttm")


def test_utterances_that_are_whole_recordings_are_listed():
    sound("a.wav", 2, 1000)
    sound("b.wav", 1, 1000)
    save("list.csv", "audio,speaker,text\nb.wav,Ann Lee,two\na.wav,bob,one\n")
    stm = call("shar-list", "--format=stm", "list.csv").stdout.decode()
    assert stm == "a 1 bob 0.000 2.000 one\nb 1 Ann_Lee 0.000 1.000 two\n"
    assert "no word times" in error_of("shar-list", "--format=ctm", "list.csv", runner=call)
    assert "drop --fields" in error_of("shar-list", "--format=stm", "--fields=text", "list.csv", runner=call)


def test_speech_with_no_transcript_is_left_out_of_scoring():
    pack()
    packed("--annotations=in.rttm", "d")
    assert written("stm").splitlines()[0] == "a 1 ann 1.000 3.000 IGNORE_TIME_SEGMENT_IN_SCORING"
    assert cues("audio,annotations=out.stm:d") == []


def test_an_item_with_no_supervisions_has_no_speech():
    pack("--window=1")
    assert sum(float(line.split()[4]) for line in written("rttm").splitlines()) == sum(turn[3] for turn in TURNS)
    assert "no supervisions" in error_of("shar-list", "--format=rttm", "d", runner=call)


def test_speaker_activity():
    turns = [{"speaker": name, "start": start, "duration": 0.3} for name, start in (("b", 0), ("a", 0.2), ("b", 0.7))]
    speakers, activity = speaker_activity(turns, 8, 0.1)
    assert speakers == ["a", "b"] and activity.dtype == np.float32
    assert activity.T.tolist() == [[0, 0, 1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0, 1]]
    assert speaker_activity([], 8, 0.1)[1].shape == (8, 0)
    with pytest.raises(ks.KaldiSharError, match="no speaker"):
        speaker_activity([{"start": 0, "duration": 1}], 8, 0.1)


def test_the_activity_in_windows_is_lhotses():
    lhotse = peer("lhotse")
    pack("--window=2.5", "--where=recording_id == 'a'")
    samples = list(ks.SampleReader("audio,annotations=in.rttm,window=2.5,where=recording_id=='a':d", ["supervisions"]))
    for cut, sample in zip(lhotse.CutSet.from_shar(in_dir="out"), samples, strict=True):
        _, activity = speaker_activity(sample["supervisions"], cut.num_samples, 0.001)
        assert np.array_equal(activity.T, cut.speakers_audio_mask())
