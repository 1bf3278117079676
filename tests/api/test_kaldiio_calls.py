"""`kaldi_shar.kaldiio`: the same results as kaldiio, and what it adds."""

import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from kaldiio_programs import PROGRAMS, arrays, matrix, plain, samples
from sets import matrices, read, same
from tools import call, examples, peer, python, snapshot

import kaldi_shar as ks
from kaldi_shar import KaldiSharError, KaldiSharWarning, kaldiio

RNG = np.random.default_rng


def outcome(module, program, seed, monkeypatch, folder):
    folder.mkdir()
    monkeypatch.chdir(folder)
    return plain(program(module, RNG(seed))), snapshot(folder)


@pytest.mark.filterwarnings("ignore:.*never affects", "ignore:loadtxt", "ignore:.*load_wav_scp")
def test_programs_give_kaldiios_results_and_bytes(tmp_path, monkeypatch):
    theirs = peer("kaldiio")
    for program in PROGRAMS:
        for seed in range(2):
            name = f"{program.__name__}-{seed}"
            results, files = outcome(kaldiio, program, seed, monkeypatch, tmp_path / name)
            their_results, their_files = outcome(theirs, program, seed, monkeypatch, tmp_path / f"{name}-theirs")
            differing = [path for path in files | their_files if files.get(path) != their_files.get(path)]
            equal = results == their_results
            assert equal and not differing, name


def test_round_trips_keep_every_bit():
    values = {**arrays(RNG(0)), "none": np.zeros((0, 3), "f4"), "wave": (8000, samples(RNG(0), 40, 2))}
    kaldiio.save_ark(Path("a.ark"), values, scp=Path("a.scp"))
    for found in kaldiio.load_ark("a.ark"), kaldiio.load_scp("a.scp").items(), kaldiio.load_scp("ark:a.ark").items():
        assert plain(dict(found)) == plain(values)
    assert all(value.flags.writeable for key, value in kaldiio.load_scp_sequential("a.scp") if key != "wave")


def test_text_has_kaldiios_form():
    values = {"m": np.array([[1, 0.1], [1e-7, 1e20]]), "v": np.array([0.1], "f4"), "i": np.array([1, 2], "i4")}
    kaldiio.save_ark(file := io.BytesIO(), values, text=True)
    assert file.getvalue() == b"m  [\n  1.0 0.1 \n  1e-07 1e+20 ]\nv  [ 0.10000000149011612 ]\ni  [ 1 2 ]\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[ 1 2 ]", np.array([1, 2], "i4")),
        ("1 -2", np.array([1, -2], "i4")),
        ("", np.zeros(0, "i4")),
        ("[ ]", np.zeros(0, "f4")),
        ("[]", np.zeros((0, 0), "f4")),
        ("[ 1 2.5 ]", np.array([1, 2.5], "f4")),
        ("[ 1e-3 inf ]", np.array([1e-3, np.inf], "f4")),
        ("[\n 1 2 ]", np.array([[1, 2]], "f4")),
    ],
)
def test_the_type_of_text_is_told_by_its_form(text, expected):
    assert plain(dict(kaldiio.load_ark(io.BytesIO(f"a {text}\nb 7\n".encode())))["a"]) == plain(expected)


@pytest.mark.parametrize("method", range(1, 8))
def test_compression_is_kaldis_format(method):
    value = RNG(0).uniform(0, 1, (50, 4)).astype("f4")
    if method in (4, 6):
        value = np.round(value * 255)
    kaldiio.save_ark("a.ark", {"a": value}, compression_method=method)
    found = dict(kaldiio.load_ark("a.ark"))["a"]
    assert np.abs(found - value).max() < 0.004
    assert np.abs(found - read("Matrix", "ark:a.ark")["a"]).max() < 1e-6


def test_values_outside_a_fixed_range_are_clipped_with_a_warning():
    with pytest.warns(KaldiSharWarning, match="clips"):
        kaldiio.save_mat("m", np.array([[-1, 2]], "f4"), compression_method=7)
    assert kaldiio.load_mat("m").tolist() == [[0, 1]]


@pytest.mark.parametrize("spec", ["shar:out/", "tar:out/"])
@pytest.mark.parametrize("kind", ["float", "double", "vector", "ints", "wave"])
def test_shards_serve_wherever_a_name_does(spec, kind):
    values = {f"u{seed}": arrays(RNG(seed)).get(kind, (8000, samples(RNG(seed), 900))) for seed in range(3)}
    if kind in ("float", "double"):
        values = {key: np.resize(value, (5, 3)) for key, value in values.items()}
    kaldiio.save_ark(spec, values)
    table = pickle.loads(pickle.dumps(kaldiio.load_scp(spec)))
    for found in kaldiio.load_ark(spec), kaldiio.load_scp_sequential(spec), kaldiio.ReadHelper(spec), table.items():
        assert plain(dict(found)) == plain(values)


