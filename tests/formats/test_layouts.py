"""Well-known corpora and kinds of file, as their owners meant them."""

import datetime
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from downloads import labels, lhotse_manifests, packed, save, save_lines, sound, waves
from tools import call, error_of, peer

import kaldi_shar as ks


def refusal(*arguments):
    return error_of("shar-pack", "--num-jobs=1", *arguments, "refused", runner=call)


def texts(rspecifier):
    return {key: row.get("text") for key, row in labels(rspecifier).items()}


def test_vctk_has_its_text_in_a_tree_of_its_own():
    for name in "p1/p1_001_mic1", "p1/p1_001_mic2", "p1/p1_002_mic1", "p315/p315_001_mic1":
        sound(f"vctk/wav48_silence_trimmed/{name}.flac")
    save("vctk/txt/p1/p1_001.txt", "One.\n"), save("vctk/txt/p1/p1_002.txt", "Two.\n")
    save("vctk/speaker-info.txt", "ID AGE GENDER\np1 23 F\n")
    expected = {"p1_001_mic1": "One.", "p1_001_mic2": "One.", "p1_002_mic1": "Two.", "p315_001_mic1": None}
    assert texts(packed("vctk")) == expected


def test_a_list_of_transcripts_serves_all_the_audio_below_it():
    sound("mls/audio/1/2/1_2_0.flac"), sound("mls/audio/3/4/3_4_0.flac")
    save("mls/transcripts.txt", "3_4_0\tand so on\n1_2_0\tit begins\n")
    save("mls/segments.txt", "1_2_0\thttp://a/b.mp3\t1.0\t2.0\n")
    assert texts(packed("mls")) == {"1_2_0": "it begins", "3_4_0": "and so on"}
    save("mls/transcripts.txt", "1_2_0\tit begins\n9_9_9\tlost\n")
    assert "transcripts.txt, line 2: there is no audio file for 9_9_9" in refusal("mls")
    save("mls/transcripts.txt", "1_2_0\tanna\tit begins\n")
    assert "line 1: it has more cells" in refusal("mls")
    save("mls/transcripts.txt", "1_2_0 0.5 1.5 it begins\n")
    assert "line 1: its lines start with times" in refusal("mls")
    sound("jsut/wav/B_01.wav"), save("jsut/transcript_utf8.txt", "B_01:水を買う。\n")
    assert texts(packed("jsut")) == {"B_01": "水を買う。"}
    sound("aishell/wav/train/S1/a.wav"), sound("aishell/wav/test/S2/b.wav")
    save("aishell/transcript/aishell_transcript_v0.8.txt", "a 你 好\nb 再 见\n")
    assert texts(packed("--where=split == 'test'", "aishell")) == {"b": "再 见"}


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("0 4000 She had your suit.", "She had your suit."),
        ("120 3990 She had your suit.", "She had your suit."),
        ("100 9000 were the figures", "100 9000 were the figures"),
        ("0 7 3 4", "0 7 3 4"),
        ("1.5-2 hours later", "1.5-2 hours later"),
        ("1990 2000 and so on", "1990 2000 and so on"),
    ],
)
def test_the_sample_numbers_of_timit_leave_the_text(line, text):
    sound("timit/DR1/FA/SX1.WAV")
    save("timit/DR1/FA/SX1.TXT", line + "\n")
    assert texts(packed("timit")) == {"SX1": text}


@pytest.mark.parametrize(
    "lines", ["0 2500000 sil\n2500000 5000000 a\n", "0.0\t0.5\thello\n", "[00:00.000 --> 00:01.000] hi\n", "[0,1] hi\n"]
)
def test_timed_labels_are_no_transcript(lines):
    sound("tree/a.wav"), save("tree/a.lab", lines)
    assert "a.lab: its lines start with times" in refusal("tree")
    assert texts(packed("--text=none", "tree")) == {"a": None}


