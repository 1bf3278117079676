"""A value, a length or a key is the same whichever path leads to it."""

import gzip
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from sets import cuts_of, matrices, read, shard_bytes, waves, write
from tools import call, error_of, peer

import kaldi_shar as ks

NOISE = np.random.default_rng(0).integers(-9000, 9000, (1, 16000)).astype(np.int16)


def edit_cuts(folder, edit, shard=0):
    path = Path(folder, f"cuts.{shard:06d}.jsonl.gz")
    lines = edit(gzip.decompress(path.read_bytes()).splitlines())
    path.write_bytes(gzip.compress(b"\n".join(lines) + b"\n"))


def frames(count):
    return np.arange(3 * count, dtype=np.float32).reshape(count, 3)


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
@pytest.mark.parametrize("options", ["p", "p,s"])
def test_key_lists_name_the_right_items_beside_a_damaged_cut(flags, options):
    write("Matrix", "shar,shard-size=4:s/", matrices(9))
    edit_cuts("s", lambda lines: [lines[0], b"{broken", *lines[2:]])
    Path("list").write_text("u2\nu6\n")
    log = call("shar-copy", *flags, "--include=list", f"shar,{options}:s/", "shar:in/").stderr
    call("shar-copy", *flags, "--exclude=list", f"shar,{options}:s/", "shar:out/")
    assert sorted(read("Matrix", "shar:in/")) == ["u2", "u6"] and "Skipped 1 bad item" in log
    assert sorted(read("Matrix", "shar:out/")) == ["u0", "u3", "u4", "u5", "u7", "u8"]


@pytest.mark.parametrize(("start", "duration"), [(0, 0.92), (0, 0.98), (0.25, 0.5), (0, 1)])
def test_a_cut_is_as_long_in_a_shard_as_in_a_file(start, duration):
    soundfile.write("a.wav", NOISE.T, 16000)
    np.save("a.npy", frames(100))
    line = ks.Cut.from_arrays("a", NOISE, 16000, frames(100)).to_dict()
    line["recording"]["sources"][0] |= {"type": "file", "source": "a.wav"}
    line["features"] |= {"type": "fbank", "storage_type": "numpy_files", "storage_path": ".", "storage_key": "a.npy"}
    with ks.SharWriter("s", {"recording": "wav", "features": "numpy"}) as writer:
        writer.write(ks.Cut(line))
    span = {"start": start, "duration": duration}
    edit_cuts("s", lambda lines: [json.dumps(json.loads(lines[0]) | span).encode()])
    first, end = round(start * 100), round((start + duration) * 100)
    for cut in (ks.Cut(line | span), ks.SharReader(in_dir="s")["a"]):
        assert np.array_equal(cut.load_audio() * 32768, NOISE[:, first * 160 : end * 160])
        assert np.array_equal(cut.load_features(), frames(100)[first:end])


def test_audio_in_an_added_folder_is_whole_although_the_features_gave_the_duration():
    write("Matrix", "shar:base/", {"a": frames(98)})
    write("Wave", "shar:base/,extra/", {"a": ks.Wave(NOISE, 16000)})
    call("shar-copy", "shar:base/,extra/", "shar:both/")
    assert read("Wave", "shar:base/,extra/") == read("Wave", "shar:both/") == {"a": ks.Wave(NOISE, 16000)}


@pytest.mark.parametrize("shift", [0.01, 0.0125, 256 / 22050, 512 / 44100, 1 / 75])
def test_a_matrix_has_one_frame_shift(shift):
    write("Matrix", f"shar,frame-shift={shift!r}:s/", {"a": frames(1000)})
    assert ks.SharReader(in_dir="s")["a"].duration == pytest.approx(1000 * shift)
    assert ks.Cut.from_arrays("a", features=frames(1000), frame_shift=shift).duration == pytest.approx(1000 * shift)


