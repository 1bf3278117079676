"""Parquet audio sets, judged by Hugging Face's `datasets` where it has a say."""

import gc
import io
import json
import os
import random
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from set_formats import AUDIO, FORMATS, KEYS, TEXT, write_waves
from tools import call, error_of, examples, peer, snapshot
from trainer_sets import audio_file, write_parquet

import kaldi_shar as ks
from kaldi_shar import formats
from kaldi_shar.streams.files import File

WAVE = AUDIO[KEYS[0]]


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    module = peer("datasets")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(module.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return module


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], File.read

    def counting(file, offset, size):
        data = read(file, offset, size)
        sizes.append(len(data) if file.name.endswith(".parquet") else 0)
        return data

    monkeypatch.setattr(File, "read", counting)
    return sizes


def row(path=None, wave=WAVE, **more):
    return {"audio": {"bytes": audio_file(wave), "path": path}, **more}


def make_rich_set():
    """Columns that are sparse, that appear only in a later shard, or whose types differ between shards."""
    extras = [{"score": 1, "mixed": 1}, {"empty": np.zeros((0, 4), np.float32)}, {"words": ["a", None]}]
    extras += [{"score": 0.5, "mixed": "x"}, {"clean": WAVE}, {"ali": np.arange(5, dtype=np.int32)}, {"id_": 2**60}]
    with ks.SampleWriter("shar:set/") as writer:
        for key, extra in zip(KEYS, extras, strict=True):
            writer[key] = {"recording": AUDIO[key], "text": TEXT[key], "lang": "x", **extra}
    with ks.MatrixWriter("shar,frame-shift=0.02:set/") as writer:
        for key in KEYS:
            writer[key] = np.random.default_rng(0).random((round(AUDIO[key].duration * 50), 3), np.float32)


def test_datasets_opens_what_we_write_and_we_read_it_after_an_edit(datasets):
    make_rich_set()
    call("shar-copy", "shar:set/", "parquet,shard-size=2:hf/")
    call("shar-copy", "shar,job=1/3:set/", "parquet:plain/test-*")
    assert list(datasets.load_dataset("plain")) == ["test"]
    for streaming in (True, False):
        loaded = datasets.load_dataset("hf", split="train", streaming=streaming)
        assert loaded.features["audio"] == datasets.Audio(sampling_rate=8000)
        for name in ("audio", "clean"):  # Decoding would need torchcodec.
            loaded = loaded.cast_column(name, datasets.Audio(decode=False))
        rows = list(loaded)
        assert [(one["id"], one["text"]) for one in rows] == list(TEXT.items())
        for one, sample in zip(rows, ks.SampleReader("shar:set/"), strict=True):
            samples, rate = soundfile.read(io.BytesIO(one["audio"]["bytes"]), dtype="int16")
            assert ks.Wave(samples[None], rate) == sample["recording"]
            assert np.array_equal(one["features"], sample["features"]) and one["score"] == sample.get("score")
    loaded.remove_columns("text").add_column("text", KEYS).to_parquet("edited.parquet")
    edited = list(ks.SampleReader("parquet:edited.parquet"))
    assert [(one["text"], one["recording"]) for one in edited] == list(AUDIO.items())


