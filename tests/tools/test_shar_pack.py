"""shar-pack and shar-unpack, judged by Kaldi and Lhotse where they are installed."""

import os
import shutil

import manifests
import numpy as np
import pytest
import tools
from corpora import (
    assert_same,
    judged_cuts,
    kaldi_arrays,
    lhotse_cuts,
    random_features,
    shards,
    wav,
    write_files,
)
from packing import assert_valid, pack, pack_without, refusal, waves_of
from sets import write

from kaldi_shar import SharReader

pytestmark = pytest.mark.filterwarnings("ignore:You requested a subset")
SEGMENTS = """\
ann-1 flac 0.25 1.5
ann-2 stereo 0.01 0.73 1
ann-3 piped 0.5 -1
bob-1 flac 1.0 2.3
bob-2 ark 0 0.61
bob-3 stereo 0.35 1.0 0
bob-4 piped 0 0.4
"""
KEYS = [line.split()[0] for line in SEGMENTS.splitlines()]


def packed_waves(folder):
    return {cut.id: (cut.load_audio().T * 32768, cut.sampling_rate) for cut in SharReader(in_dir=folder)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Segments of a file, a command and an archive, at two rates, with compressed features."""
    root = tmp_path_factory.mktemp("corpus")
    wav(root / "a b.flac", 1, 32000)
    wav(root / "stereo é.WAV", 2, 22050, 22050, 2, format="WAV")
    wav(root / "c.wav", 3, 20001)
    tools.kaldi_or_ours("wav-copy", f"scp:echo ark {root}/c.wav |", f"ark:{root}/wav.ark")
    wav(root / "a b.wav", 1, 32000)
    flac, streamed = f"cat '{root}/a b.wav'", f"cat {root}/c.wav"
    if sox := tools.find_program("sox"):
        flac = f"{sox} '{root}/a b.flac' -t wav -"
        streamed = f"tail -c +45 {root}/c.wav | {sox} -V1 -t s16 -r 16000 -c 1 - -t wav -"
    folder = write_files(
        root / "data",
        wav_scp=f"ark {root}/wav.ark:4\nflac {flac} |\n"
        f"piped echo >> {root}/runs; {streamed} |\n"
        f"stereo {root}/stereo é.WAV\n",
        segments=SEGMENTS,
        text="".join(f"{key} {'café 语音 $(x) ' + key if key != 'bob-2' else ''}".strip() + "\n" for key in KEYS),
        utt2spk="".join(f"{key} {key[:3]}\n" for key in KEYS),
        utt2lang="".join(f"{key} fr\n" for key in KEYS),
        utt2uniq="".join(f"{key} 00{key[-1]}\n" for key in KEYS),
        spk2gender="ann f\nbob m\n",
        reco2dur="ark 9\nflac 9\npiped 9\nstereo 9\n",
        cmvn_scp="ann nowhere.ark:4\nbob nowhere.ark:99\n",
        frame_shift="0.01\n",
    )
    features = {key: random_features(len(samples), rate) for key, (samples, rate) in waves_of(folder).items()}
    for kind, name, table in (
        ("CompressedMatrix", "feats", features),
        ("Vector", "vad", {key: np.float32(matrix[:, 0] > 0) for key, matrix in features.items()}),
        ("IntVector", "words", {key: [1, 2, 3] for key in KEYS}),
    ):
        write(kind, f"ark,scp:{root}/{name}.ark,{folder}/{name}.scp", table)
    return folder


@pytest.fixture(scope="module")
def packed(data):
    result = pack("--shard-size=3", data, data.parent / "set")
    assert "cmvn.scp" in result.stderr
    return data.parent / "set"


def copy_of(data, tmp_path, *names):
    write_files(tmp_path / "data")
    for name in names or [path.name for path in data.iterdir()]:
        shutil.copy(data / name, tmp_path / "data")
    return tmp_path / "data"


def test_a_data_directory_is_packed_whole(data, packed):
    assert_same(packed_waves(packed), waves_of(data))
    cuts = judged_cuts(packed)
    features, vad = (
        kaldi_arrays("copy-feats", f"scp:{data}/feats.scp"),
        kaldi_arrays("copy-vector", f"scp:{data}/vad.scp"),
    )
    assert_same({cut.id: cut.load_features() for cut in cuts}, features)
    assert_same({cut.id: cut.load_vad() for cut in cuts}, vad)
    said = cuts[0].supervisions[0]
    assert (said.text, said.speaker, said.gender, said.language) == ("café 语音 $(x) ann-1", "ann", "f", "fr")
    assert (cuts[0].uniq, cuts[0].load_words().tolist()) == ("001", [1, 2, 3])


def test_a_data_directory_trains_in_lhotse(data, packed):
    lhotse, cuts = tools.peer("lhotse"), judged_cuts(packed)
    features = kaldi_arrays("copy-feats", f"scp:{data}/feats.scp")
    for rate in 16000, 22050:
        batch = lhotse.dataset.K2SpeechRecognitionDataset(return_cuts=True)[
            lhotse.CutSet.from_cuts([cut for cut in cuts if cut.sampling_rate == rate])
        ]
        for cut, rows, count in zip(
            batch["supervisions"]["cut"], batch["inputs"], batch["supervisions"]["num_frames"], strict=True
        ):
            np.testing.assert_equal(rows[:count].numpy(), features[cut.id])


def test_it_unpacks_to_what_it_was(data, packed, tmp_path):
    tools.call("shar-unpack", packed, tmp_path)
    assert_valid(tmp_path)
    assert_same(waves_of(tmp_path), waves_of(data))
    for program, name in ("copy-feats", "feats"), ("copy-vector", "vad"), ("copy-int-vector", "words"):
        assert_same(*(kaldi_arrays(program, f"scp:{folder}/{name}.scp") for folder in (tmp_path, data)))
    for name in "text", "utt2spk", "spk2gender", "utt2lang", "utt2uniq", "frame_shift":
        assert (tmp_path / name).read_bytes() == (data / name).read_bytes()
    assert "--overwrite" in tools.error_of("shar-unpack", packed, tmp_path, runner=tools.call)
    write_files(tmp_path, segments="stale\n", notes="kept\n")
    tools.call("shar-unpack", "--overwrite", packed, tmp_path)
    assert not (tmp_path / "segments").exists() and (tmp_path / "notes").exists()


def test_links_copy_only_int_vectors(data, tmp_path):
    pack("--audio=wav", data, tmp_path / "set")
    tools.call("shar-unpack", "--link", tmp_path / "set", tmp_path / "out")
    assert_valid(tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("*.ark")] == ["words.ark"]
    assert_same(waves_of(tmp_path / "out"), waves_of(data))
    assert (
        tools.call("copy-feats", f"scp:{tmp_path}/out/feats.scp", "ark:-").stdout
        == tools.kaldi_or_ours("copy-feats", f"scp:sort {data}/feats.scp |", "ark:-").stdout
    )
    pack("--audio=wav", tmp_path / "out", tmp_path / "again")
    for again, cut in zip(judged_cuts(tmp_path / "again"), judged_cuts(tmp_path / "set"), strict=True):
        np.testing.assert_equal(
            [again.load_audio(), again.load_features(), again.load_words()],
            [cut.load_audio(), cut.load_features(), cut.load_words()],
        )


@pytest.mark.parametrize(
    "options",
    [["--shard-size=2"], ["--shard-size=0"], ["--shard-size=3", "--shuffle", "--seed=4", "--features=lilcom"]],
)
def test_jobs_change_no_byte_and_a_recording_is_read_once(data, tmp_path, options):
    for jobs in 1, 2:
        (data.parent / "runs").write_text("")
        tools.ours("shar-pack", f"--num-jobs={jobs}", *options, data, tmp_path / str(jobs), env={"LC_ALL": "C"})
        assert (data.parent / "runs").read_text() == "\n"
    assert shards(tmp_path / "1") == shards(tmp_path / "2")
    found = packed_waves(tmp_path / "2")
    assert (list(found) != KEYS) == ("--shuffle" in options)
    assert_same(found, waves_of(data))


def test_features_alone_and_audio_alone(data, tmp_path):
    pack(copy_of(data, tmp_path, "feats.scp"), tmp_path / "features")
    found = {cut.id: cut.load_features() for cut in judged_cuts(tmp_path / "features")}
    assert_same(found, kaldi_arrays("copy-feats", f"scp:{data}/feats.scp"))
    tools.call("shar-unpack", tmp_path / "features", tmp_path / "out")
    assert_valid(tmp_path / "out")
    folder = copy_of(data, tmp_path / "other", "wav.scp")
    pack(folder, tmp_path / "audio")
    found = {cut.id: (cut.load_audio().T * 32768, cut.sampling_rate) for cut in judged_cuts(tmp_path / "audio")}
    assert_same(found, waves_of(folder))


def test_waves_pass_through_without_numpy(tmp_path):
    samples = wav(tmp_path / "a.wav", 0, 50000)
    write_files(tmp_path / "data", wav_scp=f"a {tmp_path}/a.wav", text="a hi")
    tools.run([*pack_without("numpy"), "--audio=wav", "data", "set"])
    np.testing.assert_equal(judged_cuts(tmp_path / "set")[0].load_audio().T * 32768, samples)


def test_untidy_files_give_the_same_bytes(data, packed, tmp_path):
    folder = copy_of(data, tmp_path)
    for path in folder.iterdir():
        rows = [line.replace(b" ", b"\t ", 1) + b" " for line in path.read_bytes().splitlines()]
        path.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(rows[::-1]))
    write_files(folder, **{".DS_Store": b"\0\1", "._text": b"\0\5", "utt2spk.bak": "x\n"})
    write_files(folder / "log", a="b")
    pack("--shard-size=3", folder, tmp_path / "set")
    assert shards(tmp_path / "set") == shards(packed)


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("text", lambda text: text.decode().encode("utf-16"), ["text, line 1", "UTF-16"]),
        ("text", lambda text: text.replace("é".encode(), b"\xe9"), ["text, line 1", "UTF-8"]),
        ("text", lambda text: text + b"ann-2 again\n", ["text, line 8", "ann-2", "line 2"]),
        ("text", lambda text: b"id words\n" + text, ["id on line 1", "--permissive"]),
        ("utt2spk", lambda text: text.replace(b"bob-1 bob\n", b""), ["utt2spk lacks 1 key", "bob-1"]),
        ("utt2spk", lambda text: text.replace(b" bob", b" b ob"), ["utt2spk, line 4"]),
        ("segments", lambda text: text.replace(b"0.25", b"0,25"), ["segments, line 1", "0,25"]),
        ("segments", lambda text: b"utt rec start end\n" + text, ["segments, line 1"]),
        ("segments", lambda text: text.replace(b" ark ", b" gone "), ["wav.scp lacks", "gone"]),
        ("frame_shift", lambda text: b"0,01\n", ["frame_shift"]),
    ],
)
def test_faults_are_found_before_the_work(data, tmp_path, name, change, expected):
    folder = copy_of(data, tmp_path)
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    (data.parent / "runs").write_text("")
    error = refusal(folder, tmp_path / "set")
    assert all(part in error for part in expected), error
    assert not (data.parent / "runs").read_text() and not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "expected", "lost"),
    [
        ("wav.scp", "wav.ark:4", "absent.wav", "absent.wav", ["bob-2"]),
        ("wav.scp", "piped echo", "piped exit 7; echo", "exit status 7", ["ann-3", "bob-4"]),
        ("segments", "1.0 2.3", "1.0 2.6", "bob-1", ["bob-1"]),
        ("segments", "0.73 1", "0.73 2", "channel 2", ["ann-2"]),
        ("segments", "0.25 1.5", "0.25 1.0", "--frame-shift", ["ann-1"]),
        ("text", "bob-2\n", "", "bob-2", []),
    ],
)
def test_permissive_skips_only_what_is_bad(data, tmp_path, name, old, new, expected, lost):
    folder = copy_of(data, tmp_path)
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert expected in refusal("--shard-size=2", folder, tmp_path / "set")
    assert not (tmp_path / "set").exists() or not shards(tmp_path / "set")
    result = pack("--shard-size=2", "--permissive", folder, tmp_path / "set")
    assert [cut.id for cut in judged_cuts(tmp_path / "set")] == [key for key in KEYS if key not in lost]
    assert not lost or f"Skipped {len(lost)} " in result.stderr


def test_overwrite(data, packed, tmp_path):
    shutil.copytree(packed, tmp_path / "set")
    assert "--overwrite" in refusal(data, tmp_path / "set")
    assert shards(tmp_path / "set") == shards(packed)
    result = pack("--overwrite", "--audio=none", "--field=words:none", data, tmp_path / "set")
    assert "wav.scp" in result.stderr and "words.scp" in result.stderr
    assert sorted(shards(tmp_path / "set")) == [
        "cuts.000000.jsonl.gz",
        "features.000000.tar",
        "uniq.000000.jsonl.gz",
        "vad.000000.tar",
    ]


def test_the_source_is_never_the_target(data, tmp_path):
    assert "folder of its own" in refusal(data, data)
    write_files(tmp_path, **{"cuts.jsonl": '{"id": "a", "type": "MonoCut", "duration": 1}'})
    assert "folder of its own" in refusal("--overwrite", tmp_path / "cuts.jsonl", tmp_path)
    assert "README" in pack(data, write_files(tmp_path / "set", README="")).stderr


def test_commands_can_be_ruled_out(data, tmp_path, monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_NO_COMMANDS", "1")
    (data.parent / "runs").write_text("")
    assert "KALDI_SHAR_NO_COMMANDS" in refusal(data, tmp_path / "set")
    assert not (data.parent / "runs").read_text()


def test_array_jobs(data, tmp_path):
    for job in 3, 1, 2:
        pack(f"--job={job}/3", "--shard-size=2", data, tmp_path / "set")
    tools.call("shar-commit", tmp_path / "set")
    assert [cut.id for cut in judged_cuts(tmp_path / "set")] == KEYS
    assert_same(packed_waves(tmp_path / "set"), waves_of(data))


def test_dask_gives_the_same_bytes(data, packed, tmp_path):
    distributed = tools.peer("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        tools.ours("shar-pack", f"--scheduler={cluster.scheduler_address}", "--shard-size=3", data, tmp_path / "set")
    assert shards(tmp_path / "set") == shards(packed)


def test_a_manifests_recording_is_read_once_and_its_commands_can_be_ruled_out(tmp_path, monkeypatch):
    data = wav(tmp_path / "a.wav", 0, 16000)
    recording = manifests.recording("r", 16000, f"echo >> {tmp_path}/runs; cat {tmp_path}/a.wav", "command")
    manifests.save("cuts.jsonl", [manifests.cut(f"r-{n}", n / 5, 0.2, recording) for n in range(5)])
    pack("--shuffle", "--shard-size=2", tmp_path / "cuts.jsonl", tmp_path / "set")
    assert_same(packed_waves(tmp_path / "set"), {f"r-{n}": (data[n * 3200 :][:3200], 16000) for n in range(5)})
    monkeypatch.setenv("KALDI_SHAR_NO_COMMANDS", "1")
    assert "KALDI_SHAR_NO_COMMANDS" in refusal(tmp_path / "cuts.jsonl", tmp_path / "none")
    assert (tmp_path / "runs").read_text() == "\n"


def test_audio_shorter_than_its_manifest(tmp_path):
    wav(tmp_path / "a.wav", 0, 32000)
    manifests.save("cuts.jsonl", [manifests.cut("a", 0, 2.0, manifests.recording("a", 32000, "a.wav"))])
    wav(tmp_path / "a.wav", 0, 28000)
    assert "has 28000 samples" in refusal(tmp_path / "cuts.jsonl", tmp_path / "set")
    data = wav(tmp_path / "a.wav", 0, 31000)
    assert "has 31000 samples" in pack(tmp_path / "cuts.jsonl", tmp_path / "set").stderr
    if tools.installed("lhotse"):
        (source,) = tools.peer("lhotse").load_manifest("cuts.jsonl")
        np.testing.assert_equal(lhotse_cuts(tmp_path / "set")[0].load_audio(), source.load_audio())
    np.testing.assert_equal(packed_waves(tmp_path / "set")["a"][0], data)


def test_other_fields_and_shifts(tmp_path):
    arrays = {"feats": np.ones((50, 3)) / 3, "xvector": np.ones(4, np.float32), "odd": np.ones(2, np.float32)}
    for name, array in arrays.items():
        stem = str(tmp_path / name)
        kind = "DoubleMatrix" if name == "feats" else "Vector"
        write(kind, f"ark,scp:{stem}.ark,{stem}.scp", {"spk" if name == "odd" else "u": array})
    write_files(tmp_path, frame_shift=f"{220 / 22050}", text="u a\u3000b", utt2age="u 7", utt2duration="u long")
    assert "no field absent" in refusal("--field=absent:numpy", tmp_path, tmp_path / "set")
    assert "Left out: odd.scp" in pack("--field=xvector:lilcom", "--field=age:jsonl", tmp_path, tmp_path / "set").stderr
    (cut,) = judged_cuts(tmp_path / "set")
    assert (cut.features.frame_shift, cut.age, cut.xvector.storage_type) == (220 / 22050, 7, "memory_lilcom")
    assert (tmp_path / "set/age.000000.jsonl.gz").exists()
    tools.call("shar-unpack", tmp_path / "set", tmp_path / "out")
    assert (tmp_path / "out/feats.ark").read_bytes() == (tmp_path / "feats.ark").read_bytes()
    for name in "text", "utt2age", "utt2duration":
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / name).read_bytes() + b"\n"


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("shar-pack data tar:out", "DIR is a plain folder"),
        ("shar-pack data shar,shard-size=2:out", "--shard-size"),
        ("shar-pack scp:data/wav.scp out", "wav-copy"),
        ("shar-pack data/wav.scp out", "name the data directory"),
        ("shar-unpack packed ark:out", "DATA-DIR is a plain folder"),
    ],
)
def test_a_table_in_place_of_a_folder_is_refused(tmp_path, monkeypatch, line, remedy):
    shutil.copytree(tools.ROOT / "egs/demo/data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    pack("data", "shar:packed")
    assert remedy in tools.error_of(*line.split(), runner=tools.call)
    assert sorted(os.listdir()) == ["data", "packed"]