def test_the_frame_shift_and_rate_travel_with_the_values():
    def timing(folder, field="features"):
        cut = ks.SharReader(in_dir=folder)["a"].to_dict()
        manifest = cut.get(field) or cut["custom"][field]
        return cut["duration"], manifest["frame_shift"], manifest.get("sampling_rate")

    write("Matrix", "shar,frame-shift=0.04,sampling-rate=8000:a/", {"a": frames(20)})
    call("copy-feats", "shar:a/", "shar:copied/")
    call("add-deltas", "shar:a/", "shar:deltas/")
    call("copy-feats", "shar:a/", "shar:deltas/")
    call("shar-unpack", "a", "data")
    call("copy-feats", "kaldi:data", "shar,sampling-rate=8000:unpacked/")
    assert [timing(folder) for folder in ("copied", "deltas", "unpacked")] == [(0.8, 0.04, 8000)] * 3
    call("copy-feats", "shar:a/", "shar,field=other:a/")
    assert timing("a", "other") == (0.8, 0.04, None)
    call("copy-feats", "shar:a/", "shar,frame-shift=0.02:told/")
    assert timing("told") == (0.4, 0.02, 8000)


def test_longer_features_lengthen_a_cut_without_audio():
    write("Matrix", "shar:s/", {"a": frames(48)})
    write("TokenVector", "shar:s/", {"a": ["hi"]})
    write("Matrix", "shar:s/", {"a": frames(50)})
    (cut,) = cuts_of("s")
    assert cut["duration"] == cut["supervisions"][0]["duration"] == 0.5


def test_lhotse_reads_all_of_longer_features():
    for count in (48, 50):
        write("Matrix", "shar:s/", {"a": frames(count)})
    (cut,) = peer("lhotse").CutSet.from_shar(in_dir="s")
    assert np.array_equal(cut.load_features(), frames(50))


@pytest.mark.parametrize("target", ["shar:again/", "tar:again.tar"])
def test_two_speakers_are_no_one_speaker_and_their_supervisions_go_back(target):
    turns = [
        {"start": 0, "duration": 0.5, "text": "one", "speaker": "ann", "language": "en"},
        {"start": 0.5, "duration": 0.5, "text": "two", "speaker": "bob", "language": "en"},
    ]
    with ks.SampleWriter("shar:s/") as writer:
        writer["a"] = {"recording": ks.Wave(NOISE, 16000), "features": frames(98), "supervisions": turns}
        with pytest.raises(TypeError, match="a start and a duration"):
            writer["b"] = {"supervisions": [{"text": "no times"}]}
    sample = ks.SampleReader("shar:s/")["a"]
    assert (sample["text"], sample["language"]) == ("one two", "en") and "speaker" not in sample
    sample = ks.SampleReader("shar:s/", ["recording", "text", "supervisions"])["a"]
    assert [{name: one[name] for name in turns[0]} for one in sample["supervisions"]] == turns
    with ks.SampleWriter(target) as writer:
        writer.write(sample)
    call("shar-copy", target, "shar:back/")
    assert ks.SampleReader("shar:back/", ["supervisions"])["a"]["supervisions"] == sample["supervisions"]


def test_supervisions_replace_those_of_a_set():
    write("Wave", "shar:s/", dict.fromkeys("ab", ks.Wave(NOISE, 16000)))
    write("TokenVector", "shar:s/", {"a": ["old"], "b": ["kept"]})
    with ks.SampleWriter("shar:s/") as writer:
        writer["a"] = {"supervisions": [{"start": at / 2, "duration": 0.5, "text": str(at)} for at in (0, 1)]}
    assert read("TokenVector", "shar:s/") == {"a": ["0", "1"], "b": ["kept"]}


