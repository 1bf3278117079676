"""Adding and replacing fields: no slip may wipe one."""

import gzip
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
from corpora import judged_cuts
from sets import cuts_of, matrices, read, same, shard_bytes, waves, write
from tools import ROOT, call, environment, error_of, lhotse2, peer, python, shell, snapshot, without_history

import kaldi_shar as ks

KEYS = list(matrices(7))
ALI = {key: [at] * (at + 1) for at, key in enumerate(KEYS)}


@pytest.fixture
def base():
    write("Matrix", "shar,shard-size=3:out/", matrices(7))
    return shard_bytes("out")


def test_any_order_with_gaps(base):
    given = random.Random(0).sample(KEYS, 5)
    write("IntVector", "shar:out/", {key: ALI[key] for key in given})
    assert base.items() <= shard_bytes("out").items()
    expected = {key: ALI[key] for key in KEYS if key in given}
    assert list(read("IntVector", "shar:out/").items()) == list(expected.items())
    cuts = judged_cuts("out")
    assert {cut.id: cut.load_ali().tolist() for cut in cuts if cut.has_custom("ali")} == expected
    with ks.RandomAccessIntVectorReader("shar:out/") as reader:
        assert len(reader) == 5 and [key in reader for key in KEYS] == [key in given for key in KEYS]


def test_unknown_and_repeated_keys(base):
    with pytest.raises(KeyError, match="no cut with the key zz"):
        write("IntVector", "shar:out/", {**ALI, "zz": [1]})
    with pytest.raises(ValueError, match=r"key u1.*twice"), ks.IntVectorWriter("shar:out/") as writer:
        writer["u1"] = writer["u1"] = [1]
    assert shard_bytes("out") == base
    with pytest.warns(ks.KaldiSharWarning) as caught:
        write("IntVector", "shar,p:out/", {"zz": [1], **ALI})
    assert "Skipped 1 " in str(caught[-1].message) and read("IntVector", "shar:out/") == ALI


@pytest.mark.parametrize("mode", ["update", "replace"])
def test_a_partial_rewrite_is_refused_and_kept(base, mode):
    write("IntVector", "shar:out/", ALI)
    write("IntVector", "shar:out/", {key: [9] for key in KEYS})
    before = shard_bytes("out")
    with pytest.raises(ValueError, match=r"6 key\(s\) would lose.*mode=.*field=.*job=.*shar-commit"):
        write("IntVector", "shar:out/", {"u4": [7]})
    assert shard_bytes("out") == before
    call("shar-commit", f"--mode={mode}", "out/")
    rest = {key: [9] for key in KEYS} if mode == "update" else {}
    assert read("IntVector", "shar:out/") == {**rest, "u4": [7]}
    assert {name.split("/")[2] for name in without_history("out") if "/" in name} == {"index", "lock", "values"}


def test_kept_work_does_not_outlive_a_later_write(base):
    write("IntVector", "shar:out/", ALI)
    with pytest.raises(ValueError, match="kept"):
        write("IntVector", "shar:out/", {"u4": [7]})
    write("IntVector", "shar,mode=update:out/", {"u4": [8]})
    assert "no parts or kept work" in error_of("shar-commit", "--mode=replace", "out/", runner=call)
    assert read("IntVector", "shar:out/") == {**ALI, "u4": [8]}


def test_values_of_another_kind_are_refused(base):
    vad = {key: np.ones(len(matrix), np.float32) for key, matrix in matrices(7).items()}
    xvectors = {key: np.ones(192, np.float32) for key in KEYS}
    write("Vector", "shar:out/", vad)
    before = shard_bytes("out")
    for kind, options, items in (
        ("Vector", "", xvectors),
        ("DoubleMatrix", "", {key: np.ones((2, 5)) for key in KEYS}),
        ("IntVector", ",field=vector", ALI),
        ("Int", ",field=vector", dict.fromkeys(KEYS, 1)),
    ):
        with pytest.raises(ValueError) as caught:
            write(kind, f"shar{options}:out/", items)
        assert all(word in str(caught.value) for word in ("mode=", "field=", "job="))
        assert shard_bytes("out") == before
    write("Vector", "shar,mode=replace:out/", xvectors)
    write("Vector", "shar:out/", {key: np.ones(64, np.float32) for key in KEYS})
    write("Int", "shar,field=vector,mode=replace:out/", dict.fromkeys(KEYS, 1))
    assert not list(Path("out").glob("vector*.tar")) and read("Int", "shar:out/") == dict.fromkeys(KEYS, 1)


