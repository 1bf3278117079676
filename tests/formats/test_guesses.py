"""A guess about a table's columns is checked against its data: the result is right, or the option to give is named."""

import os
import re
import shlex

import numpy as np
import pytest
from downloads import labels, packed, save, save_lines, sound, waves
from tools import call, error_of

import kaldi_shar as ks


def refusal(*arguments):
    error = error_of("shar-pack", "--num-jobs=1", *arguments, "out", runner=call)
    assert not os.path.exists("out/cuts.000000.jsonl.gz")
    return error


def first_advice(error):
    """The first flags that an error gives, as they would be pasted."""
    return shlex.split(re.search(r"--\S+=[^\s,;]+( --\S+=[^\s,;]+)*", error)[0])


def texts(rspecifier):
    return [row.get("text") for row in labels(rspecifier).values()]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("begin_time,end_time", "1,3", "6,8"),
        ("t_in,end", "1,3", "6,8"),
        ("start,t_out", "1,3", "6,8"),
        ("start,Length", "1,2", "6,2"),
        ("onset,offset", "1,3", "6,8"),
        ("start_sec,end_sec", "1,3", "6,8"),
        ("onset,offset,duration", "1,3,2", "6,8,2"),
        ("offset,start,end", "0,1,3", "0,6,8"),
        ("start,endtime", "1,3", "6,8"),
        ("From,To", "0:01,0:03", "0:06,0:08"),
        ("startMs,endMs", "1000,3000", "6000,8000"),
        ("start_sample,end_sample", "8000,24000", "48000,64000"),
    ],
)
def test_times_under_other_headings_are_refused_with_the_options_that_read_them(header, first, second):
    data = sound("talk.wav", 10)
    save("m.csv", f"id,path,{header},text\na,talk.wav,{first},one\nb,talk.wav,{second},two\n")
    error = refusal("m.csv")
    assert f"its columns are id, path, {header.replace(',', ', ')}, text" in error
    found = waves(packed(*first_advice(error), "m.csv"))
    assert np.array_equal(found["a"], data[8000:24000]) and np.array_equal(found["b"], data[48000:64000])


def test_a_lone_time_is_taken_where_nothing_else_looks_like_one_or_none_is_given():
    sound("a.wav", 4), sound("b.wav", 4)
    save("m.csv", "id,path,start,score\na,a.wav,1,0.9\nb,b.wav,2,0.1\n")
    assert [len(wave) for wave in waves(packed("m.csv")).values()] == [24000, 16000]
    save("m.csv", "id,path,start,reaction_time\na,a.wav,1,0.9\nb,b.wav,2,0.1\n")
    assert "--end=none" in error_of("shar-pack", "m.csv", "other", runner=call)
    assert [len(wave) for wave in waves(packed("--end=none", "m.csv")).values()] == [24000, 16000]


def test_rows_that_share_a_file_anywhere_in_the_sheet_need_times_or_none():
    sound("talk.wav")
    rows = [f"u{at},{at}.wav,x\n" for at in range(300)]
    save("m.csv", "id,path,text\na,talk.wav,one\n" + "".join(rows) + "b,talk.wav,two\n")
    for options in [], ["--permissive"]:
        assert "line 303 has the same audio as an earlier row, talk.wav" in refusal(*options, "m.csv")
    assert texts(packed("--start=none", "--permissive", "m.csv")) == ["one", "two"]
    save("m.csv", "path,text\ntalk.wav,one\ntalk.wav,one\n")
    assert texts(packed("--permissive", "m.csv")) == ["one"]


def test_unused_times_are_compared_with_files_that_have_one_row_each():
    sound("a.wav", 2), sound("b.wav", 10)
    save("cut.csv", "path,start_sec,end_sec\na.wav,61,63\n")
    save("long.csv", "path,start_sec,end_sec\nb.wav,1,3\n")
    error = refusal("long.csv")
    assert "line 2" in error and len(waves(packed(*first_advice(error), "long.csv"))["b-000100-000200"]) == 16000
    assert labels(packed("cut.csv")) == {"a": {"start_sec": 61, "end_sec": 63}}


@pytest.mark.parametrize(
    "sheet",
    [
        *(f"path,{names}\na.wav,1,4\nb.wav,2,3\n" for names in ("start_sec,end_sec", "starttime,endtime", "in,out")),
        "path,begin_time,length\na.wav,1,3\nb.wav,2,1\n",
        "a.wav,1.0,4.0,so it goes\nb.wav,2.0,3.0,and on\n",
        '{"path": "a.wav", "part": {"start": 1, "end": 4}}\n{"path": "b.wav", "part": {"start": 2, "end": 3}}\n',
    ],
)
def test_trimmed_files_whatever_their_times_are_called(sheet):
    first, second = sound("a.wav", 5), sound("b.wav", 5)
    save("m.csv", sheet)
    found = waves(packed(*first_advice(refusal("m.csv")), "m.csv"))
    assert all(map(np.array_equal, found.values(), [first[8000:32000], second[16000:24000]])) and len(found) == 2


