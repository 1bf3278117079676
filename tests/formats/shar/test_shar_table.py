"""A new Shar set of one field, judged by Kaldi and Lhotse where they are installed."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from answers import assert_kaldi_gives
from corpora import judged_cuts, random_features
from sets import cuts_of, matrices, read, same, shard_bytes, waves, write
from tools import call, error_of, find_program, installed, kaldi, lhotse2, peer, python, run, shared, snapshot

import kaldi_shar as ks
from kaldi_shar.streams.files import File


def fbank(rate, snip="true"):
    write("Wave", "ark:wav.ark", waves(rate=rate))
    options = f"--sample-frequency={rate}", f"--snip-edges={snip}"
    if find_program("compute-fbank-feats"):
        kaldi("compute-fbank-feats", *options, "ark:wav.ark", "ark,scp:feats.ark,feats.scp")
    else:
        made = {key: random_features(wave.data.size, rate, snip == "true") for key, wave in waves(rate=rate).items()}
        write("Matrix", "ark,scp:feats.ark,feats.scp", made)
    return read("Matrix", "scp:feats.scp")


def check_as_judged(folder, features=None, audio=None):
    cuts = judged_cuts(folder)
    assert [cut.id for cut in cuts] == list(features or audio)
    assert not features or same({cut.id: cut.load_features() for cut in cuts}, features)
    if installed("lhotse"):
        cut_set = peer("lhotse").CutSet.from_cuts(cuts)
        peer("lhotse").validate(cut_set, read_data=True)
        if features:
            batch, lengths = peer("lhotse.dataset.collation").collate_features(cut_set)
            for row, length, expected in zip(batch, lengths, features.values(), strict=True):
                assert np.array_equal(row[:length], expected)
    for cut in cuts if audio else ():
        samples = cut.load_audio()
        assert 0 <= audio[cut.id].data.shape[1] - samples.shape[1] < 0.04 * cut.sampling_rate * bool(features) + 1
        assert np.array_equal(samples, audio[cut.id].normalized()[:, : samples.shape[1]])


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_kaldi_features_train_in_lhotse_and_come_back(rate):
    features = fbank(rate)
    call("copy-feats", "scp:feats.scp", f"shar,shard-size=2,sampling-rate={rate}:out/")
    check_as_judged("out", features)
    assert call("copy-feats", "shar:out/", "ark:-").stdout == Path("feats.ark").read_bytes()


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("snip", ["true", "false"])
@pytest.mark.parametrize("audio_first", [True, False])
def test_audio_and_features_in_either_order(rate, snip, audio_first):
    features, audio = fbank(rate, snip), waves(rate=rate)
    steps = [("wav-copy", "ark:wav.ark", "shar,shard-size=2:out/")]
    steps.insert(audio_first, ("copy-feats", "scp:feats.scp", f"shar,shard-size=2,sampling-rate={rate}:out/"))
    call(*steps[0])
    if audio_first:
        check_as_judged("out", audio=audio)
    log = call(*steps[1]).stderr
    check_as_judged("out", features, audio)
    assert call("wav-copy", "shar:out/", "ark:-").stdout == Path("wav.ark").read_bytes()
    assert same(read("Matrix", "shar:out/"), features)
    if audio_first:
        assert ("Changed the duration of 5 cuts" in log) == (snip == "true")


def test_lhotse_2_reads_our_set():
    features = fbank(16000)
    call("wav-copy", "ark:wav.ark", "shar,shard-size=2:out/")
    call("copy-feats", "scp:feats.scp", "shar:out/")
    code = "import lhotse; print([len(c.load_features()) for c in lhotse.CutSet.from_shar(in_dir='out')])"
    assert lhotse2(code).stdout.decode().strip() == str([len(matrix) for matrix in features.values()])


def test_other_peoples_features_come_back():
    for name in ("feats.ark", "feats_compressed.ark"):
        source = f"ark:{shared('kaldi-io-for-python/tests/data') / name}"
        call("copy-feats", source, "shar,mode=replace:out/")
        assert call("copy-feats", "shar:out/", "ark:-").stdout == kaldi("copy-feats", source, "ark:-").stdout


def test_vectors_load_in_lhotse():
    write("IntVector", "shar,frame-shift=0.01:out/", {"a": [1, 2, 3], "b": [4] * 50})
    write("Vector", "shar:out/", {"b": np.ones(2, np.float32)})
    a, b = judged_cuts("out")
    assert a.load_ali().tolist() == [1, 2, 3] and b.duration == 0.5 and b.load_vector().tolist() == [1, 1]
    assert not a.has_custom("vector")


def test_lilcom_is_only_used_when_asked_and_spares_its_input():
    items = matrices()
    before = {key: value.copy() for key, value in items.items()}
    write("Matrix", "shar,codec=lilcom,tick-power=-8:out/", items)
    assert same(items, before)
    for cut in judged_cuts("out"):
        assert 0 < np.abs(cut.load_features() - items[cut.id]).max() <= 2**-9
    write("Matrix", "ark:x.ark", items)
    for options, ending in (((), ".npy"), (("--compress",), ".llc")):
        call("copy-feats", *options, "ark:x.ark", f"shar:{ending[1:]}/")
        assert tarfile.open(f"{ending[1:]}/features.000000.tar").getnames()[0] == "u0" + ending  # noqa: SIM115


def test_reads_a_set_that_lhotse_wrote():
    folder = shared("lhotse/test/fixtures/lsmix")
    expected = {cut.id: cut.load_features() for cut in peer("lhotse").CutSet.from_shar(in_dir=folder)}
    assert same(read("Matrix", f"shar:{folder}"), expected)
    with ks.RandomAccessMatrixReader(f"shar:{folder}") as reader:
        assert same({key: reader[key] for key in reader.keys()}, expected)  # noqa: SIM118


def test_a_cut_inside_its_payload_is_sliced_as_lhotse_does():
    import gzip
    import json

    fbank(16000, "false")
    call("wav-copy", "ark:wav.ark", "shar:out/")
    call("copy-feats", "ark:feats.ark", "shar:out/")
    edited = [{**cut, "start": 0.1, "duration": 0.25} for cut in cuts_of("out")]
    Path("out/cuts.000000.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, edited)).encode()))
    cuts = judged_cuts("out")
    assert same(read("Matrix", "shar:out/"), {cut.id: cut.load_features() for cut in cuts})
    audio = {key: wave.normalized() for key, wave in read("Wave", "shar:out/").items()}
    assert same(audio, {cut.id: cut.load_audio() for cut in cuts})


def test_random_access_sorted_reading_and_shard_sizes():
    items = dict(reversed(matrices(7).items()))
    write("Matrix", "shar,shard-size=3:out/", items)
    write("Matrix", "shar,shard-size=0:one/", items)
    assert sorted(shard_bytes("one")) == ["cuts.jsonl.gz", "features.tar"] and len(shard_bytes("out")) == 6
    for _ in ("with the index", "without it"):
        with ks.RandomAccessMatrixReader("shar:out/") as reader:
            assert len(reader) == 7 and reader.keys() == list(items) and "u9" not in reader and "a" not in reader
            assert np.array_equal(reader["u2"], items["u2"])
        assert list(read("Matrix", "shar,s:out/")) == sorted(items)
        shutil.rmtree("out/cuts", ignore_errors=True)
    assert not Path("out/cuts").exists()


def test_the_index_notices_outside_changes():
    write("Matrix", "shar:out/", matrices())
    other = {key.replace("u", "v"): value for key, value in matrices().items()}
    write("Matrix", "shar:other/", other)
    for name in shard_bytes("other"):
        shutil.copy(f"other/{name}", "out")
    with ks.RandomAccessMatrixReader("shar:out/") as reader:
        assert "u1" not in reader and np.array_equal(reader["v1"], other["v1"])


def test_a_damaged_index_is_not_trusted():
    write("Matrix", "shar:out/", matrices())
    index = Path("out/cuts/kaldi_shar/index")
    whole = index.read_bytes()
    for at in range(0, len(whole), 3):
        index.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with ks.RandomAccessMatrixReader("shar:out/") as reader:
            assert same({key: reader[key] for key in matrices()}, matrices())


def test_choosing_a_field():
    write("Matrix", "shar,field=mfcc:out/", matrices())
    assert same(read("Matrix", "shar:out/"), matrices())
    assert "no field features; its fields are: mfcc" in error_of("copy-feats", "shar,field=features:out/", "ark:-")
    write("Matrix", "shar,field=plp:out/", matrices(seed=1))
    assert "choose with field=: mfcc, plp" in error_of("copy-feats", "shar:out/", "ark:-", runner=call)
    assert "copy-feats" in error_of("copy-vector", "shar,field=plp:out/", "ark:-", runner=call)
    with pytest.raises(ValueError, match="field="):
        ks.IntWriter("shar:out/")


@pytest.mark.parametrize("options", ["field=a.b", "field=duration", "field=recording", "field=text", "codec=flac"])
def test_bad_options_leave_nothing_behind(options):
    with pytest.raises(ks.KaldiSharError):
        ks.MatrixWriter(f"shar,{options}:out/")
    assert os.listdir() == []


@pytest.mark.parametrize("key", ["../up", "/root", "a//b", "./a", "a b", "caf\udce9"])
def test_unsafe_keys_are_refused(key):
    with pytest.raises(ks.KaldiSharError):
        write("Matrix", "shar:out/", {key: matrices()["u0"]})
    assert os.listdir() == []


def test_unusual_keys_open_in_lhotse_and_tar():
    items = dict(zip(["a.b/c.d", "語音-é", "x" * 200, "é" * 70, "100%"], matrices().values(), strict=True))
    write("Matrix", "shar:out/", items)
    assert same(read("Matrix", "shar:out/"), items)
    check_as_judged("out", items)
    assert len(run(["tar", "tf", "out/features.000000.tar"]).stdout.splitlines()) == 10


def test_equal_input_gives_equal_bytes_and_lhotse_is_not_imported():
    write("Matrix", "ark:x.ark", matrices())
    call("copy-feats", "ark:x.ark", "shar:a/")
    code = (
        "import sys; from kaldi_shar.cli.main import load; load('copy-feats').run(['ark:x.ark', 'shar:b/']);"
        "load('copy-feats').run(['shar:b/', 'ark:y.ark']);"
        "print(sorted({'lhotse', 'numpy', 'torch'} & set(sys.modules)))"
    )
    assert python(code).stdout == b"[]\n"
    assert snapshot("a") == snapshot("b") and Path("y.ark").read_bytes() == Path("x.ark").read_bytes()


def test_an_empty_table_and_an_empty_matrix():
    write("Matrix", "shar:none/", {})
    assert read("Matrix", "shar:none/") == {}
    for codec in ("numpy", "lilcom"):
        write("Matrix", f"shar,codec={codec}:{codec}/", {"a": ks.FloatMatrix(0, 0)})
        assert read("Matrix", f"shar:{codec}/")["a"].shape == (0, 0)


def test_real_kaldi_reads_audio_out_of_our_tars():
    write("Wave", "ark:wav.ark", waves())
    call("wav-copy", "ark:wav.ark", "shar,scp,codec=wav,shard-size=2:out/,wav.scp")
    assert_kaldi_gives(Path("wav.ark").read_bytes(), "wav-copy", "scp:wav.scp", "ark:-")
    write("Matrix", "shar,scp,field=x:out/,x.scp", dict(zip(waves(), matrices().values(), strict=True)))
    assert same(read("Matrix", "scp:x.scp"), read("Matrix", "shar:out/"))


def test_format_version_1_opens_whole():
    folder = Path(__file__).parents[2] / "fixtures" / "shar-v1"
    assert read("IntVector", f"shar:{folder}") == {"b": [1, 2, 3], "a.1": [4], "c": []}
    assert read("TokenVector", f"shar:{folder}") == {"b": ["déjà", "vu"]}
    from kaldi_shar.formats.shar.read import saved_index
    from kaldi_shar.streams.tar import footer

    assert list(saved_index.read(lambda: File(f"{folder}/cuts/kaldi_shar/index")).items()) == [
        ("a.1", 1),
        ("b", 0),
        ("c", 2),
    ]
    assert footer.read(File(f"{folder}/ali.000001.tar")).names == ["c.npy", "c.json"]
