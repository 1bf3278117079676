"""`audio:` in and out."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from downloads import labels, save, save_lines, sound, waves
from tools import call, error_of, peer, python, snapshot

import kaldi_shar as ks

ODD_KEYS = ["plain", "dev-1", "my_test", "a/b", "a_b", "a,b", ".hidden", "-rf", "é" * 200]


def test_transcripts_beside_the_audio():
    for name in "a.wav", "in/b.FLAC", "in/c d.wav", "e.wav", ".git/x.wav":
        sound(f"tree/{name}")
    save("tree/a.txt", "\ufeffone\r\nmore\r\n"), save("tree/in/b.LAB", "two"), save("tree/._a.wav", "junk")
    os.symlink("..", "tree/in/loop")
    assert "4 audio files, 2 with a transcript" in call("shar-pack", "tree", "out").stderr
    assert labels("shar:out") == {"a": {"text": "one more"}, "e": {}, "b": {"text": "two"}, "c_d": {}}
    save("tree/e.txt", b"\xe9t\xe9")
    assert "tree/e.txt: the text is not UTF-8" in error_of("shar-pack", "tree", "other", runner=call)


def test_librispeech():
    sound("dev/84/12/84-12-0.flac")
    save("dev/84/12/84-12.trans.txt", "84-12-0 GO DO YOU\n")
    assert labels("audio,speaker=top_folder:dev") == {"84-12-0": {"text": "GO DO YOU", "speaker": "84"}}
    save("dev/84/12/84-12.trans.txt", "84-12-0 GO\n84-12-1 LOST\n")
    assert "84-12.trans.txt, line 2: there is no audio" in error_of("shar-pack", "dev", "out", runner=call)


def test_ljspeech_and_audio_that_it_does_not_list():
    for key in "LJ1", "LJ2", "extra":
        sound(f"lj/wavs/{key}.wav")
    save("lj/metadata.csv", 'LJ1|"In 1470, text|"In fourteen seventy, text\nLJ2|words|words\n')
    assert "1 audio file(s) that the metadata does not list" in call("shar-pack", "lj", "out").stderr
    assert labels("shar:out") == {
        "LJ1": {"text": '"In 1470, text', "normalized_text": '"In fourteen seventy, text'},
        "LJ2": {"text": "words", "normalized_text": "words"},
    }


def test_an_audiofolder_with_splits_and_a_repeated_stem():
    sound("hub/train/1.wav"), sound("hub/test/1.wav")
    save("hub/train/metadata.csv", "file_name,transcription,start\n1.wav,one,7\n")
    save_lines("hub/test/metadata.jsonl", {"audio_file_name": "1.wav", "transcription": "two"})
    assert "key=path" in error_of("shar-pack", "hub", "out", runner=call)
    assert labels("audio,key=path:hub") == {
        "test/1": {"text": "two", "split": "test"},
        "train/1": {"text": "one", "start_column": 7, "split": "train"},
    }


def test_metadata_lists_pieces_only_when_its_times_are_named():
    data = sound("hub/a.wav", 2)
    save("hub/metadata.csv", "file_name,text,start,end\na.wav,one,0,1\na.wav,two,1,2\n")
    assert "--start=start --end=end" in error_of("shar-pack", "hub", "out", runner=call)
    assert np.array_equal(np.vstack(list(waves("audio,start=start,end=end:hub").values())), data)


def test_metadata_in_parquet():
    sound("hub/a.wav")
    peer("pyarrow.parquet").write_table(
        peer("pyarrow").table({"file_name": ["a.wav"], "text": ["x"]}), "hub/metadata.parquet"
    )
    call("shar-pack", "hub", "out")
    assert labels("shar:out") == {"a": {"text": "x"}}


def test_folders_that_are_not_what_they_seem():
    sound("cv/clips/a.wav")
    save("cv/train.tsv", "path\tsentence\na.wav\tx\n"), save("cv/metadata.csv", "speaker,age\nann,3\n")
    assert "metadata.csv cannot be used" in error_of("shar-pack", "cv", "out", runner=call)
    assert "as manifest:cv/train.tsv" in error_of("shar-pack", "--permissive", "cv", "out", runner=call)
    assert "metadata.csv cannot be used" in call("shar-pack", "--permissive", "--text=none", "cv", "out").stderr
    os.mkdir("none")
    assert "no audio files below" in error_of("shar-pack", "audio:none", "other", runner=call)


def write_odd_set():
    sound("a.mp3", 0.5, 16000), sound("b.wav")
    rows = (
        {"key": key, "wav": ["a.mp3", "b.wav"][at % 2], "txt": f"t{at}", "n": at} for at, key in enumerate(ODD_KEYS)
    )
    save_lines("m.jsonl", *(row | {"old_file_name": "x", "start": None} for row in rows))
    call("shar-copy", "m.jsonl", "audio:folder")


def test_any_key_is_written_inside_the_folder_and_comes_back():
    write_odd_set()
    assert len(os.listdir("folder")) == len(ODD_KEYS) + 1 and all(path.is_file() for path in Path("folder").iterdir())
    assert Path("folder/plain.mp3").read_bytes() == Path("a.mp3").read_bytes()
    assert labels("audio:folder") == {
        key: {"text": f"t{at}", "n": at, "old_file_name": "x"} for at, key in enumerate(ODD_KEYS)
    }


def test_datasets_opens_what_we_write():
    peer("datasets")
    write_odd_set()
    code = """
import datasets, json, soundfile
splits = datasets.load_dataset("audiofolder", data_dir="folder", streaming=True)
assert list(splits) == ["train"] and isinstance(splits["train"].features["audio"], datasets.Audio)
rows = [row for table in splits["train"].with_format("arrow") for row in table.to_pylist()]
print(json.dumps([[row["key"], row["text"], soundfile.info(row["audio"]["path"]).duration] for row in rows]))
"""
    offline = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1")
    rows = json.loads(python(code, env=offline | {"HF_HOME": os.path.abspath("home")}).stdout)
    assert rows == [[key, f"t{at}", 0.5] for at, key in enumerate(ODD_KEYS)]


def test_replacing_deletes_only_what_was_listed():
    write_odd_set()
    sound("folder/mine.wav")
    before = snapshot("folder")
    assert "--overwrite" in error_of("shar-copy", "m.jsonl", "audio:folder", runner=call)
    assert "holds the source" in error_of("shar-copy", "--overwrite", "audio:folder", "audio:folder", runner=call)
    assert snapshot("folder") == before
    call("shar-copy", "--overwrite", "--where=n == 0", "m.jsonl", "audio,codec=wav:folder")
    assert sorted(os.listdir("folder")) == ["metadata.jsonl", "mine.wav", "plain.wav"]


def test_arrays_are_left_out_with_a_warning():
    data = sound("a.wav")
    with ks.SampleWriter("shar:set/") as writer:
        writer["a"] = {"recording": ks.Wave(data.T, 8000), "vector": np.ones(3, np.float32)}
    assert "small values: vector" in call("shar-copy", "shar:set/", "audio:folder").stderr
    assert np.array_equal(waves("audio:folder")["a"], data)
    with pytest.raises(AssertionError, match="no audio to write"):
        call("shar-copy", "--fields=vector", "shar:set/", "audio:other")