def test_we_read_what_datasets_writes(datasets):
    pa = peer("pyarrow")
    write_waves()
    files = [{"bytes": audio_file(AUDIO[key], "FLAC"), "path": f"{key}.flac"} for key in KEYS[:3]]
    files[2] = {"bytes": None, "path": f"wav/{KEYS[2]}.wav"}
    label = datasets.ClassLabel(names=["en", "de"])
    features = {"audio": datasets.Audio(16000), "lang": label, "tags": datasets.List(label)}
    features |= {"id": datasets.Value("int32"), "transcription": datasets.Value("string")}
    features |= {"mel": datasets.Array2D((None, 2), "float32")}
    columns = {"audio": files, "lang": [1, 0, -1], "tags": [[0, 1], [], [1]], "id": [7, 7, 8]}
    columns |= {"transcription": ["a", "b", None], "mel": [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]}
    datasets.Dataset(pa.table(columns)).cast(datasets.Features(features)).to_parquet("theirs.parquet", batch_size=2)
    assert "is not the key" in call("shar-copy", "theirs.parquet", "shar:set/").stderr
    for rspecifier in ("parquet:theirs.parquet", "shar:set/"):
        samples = list(ks.SampleReader(rspecifier))
        assert [(one["__key__"], one["recording"]) for one in samples] == list(AUDIO.items())[:3]
        assert [(one.get("language"), one.get("text")) for one in samples] == [("de", "a"), ("en", "b"), (None, None)]
        assert (samples[0]["tags"], samples[0]["id_column"]) == (["en", "de"], 7)
        assert samples[1]["mel"].tolist() == [[3, 4], [5, 6]] and samples[1]["mel"].dtype == np.float32


def test_a_round_trip_keeps_every_value_and_the_audios_bytes():
    pq = peer("pyarrow.parquet")
    make_rich_set()
    call("shar-copy", "shar:set/", "parquet,shard-size=2:hf/")
    call("shar-copy", "hf", "shar:back/")
    np.testing.assert_equal(list(ks.SampleReader("shar:back/")), list(ks.SampleReader("shar:set/")))
    assert Path("back/recording.000000.tar").read_bytes() == Path("set/recording.000000.tar").read_bytes()
    assert Path("back/features.000000.tar").read_bytes() == Path("set/features.000000.tar").read_bytes()

    table = pq.read_table("hf/train-00000-of-00004.parquet")
    pq.write_table(table.set_column(1, "audio", table["audio"].take([1, 0])), "swapped.parquet")
    assert "is not what its lhotse_cut describes" in error_of("shar-copy", "swapped.parquet", "shar:x/", runner=call)


def noise_rows():
    waves = [ks.Wave(np.random.default_rng(at).integers(-9000, 9000, (1, 20000)), 8000) for at in range(60)]
    return waves, [row(f"{at}.wav", wave, text=str(at)) for at, wave in enumerate(waves)]


def write_one_group_of_small_pages(rows):
    write_parquet(
        "a.parquet", rows, use_dictionary=False, data_page_size=1, write_batch_size=1, write_page_checksum=True
    )


def test_a_large_row_group_is_never_held_whole():
    pyarrow = peer("pyarrow")
    waves, rows = noise_rows()
    write_one_group_of_small_pages(rows)
    before = pyarrow.total_allocated_bytes()
    for sample, wave in zip(ks.SampleReader("parquet:a.parquet"), waves, strict=True):
        assert sample["recording"] == wave
        assert pyarrow.total_allocated_bytes() - before < os.path.getsize("a.parquet") / 3


def test_damage_inside_a_row_group_costs_the_same_rows_in_any_order():
    peer("pyarrow")
    waves, rows = noise_rows()
    write_one_group_of_small_pages(rows)
    data = bytearray(Path("a.parquet").read_bytes())
    data[data.index(rows[41]["audio"]["bytes"][100:200])] ^= 1
    Path("a.parquet").write_bytes(data)
    assert "Skipped 20 " in call("shar-copy", "parquet,p:a.parquet", "shar:set/").stderr
    assert [one["recording"] for one in ks.SampleReader("shar:set/")] == waves[:40]
    reader = ks.SampleReader("parquet:a.parquet")
    for at in random.Random(0).sample(range(60), 60):
        if at < 40:
            assert reader[str(at)]["recording"] == waves[at]
        else:
            with pytest.raises(ks.KaldiSharError, match="row group 0: this is damaged"):
                reader[str(at)]


def test_a_reader_dropped_inside_a_row_group_closes_its_file():
    peer("pyarrow")
    write_one_group_of_small_pages(noise_rows()[1])
    gc.disable()
    try:
        before = len(os.listdir("/dev/fd"))
        for _ in range(20):
            next(iter(ks.SequentialWaveReader("parquet:a.parquet")))
        assert len(os.listdir("/dev/fd")) < before + 10
    finally:
        gc.enable()


