"""A folder's splits stay apart when it is read, and one that we write is that split to Hugging Face's `datasets`."""

import json
import os
from pathlib import Path

import pytest
from downloads import labels, save, save_lines, sound
from tools import call, error_of, peer, python, snapshot
from trainer_sets import write_parquet

import kaldi_shar as ks

LOAD = """
import datasets, json, sys
datasets.disable_progress_bars()
loaded = datasets.load_dataset(*%r)
rows = {name: split.remove_columns("audio").to_list() for name, split in loaded.items()}
print(json.dumps([rows, [getattr(split.features["audio"], "sampling_rate", 0) for split in loaded.values()]]))
"""


def loaded(*arguments):
    """The rows of each split without their audio, and the rates that the splits declare."""
    peer("datasets")
    offline = dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1")
    return json.loads(python(LOAD % (arguments,), env=offline | {"HF_HOME": os.path.abspath("home")}).stdout)


def ids(*arguments):
    return {name: [row["id"] for row in rows] for name, rows in loaded(*arguments)[0].items()}


def parquet(path, *keys, **more):
    peer("pyarrow")
    sound("clip.wav")
    audio = {"bytes": Path("clip.wav").read_bytes(), "path": None}
    write_parquet(path, [{"id": key, "audio": audio, "text": f"said {key}", **more} for key in keys])


def audio_files(*paths):
    for path in paths:
        sound(f"hub/{path}.wav")


def with_metadata():
    audio_files("data/train/a", "data/test/b")
    save("hub/metadata.csv", "file_name,text\ndata/train/a.wav,one\ndata/test/b.wav,two\n")


PARTS = """---
configs:
- config_name: default
  data_files: [{split: train, path: data/part0.parquet}, {split: test, path: [data/part1*]}]
---
"""
FOLDERS = {
    "numbered": lambda: [
        parquet(f"hub/data/{split}-00000-of-00001.parquet", key) for split, key in (("train", "a"), ("test", "b"))
    ],
    "plain": lambda: (parquet("hub/train.parquet", "a"), parquet("hub/test.parquet", "b", accent="scots")),
    "by the card": lambda: (
        parquet("hub/data/part0.parquet", "a"),
        parquet("hub/data/part1.parquet", "b"),
        save("hub/README.md", PARTS),
    ),
    "in folders": lambda: (parquet("hub/train/0000.parquet", "a"), parquet("hub/test/0000.parquet", "b")),
    "audio in folders": lambda: audio_files("TRAIN/DR1/a", "test-clean/b"),
    "audio with metadata": with_metadata,
}


@pytest.mark.parametrize("form", FOLDERS)
def test_each_item_has_its_split_and_several_are_copied_only_if_where_names_it(form):
    FOLDERS[form]()
    listed = call("shar-list", "--fields=split", "hub").stdout.decode().splitlines()
    assert sorted(listed) == ["a\ttrain", "b\ttest"]
    source = f"{'audio' if 'audio' in form else 'parquet'}:hub"
    save("f.py", "def f(sample):\n    return {'n': 1}\n")
    for command in (
        ["shar-pack", "hub", "out"],
        ["shar-pack", "--where=duration > 0", "--permissive", "--resample=16000", "hub", "out"],
        ["shar-copy", "hub", "tar:out/"],
        ["shar-unpack", source, "out"],
        ["shar-map", "f.py:f", source, "shar:out"],
        ["wav-copy", source, "ark:out"],
    ):
        error = error_of(*command, runner=call)
        assert "which would be mixed" in error and "split == 'train'" in error and not os.path.exists("out")
    for where, expected in (
        ("split == 'train'", {"a": "train"}),
        ("split == 'test' and duration > 0", {"b": "test"}),
        ("split in ['train', 'test']", {"a": "train", "b": "test"}),
    ):
        call("shar-pack", "--overwrite", f"--where={where}", "hub", "out")
        assert {key: row["split"] for key, row in labels("shar:out").items()} == expected


def test_training_from_several_splits_is_refused():
    peer("torch"), peer("lhotse")
    from kaldi_shar.torch import SampleDataset

    audio_files("train/a", "dev/b")
    for opening in SampleDataset, ks.to_lhotse, lambda name: SampleDataset({name: 1.0}):
        with pytest.raises(ValueError, match="has the splits validation, train"):
            opening("audio:hub")
    assert [one["__key__"] for one in SampleDataset("audio,where=split == 'validation':hub")] == ["b"]


def test_files_name_splits_only_if_all_of_them_do_and_one_split_is_no_field():
    audio_files("train_1", "test_1")
    assert labels("audio:hub") == {"test_1": {"split": "test"}, "train_1": {"split": "train"}}
    audio_files("horn")
    assert labels("audio:hub") == {"horn": {}, "test_1": {}, "train_1": {}}
    sound("books/train-clean-100/a.wav"), sound("books/train-other-500/b.wav")
    assert labels("audio:books") == {"a": {}, "b": {}}


def test_a_parquet_file_of_another_name_does_not_join_the_training_split():
    parquet("hub/train.parquet", "a"), parquet("hub/holdout_0.parquet", "b")
    assert {key: row["split"] for key, row in labels("parquet:hub").items()} == {"a": "train", "b": "holdout"}
    parquet("plain/one.parquet", "a"), parquet("plain/two.parquet", "b")
    call("shar-pack", "plain", "out")
    assert labels("shar:out") == {"a": {"text": "said a"}, "b": {"text": "said b"}}


