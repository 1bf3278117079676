"""A reader whose files are replaced goes on in the old state or stops. It never gives values of both."""

import multiprocessing
import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from sets import write
from tools import peer

import kaldi_shar as ks
from kaldi_shar import kaldiio

KEYS = [f"k{at:02d}" for at in range(40)]
TARGETS = {"shar:s/": "shar,shard-size=1,mode=replace:s/", "tar:t/": "tar,shard-size=1:t/"}


def values(state, keys=KEYS):
    return {key: np.full((3, 2), state, np.float32) for key in keys}


def states_of(matrices):
    """The states that come before the end, or before the error that says why no more do."""
    found = set()
    try:
        for matrix in matrices:
            found.add(float(matrix[0, 0]))
    except ks.KaldiSharError as error:
        assert "replaced" in str(error) or "changed" in str(error)
    return found


def look_up_all(reader):
    return states_of(reader[key] for key in KEYS)


@pytest.mark.parametrize("option", ["", ",p"])
@pytest.mark.parametrize("rspecifier", [*TARGETS, "ark:a.ark"])
def test_look_ups_here_pickled_and_forked(rspecifier, option):
    write("Matrix", TARGETS.get(rspecifier, rspecifier), values(1))
    reader = ks.RandomAccessMatrixReader(rspecifier.replace(":", f"{option}:"))
    assert reader[KEYS[0]][0, 0] == 1
    pickled = pickle.dumps(reader)
    assert look_up_all(pickle.loads(pickled)) == {1}
    write("Matrix", TARGETS.get(rspecifier, rspecifier), values(2))
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(look_up_all(reader)))
    child.start()
    child.join()
    assert child.exitcode == 0 and queue.get() <= {1}
    assert look_up_all(reader) <= {1}
    assert states_of(pickle.loads(pickled)[key] for key in KEYS[:2]) <= {1}


@pytest.mark.parametrize("rspecifier", TARGETS)
def test_workers_of_a_dataset(rspecifier):
    torch = peer("torch")
    from kaldi_shar.torch import SampleDataset

    write("Matrix", TARGETS[rspecifier], values(1))
    dataset = SampleDataset(rspecifier, common_names=True)
    assert len(dataset) == len(KEYS)
    pickled = pickle.dumps(dataset)
    write("Matrix", TARGETS[rspecifier], values(2))
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1, collate_fn=dict)
    assert states_of(sample["features"] for sample in loader) <= {1}
    assert states_of(sample["features"] for one in [pickled] for sample in pickle.loads(one)) <= {1}


def write_archives(state, count, in_place=False):
    """The keys are dealt out in turn, so that a reader goes back and forth between the archives."""
    lines = []
    for at in range(count):
        write("Matrix", "ark,scp:new.ark,new.scp", values(state, KEYS[at::count]))
        lines += Path("new.scp").read_text().replace("new.ark", f"{at}.ark").splitlines(keepends=True)
        if in_place:  # As Kaldi's programs write.
            Path(f"{at}.ark").write_bytes(Path("new.ark").read_bytes())
        else:
            Path("new.ark").replace(f"{at}.ark")
    Path("data").mkdir(exist_ok=True)
    Path("new.scp").write_text("".join(sorted(lines)))
    Path("new.scp").replace("data/feats.scp")
    Path("data/utt2spk").write_text("".join(f"{key} {key}\n" for key in KEYS))


def in_order(rspecifier):
    return (matrix for _, matrix in ks.SequentialMatrixReader(rspecifier))


def by_key(rspecifier):
    reader = ks.RandomAccessMatrixReader(rspecifier)
    return (reader[key] for key in KEYS)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("reading", [in_order, by_key])
@pytest.mark.parametrize("rspecifier", ["scp:data/feats.scp", "scp,p:data/feats.scp", "kaldi:data"])
def test_archives_behind_a_script(rspecifier, reading, count, in_place):
    write_archives(1, count)
    matrices = reading(rspecifier)
    assert next(matrices)[0, 0] == 1
    write_archives(2, count, in_place)
    assert states_of(matrices) <= {1}


def test_an_archive_may_grow_or_be_touched():
    write_archives(1, 1)
    matrices = by_key("scp:data/feats.scp")
    next(matrices)
    with open("0.ark", "ab") as archive:
        archive.write(b"more [ 1 ]\n")
    assert len(list(matrices)) == len(KEYS) - 1