def test_replace_changes_the_keys_only_of_a_set_with_nothing_else(base):
    other = {"z": matrices()["u0"]}
    with pytest.raises(KeyError, match="mode=replace"):
        write("Matrix", "shar:out/", other)
    write("Matrix", "shar,mode=replace:out/", other)
    assert same(read("Matrix", "shar:out/"), other) and len(shard_bytes("out")) == 2
    write("TokenVector", "shar:out/", {"z": ["kept"]})
    with pytest.raises(KeyError):
        write("Matrix", "shar,mode=replace:out/", matrices())


def test_dropped_values_leave_no_stub_for_lhotse(base):
    write("IntVector", "shar:out/", ALI)
    write("Matrix", "shar,mode=replace:out/", {"u1": matrices()["u1"]})
    assert [cut.has_features for cut in judged_cuts("out")] == [k == "u1" for k in KEYS]


def test_text_goes_into_the_supervisions(base):
    Path("text").write_text("u0 hello  world\nu1\nu5 你好\n")
    Path("fix").write_text("u5 再见\n")
    Path("lang").write_text("u0 en\n")
    call("copy-text", "ark:text", "shar,field=text:out/")
    untouched = shard_bytes("out")["cuts.000000.jsonl.gz"]
    call("copy-text", "ark:fix", "shar,field=text:out/")
    assert shard_bytes("out")["cuts.000000.jsonl.gz"] == untouched
    call("copy-text", "ark:lang", "shar,field=lang:out/")
    write("Token", "shar,field=speaker:out/", {"u0": "s1"})
    assert call("copy-text", "shar:out/", "ark:-").stdout.decode() == "u0 hello world \nu1 \nu5 再见 \n"
    lhotse = peer("lhotse")
    cuts = lhotse.CutSet.from_shar(in_dir="out").to_eager()
    lhotse.validate(cuts)
    first = cuts[0].supervisions[0]
    assert (first.text, first.speaker, cuts[0].lang) == ("hello world", "s1", "en") and not cuts[2].supervisions
    with ks.RandomAccessTokenVectorReader("shar:out/") as reader:
        assert reader["u5"] == ["再见"]


def test_several_supervisions():
    write("Matrix", "shar:out/", matrices(1))
    (cut,) = cuts_of("out")
    times = {"second": 0.1, "first": 0}
    cut["supervisions"] = [
        {"id": text, "recording_id": "u0", "start": start, "duration": 0.1, "text": text}
        for text, start in times.items()
    ]
    Path("out/cuts.000000.jsonl.gz").write_bytes(gzip.compress(json.dumps(cut).encode()))
    assert read("TokenVector", "shar:out/") == {"u0": ["first", "second"]}
    with pytest.raises(ValueError, match="key u0: this cut has 2 supervisions"):
        write("TokenVector", "shar:out/", {"u0": ["x"]})


def test_an_extra_folder_leaves_the_base_alone(base):
    write("TokenVector", "shar:out/", {"u0": ["old"], "u1": ["stays"]})
    before = snapshot("out")
    write("IntVector", "shar:out/,extra/", dict(reversed(ALI.items())))
    write("TokenVector", "shar:out/,extra/", {"u0": ["new"]})
    write("Matrix", "shar,mode=update:out/,extra/", {"u6": matrices(7, seed=1)["u6"]})
    assert snapshot("out") == before
    assert read("IntVector", "shar:out/,extra/") == ALI
    assert read("TokenVector", "shar:out/,extra/") == {"u0": ["new"], "u1": ["stays"]}
    assert same(read("Matrix", "shar:out/,extra/"), {**matrices(7), "u6": matrices(7, seed=1)["u6"]})
    files = {"cuts": sorted(Path("out").glob("cuts.*")), "ali": sorted(Path("extra").glob("ali.*"))}
    assert [cut.load_ali().tolist() for cut in peer("lhotse").CutSet.from_shar(files)] == list(ALI.values())
    assert "shar:BASE,extra" in error_of("copy-int-vector", "shar:extra/", "ark:-", runner=call)