@pytest.mark.parametrize("where", ["split != 'dev'", "split not in ['validation', 'tset']", "split != 'TEST'"])
def test_a_near_miss_of_a_split_s_name_is_refused(where):
    audio_files("train/a", "dev/b", "test/c")
    assert "there is no split" in error_of("shar-pack", f"--where={where}", "hub", "out", runner=call)


def test_keys_that_two_splits_share():
    audio_files("train/1", "test/1")
    assert "--key=path" in error_of("shar-pack", "hub", "out", runner=call)
    assert labels("audio,where=split == 'test':hub") == {"1": {"split": "test"}}
    parquet("rows/train.parquet", 0, 1), parquet("rows/test.parquet", 0)
    assert list(labels("parquet:rows")) == ["test-0", "train-0", "train-1"]
    assert list(labels("parquet,where=split == 'train':rows")) == ["0", "1"]


def test_a_column_named_split_is_kept_where_it_says_something_else():
    parquet("hub/train.parquet", "a", split="train"), parquet("hub/test.parquet", "b", split="fold3")
    found = labels("parquet:hub")
    assert (found["a"]["split"], found["b"]["split"], found["b"]["split_column"]) == ("train", "test", "fold3")
    assert "split_column" not in found["a"]


def write(target, key, rate=8000, *options, **fields):
    peer("pyarrow")
    sound(f"{key}.wav", rate=rate)
    save_lines("m.jsonl", {"path": f"{key}.wav", "text": "hi", **fields})
    return call("shar-copy", *options, "m.jsonl", f"parquet:{target}")


@pytest.mark.parametrize("home", ["hf", "hf/data"])
def test_splits_of_any_name_with_any_columns_load_as_they_were_written(home):
    save("hf/README.md", "---\nlicense: mit\n---\n# Ours\n\nProse --- stays.\n")
    write(f"{home}/", "a", score=1)
    assert Path("hf/README.md").read_text().startswith("---\nlicense: mit\n---\n")
    write(f"{home}/train_dev-*", "b", score=0.5, tags=["x", "y"])
    write(f"{home}/holdout-*", "c", 16000, accent="scots")
    write(f"{home}/dev-*", "d")
    rows, rates = loaded("hf")
    found = {name: [(row["id"], row["score"], row["tags"], row["accent"]) for row in its] for name, its in rows.items()}
    assert found == {
        "train": [("a", 1, None, None)],
        "train_dev": [("b", 0.5, ["x", "y"], None)],
        "holdout": [("c", None, None, "scots")],
        "dev": [("d", None, None, None)],
    }
    card = Path("hf/README.md").read_text()
    assert set(rates) == {None} and "license: mit" in card and card.endswith("---\n# Ours\n\nProse --- stays.\n")
    assert {key: row["split"] for key, row in labels("parquet:hf").items()} == {
        its[0][0]: name for name, its in found.items()
    }


def test_a_column_of_two_types_is_refused_and_nothing_changes():
    write("hf/", "a", score=1)
    before = snapshot("hf")
    with pytest.raises(AssertionError, match="column score would hold one type in the split train"):
        write("hf/test-*", "b", score="high")
    assert snapshot("hf") == before


CARD = """---
dataset_info:
- config_name: en
  features:
  - {name: id, dtype: string}
  - {name: audio, dtype: audio}
  - {name: text, dtype: string}
  splits:
  - {name: train, num_bytes: 1, num_examples: 2}
  - {name: validation, num_bytes: 1, num_examples: 1}
  download_size: 5
- config_name: de
  splits:
  - {name: train, num_bytes: 1, num_examples: 1}
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: validation, path: en/dev-*}
- config_name: de
  data_files:
  - {split: train, path: de/train-*}
---
Prose.
"""


def test_replacing_and_adding_splits_of_a_clone_with_several_configs():
    parquet("hub/en/train-00000-of-00001.parquet", "a", "b")
    parquet("hub/en/dev-00000-of-00001.parquet", "c")
    parquet("hub/de/train-00000-of-00001.parquet", "d")
    save("hub/README.md", CARD)
    write("hub/en/train-*", "x", 8000, "--overwrite")
    write("hub/en/hard-*", "y")
    assert ids("hub", "en") == {"train": ["x"], "validation": ["c"], "hard": ["y"]}
    assert ids("hub", "de") == {"train": ["d"]} and not os.path.exists("hub/en/README.md")


def test_a_readme_that_is_not_the_folder_s_card_is_left_alone():
    save("README.md", "# My project\n")
    write("data/holdout-*", "a")
    write("plain/test-*", "b")
    assert Path("README.md").read_text() == "# My project\n" and os.listdir("plain") == ["test-00000-of-00001.parquet"]
    assert ids("./data") == {"holdout": ["a"]}


def test_a_card_that_cannot_be_read_stops_the_copy():
    save("hf/README.md", "---\nconfigs: [\n---\n")
    with pytest.raises(AssertionError, match=r"README\.md: the YAML at its top cannot be read"):
        write("hf/", "a")
    assert os.listdir("hf") == ["README.md"]