@pytest.mark.parametrize("flags", [["--fields=features"], ["--shuffle"]])
@pytest.mark.parametrize("size", [0, 2])
def test_a_copy_in_place_keeps_the_shards(flags, size):
    write("Matrix", f"shar,shard-size={size}:s/", matrices(5))

    def counts():
        return {path.name: gzip.decompress(path.read_bytes()).count(b"\n") for path in Path("s").glob("cuts.*")}

    before = counts()
    call("shar-copy", "--overwrite", *flags, "shar:s/", "shar:./s")
    assert counts() == before
    call("shar-copy", "--overwrite", "shar:s/", "shar,shard-size=1:s/")
    assert len(shard_bytes("s")) == 10


def test_a_copy_in_place_keeps_the_tars():
    write("Wave", "tar,shard-size=2:t/part_%d.tar", waves(5))
    call("shar-copy", "--overwrite", "tar:t/", "tar,codec=flac:t/")
    assert [len(ks.SampleReader(f"tar:t/{name}")) for name in sorted(os.listdir("t"))] == [2, 2, 1]
    assert sorted(os.listdir("t")) == ["part_0.tar", "part_1.tar", "part_2.tar"] and read("Wave", "tar:t/") == waves(5)


READERS = {
    "table": lambda: ks.SequentialMatrixReader("shar:s/"),
    "text": lambda: ks.SequentialTokenVectorReader("shar:s/"),
    "samples": lambda: ks.SampleReader("shar:s/"),
    "sorted": lambda: ks.SampleReader("shar,s:s/"),
    "cuts": lambda: ks.SharReader(in_dir="s"),
    "only cuts": lambda: ks.SharReader(in_dir="s", fields=[]),
    "permissive": lambda: ks.SampleReader("shar,p:s/"),
    "tars": lambda: ks.SampleReader("tar:t/"),
    "permissive tars": lambda: ks.SampleReader("tar,p:t/"),
}


def write_both(text):
    for target in ("shar,shard-size=2,mode=replace:s/", "tar,shard-size=2:t/"):
        with ks.SampleWriter(target) as writer:
            for key, matrix in matrices(8).items():
                writer[key] = {"features": matrix + len(text), "text": text}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_stops_when_its_set_is_replaced(name):
    write_both("old")
    items = iter(READERS[name]())
    next(items)
    write_both("newer")
    with pytest.raises(ks.KaldiSharError, match=r"replaced|changed"):
        list(items)


@pytest.mark.parametrize("name", ["samples", "tars"])
def test_a_pickled_reader_does_not_go_on_in_another_state(name):
    write_both("old")
    pickled = pickle.dumps(READERS[name]())
    write_both("newer")
    with pytest.raises(ks.KaldiSharError, match=r"replaced|changed"):
        list(pickle.loads(pickled))


def test_sources_of_several_containers_merge():
    audio = waves(4)
    write("Wave", "shar:s/", list(audio.items())[:2])
    write("Wave", "tar:t.tar", list(audio.items())[2:3])
    write("Wave", "ark,scp:a.ark,a.scp", list(audio.items())[3:])
    call("shar-copy", "shar:s/", "tar:t.tar", "scp:a.scp", "shar:all/")
    assert read("Wave", "shar:all/") == audio
    assert "twice" in error_of("shar-copy", "shar:all/", "tar:t.tar", "shar:more/", runner=call)


@pytest.mark.parametrize(
    ("kind", "value", "field"),
    [("Matrix", frames(2), "features"), ("IntVector", [1, 2], "ali"), ("TokenVector", ["a", "b"], "text")],
)
def test_a_script_is_a_set_with_one_field(kind, value, field):
    write(kind, "ark,scp:a.ark,a.scp", {"k": value})
    (sample,) = ks.SampleReader("scp:a.scp")
    assert sample.keys() == {"__key__", field} and np.array_equal(sample[field], "a b" if field == "text" else value)


