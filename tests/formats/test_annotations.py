"""Which annotation goes with which recording, NIST's formats, and several files for one recording."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from downloads import packed, save, sound, waves
from long_audio import aligned, cues, listed, save_subtitles, supervisions
from tools import call, error_of, peer, shared

import kaldi_shar as ks


def turn(recording, start, length, speaker, channel=1):
    return f"SPEAKER {recording} {channel} {start} {length} <NA> <NA> {speaker} <NA> <NA>\n"


def refusal(*arguments):
    return error_of("shar-pack", *arguments, "out", runner=call)


@pytest.fixture(autouse=True)
def audio(_in_scratch_folder):
    return {name: sound(f"d/{name}.wav", 10, 1000, channels) for name, channels in (("a", 1), ("b", 2))}


def test_the_item_is_still_the_whole_recording(audio):
    save_subtitles("d/a.srt", [(1, 2, "one"), (3, 4, "two")])
    assert listed(packed("d"), "duration", "text") == {"a": (10, "one two"), "b": (10, None)}
    assert np.array_equal(waves("shar:out")["a"], audio["a"])


def test_two_files_for_one_recording_name_the_option_that_chooses():
    save_subtitles("d/a.en.vtt", [(1, 2, "one")])
    save_subtitles("d/a.de.vtt", [(1, 2, "eins")])
    assert "d/a.de.vtt and d/a.en.vtt" in refusal("d") and "--annotations='d/**/*.de.vtt'" in refusal("d")
    assert "both annotate a" in refusal("--annotations=d", "d")
    assert cues(packed("--annotations=d/**/*.de.vtt", "d")) == [(1, 2, "eins")]
    assert cues(packed("--annotations=none", "d")) == []


def test_an_annotation_with_no_audio_is_an_error_that_p_skips():
    save_subtitles("d/lost.srt", [(1, 2, "one")])
    assert "d/lost.srt: no audio file" in refusal("d")
    save("all.rttm", turn("a", 0, 1, "ann") + turn("lost", 0, 1, "bob"))
    assert "all.rttm, line 2: d has no recording lost" in refusal("--annotations=all.rttm", "d")
    assert cues("audio,p,annotations=all.rttm:d", "speaker") == [(0, 1, "ann")]


def test_subtitles_in_a_folder_of_their_own():
    save_subtitles("d/subs/a.en.srt", [(1, 2, "one")])
    assert "--annotations=d/subs" in refusal("d")
    assert cues(packed("--annotations=d/subs", "d")) == [(1, 2, "one")]


def test_a_transcript_beside_subtitles_must_agree_with_them():
    save_subtitles("d/a.srt", [(1, 2, "One,"), (3, 4, "two.")])
    save("d/a.txt", "one two")
    save("d/b.txt", "three")
    assert cues("audio,where=key=='a':d") == [(1, 2, "One,"), (3, 4, "two.")]
    save("d/a.txt", "something else")
    assert "other words than d/a.srt" in refusal("d")


def test_numbered_speakers_do_not_merge_across_recordings():
    names = ("SPEAKER_00", "spk1", "A", "ann", "FEE005")
    save("all.rttm", "".join(turn(key, at, 1, name) for key in "ab" for at, name in enumerate(names)))
    found = [speaker for _, _, speaker in cues("audio,annotations=all.rttm:d", "speaker")]
    assert found == [name for key in "ab" for name in (f"{key}-SPEAKER_00", f"{key}-spk1", f"{key}-A", "ann", "FEE005")]


@pytest.mark.parametrize("names", ["12", "AB", "ab", "01"])
def test_channels_reach_their_samples(audio, names):
    save("d/b.stm", f"b {names[0]} ann 1 2 left\nb {names[1]} bob 1.5 3 right\n")
    left, right = waves(packed("--trim-to-supervisions", "--permissive", "d")).values()
    assert np.array_equal(left, audio["b"][1000:2000, :1]) and np.array_equal(right, audio["b"][1500:3000, 1:])
    assert list(listed("out", "speaker", "text").values()) == [("ann", "left"), ("bob", "right")]


def test_what_is_no_speech_in_an_stm():
    lines = [
        ';; LABEL "O" "Overall" ""',
        "a 1 ann 0 1 <o,f0,female> i { um / uh } said { @ / so } it",
        "a 1 ann 1 2 <o,f0,female> ignore_time_segment_in_scoring",
        "a 1 inter_segment_gap 2 3 <o,,unknown> x",
        "a 1 ann 3 4 <o>",
        "",
        "a\t1\tann\t4\t5\t<unk> word",
    ]
    save("d/a.stm", "\r\n".join(lines))
    assert cues("d") == [(0, 1, "i um said it"), (4, 5, "<unk> word")]


CTM = "a 1 1.0 0.4 one 0.9\na 1 1.5 0.4 two 0.8\na 1 5.0 0.5 three 0.7\n"


def test_words_alone_make_a_supervision_of_each_run():
    save("d/a.ctm", CTM)
    assert cues("d") == [(1, 1.9, "one two"), (5, 5.5, "three")]
    assert supervisions("d")[1]["alignment"] == {"word": [["three", 5, 0.5, 0.7]]}


def test_speakers_words_and_subtitles_add_up():
    save("all.ctm", CTM)
    save("all.rttm", turn("a", 0.9, 1.1, "ann") + turn("a", 4.9, 1, "bob"))
    both = "audio,annotations=all.rttm,annotations=all.ctm"
    assert cues(f"{both}:d", "speaker", "text") == [(0.9, 2, "ann", "one two"), (4.9, 5.9, "bob", "three")]
    save_subtitles("subs/a.srt", [(1, 2, "One, two."), (5, 6, "Three!")])
    all_three = f"{both},annotations=subs:d"
    assert cues(all_three, "speaker", "text") == [(1, 2, "ann", "One, two."), (5, 6, "bob", "Three!")]
    assert aligned(supervisions(all_three)[0]) == [("one", 1, 1.4), ("two", 1.5, 1.9)]
    save("more.rttm", turn("a", 0, 1, "cy"))
    assert "both give a its speakers" in refusal("--annotations=all.rttm", "--annotations=more.rttm", "d")


def test_words_of_a_recording_reach_the_segments_that_were_cut_from_it():
    save_subtitles("d/a.srt", [(1, 2, "One, two."), (5, 6, "Three!")])
    save("all.ctm", CTM)
    packed("--trim-to-supervisions", "--permissive", "d")
    found = supervisions("shar,annotations=all.ctm:out")
    assert [aligned(one) for one in found] == [[("one", 0, 0.4), ("two", 0.5, 0.9)], [("three", 0, 0.5)]]
    assert [one["text"] for one in found] == ["One, two.", "Three!"]


@pytest.mark.parametrize("target", ["shar:x", "tar:x", "kaldi:x", "ark,scp:x.ark,x.scp"])
def test_any_set_takes_annotations_also_in_a_pickle(target):
    call("wav-copy", "audio:d", target)
    save("all.stm", "b A ann 1 2 one\na A bob 3 4 two\nb A ann 5 6 three\n")
    container, name = ("scp", "x.scp") if target.startswith("ark") else target.split(":")
    call("shar-copy", "--annotations=all.stm", f"{container}:{name}", "shar:out")
    assert cues("out") == [(3, 4, "two"), (1, 2, "one"), (5, 6, "three")]
    reader = pickle.loads(pickle.dumps(ks.SampleReader(f"{container},annotations=all.stm:{name}")))
    assert reader["b"]["text"] == "one three"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.rttm", turn("a", 0, 1, "ann") + turn("a", 9, 5, "ann"), "line 2: it runs from 9 s to 14 s"),
        ("a.rttm", turn("a", 0, 1, "ann", 2), "line 1: it is on channel 2"),
        ("a.rttm", turn("a", 0, 1, "Ann Lee"), "line 1: the line has 11 field(s)"),
        ("a.rttm", turn("a", 0, 1, "ann") + turn("b", 0, 1, "ann"), "line 2: it names b as well as a"),
        ("a.stm", "a 1 ann 2 1 one\n", "line 1: 2 s to 1 s"),
        ("a.ctm", "a 1 nan 1 one\n", "line 1: 'nan' is no time"),
        ("a.ctm", "a 1 0.5\n", "FILE CHANNEL START DURATION WORD"),
    ],
)
def test_faulty_lines_are_refused_by_number(name, text, words):
    save(f"d/{name}", text)
    assert f"d/{name}" in refusal("d") and words in refusal("d")


def test_a_changed_annotation_changes_what_is_read_again():
    save("all.rttm", turn("a", 0, 1, "ann"))
    reader = pickle.dumps(ks.SampleReader("audio,annotations=all.rttm:d"))
    save("all.rttm", turn("a", 0, 2, "ann"))
    with pytest.raises(ks.KaldiSharError, match=r"all\.rttm"):
        pickle.loads(reader)["a"]


def test_nist_files_that_others_wrote():
    stm, ctm = (shared(f"sctk/src/hubscr/test1.base/{name}") for name in ("lvc_refe.stm", "lvc_hyp.ctm"))
    lines = [line.split() for line in ctm.read_text().splitlines()]
    for name in {line[0] for line in lines}:
        sound(f"calls/{name}.wav", 700, 100, 2)
    first = supervisions(f"audio,annotations={stm}:calls")[1]
    assert (first["text"], first["speaker"], first["channel"]) == ("i've um a;s far as i'm concerned", "2347-a", 0)
    words = [word for one in supervisions(f"audio,annotations={ctm}:calls") for word in aligned(one)]
    assert words[0] == ("THEY", 0.05, 0.29) and len(words) == sum(line[2] != "*" for line in lines)


def test_an_rttm_with_words_that_others_wrote():
    sound("talks/VT_20051027-1400.wav", 120, 100)
    found = cues(f"audio,annotations={shared('sctk/src/asclite/testfiles/sastt.ref.rttm')}:talks", "speaker", "text")
    assert found == [(101, 105.8, "REF1", "T A B C F"), (103.3, 105.2, "REF2", "G H"), (105.5, 106.6, "REF2", "X T")]


def test_an_rttm_reads_as_in_lhotse():
    save("all.rttm", turn("a", 0.25, 3, "ann", 0) + turn("a", 2, 3.5, "bob", 0) + turn("b", 1, 1, "cy", 1))
    theirs = peer("lhotse").SupervisionSet.from_rttm(Path("all.rttm"))
    expected = [(one.start, one.end, one.speaker, one.channel) for one in theirs]
    assert cues("audio,annotations=all.rttm:d", "speaker", "channel") == expected