@pytest.mark.parametrize("container", ["shar", "tar"])
def test_a_packed_corpus_gives_features_and_audio(container):
    audio = {key: (8000, samples(RNG(0), 80 * len(value))) for key, value in matrices().items()}
    kaldiio.save_ark("shar:out/", audio)
    kaldiio.save_ark("shar:out/", matrices())
    spec = "shar:out/"
    if container == "tar":
        call("shar-copy", spec, spec := "tar:tars/")
    assert same(dict(kaldiio.load_scp(spec if container == "shar" else "tar,field=features:tars/")), matrices())
    assert plain(dict(kaldiio.load_wav_scp(spec))) == plain(audio)
    Path("segments").write_text("s u1 0.01 0.02\n")
    assert plain(list(kaldiio.ReadHelper(spec, segments="segments"))) == plain([("s", (8000, audio["u1"][1][80:160]))])


@pytest.mark.parametrize(
    ("given", "stored"),
    [([-0.5, 0.25], "f8"), ([64, 160], "u1"), ([-(2**30), 2**29], "i4")],
)
def test_samples_of_any_type_keep_their_loudness_in_shards(given, stored):
    kaldiio.save_ark("tar:out/", {"a": (8000, np.array(given, stored))})
    assert kaldiio.load_scp("tar:out/")["a"][1].tolist() == ([-16384, 8192] if stored == "u1" else [-0.5, 0.25])


def test_json_fields_give_arrays():
    with ks.SampleWriter("tar:out/") as writer:
        writer.write({"__key__": "a", "i.json": [1, 2], "f.json": [1, 0.5], "s.json": "words"})
    assert plain(kaldiio.load_scp("tar,field=i.json:out/")["a"]) == plain(np.array([1, 2], "i4"))
    assert plain(kaldiio.load_scp("tar,field=f.json:out/")["a"]) == plain(np.array([1, 0.5], "f4"))
    with pytest.raises(ValueError, match="not a list of numbers"):
        kaldiio.load_scp("tar,field=s.json:out/")["a"]