def test_every_tool_finds_the_speakers_in_a_tars_json():
    wave = ks.Wave(np.ones((1, 800), np.int16), 8000)
    with ks.SampleWriter("tar:emilia.tar") as writer:
        for key, speaker in (("a", "ann"), ("b", "bob")):
            writer[key] = {"wav": wave, "json": {"speaker": speaker}}
    assert [sample["speaker"] for sample in ks.SampleReader("tar:emilia.tar", common_names=True)] == ["ann", "bob"]
    assert call("shar-list", "--fields=speaker", "tar:emilia.tar").stdout == b"a\tann\nb\tbob\n"
    assert ks.SampleReader("tar,where=speaker == 'bob':emilia.tar").keys() == ["b"]
    assert json.loads(call("shar-info", "--json", "tar:emilia.tar").stdout)["speakers"] == 2


def test_shar_info_says_the_same_of_a_set_and_of_its_copy_in_a_tar():
    turns = [{"start": 0, "duration": 1, "speaker": "ann"}, {"start": 1, "duration": 0.8, "speaker": "bob"}]
    with ks.SampleWriter("shar:set/") as writer:
        writer["a"] = {"features": np.ones((180, 4), np.float32), "supervisions": turns}
    call("shar-copy", "shar:set/", "tar:copy.tar")
    for name in ("shar:set/", "tar:copy.tar"):
        info = json.loads(call("shar-info", "--json", name).stdout)
        assert (info["speakers"], info["hours"]) == (2, pytest.approx(1.8 / 3600))


@pytest.mark.parametrize(
    ("flags", "kept", "listed"),
    [
        (["--speed=0.9,1"], ["sp0.9-b", "b"], ["sp0.9-a", "a"]),
        (["--prefix=x-"], ["x-b"], ["x-a"]),
        (["--prefix=x-", "--speed=1.1"], ["x-sp1.1-b"], ["x-sp1.1-a"]),
    ],
)
def test_key_lists_follow_an_utterance_to_its_new_names(flags, kept, listed):
    write("Wave", "shar:s/", dict.fromkeys("ab", ks.Wave(NOISE, 16000)))
    for lines in (["a"], listed):
        Path("list").write_text("\n".join(lines))
        for option, expected in (("--exclude=list", kept), ("--include=list", listed)):
            call("shar-copy", "--overwrite", option, *flags, "shar:s/", "shar:out/")
            assert ks.SampleReader("shar:out/").keys() == expected


def write_slow_frames():
    """0.4 s at 8 kHz, with a frame every 40 ms."""
    cut = ks.Cut.from_arrays("a", NOISE[:, :3200], 8000, np.ones((10, 2), np.float32), 0.04)
    cut.attach("ali", np.arange(10), frame_shift=0.04)
    with ks.SharWriter("s", {"recording": "wav", "features": "numpy", "ali": "numpy"}) as writer:
        writer.write(cut)


def timing_of(folder):
    cut = ks.SharReader(in_dir=folder)["a"].to_dict()
    return cut["duration"], cut["features"]["frame_shift"], cut["features"]["sampling_rate"]


@pytest.mark.parametrize("command", [["copy-feats"], ["shar-copy"], ["shar-copy", "--fields=features"]])
def test_features_leave_a_tar_with_the_timing_in_its_cuts(command):
    write_slow_frames()
    assert "WARNING" not in call("shar-copy", "shar:s/", "tar:t/").stderr
    assert "WARNING" not in call(*command, "tar:t/", "shar:back/").stderr
    assert timing_of("back") == (0.4, 0.04, 8000)


@pytest.mark.parametrize(
    "command",
    [
        ["copy-feats", "shar:s/", "tar:t/"],
        ["shar-copy", "--fields=features", "shar:s/", "tar:t/"],
        ["shar-copy", "--fields=features", "tar:whole/", "tar:t/"],
        ["shar-copy", "shar:s/", "kaldi:data"],
    ],
)
def test_a_target_with_no_place_for_a_frame_shift_says_so(command):
    write_slow_frames()
    call("shar-copy", "shar:s/", "tar:whole/")
    assert call(*command).stderr.count("0.04 s, is not stored") == 1