def test_threads_share_a_row_group():
    peer("pyarrow")
    waves, rows = noise_rows()
    write_one_group_of_small_pages(rows)
    reader = ks.SampleReader("parquet:a.parquet")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda at: reader[str(at)]["recording"], range(60))) == waves


def test_listing_leaves_the_audio_unread_and_look_ups_read_a_group_at_most_thrice(bytes_read):
    peer("pyarrow")
    waves, rows = noise_rows()
    for compression in ("none", "snappy"):
        write_parquet("a.parquet", rows, row_group_size=10, compression=compression)
        size = os.path.getsize("a.parquet")
        bytes_read.clear()
        assert [one["text"] for one in ks.SampleReader("parquet,where=text in ['7']:a.parquet", ["text"])] == ["7"]
        assert len(ks.SampleReader("parquet:a.parquet").keys()) == 60 and sum(bytes_read) < size / 10
        reader = ks.SampleReader("parquet:a.parquet")
        bytes_read.clear()
        for _ in range(2):
            assert [one["recording"] for one in reader] == waves
        assert sum(bytes_read) <= 2 * size
        bytes_read.clear()
        for at in random.Random(0).choices(range(60), k=120):
            assert reader[str(at)]["recording"] == waves[at]
        assert sum(bytes_read) < 6 * size  # A whole group for each would be 13 times the size.


def test_keys_and_other_kinds_of_column():
    peer("pyarrow")
    write_parquet("en/train.parquet", [row("same.wav", blob=b"x"), row("same.wav", blob=b"y")])
    write_parquet("de/train.parquet", [row("same.wav", blob=b"z")])
    assert ks.SampleReader("parquet:*/train.parquet").keys() == [
        "de-train-000000",
        "en-train-000000",
        "en-train-000001",
    ]
    assert "Left out: blob" in call("shar-copy", "en", "shar:set/").stderr
    write_parquet("bytes.parquet", [{"wav": audio_file(WAVE), "meta": json.dumps({"says": "hi"}), "Utt ID": "007"}])
    sample = ks.SampleReader("parquet,text=meta.says:bytes.parquet")["007"]
    assert (sample["recording"], sample["text"]) == (WAVE, "hi")
    write_parquet("decoded.parquet", [{"audio": {"array": WAVE.normalized()[0].tolist(), "sampling_rate": 8000}}])
    assert dict(ks.SequentialWaveReader("parquet:decoded.parquet")) == {"decoded-000000": WAVE}
    write_parquet("two.parquet", [{"noisy": row()["audio"], "clean": row(wave=AUDIO[KEYS[1]])["audio"]}])
    assert "audio in noisy, clean" in error_of("shar-info", "two.parquet", runner=call)
    (sample,) = ks.SampleReader("parquet,audio=noisy:two.parquet")
    assert (sample["recording"], sample["clean"]) == (WAVE, AUDIO[KEYS[1]])