@pytest.mark.parametrize("reading", [ks.SequentialMatrixReader, ks.RandomAccessMatrixReader, kaldiio.load_scp])
def test_a_script_and_its_archive_are_replaced_before_the_first_value_is_read(reading):
    write("Matrix", "ark,scp:a.ark,a.scp", values(1))
    os.utime("a.scp", (1e9, 1e9))
    reader = reading("a.scp" if reading is kaldiio.load_scp else "scp:a.scp")
    write("Matrix", "ark,scp:a.ark,a.scp", values(2, KEYS[1:]))
    with pytest.raises(ks.KaldiSharError, match=r"a\.ark was replaced"):
        dict(reader) if reading is ks.SequentialMatrixReader else reader[KEYS[0]]


@pytest.mark.parametrize("rspecifier", ["scp:data/feats.scp", "kaldi:data"])
@pytest.mark.parametrize("removes", [False, True])
def test_the_script_alone_may_be_rewritten_or_removed(rspecifier, removes):
    write_archives(1, 2)
    samples, matrices = ks.SampleReader(rspecifier), by_key(rspecifier)
    if removes:
        os.remove("data/feats.scp")
    else:
        Path("new.scp").write_text("".join(Path("data/feats.scp").read_text().splitlines(keepends=True)[1:]))
        Path("new.scp").replace("data/feats.scp")
    assert [sample["features"][0, 0] for sample in samples] == [matrix[0, 0] for matrix in matrices] == [1] * len(KEYS)


def test_a_folder_that_was_made_earlier_takes_the_place_of_a_data_directory():
    for state, folder in ((2, "next"), (1, "data")):
        os.mkdir("data")
        write("Matrix", "ark,scp:data/feats.ark,data/feats.scp", values(state))
        os.rename("data", folder)
    matrices = by_key("kaldi:data")
    os.rename("data", "previous")
    os.rename("next", "data")
    with pytest.raises(ks.KaldiSharError, match="replaced"):
        next(matrices)


def test_a_script_and_its_wave_files_are_replaced():
    def write_files(state):
        for key in "ab":
            ks.write_wave(ks.Wave(np.full((1, 80), state, np.int16), 8000), f"{key}.wav")
        Path("new.scp").write_text("a a.wav\nb b.wav\n")
        Path("new.scp").replace("wav.scp")

    write_files(1)
    os.utime("wav.scp", (1e9, 1e9))
    reader = ks.RandomAccessWaveReader("scp:wav.scp")
    assert reader["a"].data[0, 0] == 1
    write_files(2)
    with pytest.raises(ks.KaldiSharError, match=r"b\.wav was replaced"):
        reader["b"]


def make_directory_with_payloads_newer_than_their_scripts():
    os.mkdir("data")
    ks.write_wave(ks.Wave(np.ones((1, 480), np.int16), 16000), "a.wav")
    Path("data/wav.scp").write_text("a a.wav\n")
    write("Matrix", "ark,scp:feats.ark,data/feats.scp", values(1, ["a"]))
    for script in Path("data").iterdir():
        os.utime(script, (1e9, 1e9))
    time.sleep(0.05)  # Longer than a tick of the clock that dates files.


def test_scripts_may_be_rewritten_although_their_payloads_are_newer():
    make_directory_with_payloads_newer_than_their_scripts()
    samples = ks.SampleReader("kaldi:data")
    waves, matrices = ks.RandomAccessWaveReader("scp:data/wav.scp"), ks.SequentialMatrixReader("scp:data/feats.scp")
    for script in list(Path("data").iterdir()):
        shutil.copyfile(script, "sorted")
        os.replace("sorted", script)
    assert samples["a"]["recording"] == waves["a"] and samples["a"]["features"][0, 0] == dict(matrices)["a"][0, 0] == 1


def test_new_features_stop_only_the_readers_of_features():
    make_directory_with_payloads_newer_than_their_scripts()
    of_audio, of_all = ks.SampleReader("kaldi:data", ["recording"]), ks.SampleReader("kaldi:data")
    write("Matrix", "ark,scp:feats.ark,data/feats.scp", values(2, ["a"]))
    assert of_audio["a"]["recording"].data.shape == (1, 480)
    with pytest.raises(ks.KaldiSharError, match=r"feats\.ark was replaced"):
        of_all["a"]