def test_the_cut_among_the_fields_keeps_the_timing_in_a_tar():
    write_slow_frames()
    assert "WARNING" not in call("shar-copy", "--fields=features,cut", "shar:s/", "tar:t/").stderr
    call("shar-copy", "tar:t/", "shar:back/")
    assert timing_of("back") == (0.4, 0.04, 8000)


def test_a_copy_applies_the_targets_frame_shift_or_is_refused():
    os.mkdir("data")
    write("Matrix", "ark,scp:feats.ark,data/feats.scp", {"a": np.ones((10, 2), np.float32)})
    assert "WARNING" not in call("shar-copy", "kaldi:data", "shar,frame-shift=0.04:one/").stderr
    assert timing_of("one") == (0.4, 0.04, 16000)
    assert "frame shift of 0.04 s" in error_of("shar-copy", "shar:one/", "shar,frame-shift=0.02:two/", runner=call)
    assert not os.path.exists("two")


def test_features_that_outlast_their_audio_are_whole_and_get_a_warning():
    write("Wave", "shar:s/", {"a": ks.Wave(NOISE, 16000)})
    with pytest.warns(ks.KaldiSharWarning, match="Lhotse leaves those last frames out"):
        write("Matrix", "shar:s/", {"a": np.ones((102, 2), np.float32)})
    assert len(read("Matrix", "shar:s/")["a"]) == 102


def test_a_copy_in_place_leaves_no_gap_among_numbered_tars():
    tars, audio = "tar:t/part-%d.tar", waves(6)
    write("Wave", tars.replace(":", ",shard-size=2:"), audio)
    Path("list").write_text("\n".join(list(audio)[2:4]))
    call("shar-copy", "--overwrite", "--exclude=list", tars, tars)
    assert list(read("Wave", tars)) == [*list(audio)[:2], *list(audio)[4:]]


def test_a_copy_in_place_does_not_put_a_test_split_into_train():
    peer("pyarrow")
    write("Wave", "shar:s/", waves(2))
    call("shar-copy", "shar:s/", "parquet:hf/test-*")
    assert "to the split train" in error_of("shar-copy", "--overwrite", "parquet:hf/", "parquet:hf/", runner=call)
    call("shar-copy", "--overwrite", "parquet:hf/test-*", "parquet:hf/test-*")
    assert os.listdir("hf") == ["test-00000-of-00001.parquet"]


def test_a_prefix_of_one_source_does_not_rename_the_keys_of_another():
    write("Wave", "shar:a/", dict.fromkeys(["1", "2"], ks.Wave(NOISE, 16000)))
    write("Wave", "shar:b/", dict.fromkeys(["7", "17"], ks.Wave(NOISE, 16000)))
    Path("list").write_text("2\n7\n")
    call("shar-copy", "--exclude=list", "shar,prefix=1:a/", "shar:b/", "shar:out/")
    assert ks.SampleReader("shar:out/").keys() == ["11", "17"]


def test_new_features_in_a_joined_tar_do_not_take_the_timing_of_the_old():
    write_slow_frames()
    call("shar-copy", "shar:s/", "tar:old.tar")
    write("Matrix", "tar:new.tar", {"a": np.ones((40, 2), np.float32)})
    call("copy-feats", "tar,field=npy:old.tar,new.tar", "shar:out/")
    assert timing_of("out") == (0.4, 0.01, 16000)


@pytest.mark.parametrize("more", [{"cut.json": {"duration": -1}}, {"txt": b"caf\xe9"}, {"a.txt": "x", "a.json": 1}])
def test_shar_info_counts_a_tars_speakers_and_audio_beside_odd_members(more):
    with ks.SampleWriter("tar:t.tar") as writer:
        for key in "ab":
            writer[key] = {"wav": ks.Wave(NOISE, 16000), "speaker.txt": key, **more}
    info = json.loads(call("shar-info", "--json", "tar:t.tar").stdout)
    assert (info["speakers"], info["hours"]) == (2, pytest.approx(2 / 3600))
