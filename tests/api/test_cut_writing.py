"""SharWriter, SharReader and Cut, on cuts whose values are known. These tests need no peer."""

import json
import pickle

import manifests
import numpy as np
import pytest
import soundfile
from corpora import judged_cuts, members, noise, shards, wav
from manifests import assert_holds

from kaldi_shar import Cut, KaldiSharError, KaldiSharWarning, SharReader, SharWriter

pytestmark = pytest.mark.filterwarnings("ignore:You requested a subset")
FIELDS = {"recording": "flac", "features": "numpy", "ali": "numpy", "vector": "numpy", "clean": "wav", "lang": "jsonl"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return manifests.varied(tmp_path_factory.mktemp("sources"))


@pytest.fixture
def cuts(corpus):
    return [Cut(json.dumps(line)) for line in corpus.lines]


def write(folder, cuts, fields=FIELDS, **options):
    with SharWriter(folder, fields, **options) as writer:
        for cut in cuts:
            writer.write(cut)
    return writer


def test_a_cut_loads_its_span_and_channels(corpus, cuts):
    assert_holds(cuts, corpus.values)
    assert_holds(pickle.loads(pickle.dumps(cuts)), corpus.values)


@pytest.mark.parametrize(
    ("types", "options", "suffixes"),
    [
        ({}, {"shard_size": 3}, [".000000", ".000001", ".000002"]),
        ({"recording": "wav", "clean": "flac"}, {"shard_size": None}, [""]),
        ({"recording": "original"}, {"shard_size": None, "shard_suffix": ".part7"}, [".part7"]),
        ({}, {"shard_size": 4, "shard_offset": 5}, [".000005", ".000006"]),
    ],
)
def test_a_set_holds_what_was_written(corpus, cuts, tmp_path, types, options, suffixes):
    writer = write(tmp_path, cuts, FIELDS | types, **options)
    assert writer.sharding_enabled == bool(options["shard_size"])
    endings = {"cuts": "jsonl.gz", **{name: "jsonl.gz" if name == "lang" else "tar" for name in FIELDS}}
    paths = {name: [f"{tmp_path}/{name}{suffix}.{ending}" for suffix in suffixes] for name, ending in endings.items()}
    assert writer.output_paths == paths
    for found in judged_cuts(tmp_path), list(SharReader(in_dir=tmp_path)), list(SharReader(fields=paths)):
        assert_holds(found, corpus.values)
        assert [(cut.start, cut.duration) for cut in found] == [(0, cut.duration) for cut in cuts]
    assert [cut.text for cut in SharReader(in_dir=tmp_path)] == [cut.text for cut in cuts]


def test_lilcom_rounds_to_its_tick(corpus, cuts, tmp_path):
    write(tmp_path, cuts[:1], FIELDS | {"features": "lilcom"})
    assert 0 < abs(judged_cuts(tmp_path)[0].load_features() - corpus.values["whole"]["features"]).max() <= 2**-6


@pytest.mark.parametrize(
    ("codec", "rate", "stored"),
    [("opus", 16000, 16000), ("mp3", 16000, 16000), ("opus", 44100, 48000), ("mp3", 20000, 22050)],
)
def test_lossy_audio_takes_the_next_rate_up(tmp_path, codec, rate, stored):
    samples = noise(1, rate).T
    write(tmp_path, [Cut.from_arrays("a", samples, rate)], {"recording": codec})
    expected = np.interp(np.arange(stored) / stored, np.arange(rate) / rate, samples[0])
    for cut in judged_cuts(tmp_path)[0], SharReader(in_dir=tmp_path)["a"]:
        assert (cut.sampling_rate, cut.load_audio().shape) == (stored, (1, stored))
        assert np.corrcoef(cut.load_audio()[0], expected)[0, 1] > 0.99


def test_original_copies_a_whole_file(tmp_path):
    wav(tmp_path / "a.flac", 0, 8000)
    recording = manifests.recording("a", 8000, "a.flac")
    write("set", [Cut(manifests.cut("a", 0, 0.5, recording))], {"recording": "original"})
    assert members("set/recording.000000.tar")["a.flac"] == (tmp_path / "a.flac").read_bytes()


def test_24_bit_audio_keeps_its_precision():
    data = np.random.default_rng(0).integers(-(2**23), 2**23, 8000, dtype=np.int32) << 8
    soundfile.write("a.wav", data, 16000, "PCM_24")
    write("set", [Cut(manifests.cut("a", 0.1, 0.4, manifests.recording("a", 8000, "a.wav")))], {"recording": "flac"})
    np.testing.assert_equal(judged_cuts("set")[0].load_audio()[0] * 2.0**31, data[1600:])


@pytest.mark.parametrize("saved", [("recording", "clean"), ("features",), ("ali", "vector", "clean"), ("lang",)])
def test_data_that_is_not_saved_loads_from_the_right_offset(corpus, cuts, tmp_path, saved, monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_TRUST_CUTS", "1")
    with pytest.warns(KaldiSharWarning, match="not saved"):
        write(tmp_path, cuts, {name: FIELDS[name] for name in saved})
    assert_holds(SharReader(in_dir=tmp_path), corpus.values)


def test_appending_cuts_and_adding_fields(corpus, cuts, tmp_path):
    audio, options = {"recording": "flac", "clean": "flac"}, {"shard_size": 2, "warn_unused_fields": False}
    write(tmp_path, cuts[:4], audio, **options)
    write(tmp_path, cuts[4:], audio, shard_offset=2, **options)
    before, more = shards(tmp_path), {"features": "numpy", "ali": "numpy", "vector": "numpy"}
    for wrong in cuts[::-1], cuts[:-1]:
        with pytest.raises(KaldiSharError):
            write(tmp_path, wrong, more, include_cuts=False, **options)
        assert shards(tmp_path) == before
    writer = write(tmp_path, cuts, more, include_cuts=False, **options)
    assert list(writer.output_paths) == list(more) and before.items() < shards(tmp_path).items()
    assert_holds(judged_cuts(tmp_path), corpus.values)
    assert_holds(SharReader(in_dir=tmp_path), corpus.values)


def test_cuts_that_were_read_can_be_written_again(corpus, cuts, tmp_path):
    write("first", cuts, shard_size=3)
    write("second", SharReader(in_dir="first"), FIELDS | {"recording": "wav"}, shard_size=5)
    assert_holds(judged_cuts("second"), corpus.values)


def test_short_features_shorten_the_cut_and_keep_the_audio():
    audio, features = noise(0, 16000, 2).T, np.random.default_rng(0).normal(size=(98, 4)).astype(np.float32)
    cut = Cut.from_arrays("u1", audio, 16000, features, text="hi", speaker="s", custom={"lang": "en"})
    cut.attach("ali", np.arange(98), frame_shift=0.01)
    cut.attach("vector", features[0])
    cut.attach("clean", audio[0] / 32768, sampling_rate=16000)
    write("set", [cut, Cut.from_arrays("u2", features=features[:7])])
    first, second = judged_cuts("set")
    assert (first.supervisions[0].text, first.lang, first.duration, second.duration) == ("hi", "en", 0.98, 0.07)
    np.testing.assert_equal([first.load_ali(), first.load_vector()], [np.arange(98), features[0]])
    np.testing.assert_equal(first.load_audio() * 32768, audio[:, :15680])
    for ours in cut, SharReader(in_dir="set")["u1"], pickle.loads(pickle.dumps(cut)):
        np.testing.assert_equal([ours.load_audio() * 32768, ours.load_features()], [audio, features])


def test_a_second_recording_that_cannot_keep_its_offset_is_refused(cuts, tmp_path):
    with pytest.raises(ValueError, match=r"channel.*clean"):
        write(tmp_path, cuts[2:3], {"recording": "wav"}, warn_unused_fields=False)
    assert not shards(tmp_path)


def test_pipes(cuts, tmp_path):
    write(tmp_path / "files", cuts, shard_size=5)
    (tmp_path / "piped").mkdir()
    with SharWriter(f"pipe:cat > {tmp_path}/piped", FIELDS, shard_size=5) as writer:
        for cut in cuts:
            writer.write(cut)
    assert shards(tmp_path / "piped") == shards(tmp_path / "files")
    with pytest.raises(OSError, match="exit status 3"), SharWriter("pipe:cat >/dev/null; exit 3 #", FIELDS) as writer:
        writer.write(cuts[0])


def test_unknown_keys_are_kept(cuts, tmp_path):
    line = cuts[0].to_dict() | {"future": [1]}
    line["recording"]["codec_hint"] = line["supervisions"][0]["mood"] = "x"
    assert Cut(line).to_dict() == line
    write(tmp_path, [Cut(line)])
    found = SharReader(in_dir=tmp_path)["whole"].to_dict()
    assert (found["future"], found["recording"]["codec_hint"], found["supervisions"][0]["mood"]) == ([1], "x", "x")


def test_reader_by_key_and_by_field(cuts, tmp_path):
    paths = write(tmp_path, cuts, shard_size=3).output_paths
    for reader in (
        SharReader(fields={name: paths[name] for name in ("cuts", "features")}),
        SharReader(in_dir=tmp_path, fields=["features"]),
    ):
        assert len(reader) == len(cuts) and "piped" in reader and "absent" not in reader
        np.testing.assert_equal(reader["across-chunks"].load_features(), cuts[3].load_features())
        with pytest.raises(KeyError, match="absent"):
            reader["absent"]
        with pytest.raises(ValueError, match="open that field"):
            reader["whole"].load_audio()


def test_commands_in_a_set_run_only_on_request(cuts, tmp_path, monkeypatch):
    line = cuts[6].to_dict()
    line["recording"]["sources"][0]["source"] += f"; touch {tmp_path}/ran"
    write(tmp_path / "set", [Cut(line)], {"features": "numpy"}, warn_unused_fields=False)
    with pytest.raises(ValueError, match="KALDI_SHAR_TRUST_CUTS"):
        SharReader(in_dir=tmp_path / "set")["piped"].load_audio()
    monkeypatch.setenv("KALDI_SHAR_TRUST_CUTS", "1")
    monkeypatch.setenv("KALDI_SHAR_NO_COMMANDS", "1")
    for cut in SharReader(in_dir=tmp_path / "set")["piped"], Cut(line):
        with pytest.raises(ValueError, match="KALDI_SHAR_NO_COMMANDS"):
            cut.load_audio()
    assert not (tmp_path / "ran").exists()
    monkeypatch.delenv("KALDI_SHAR_NO_COMMANDS")
    np.testing.assert_equal(SharReader(in_dir=tmp_path / "set")["piped"].load_audio(), cuts[6].load_audio())


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"recording": "ogg"}, {}, "flac, wav, opus, mp3, original, numpy, lilcom, jsonl"),
        ({"recording": "numpy"}, {}, "recording"),
        ({"features": "jsonl"}, {}, "features"),
        ({"a.b": "numpy"}, {}, "a.b"),
        ({"../x": "numpy"}, {}, "../x"),
        ({"duration": "jsonl"}, {}, "duration"),
        ({"lang": "numpy"}, {}, "lang.*jsonl"),
        ({"vector": "flac"}, {}, "vector.*numpy"),
        (FIELDS, {"shard_suffix": ".x"}, "shard_size=None"),
        (FIELDS, {"shard_size": None, "shard_suffix": "/../x"}, "shard_suffix"),
    ],
)
def test_wrong_calls(cuts, tmp_path, fields, options, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path, cuts[:1], fields, warn_unused_fields=False, **options)
    assert not shards(tmp_path)


def test_failures_leave_the_set_as_it_was(cuts, tmp_path):
    write(tmp_path, cuts, shard_size=2)
    before = shards(tmp_path)
    with pytest.raises(ValueError, match=r"whole.*twice"):
        write(tmp_path, [*cuts[:3], cuts[0]], shard_size=1)
    assert shards(tmp_path) == before
    with pytest.raises(ValueError, match="clear it"):  # An old shard that stays has this cut too.
        write(tmp_path, cuts[-1:], shard_size=2, shard_offset=9)
    with pytest.raises(FileExistsError, match="for other cuts"):
        write(tmp_path, cuts[::-1], {"lang": "jsonl"}, shard_size=2, warn_unused_fields=False)
    assert shards(tmp_path) == before
    with SharWriter(tmp_path / "new", FIELDS) as writer:  # A refused cut does not spoil the writer.
        with pytest.raises(ValueError, match="relative path"):
            writer.write(Cut(cuts[1].to_dict() | {"id": "../up"}))
        writer.write(cuts[0])
    assert [cut.id for cut in judged_cuts(tmp_path / "new")] == ["whole"]