@pytest.mark.parametrize("subtype", ["PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_wide_waves_are_float64(subtype):
    soundfile.write("a.wav", RNG(0).uniform(-1, 1, 50), 8000, subtype)
    assert plain(kaldiio.load_mat("a.wav")) == plain(soundfile.read("a.wav")[::-1])


def test_soundfile_flac():
    with kaldiio.WriteHelper("ark:a.ark", write_function="soundfile_flac") as writer:
        writer("a", (8000, np.array([16384, -8192], "i2")))
    assert writer.closed and b"fLaC" in Path("a.ark").read_bytes()
    assert plain(list(kaldiio.load_ark("a.ark"))) == plain([("a", (8000, np.array([0.5, -0.25])))])


@pytest.mark.parametrize("text", [False, True])
def test_a_file_object_is_left_after_the_last_record_given(text):
    lines = [f"u{at} {at} 5 6 7 8 9 10 11 12\n" for at in range(900)]
    file = io.BytesIO("".join(lines).encode())
    if not text:
        kaldiio.save_ark(binary := io.BytesIO(), dict(kaldiio.load_ark(file)))
        file = io.BytesIO(binary.getvalue())
    found = []
    for count in 1, 3, 200, 1, 695:
        pairs = kaldiio.load_ark(file)
        found += [int(next(pairs)[1][0]) for _ in range(count)]
        pairs.close()
    assert found == list(range(900))


def test_objects_follow_one_another_in_a_file_object():
    file, values = io.BytesIO(), list(arrays(RNG(0)).values())
    assert sum(kaldiio.save_mat(file, value) for value in values) == file.tell()
    file.seek(0)
    assert plain([kaldiio.load_mat(file) for _ in values]) == plain(values)


def test_standard_streams():
    with kaldiio.open_like_kaldi("-", "w") as file:
        assert file is sys.stdout
    kaldiio.save_ark("a.ark", matrices())
    code = "from kaldi_shar import kaldiio as k; import sys; k.save_ark(sys.stdout, dict(k.ReadHelper('ark:-')))"
    assert python(code, stdin=Path("a.ark").read_bytes()).stdout == Path("a.ark").read_bytes()


def test_a_failing_command_is_an_error():
    with pytest.raises(OSError, match="exit status 3"), kaldiio.open_like_kaldi("exit 3 |") as file:
        file.read()
    with (
        pytest.raises(OSError, match="exit status 4"),
        kaldiio.open_like_kaldi("| cat >/dev/null; exit 4", "w") as file,
    ):
        file.write("words")


@pytest.mark.parametrize("value", [matrix(RNG(0), rows=3), np.ones((900, 40)), (8000, samples(RNG(0), 99))])
def test_a_truncated_archive_is_an_error(value):
    kaldiio.save_ark("a.ark", {"a": value, "b": value}, scp="a.scp")
    os.truncate("a.ark", os.path.getsize("a.ark") - 2)
    last = Path("a.scp").read_text().split()[-1]
    for attempt in (
        lambda: list(kaldiio.load_ark("a.ark")),
        lambda: list(kaldiio.load_scp_sequential("a.scp")),
        lambda: kaldiio.load_scp("a.scp").get("b"),
        lambda: kaldiio.load_mat(last),
    ):
        with pytest.raises(ValueError, match=r"a\.ark.*truncated"):
            attempt()
    with pytest.warns(KaldiSharWarning):
        assert [key for key, _ in kaldiio.ReadHelper("scp,p:a.scp")] == ["a"]


def test_the_size_limit_holds(monkeypatch):
    kaldiio.save_ark("a.ark", {"a": np.ones((900, 40))})
    monkeypatch.setenv("KALDI_SHAR_MAX_RECORD", "999")
    for attempt in lambda: list(kaldiio.load_ark("a.ark")), lambda: kaldiio.load_mat("a.ark:2"):
        with pytest.raises(ValueError, match="over the limit"):
            attempt()


def test_an_appended_key_replaces_the_earlier_one_with_a_warning():
    for number in 1, 2:
        kaldiio.save_ark("a.ark", {"a": np.full(1, number)}, scp="a.scp", append=True)
    with pytest.warns(KaldiSharWarning, match="repeat a key"):
        table = kaldiio.load_scp("a.scp")
    assert table["a"] == 2 and pickle.loads(pickle.dumps(table))["a"] == 2


def test_segments():
    kaldiio.save_mat("a.wav", (10, np.arange(20, dtype="i2").reshape(10, 2)))
    Path("wav.scp").write_text("a a.wav\n")
    Path("segments").write_text("down a 0.19 0.39\nright a 0.8 -1 1\nlate a 2 3\nlost b 0 1\nthird a 0 1 2\n")
    table = pickle.loads(pickle.dumps(kaldiio.load_scp("wav.scp", segments="segments")))
    assert len(table) == 5 and "lost" in table and table.get("absent") is None
    assert table["down"][1].tolist() == [[2, 3], [4, 5]] and table["right"][1].tolist() == [17, 19]
    with pytest.warns(KaldiSharWarning, match="late is cut short"):
        assert not table["late"][1].size
    for key, message in ("lost", "line 4.*recording b"), ("third", "no channel 2"):
        with pytest.raises(ValueError, match=message):
            table.get(key)
    with pytest.warns(KaldiSharWarning):
        assert list(dict(kaldiio.ReadHelper("scp,p:wav.scp", "segments"))) == ["down", "right", "late"]


def test_a_refused_value_leaves_the_writer_usable_and_a_failure_keeps_the_old_file():
    with kaldiio.WriteHelper("ark:a.ark") as writer:
        with pytest.raises(TypeError, match="key bad"):
            writer("bad", np.ones((2, 2, 2)))
        writer("good", np.ones(2))
    with pytest.raises(ValueError, match="space"):
        kaldiio.save_ark("a.ark", {"fine": np.ones(1), "not fine": np.ones(1)})
    assert list(dict(kaldiio.load_ark("a.ark"))) == ["good"]


ONES = {"a": np.ones((2, 2))}
REFUSED = {
    "is a pickle": lambda: list(kaldiio.load_ark(io.BytesIO(b"a PKL" + pickle.dumps([1])))),
    "pickles are not written": lambda: kaldiio.WriteHelper("ark:x", write_function="pickle"),
    "without a pickle": lambda: kaldiio.save_ark("x", {"a": np.array([{}])}, write_function="numpy"),
    "is unknown": lambda: kaldiio.save_ark("x", ONES, write_function="hdf5"),
    "little-endian": lambda: kaldiio.load_ark("x", endian=">"),
    "compression method": lambda: kaldiio.save_ark("x", ONES, compression_method=8),
    "only a matrix": lambda: kaldiio.save_mat("x", np.ones(2), compression_method=2),
    "NaN": lambda: kaldiio.save_mat("x", np.full((2, 2), np.nan), compression_method=2),
    "no type for": lambda: kaldiio.save_mat("x", np.ones(2, "f2")),
    "holds int16": lambda: kaldiio.save_mat("x", (8000, np.ones(2))),
    "no samples": lambda: kaldiio.save_mat("x", (8000, np.ones(0, "i2"))),
    "is a pair": lambda: kaldiio.save_mat("x", [1, 2]),
    "soundfile cannot": lambda: kaldiio.save_ark("x", {"a": (8000, np.ones(2, "u1"))}, write_function="soundfile"),
    "written alone": lambda: kaldiio.WriteHelper("scp:x"),
    "takes no append": lambda: kaldiio.save_ark("shar:x", ONES, append=True),
    "without a name": lambda: kaldiio.save_ark(io.BytesIO(), ONES, scp=io.StringIO()),
    "use io.BytesIO": lambda: kaldiio.save_ark(io.StringIO(), ONES),
    "cannot be opened": lambda: kaldiio.open_like_kaldi("| cat", "r"),
    "not a number": lambda: list(kaldiio.load_ark(io.BytesIO(b"a some words\n"))),
    "two names": lambda: kaldiio.parse_specifier("ark,scp:x"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(KaldiSharError, match=message):
        REFUSED[message]()
    assert not os.listdir()


def test_a_range_of_audio_is_refused():
    kaldiio.save_mat("a.wav", (8000, np.ones(9, "i2")))
    with pytest.raises(ValueError, match="range cannot be taken of audio"):
        kaldiio.load_mat("a.wav[0:1]")


def test_the_manual(capsys):
    exec("\n".join(examples("docs/kaldiio.md", "python")), {})
    assert capsys.readouterr().out == "utt1 (3, 2)\n(3, 2)\n"


@pytest.mark.parametrize("table", ["ark,{}:a.ark", "scp,{}:a.scp"])
@pytest.mark.parametrize(
    ("option", "keys", "rate"),
    [
        ("keys=list", ["b"], 8000),
        ("where=key != 'b'", ["a", "c"], 8000),
        ("job=1/3", ["a"], 8000),
        ("prefix=x", ["xa", "xb", "xc"], 8000),
        ("resample=16000", ["a", "b", "c"], 16000),
    ],
)
def test_every_reader_obeys_the_options_that_choose_and_change_items(table, option, keys, rate):
    kaldiio.save_ark("a.ark", {key: (8000, np.ones(9000, np.int16)) for key in "abc"}, scp="a.scp")
    Path("list").write_text("b\n")
    for reader in (kaldiio.ReadHelper, kaldiio.load_ark, kaldiio.load_scp_sequential, kaldiio.load_scp):
        found = dict(reader(table.format(option)))
        assert {key: audio[0] for key, audio in found.items()} == dict.fromkeys(keys, rate), reader


def test_digits_shorten_floats_and_keep_them_floats():
    with kaldiio.WriteHelper("ark,t,digits=3:a.txt") as writer:
        writer["f"], writer["i"] = np.array([1 / 3, 2]), np.array([12345], np.int32)
    assert Path("a.txt").read_text() == "f  [ 0.333 2.00 ]\ni  [ 12345 ]\n"


def test_two_waves_in_one_file_are_refused():
    kaldiio.save_mat("one.wav", (8000, np.ones(900, np.int16)))
    Path("two.wav").write_bytes(Path("one.wav").read_bytes() * 2)
    assert len(kaldiio.load_mat("one.wav")[1]) == 900
    with pytest.raises(KaldiSharError, match="several audio files"):
        kaldiio.load_mat("two.wav")


def test_write_helper_says_that_audio_did_not_fit_its_codec():
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, 1600).astype(np.float32)
    with pytest.warns(UserWarning, match="stored as wav"), kaldiio.WriteHelper("shar,codec=flac:s/") as writer:
        writer["a"] = 16000, samples


def test_kaldiios_submodules_import():
    from kaldi_shar.kaldiio.highlevel import ReadHelper
    from kaldi_shar.kaldiio.matio import load_mat
    from kaldi_shar.kaldiio.utils import open_like_kaldi

    assert (ReadHelper, load_mat, open_like_kaldi) == (kaldiio.ReadHelper, kaldiio.load_mat, kaldiio.open_like_kaldi)
    assert kaldiio.matio.save_ark is kaldiio.save_ark