def test_files_that_are_cut_already():
    data = sound("a.wav", 2)
    save("m.csv", "id,path,start,end\na,a.wav,61,63\n")
    assert np.array_equal(waves(packed(*first_advice(refusal("m.csv")), "m.csv"))["a"], data)


@pytest.mark.parametrize(
    "row",
    [{"duration": 3.0}, {"duration": 10000}, {"duration": 2, "end": 8}, {"duration": 2, "start": 1, "end": 8}],
)
def test_a_duration_that_the_audio_does_not_bear_out(row):
    sound("a.wav", 10)
    save_lines("m.json", {"id": "a", "audio_filepath": "a.wav", **row})
    assert f"its duration says {row['duration']:g} s" in (error := refusal("m.json")) and "line 1" in error
    assert labels(packed("--duration=none", "m.json")) == {"a": {"duration_column": row["duration"]}}


@pytest.mark.parametrize("row", [{"duration": 3}, {"duration": 3.3}, {"duration": 3.4, "start": 1, "end": 2}])
def test_a_rounded_duration_and_that_of_the_whole_file_are_fine(row):
    sound("a.wav", 3.4)
    save_lines("m.json", {"id": "a", "audio_filepath": "a.wav", **row})
    assert len(waves(packed("m.json"))["a"]) == (8000 if "start" in row else 27200)


def test_wrong_durations_late_in_a_sheet_stop_a_copy_before_its_first_shard():
    for at in range(40):
        sound(f"{at}.wav")
    save("m.csv", "path,duration\n" + "".join(f"{at}.wav,{0.5 if at < 30 else 500}\n" for at in range(40)))
    assert "says 500 s" in refusal("--shard-size=2", "m.csv") and not os.path.exists("out")


def test_durations_in_milliseconds_filter_as_seconds():
    sound("a.wav", 1), sound("b.wav", 3)
    save("m.csv", "path,duration_ms\na.wav,1000\nb.wav,3000\n")
    assert list(labels(packed("--duration=duration_ms", "--where=duration < 2", "m.csv"))) == ["a"]


SAID = ["The kettle is on.", "Shut the gate, please.", "It rained all week."]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("words", [4, 4, 4]),
        ("sentence", ["s_01", "s_02", "s_03"]),
        ("transcript", ["a.txt", "b.txt", "c.txt"]),
        ("text", ["anna", "anna", "bert"]),
        ("transcription", [True, False, True]),
        ("words", [[{"w": "The"}], [{"w": "Shut"}], [{"w": "It"}]]),
    ],
)
def test_a_column_that_does_not_look_like_a_transcript(header, cells):
    for name in "abc":
        sound(f"{name}.wav")
    rows = zip("abc", cells, SAID, strict=True)
    save_lines("m.jsonl", *({"path": f"{name}.wav", header: cell, "said": said} for name, cell, said in rows))
    error = refusal("m.jsonl")
    assert f"the column {header} would be the transcript" in error
    assert texts(packed(*first_advice(error), "m.jsonl")) == SAID
    assert texts(packed("--text=none", "m.jsonl")) == [None] * 3


@pytest.mark.parametrize(
    ("sheet", "expected"),
    [
        ("path,text,note\na.wav,stop,in a car\nb.wav,go,in a car\n", ["stop", "go"]),
        ("path,text\na.wav,7\nb.wav,0\n", ["7", "0"]),
        ("path,sentence,note\na.wav,今天天气很好,in a car\nb.wav,今天天气很好,at home\n", ["今天天气很好"] * 2),
        ("path,text,prompt\na.wav,,Tell us more\nb.wav,,What is it\n", ["", ""]),
        ("path,label,comment\na.wav,dog,far away\nb.wav,cat,near by\n", [None, None]),
    ],
)
def test_unusual_transcripts_that_are_no_mistake(sheet, expected):
    sound("a.wav"), sound("b.wav")
    save("m.csv", sheet)
    assert texts(packed("m.csv")) == expected