UNUSED = {
    "words/utt1.txt": ("Hello there.", "--text=words"),
    "prompts.txt": ("utt1 Hello there.\n", "--text=prompts.txt"),
    "etc/PROMPTS": ("utt1 Hello there.\n", "--text=etc/PROMPTS"),
    "etc/txt.done.data": ('( utt1 "Hello there." )\n', "--text=etc/txt.done.data"),
    "script.txt": ("utt1:Hello there.\n", "--text=script.txt"),
    "line_index.tsv": ("utt1\tHello there.\n", None),
    "train.jsonl": ('{"audio": "wav/utt1.wav", "text": "Hello there."}', None),
    "wav/utt1.json": ('{"text": "Hello there."}', None),
    "wav/utt1_said.txt": ("Hello there.", None),
    "wav/utt1.en.eaf": ("<ANNOTATION_VALUE>Hello there.</ANNOTATION_VALUE>", None),
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_tree_whose_transcripts_were_not_found_is_refused(name):
    content, option = UNUSED[name]
    sound("tree/wav/utt1.wav"), save(f"tree/{name}", content)
    for options in [], ["--permissive"]:
        assert f"tree/{name} seems to hold some" in refusal(*options, "tree")
    assert texts(packed("--text=none", "tree")) == {"utt1": None}
    assert list(waves("audio:tree")) == ["utt1"]
    assert not option or option in refusal("tree")
    assert not option or texts(packed(option, "tree")) == {"utt1": "Hello there."}


def test_other_files_in_a_tree_are_not_taken_for_transcripts():
    sound("tree/yes/1.wav"), sound("tree/no/2.wav")
    save("tree/README.txt", "Keywords\n\n1. Unpack the files.\n2. Listen to 1 of them.\nThat is all.\n")
    save("tree/testing_list.txt", "yes/1.wav\n"), save("tree/md5.txt", "0a1b2c  yes/1.wav\n")
    save("tree/yes/1.json", '{"snr": 3}'), save("tree/speakers.csv", "name,age\nann,30\n")
    assert texts(packed("tree")) == {"2": None, "1": None}


def test_ids_that_repeat_between_the_books_of_m_ailabs():
    for who in "anna", "bert":
        sound(f"female/{who}/book/wavs/ch1.wav"), save(f"female/{who}/book/metadata.csv", f"ch1|By {who}.|By {who}.\n")
    assert "--key=path" in refusal("female")
    assert labels(packed("--key=path", "--speaker=top_folder", "female"))["bert/book/wavs/ch1"] == {
        "text": "By bert.",
        "speaker": "bert",
        "normalized_text": "By bert.",
    }


def test_speechbrain_s_objects_placeholders_and_channels():
    data = sound("corpus/call.wav", 4, channels=2)
    piece = {"file": "{data_folder}/call.wav", "start": 8000, "stop": 16000}
    rows = {
        "a": {"wav": piece, "words": "hi"},
        "b": {"wav": piece | {"start": 0, "stop": 0}},
        "c": {"wav": piece | {"channel": "B"}, "duration": 1.0},
    }
    save("train.json", json.dumps(rows, indent=2))
    for options in [], ["--audio=wav.file"], ["--audio=wav.file", "--start=wav.start", "--end=wav.stop"]:
        found = waves(packed("--root=corpus", *options, "train.json"))
        assert all(map(np.array_equal, found.values(), [data[8000:16000], data, data[8000:16000, 1:]]))
    save("line.json", json.dumps(rows))
    assert list(waves(packed("--root=corpus", "line.json"))) == ["a", "b", "c"]
    for name in "$data_folder", "${root}":
        save("train.csv", f"ID,duration,wav\na,4,{name}/call.wav\n")
        assert np.array_equal(waves(packed("--root=corpus", "train.csv"))["a"], data)


def test_a_stop_in_whole_seconds_is_not_taken_for_samples():
    data = sound("a.wav", 4)
    save("m.csv", "id,wav,start,stop\na,a.wav,1,3\n")
    assert np.array_equal(waves(packed("m.csv"))["a"], data[8000:24000])


def test_one_file_for_each_channel():
    data = np.hstack([sound("l.wav", 2), sound("r.flac", 2)])
    both, piece = {"audio_filepath": ["l.wav", "r.flac"], "duration": 2.0}, {"offset": 0.5, "duration": 1}
    save_lines("m.json", *(both | more | {"id": at} for at, more in enumerate([{}, piece, {"channel_selector": 1}])))
    found = waves(packed("m.json"))
    assert all(map(np.array_equal, found.values(), [data, data[4000:12000], data[:, 1:]])) and len(found) == 3
    sound("r.flac", 1)
    assert "r.flac has another rate or length than l.wav" in refusal("m.json")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman"])
def test_other_encodings_are_read_when_they_are_named(encoding):
    sound("a.wav"), sound("tree/b.wav"), sound("tree/c.wav")
    save("m.csv", "path;text\r\na.wav;Ça coûte\r\n".encode(encoding))
    save("tree/b.txt", "été".encode(encoding)), save("tree/x.trans.txt", "c déjà vu\n".encode(encoding))
    assert "--encoding=" in refusal("m.csv") and "--encoding=" in refusal("tree")
    assert texts(packed(f"--encoding={encoding}", "m.csv", "tree")) == {"a": "Ça coûte", "b": "été", "c": "déjà vu"}
    assert "m.csv: the text is not ascii" in refusal("--encoding=ascii", "m.csv")
    assert "takes the name of an encoding" in refusal("--encoding=hex", "m.csv")


def workbook(path, **sheets):
    book = peer("openpyxl").Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_reads_as_its_csv_would():
    data = sound("talk.wav", 4)
    rows = [
        ["Recordings, May"],
        [],
        [None, "ID", "File", "Start", "End", "Text", "Speaker", "Room", "Score"],
        [None, 1, "talk.wav", 0.5, datetime.time(0, 0, 2), 'Say "hi",\tthen\ngo', 7, "007", 0.25],
        [],
        [None, 2, "talk.wav", datetime.timedelta(seconds=3), 4, "=1 and so on", None, 12, None],
    ]
    book = workbook("m.xlsx", Notes=[["Made by hand"]], Clips=rows)
    book["Clips"]["F6"].data_type = "s"
    book["Clips"].merge_cells("G4:G6")
    book.save("m.xlsx")
    assert labels(packed("m.xlsx")) == {
        "1": {"text": 'Say "hi",\tthen\ngo', "speaker": "7", "Room": "007", "Score": 0.25},
        "2": {"text": "=1 and so on", "speaker": "7", "Room": "12"},
    }
    assert all(map(np.array_equal, waves("shar:out").values(), [data[4000:16000], data[24000:]]))


def test_workbooks_that_cannot_be_used(monkeypatch):
    sound("a.wav")
    rows = [["path", "text"], ["a.wav", "hi"], ["gone.wav", "ho"]]
    workbook("m.xlsx", Train=rows, Test=rows)
    assert "has the sheets Train, Test" in refusal("m.xlsx")
    workbook("m.xlsx", Train=rows)
    assert "m.xlsx, row 3" in refusal("m.xlsx")
    workbook("formula.xlsx", Train=[rows[0], ["a.wav", '=UPPER("hi")']])
    assert "the formula in B2 has no result" in refusal("formula.xlsx")
    far = workbook("far.xlsx", Train=rows)
    far["Train"]["XFD1048576"] = "stray"
    far.save("far.xlsx")
    assert "reaches to XFD1048576" in refusal("far.xlsx")
    monkeypatch.setenv("KALDI_SHAR_MAX_UNZIPPED", "1000")
    assert "over the limit" in refusal("m.xlsx")
    os.truncate("m.xlsx", 500)
    assert "cannot read m.xlsx as a workbook" in refusal("m.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "needs the xlsx extra" in refusal("m.xlsx")


def unpacked_segments(source):
    call("shar-unpack", "--overwrite", "--segments", source, "data")
    return [line.split() for line in Path("data/segments").read_text().splitlines()]


@pytest.mark.parametrize("container", ["shar", "tar", "parquet", "nemo", "audio"])
def test_a_piece_remembers_its_recording_and_start_through_every_container(container):
    if container == "parquet":
        peer("pyarrow")
    first, second = sound("showA/ep1.wav", 4, channels=2), sound("showB/ep1.wav", 4)
    sound("solo.flac", 4), sound("showB/ep1.flac", 4)
    rows = ["a,showA/ep1.wav,1,2,B", "b,showB/ep1.wav,2.5,3,", "c,solo.flac,0,1,", "d,./showB/ep1.wav,0,1,"]
    save("m.csv", "\n".join(["id,path,start,end,channel", *rows, "e,showB/ep1.flac,1,2,"]))
    call("shar-copy", "m.csv", f"{container}:between/")
    assert unpacked_segments(packed(f"{container}:between/")) == [
        ["a", "showA/ep1", "1", "2", "1"],
        ["b", "showB/ep1", "2.5", "3"],
        ["c", "solo", "0", "1"],
        ["d", "showB/ep1", "0", "1"],
        ["e", "showB/ep1.flac", "1", "2"],
    ]
    found = waves("kaldi:data")
    assert np.array_equal(found["a"], first[8000:16000, 1:]) and np.array_equal(found["b"], second[20000:24000])


def test_pieces_of_lhotse_s_recordings_and_of_counted_samples_remember_too():
    lhotse_manifests()
    assert unpacked_segments(packed("cuts:recordings.jsonl,supervisions.jsonl")) == [
        ["one", "talk", "0.5", "1.5", "0"],
        ["two", "talk", "1.25", "2.75", "1"],
    ]
    sound("a.wav", 3)
    save("m.csv", "ID,duration,wav,start,stop\nu,1,a.wav,4000,12000\na,3,a.wav,,\n")
    assert unpacked_segments(packed("m.csv")) == [["a", "a", "0", "3"], ["u", "a.wav", "0.5", "1.5"]]


def test_two_sources_cannot_give_two_files_one_recording_id():
    for show in "A", "B":
        sound(f"{show}/ep1.wav", 2), save(f"{show}/m.csv", f"id,path,start,end\n{show},ep1.wav,0,1\n")
    assert "A/ep1.wav and B/ep1.wav would both be the recording ep1" in refusal("A/m.csv", "B/m.csv")
    call("shar-pack", "A/m.csv", "a"), call("shar-pack", "B/m.csv", "b")
    error = error_of("shar-unpack", "--segments", packed("a", "b"), "mixed", runner=call)
    assert "two segments of ep1 have other sound at 0 s" in error and not os.path.exists("mixed")
    save("more.csv", "id,path,start,end\nC,A/ep1.wav,0.5,2\n")
    found = unpacked_segments(packed("A/m.csv", "manifest,prefix=b-:B/m.csv", "more.csv"))
    assert [recording for _, recording, *_ in found] == ["ep1", "ep1", "b-ep1"]


def test_unpacking_segments_of_a_set_that_has_none_says_so():
    sound("tree/a.wav")
    assert "no segments file" in call("shar-unpack", "--segments", packed("tree"), "data").stderr
    assert list(ks.SampleReader("kaldi:data").keys()) == ["a"]