def frames(short, step=1):
    return {key: np.zeros((round(wave.duration * 100 - short) // step, 2), np.float32) for key, wave in waves().items()}


def test_frames_must_fit_the_cuts():
    write("Wave", "shar:out/", waves())
    write("TokenVector", "shar:out/", {key: ["hi"] for key in waves()})
    original = cuts_of("out")
    with pytest.warns(ks.KaldiSharWarning, match="5 cuts.*write into"):
        write("Matrix", "shar:out/,extra/", frames(2))
    with pytest.raises(ValueError, match=r"key sp0.9-u0.*frame-shift=.*field="):
        write("Matrix", "shar:out/", frames(0, step=3))
    write("Matrix", "shar,frame-shift=0.03:out/", frames(0, step=3))
    write("Matrix", "shar:out/", frames(2))
    for cut, before in zip(cuts_of("out"), original, strict=True):
        for item in (cut, *cut["supervisions"]):
            assert item["duration"] < item["custom"]["unclipped_duration"] == before["duration"]
    write("Matrix", "shar:out/", frames(0))
    assert cuts_of("out") == original


def test_audio_at_another_rate_than_the_features():
    write("Matrix", "shar:out/", frames(2))
    with pytest.raises(ValueError, match="sampling-rate=8000"):
        write("Wave", "shar:out/", waves(rate=8000))


def test_other_audio_is_not_cut_to_the_duration():
    write("Wave", "shar:out/", waves())
    write("Wave", "shar,field=noise:out/", waves(seed=1))
    assert read("Wave", "shar,field=noise:out/") == waves(seed=1)
    for cut in judged_cuts("out"):
        assert np.array_equal(cut.load_noise(), waves(seed=1)[cut.id].normalized())


def test_lhotse_2_indexes_do_not_stay_stale(base):
    lhotse2(
        "import lhotse; from lhotse.shar import SharWriter\n"
        "with SharWriter('.', {'features': 'numpy'}, shard_size=3, compress_jsonl=False) as w:\n"
        "    [w.write(cut.drop_custom('shard_origin')) for cut in lhotse.CutSet.from_shar(in_dir='out')]"
    )
    Path("new").mkdir()
    for path in Path().glob("*.00000*"):
        path.rename("new" / path)
    assert list(Path("new").glob("features*.idx"))
    wider = {key: np.tile(matrix, 50) for key, matrix in matrices(7).items()}
    write("Matrix", "shar:new/", wider)
    write("IntVector", "shar:new/", ALI)
    code = (
        "import lhotse; cuts = lhotse.CutSet.from_shar(in_dir='new', indexed=True)\n"
        "print(cuts[4].load_features().shape, cuts[4].load_ali().tolist())"
    )
    assert lhotse2(code).stdout.decode().strip() == f"{wider['u4'].shape} {ALI['u4']}"


def test_adding_a_field_takes_bounded_memory():
    code = """
import numpy as np, kaldi_shar as ks, tracemalloc
keys = [f"u{at}" for at in range(200)]
with ks.IntVectorWriter("shar:out/") as writer:
    for key in keys: writer[key] = [1]
tracemalloc.start()
with ks.VectorWriter("shar:out/") as writer:
    for key in reversed(keys): writer[key] = np.zeros(100_000, np.float32)
print(tracemalloc.get_traced_memory()[1])
"""
    assert int(python(code).stdout) < 8_000_000  # A tenth of the payloads.


def test_concurrent_writers(base):
    specs = {"shar,field=a:out/": 1, "shar,field=b:out/": 2, "shar,field=c:out/": 3, "shar,b,field=c:out/": 4}
    command = [ROOT / "bin/copy-int-vector", "ark:-"]
    jobs = [subprocess.Popen([*command, spec], stdin=subprocess.PIPE, env=environment()) for spec in specs]
    for job, value in zip(jobs, specs.values(), strict=True):
        job.stdin.write("".join(f"{key} {value}\n" for key in KEYS).encode())
    for job in jobs:
        job.stdin.close()
    assert [job.wait() for job in jobs] == [0] * 4
    found = [{value[0] for value in read("IntVector", f"shar,field={field}:out/").values()} for field in "abc"]
    assert found in ([{1}, {2}, {3}], [{1}, {2}, {4}])


def test_a_set_can_feed_its_own_rewrite(base):
    shell("copy-matrix --scale=2 shar:out/ ark:- | copy-feats ark:- shar:out/")
    assert same(read("Matrix", "shar:out/"), {key: 2 * matrix for key, matrix in matrices(7).items()})


def test_a_reader_never_mixes_two_states(base):
    reader = ks.SequentialMatrixReader("shar:out/")
    next(reader)
    write("Matrix", "shar:out/", matrices(7, seed=1))
    with pytest.raises(OSError, match="replaced while"):
        list(reader)