ONE, TWO = SAID[:2]
HEADERLESS = {
    "keywords": ("a|stop\nb|file\n", {"text": "stop"}),
    "a usual heading as a keyword": ("0001|audio\n0002|go\n", {"text": "audio"}),
    "commas": ("0001,stop\n0002,go\n", {"text": "stop"}),
    "semicolons": (f"a;{ONE};{ONE}\nb;{TWO};{TWO}\n", {"text": ONE}),
    "LJSpeech": ("a|In 1470.|In fourteen seventy.\nb|Yes.|Yes.\n", {"text": "In 1470."}),
    "Piper": (f"a|anna|{ONE}\nb|bert|{TWO}\n", {"speaker": "anna", "text": ONE}),
    "full names": (f"a|Anna Lee|{ONE}\nb|Anna Lee|{TWO}\n", {"speaker": "Anna Lee", "text": ONE}),
    "VITS": (f"wavs/a.wav|007|{ONE}\nwavs/b.wav|12|{TWO}\n", {"speaker": "007", "text": ONE}),
    "the speaker last": (f"a.wav|{ONE}|3\nb.wav|{TWO}|4\n", {"text": ONE, "column3": 3}),
    "an empty middle": (f"a||{ONE}\nb||{TWO}\n", {"text": ONE}),
    "four columns": (f"a.wav|anna|EN|{ONE}\nb.wav|bert|EN|{TWO}\n", {"text": ONE, "column2": "anna"}),
}


@pytest.mark.parametrize("form", HEADERLESS)
def test_a_list_with_no_header_goes_by_what_its_columns_hold(form):
    for name in "a", "b", "0001", "0002":
        sound(f"wavs/{name}.wav")
    save("list.txt", HEADERLESS[form][0])
    first, _ = labels(packed("list.txt")).values()
    assert HEADERLESS[form][1].items() <= first.items()


@pytest.mark.parametrize(
    "sheet",
    [
        "a|anna|stop\nb|bert|go\n",
        f"a|Anna Lee|{ONE}\nb|Bert Ray|{TWO}\n",
        "a.wav|Linda Johnson|yes\nb.wav|Linda Johnson|no\n",
        "a.wav\t16000\nb.wav\t24000\n",
        f"path;text_tn\na.wav;{ONE}\nb.wav;{TWO}\n",
    ],
)
def test_a_transcript_that_could_be_anywhere_is_asked_for(sheet):
    sound("a.wav"), sound("b.wav")
    save("m.csv", sheet)
    assert "--text=none" in refusal("m.csv")


def test_columns_by_number_overrule_the_guess():
    sound("wavs/a.wav"), sound("wavs/b.wav")
    save("m.csv", "a|anna|stop\nb|bert|go\n")
    assert labels(packed("--text=column3", "m.csv"))["a"] == {"text": "stop", "column2": "anna"}
    assert labels(packed("--text=column3", "--speaker=column2", "m.csv"))["b"] == {"text": "go", "speaker": "bert"}


@pytest.mark.parametrize("bad", ["b.wav,one, two,", "b.wav,one, two,x", "b.wav,one,,,"])
def test_a_row_with_a_cell_too_many_even_if_the_last_is_empty(bad):
    sound("a.wav"), sound("b.wav"), sound("c.wav")
    save("m.csv", f"path,text,note\na.wav,zero,\n{bad}\nc.wav,three\n")
    assert "line 3: the row has" in refusal("m.csv")
    save("m.csv", "path,text\na.wav,zero,\nb.wav,one,\n")
    assert texts(packed("m.csv")) == ["zero", "one"]


def test_a_row_whose_transcript_has_slipped_to_the_left():
    sound("a.wav"), sound("b.wav")
    save("m.csv", "path,speaker,text\na.wav,ann\nb.wav,good day to you\n")
    assert "line 3: it has no cell for text" in refusal("m.csv")


def test_a_first_row_with_a_cell_too_many_in_a_list_with_no_header():
    save("m.csv", "a.wav,one, two\nb.wav,three\nc.wav,four\n")
    assert "line 1: the row has 3 cells for 2 columns" in refusal("m.csv")


@pytest.mark.parametrize("cells", ["AB", "ab", "01", "12", "LR", ("left", "right"), ("ch0", "ch1")])
def test_a_column_of_channels_is_applied(cells):
    data = sound("call.wav", channels=2)
    save("m.csv", "id,path,Channel\n" + "".join(f"{at},call.wav,{cell}\n" for at, cell in enumerate(cells)))
    found = waves(packed("m.csv"))
    assert np.array_equal(np.hstack([found["0"], found["1"]]), data)


@pytest.mark.parametrize("cell", ["1", "C", "[0, 1]"])
def test_a_channel_that_cannot_be_applied_is_refused_unless_one_is_chosen_for_all(cell):
    data = sound("call.wav", channels=2)
    save("m.tsv", f"path\tchannel\ncall.wav\t{cell}\n")
    assert "line 2" in (error := refusal("m.tsv")) and "2 channels" in error
    assert np.array_equal(waves(packed(*first_advice(error), "m.tsv"))["call"], data[:, :1])


