"""`manifest:`: the usual corpora, sheets as people save them, and rows that cannot be used."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from downloads import labels, save, save_lines, sound, waves
from tools import call, error_of

import kaldi_shar as ks
from kaldi_shar.codecs.audio.decode import decode_audio


def pack_error(*arguments):
    return error_of("shar-pack", *arguments, "out", runner=call)


def test_common_voice_with_mp3s_at_mixed_rates():
    for key, rate in ("a", 32000), ("b", 48000), ("c", 16000):
        sound(f"cv/clips/{key}.mp3", 0.5, rate)
    rows = ['007\ta.mp3\t"Open quote\t2\t\ten', '8\tb.mp3\t"All of it."\t0\tteens\ten', '8\tc.mp3\tclosed"\t1\t\ten']
    save("cv/train.tsv", "\n".join(["client_id\tpath\tsentence\tup_votes\tage\tlocale", *rows]))
    log = call("shar-pack", "cv/train.tsv", "out").stderr
    assert "as manifest:" in log and "audio=path, text=sentence, speaker=client_id, language=locale" in log
    assert labels("shar:out") == {
        "a": {"text": '"Open quote', "speaker": "007", "language": "en", "up_votes": 2},
        "b": {"text": '"All of it."', "speaker": "8", "language": "en", "up_votes": 0, "age": "teens"},
        "c": {"text": 'closed"', "speaker": "8", "language": "en", "up_votes": 1},
    }
    assert ks.SampleReader("shar:out", decode=False)["b"]["recording"] == Path("cv/clips/b.mp3").read_bytes()
    assert [len(wave) for wave in waves("shar:out").values()] == [16000, 24000, 8000]


CLEAN = 'path,text,score,room\na.wav,"Ça va, toi",1.5,012\nb.wav,"say ""hi""\nagain",2,13\n'
SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": 'sep=;\nPath;TEXT;Score;Room\na.wav;Ça va, toi;1,5;012\n;;;\nb.wav;"say ""hi""\nagain";2;13',
    "tabs": 'path\ttext\tscore\troom\na.wav\t"Ça va, toi"\t1.5\t012\nb.wav\t"say ""hi""\nagain"\t2\t13\n',
    "title": "Recording,,,\nMade in May\n\n" + CLEAN + "\n,,,\n",
    "spaces": ' path , text , score , room,,\n a.wav , "Ça va, toi", 1.5 , 012,,\n' + CLEAN.split("\n", 2)[2],
    "joined": CLEAN.replace("b.wav", "path,text,score,room\nb.wav"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(form):
    sound("a.wav"), sound("b.wav")
    save("sheet.csv", SAVED[form])
    assert {
        key: {name.lower(): value for name, value in row.items()} for key, row in labels("manifest:sheet.csv").items()
    } == {
        "a": {"text": "Ça va, toi", "score": 1.5, "room": "012"},
        "b": {"text": 'say "hi"\nagain', "score": 2.0, "room": "13"},
    }


@pytest.mark.parametrize(
    "text",
    [
        'a.wav|"one\nb.wav|two"\n',
        '"one\ta.wav\ntwo"\tb.wav\n',
        'Clip\tsentence\na.wav\t"one\nb.wav\ttwo"\n',
        'a\t"one\nb\ttwo"\n',
        'id\ttext\na\t"one\nb\ttwo"\n',
        json.dumps([{"wav": "a.wav", "txt": '"one'}, {"wav": "b.wav", "txt": 'two"'}]),
        json.dumps(
            {"a": {"wav": "{data_root}/a.wav", "wrd": '"one'}, "b": {"wav": ".\\b.wav", "wrd": 'two"'}}, indent=2
        ),
    ],
)
def test_other_layouts_and_stray_quotes(text):
    sound("a.wav"), sound("b.wav")
    save("sheet", text)
    assert labels("manifest:sheet") == {"a": {"text": '"one'}, "b": {"text": 'two"'}}


def test_pieces_in_nemo_wenet_and_speechbrain():
    data = sound("long.wav", 3)
    nemo = {"audio_filepath": "long.wav", "offset": 0.5, "duration": 1.25, "text": "x"}
    save_lines("nemo.json", nemo, nemo | {"_skipme": True}, {"audio_filepath": "long.wav", "duration": 3, "late": [1]})
    save_lines("data.list", {"key": "u", "wav": "long.wav", "txt": "x", "start": 0.5, "end": 1.75})
    save("brain.csv", "ID,duration,wav,start,stop,spk_id\nu,3.0,$data_root/long.wav,4000,14000,s\n")
    save("clock.csv", "id,file,start,end\nu,long.wav,0:00.5,0:00:01.75\n")
    for name in "data.list", "brain.csv", "clock.csv":
        call("shar-pack", "--overwrite", name, "out")
        assert np.array_equal(waves("shar:out")["u"], data[4000:14000])
    assert "1 row(s) of nemo.json" in call("shar-pack", "--overwrite", "nemo.json", "out").stderr
    packed = waves("shar:out")
    assert np.array_equal(packed["long-000050-000125"], data[4000:14000]) and np.array_equal(packed["long"], data)
    assert labels("shar:out")["long"] == {"late": [1]}


def test_a_shared_recording_that_allows_no_seeking_is_decoded_once(monkeypatch):
    sound("a.ogg", 2), sound("b.ogg", 2)
    save_lines("m.json", *({"wav": f"{'ab'[at % 2]}.ogg", "offset": at / 10, "duration": 0.1} for at in range(8)))
    decoded, decode = [], decode_audio
    monkeypatch.setattr(
        "kaldi_shar.codecs.audio.wave.decode_audio", lambda data, place: decoded.append(place) or decode(data, place)
    )
    call("shar-pack", "--num-jobs=1", "--shard-size=3", "m.json", "out")
    assert decoded == ["a.ogg", "b.ogg"]


def test_options_name_columns_and_other_columns_get_safe_names():
    sound("audio/x/my take.wav"), sound("audio/y/my take.wav")
    rows = [{"Clip": f"{at}/my take.wav", "meta": {"said": at}, "Up votes": 1, "channel": "L"} for at in "xy"]
    save_lines("m.jsonl", *rows)
    assert "line 2" in (error := pack_error("--root=audio", "m.jsonl")) and "line 1" in error and "key=path" in error
    found = labels("manifest,root=audio,key=path,speaker=folder,text=meta.said:m.jsonl")
    assert found["y/my_take"] == {
        "text": "y",
        "speaker": "y",
        "meta": {"said": "y"},
        "up_votes": 1,
        "channel_column": "L",
    }
    assert "its columns are Clip, meta, Up votes, channel" in pack_error("--text=words", "m.jsonl")
    save("other.csv", "name,age\nann,3\n")
    assert "its columns are name, age. Name it with --audio=COLUMN" in pack_error("other.csv")


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("b,gone.wav,x,", "cannot read gone.wav"),
        ("a,a.wav,x,", "is there twice"),
        ("b,,x,", "names no audio file"),
        (",a.wav,x,", "has no key"),
        ("../b,a.wav,x,", "not a plain relative path"),
        ("b,a.wav,x,soon", "not a time"),
        ('b,a.wav,x,"1,234"', "decimals or thousands"),
        ("b,a.wav,x,9", "lasts 0.5 s"),
        ("b,a.wav,x,,y", "5 cells for 4 columns"),
        ('b,a.wav,"x,', "quote is not closed"),
        ("b,touch ran; cat a.wav |,x,", "cannot read touch ran"),
        ("b,a.wav:0,x,", "cannot read a.wav:0"),
        ("b,fifo,x,", "not a regular file"),
        ("b,m.csv,x,", "m.csv"),
    ],
)
def test_a_bad_row_is_named_or_skipped(row, fault):
    sound("a.wav")
    os.mkfifo("fifo")
    save("m.csv", f"id,path,text,start\na,a.wav,x,\n{row}\nc,a.wav,x,\n")
    error = pack_error("m.csv")
    assert "m.csv, line 3" in error and fault in error and not os.path.exists("out")
    assert "Skipped 1 bad item" in call("shar-pack", "--permissive", "m.csv", "out").stderr
    assert list(labels("shar:out")) == ["a", "c"] and not os.path.exists("ran")


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("path,text\na.wav,é\n".encode("latin1"), "line 2: the text is not UTF-8"),
        ("path,text\n".encode("utf-16"), "UTF-16"),
        (b"PK\3\4....", "save the sheet as CSV"),
        ("path,text,Text\na.wav,x,y\n", "two columns named text"),
        ("path,text\n", "no rows"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, fault):
    save("m.csv", content)
    assert fault in pack_error("m.csv")


def test_a_missing_file_stops_a_copy_before_any_audio_is_read_and_only_if_it_is_chosen():
    save("broken.wav", "not audio"), sound("a.wav")
    save("m.csv", "path,duration\nbroken.wav,30\na.wav,0.4\ngone.wav,40\n")
    assert "line 4" in pack_error("m.csv")
    assert call("shar-list", "--fields=duration", "manifest,where=duration>20:m.csv").stdout.split()[::2] == [
        b"broken",
        b"gone",
    ]
    for options in [], ["--audio=none"]:
        call("shar-pack", "--overwrite", *options, "--keys=echo a |", "m.csv", "out")
        assert call("shar-list", "--fields=duration", "out").stdout.split() == [b"a", b"0.5"]


def test_a_path_that_could_be_two_files_is_refused():
    data = sound("corpus/a.wav")
    sound("a.wav")
    save("corpus/m.csv", "path\na.wav\n")
    with pytest.raises(ValueError, match="choose with root=DIR"):
        waves("manifest:corpus/m.csv")
    assert np.array_equal(waves("manifest,root=corpus:corpus/m.csv")["a"], data)


def test_a_stray_quote_does_not_swallow_rows_of_a_csv():
    save("m.csv", 'path,text\na.wav,"one\nb.wav,two\nc.wav,three"\n')
    assert "line 2: a quote is not closed" in pack_error("m.csv")


def test_a_cell_that_keeps_a_column_of_numbers_as_text_is_named():
    sound("a.wav"), sound("b.wav")
    save("m.csv", "path,score,rank\na.wav,1.5,NA\nb.wav,#DIV/0!,2\n")
    with pytest.warns(ks.KaldiSharWarning, match="line 3: '#DIV/0!' is not a plain number"):
        assert labels("manifest:m.csv") == {"a": {"score": "1.5"}, "b": {"score": "#DIV/0!", "rank": 2}}


@pytest.mark.parametrize(("times", "fault"), [(",0.2", "an end but no start"), ("0.3,0.2", "not after its start")])
def test_times_that_make_no_span(times, fault):
    save("m.csv", f"path,start,end\na.wav,{times}\n")
    assert fault in pack_error("m.csv")