def test_faults_are_named_or_skipped():
    peer("pyarrow")
    no_bytes = {"audio": {"bytes": None, "path": "touch ran |"}, "id": "b"}
    for bad, message in (
        ({"audio": None, "id": "b"}, "a.parquet, row 1, key b: it has no audio"),
        (no_bytes, "touch ran |"),
        (row(id="a"), "a.parquet, row 1, key a"),
        (row(id=None), "row 1: its id is empty"),
        (row(id="b", grid=[[1], [2, 3]]), "key b: its lists differ in length"),
    ):
        write_parquet("a.parquet", [row(id="a", grid=[[1]]), bad])
        assert message in error_of("shar-copy", "parquet,key=id:a.parquet", "shar:set/", runner=call)
        assert "Skipped 1 " in call("shar-copy", "--overwrite", "parquet,p,key=id:a.parquet", "shar:p/").stderr
    assert not os.path.exists("ran") and not os.path.exists("set")

    write_parquet("b.parquet", [{"text": "no audio"}])
    assert "holds the audio; its columns are text" in error_of("shar-info", "b.parquet", runner=call)
    assert "other columns than a.parquet" in error_of("shar-info", "parquet:*.parquet", runner=call)
    assert "no Parquet file matches" in error_of("shar-info", "parquet:x*", runner=call)
    assert "cannot come from a stream" in error_of("shar-info", "parquet:cat a.parquet |", runner=call)
    os.truncate("a.parquet", 100)
    assert "a.parquet: this is damaged, or is not Parquet" in error_of("shar-info", "a.parquet", runner=call)
    Path("a.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in error_of("shar-info", "a.parquet", runner=call)

    FORMATS["shar"].make()
    call("shar-copy", "shar:set/", "parquet,codec=wav:one.parquet")
    data = bytearray(Path("one.parquet").read_bytes())
    data[len(data) // 2] ^= 1
    Path("one.parquet").write_bytes(data)
    assert "row group 0: this is damaged" in error_of("shar-copy", "one.parquet", "shar:x/", runner=call)


def test_overwriting_replaces_only_that_split():
    peer("pyarrow")
    FORMATS["shar"].make()
    call("shar-copy", "shar:set/", "parquet,shard-size=2:hf/")
    call("shar-copy", "shar,job=1/3:set/", "parquet:hf/test-*")
    Path("hf/README.md").write_text("mine")
    others = {name: data for name, data in snapshot("hf").items() if not name.startswith("train")}
    assert "--overwrite" in error_of("shar-copy", "shar:set/", "parquet:hf/", runner=call)
    call("shar-copy", "--overwrite", "parquet,job=3/3:hf/train-*", "parquet,shard-size=9:hf/")
    assert {name: data for name, data in snapshot("hf").items() if name != "train-00000-of-00001.parquet"} == others
    assert "the splits test, train, which would be mixed" in error_of("shar-pack", "parquet:hf/*", "all", runner=call)
    assert ks.SampleReader("parquet:hf/*").keys() == KEYS[:2] + KEYS[4:]
    FORMATS["parquet"].make()
    assert "write to hub/data/" in error_of("shar-copy", "--overwrite", "shar:set/", "parquet:hub/", runner=call)
    Path("hf/other.parquet").touch()
    assert "has other.parquet" in error_of("shar-copy", "shar:set/", "parquet:hf/dev-*", runner=call)


def test_both_formats_at_urls(web, s3):
    FORMATS["parquet"].make()
    FORMATS["nemo"].make()
    call("shar-copy", "hub", f"parquet,shard-size=3:{s3}/hf/")
    call("shar-copy", "hub", f"nemo,shard-size=3:{s3}/tarred/")
    call("shar-copy", "--overwrite", "hub", f"nemo,shard-size=4:{s3}/tarred/")
    pattern = "hub/data/train-{00000..00001}-of-00002.parquet"
    for name in (f"{web.url}/hub/", f"{web.url}/{pattern}", f"{web.url}/tarred/", f"{s3}/hf/", f"{s3}/tarred"):
        rspecifier = f"nemo:{name}" if "tarred" in name else f"parquet:{name}"
        assert dict(ks.SequentialWaveReader(rspecifier)) == AUDIO, name
        reader = ks.SampleReader(rspecifier)
        assert all(reader[key]["recording"] == AUDIO[key] for key in [*KEYS, *reversed(KEYS)]), name


def test_a_bare_path_is_recognised_and_the_extra_is_named(monkeypatch):
    os.makedirs("hub/data")
    Path("hub/data/a.parquet").touch()
    for path in ("hub", "hub/data/a.parquet", "hub/data/*.parquet"):
        assert formats.rspecifier_for(path) == f"parquet:{path}"
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "needs the parquet extra" in error_of("shar-info", "hub", runner=call)


def test_the_page_on_exporting(datasets, capsys):
    peer("lhotse")
    FORMATS["shar"].make()
    for line in "".join(examples("docs/exporting.md", "sh")).splitlines():
        call(*shlex.split(line, comments=True))
    exec("\n".join(examples("docs/exporting.md", "python")), {})
    assert TEXT[KEYS[0]] in capsys.readouterr().out
    call("shar-pack", "parquet:hf/train-*", "from_hub/")
    call("shar-pack", "tarred/", "from_nemo/")
    call("shar-info", "nemo:tarred/tarred_audio_manifest.json,tarred/audio__OP_0..3_CL_.tar")
    assert dict(ks.SequentialWaveReader("shar:from_hub/")) == dict(ks.SequentialWaveReader("shar:from_nemo/")) == AUDIO


@pytest.mark.parametrize("channels", [1, 2])
def test_decoded_audio_is_read_whichever_axis_its_channels_are(channels):
    peer("pyarrow")
    wave = ks.Wave(np.random.default_rng(0).integers(-9000, 9000, (channels, 900)), 8000)
    for array in wave.normalized(), wave.normalized().T:
        write_parquet("a.parquet", [{"id": "a", "audio": {"array": array.tolist(), "sampling_rate": 8000}}])
        assert dict(ks.SequentialWaveReader("parquet:a.parquet")) == {"a": wave}
    write_parquet("a.parquet", [{"audio": {"array": np.zeros((80, 100)).tolist(), "sampling_rate": 8000}}])
    assert "shape (80, 100)" in error_of("shar-pack", "a.parquet", "out", runner=call)


def test_guesses_are_checked_as_in_a_sheet():
    peer("pyarrow")
    stereo = ks.Wave(np.vstack([WAVE.data, -WAVE.data]), 8000)
    write_parquet("a.parquet", [row("a.wav", sentence="s_1", said="It is on.")])
    assert "--text=said" in error_of("shar-pack", "a.parquet", "out", runner=call)
    write_parquet("a.parquet", [row("a.wav", duration=500)])
    assert "says 500 s" in error_of("shar-pack", "a.parquet", "out", runner=call)
    assert ks.SampleReader("parquet,duration=none:a.parquet")["a"]["duration_column"] == 500
    write_parquet("a.parquet", [row("a.wav", stereo, channel="B")])
    assert ks.SampleReader("parquet:a.parquet")["a"]["recording"] == ks.Wave(-WAVE.data, 8000)


def test_the_advice_on_ragged_lists_works_in_each_command():
    peer("pyarrow")
    write_parquet("a.parquet", [row("a.wav", **{"Audio codes": [[1, 2], [3]]})])
    assert "--field=audio_codes:none" in error_of("shar-pack", "a.parquet", "out", runner=call)
    call("shar-pack", "--field=audio_codes:none", "a.parquet", "out")
    assert "with --fields" in error_of("shar-copy", "a.parquet", "shar:copy/", runner=call)
    assert "shar-copy --fields first" in error_of("shar-unpack", "parquet:a.parquet", "data", runner=call)


def test_times_in_nanoseconds_read_as_those_in_microseconds():
    pa = peer("pyarrow")
    found = []
    for unit, count in ("us", 1_500_000), ("ns", 1_500_000_000):
        when = pa.array([count], pa.timestamp(unit))
        nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], when)], ["at"])
        table = pa.table({"audio": [row("a.wav")["audio"]], "when": when, "log": nested})
        peer("pyarrow.parquet").write_table(table, "a.parquet", version="2.6")
        found.append(ks.SampleReader("parquet:a.parquet", ["when", "log"])["a"])
    time = "1970-01-01T00:00:01.500000"
    assert found == [{"__key__": "a", "when": time, "log": {"at": [time]}}] * 2


def test_the_log_names_the_fields_that_the_result_has():
    peer("pyarrow")
    make_rich_set()
    call("shar-copy", "shar:set/", "parquet:hf/")
    logged = call("shar-pack", "hf", "back").stderr.partition("other fields: ")[2].partition(".\n")[0]
    names = {name for sample in ks.SampleReader("shar:back") for name in sample}
    assert set(logged.split(", ")) == names - {"__key__", "recording", "text"}