def test_a_column_that_may_name_channels_under_another_heading():
    data = sound("a.wav", channels=2)
    for heading, cell in ("channel_index", 1), ("side", "B"):
        save("m.csv", f"path,{heading}\na.wav,{cell}\n")
        assert f"its {heading}" in refusal("m.csv")
    save("m.csv", "path,channel_count\na.wav,2\n")
    assert np.array_equal(waves(packed("m.csv"))["a"], data)


def test_a_channel_is_only_a_field_beside_mono_audio_or_if_it_names_none():
    mono, stereo = sound("a.wav"), sound("b.wav", channels=2)
    save("m.csv", "path,channel\na.wav,B\nb.wav,Radio Four\n")
    assert [row["channel_column"] for row in labels(packed("m.csv")).values()] == ["B", "Radio Four"]
    assert all(map(np.array_equal, waves("shar:out").values(), [mono, stereo]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["1.10", "1.2"], ["1.10", "1.2"]),
        (["0.50", "1.25", "2"], [0.5, 1.25, 2]),
        (["0.5", "1.25", "1E-05"], [0.5, 1.25, 1e-5]),
        (["0.12345678901234567890", "0.12345678901234567891"], None),
        (["12345678901234567890", "1"], None),
        (["1e5", "2"], None),
    ],
)
def test_cells_are_numbers_only_if_that_loses_nothing(cells, expected):
    save("m.csv", "path,verse\n" + "".join(f"{at}.wav,{cell}\n" for at, cell in enumerate(cells)))
    found = [sample["verse"] for sample in ks.SampleReader("manifest:m.csv", ["verse"])]
    assert [(value, type(value)) for value in found] == [(value, type(value)) for value in expected or cells]


@pytest.mark.parametrize("delimiter", "\t;")
def test_decimal_commas_are_learnt_from_the_cells_and_make_a_point_before_three_digits_unclear(delimiter):
    save("m.csv", "path\tscore\tvotes\na.wav\t0,750\t1.200\nb.wav\t1,250\t3\n".replace("\t", delimiter))
    with pytest.warns(ks.KaldiSharWarning, match=r"line 2: '1\.200' is not a plain number"):
        samples = list(ks.SampleReader("manifest:m.csv", ["score", "votes"]))
    assert [(one["score"], one["votes"]) for one in samples] == [(0.75, "1.200"), (1.25, "3")]
    save("m.csv", "path\tstart\tend\na.wav\t0,5\t1.200\n".replace("\t", delimiter))
    assert "decimals or thousands" in refusal("m.csv")


def test_ids_lose_their_spaces_and_two_that_would_become_one_are_refused():
    sound("a.wav"), sound("b.wav")
    save("m.csv", "id,path\ntake 1,a.wav\ntake_1,b.wav\n")
    assert "line 3" in (error := refusal("m.csv")) and "line 2" in error
    save("m.csv", "id,path\ntake 1,a.wav\ntake\u00a02,b.wav\n")
    assert list(labels(packed("m.csv"))) == ["take_1", "take_2"]


def test_advice_is_a_flag_only_in_a_command_that_has_it():
    save("m.csv", "path,begin_time,end_time\na.wav,1,3\n")
    assert "Give --start=begin_time," in refusal("m.csv")
    assert "Give start=begin_time in the rspecifier" in error_of("shar-list", "m.csv", runner=call)
    with pytest.raises(ValueError, match="Give start=begin_time in the rspecifier"):
        ks.SampleReader("manifest:m.csv")


def test_a_missing_file_is_reported_with_the_place_where_it_was_looked_for():
    sound("corpus/clips/a.wav")
    save("corpus/m.csv", "path\na.wav\ngone.wav\n")
    error = refusal("corpus/m.csv")
    assert "corpus/clips/gone.wav" in error and "--root=DIR" in error and "working directory" not in error
    save("corpus/m.csv", "path\ngone.wav\n")
    assert "in corpus/ and its folders, and in the working directory" in refusal("corpus/m.csv")
    assert "in audio/ and its folders, so" in refusal("--root=audio", "corpus/m.csv")


def test_the_search_for_audio_takes_no_other_split_and_no_choice_of_two():
    sound("c/audio/train/1.wav")
    save("c/dev.tsv", "path\n1.wav\n"), save("c/all.tsv", "path\n1.wav\n")
    assert "no such file" in refusal("c/dev.tsv")
    dev = sound("c/audio/dev/1.wav")
    assert "could be" in refusal("c/all.tsv")
    assert np.array_equal(waves(packed("c/dev.tsv"))["1"], dev)
