"""resample=, channel= and speed= on every format."""

import gzip
import io
import json
import pickle
import subprocess
from pathlib import Path

import manifests
import numpy as np
import pytest
import soundfile
import soxr
from set_formats import AUDIO, FORMATS, with_options
from sets import cuts_of
from tars import make_tar, members_of
from tools import call, error_of, examples, ours, peer, program

import kaldi_shar as ks
from kaldi_shar import formats
from kaldi_shar.specifier import parse_rspecifier


def expected(wave, rate, speed=1):
    data = soxr.resample(wave.data.T / np.float32(32768), wave.sample_freq * speed, rate)
    return np.rint(data.T * 32768)


def waves(rspecifier):
    return dict(ks.SequentialWaveReader(rspecifier))


def tone(path, rate=16000, seconds=2.0, pitches=(440,), **options):
    times = np.arange(round(rate * seconds))[:, None] / rate
    soundfile.write(path, 0.4 * np.sin(2 * np.pi * times * np.array(pitches)), rate, **options)


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_changed_audio(name):
    about = FORMATS[name]
    about.make()
    rspecifier = with_options(about.rspecifier, "resample=16000,speed=0.8,channel=0")
    keys = [f"sp0.8-{key}" for key in about.order]
    found = waves(rspecifier)
    assert list(found) == keys
    for key, wave in AUDIO.items():
        assert found[f"sp0.8-{key}"].sample_freq == 16000
        np.testing.assert_array_equal(found[f"sp0.8-{key}"].data, expected(wave, 16000, 0.8))
    assert list(waves(with_options(rspecifier, "s"))) == sorted(keys)
    assert [key for job in "12" for key in waves(with_options(rspecifier, f"job={job}/2"))] == keys
    with ks.RandomAccessWaveReader(rspecifier) as table:
        assert table[keys[3]] == found[keys[3]] and about.order[3] not in table
    reader = pickle.loads(pickle.dumps(ks.SampleReader(rspecifier, common_names=True)))
    assert len(reader) == len(keys)
    assert {sample["__key__"]: sample["recording"] for sample in reader} == found
    if "speaker" in ks.SampleReader(about.rspecifier, common_names=True)["ann-1"]:
        assert reader["sp0.8-ann-1"]["speaker"] == "sp0.8-ann"

    for target in ("shar:copy/", "tar:copy-tar/", "kaldi:copy-data"):
        call("shar-copy", "--num-jobs=1", rspecifier, target)
        assert waves(target) == found
    assert {cut["id"]: cut["duration"] for cut in cuts_of("copy")} == {key: found[key].duration for key in keys}
    call("compute-fbank-feats", rspecifier, "ark:view.ark")
    call("compute-fbank-feats", "shar:copy/", "ark:copy.ark")
    assert Path("view.ark").read_bytes() == Path("copy.ark").read_bytes()


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_item_is_an_error_or_is_counted(name):
    about = FORMATS[name]
    about.make()
    about.damage("ann-2")
    rspecifier = with_options(about.rspecifier, "resample=16000")
    assert "ann-2" in error_of("wav-copy", rspecifier, "ark:out.ark", runner=call)
    with pytest.warns(ks.KaldiSharWarning) as caught:
        assert set(waves(with_options(rspecifier, "p"))) == set(AUDIO) - {"ann-2"}
    assert "Skipped 1 bad item" in str(caught[-1].message)


@pytest.mark.parametrize("name", ["shar", "cuts", "tar"])
def test_times_follow_with_no_audio_decoded(name, monkeypatch):
    FORMATS["cuts"].make()
    rspecifier = "cuts:cuts.jsonl" if name == "cuts" else f"{name}:set/"
    if name != "cuts":
        call("shar-copy", "cuts:cuts.jsonl", rspecifier)
    rspecifier = with_options(rspecifier, "speed=1.1,resample=11025")
    durations = {key: wave.duration for key, wave in waves(rspecifier).items()}
    monkeypatch.setattr("kaldi_shar.codecs.audio.wave.decode_audio", None)
    reader = ks.SampleReader(rspecifier, ["supervisions"], common_names=True)
    assert {sample["__key__"]: sample["supervisions"][0]["duration"] for sample in reader} == durations
    assert len(list(formats.open_source(parse_rspecifier(rspecifier)).read())) == len(AUDIO)


def test_sample_dataset_with_workers():
    torch = peer("torch")
    from kaldi_shar.torch import SampleDataset

    FORMATS["shar"].make()
    rspecifier = "shar,speed=1.1,resample=16000:set/"
    loader = torch.utils.data.DataLoader(SampleDataset(rspecifier), batch_size=None, num_workers=1, collate_fn=dict)
    assert {sample["__key__"]: sample["recording"] for sample in loader} == waves(rspecifier)


def test_a_pipe():
    FORMATS["ark"].make()
    assert waves("ark,speed=0.9:cat wav.ark |") == waves("ark,speed=0.9:wav.ark")
    ours("shar-copy", "--resample=4000", "ark:-", "shar:set/", stdin=Path("wav.ark").read_bytes())
    assert waves("shar:set/") == waves("ark,resample=4000:wav.ark")


def test_members_keep_their_bytes_or_get_a_true_extension():
    for name, rate in {"a.mp3": 16000, "b.mp3": 32000, "c.wav": 32000, "d.flac": 32000}.items():
        tone(name, rate, 0.5)
    files = {name: Path(name).read_bytes() for name in ("a.mp3", "b.mp3", "c.wav", "d.flac")}
    make_tar("in.tar", list(files.items()))
    call("shar-copy", "--resample=16000", "tar:in.tar", "tar:out.tar")
    stored = dict(members_of("out.tar"))
    assert list(stored) == ["a.mp3", "b.flac", "c.wav", "d.flac"] and stored["a.mp3"] == files["a.mp3"]
    for name in list(stored)[1:]:
        info = soundfile.info(io.BytesIO(stored[name]))
        assert (info.format.lower(), info.subtype, info.samplerate) == (name[2:], "PCM_16", 16000)
    assert ks.SampleReader("tar,resample=16000:in.tar", decode=False)["d"]["flac"] == stored["d.flac"]


def test_members_that_cannot_follow_are_named():
    tone("a.wav")
    np.save("a.npy", np.zeros(200))
    members = [(name, Path(name).read_bytes()) for name in ("a.wav", "a.npy")]
    make_tar("in.tar", [*members, ("a.features.npy", members[1][1])])
    with pytest.warns(ks.KaldiSharWarning) as caught:
        (sample,) = ks.SampleReader("tar,speed=2:in.tar")
    assert list(sample) == ["__key__", "wav"]
    assert "features.npy is left out" in str(caught[0].message) and ": npy is left out" in str(caught[1].message)
    make_tar("zipped.tar", [("a.wav.gz", gzip.compress(members[0][1]))])
    assert "wav-copy" in error_of("shar-copy", "tar,speed=2:zipped.tar", "tar:out.tar", runner=call)


def conversation():
    """Seconds 0.5 to 2.5 of a stereo call, with a speaker in each channel, and a mono signal beside it."""
    tone("call.wav", seconds=3, pitches=(400, 1000))
    tone("clean.wav", 22050, 3, (300,))
    recording = manifests.recording("call", 48000, "call.wav", channels=(0, 1))
    clean = manifests.recording("clean", 66150, "clean.wav") | {"sampling_rate": 22050, "duration": 3}
    words = {"word": [["hi", 0.2, 0.4, None], ["bob", 0.6, 0.2, 0.5]]}
    supervisions = [
        manifests.supervision("one", "call", 0.2, 0.6, 0, text="hi bob", speaker="ann", alignment=words),
        manifests.supervision("two", "call", 1.0, 1.0, 1, text="hello", speaker="bob"),
    ]
    line = manifests.cut("c", 0.5, 2.0, recording, [0, 1]) | {"type": "MultiCut", "supervisions": supervisions}
    Path("cuts.jsonl").write_text(json.dumps(line | {"custom": {"clean": clean}}) + "\n")


@pytest.fixture(params=["cuts:cuts.jsonl", "shar:stereo/", "tar:stereo/"])
def stereo(request):
    conversation()
    if not request.param.startswith("cuts"):
        call("shar-copy", "cuts:cuts.jsonl", request.param)
    return request.param


def test_supervisions_alignments_and_other_audio_follow_the_speed(stereo):
    call("shar-copy", "--speed=2", "--channel=mix", "--resample=8000", stereo, "shar:out/")
    (cut,) = cuts_of("out")
    assert (cut["id"], cut["type"], cut["channel"], cut["duration"]) == ("sp2-c", "MonoCut", 0, 1)
    assert [(one["id"], one["speaker"], one["start"], one["duration"]) for one in cut["supervisions"]] == [
        ("sp2-one", "sp2-ann", 0.1, 0.3),
        ("sp2-two", "sp2-bob", 0.5, 0.5),
    ]
    assert cut["supervisions"][0]["alignment"] == {"word": [["hi", 0.1, 0.2, None], ["bob", 0.3, 0.1, 0.5]]}
    clean = ks.SampleReader("shar:out/")["sp2-c"]["clean"]
    assert clean.data.shape == (1, 8000) and pitch(clean.data[0], clean.sample_freq) == 600


def test_a_channel_takes_its_own_supervisions(stereo):
    with pytest.warns(ks.KaldiSharWarning, match="other channels are left out"):
        (sample,) = ks.SampleReader(with_options(stereo, "channel=1"), common_names=True)
    assert (sample["text"], sample["speaker"], sample["clean"].data.shape) == ("hello", "bob", (1, 44100))
    assert pitch(sample["recording"].data[0], 16000) == 1000
    assert "no channel 2" in error_of("wav-copy", with_options(stereo, "channel=2"), "ark:out.ark", runner=call)


def set_with_frames():
    FORMATS["shar"].make()
    call("compute-mfcc-feats", "--sample-frequency=8000", "shar:set/", "shar:set/")
    call("compute-vad", "shar:set/", "shar,field=vad:set/")
    call("matrix-sum-rows", "shar:set/", "shar,field=ivector:set/")


@pytest.mark.parametrize(
    ("option", "lost"), [("speed=0.9", ["features", "vad"]), ("resample=16000", ["features"]), ("resample=8000", [])]
)
def test_false_frames_are_left_out_with_one_warning(option, lost):
    set_with_frames()
    log = ours("shar-copy", "--num-jobs=2", f"shar,{option}:set/", "shar,shard-size=2:out/").stderr
    assert [field for field in ("features", "vad") for _ in range(log.count(f"{field} is left out"))] == lost
    stored = {path.name.partition(".")[0] for path in Path("out").glob("*.tar")}
    assert stored == {"recording", "features", "vad", "ivector"} - set(lost)
    if lost:
        durations = {key: wave.duration for key, wave in waves("shar:out/").items()}
        assert {cut["id"]: cut["duration"] for cut in cuts_of("out")} == durations
        assert "makes features false" in error_of("copy-feats", f"shar,{option}:set/", "ark:x", runner=call)


def test_a_source_with_no_audio_is_refused():
    Path("feats.ark").write_text("a [ 1 2\n 3 4 ]\n")
    assert "has no audio" in error_of("copy-feats", "ark,resample=8000:feats.ark", "ark:x", runner=call)


def test_audio_that_a_set_only_points_at_is_changed_too():
    FORMATS["cuts"].make()
    with ks.SharWriter("set", {}, warn_unused_fields=False) as writer:
        for line in Path("cuts.jsonl").read_text().splitlines():
            writer.write(line)
    call("shar-copy", "--resample=4000", "shar:set/", "shar:out/")
    assert waves("shar:out/") == waves("cuts,resample=4000:cuts.jsonl")


def test_three_speeds_have_the_names_of_kaldis_perturbed_directories():
    tone("call.wav", seconds=3)
    Path("data").mkdir()
    files = {"wav.scp": "call call.wav", "segments": "ann-1 call 0.99 1.98", "utt2spk": "ann-1 ann", "text": "ann-1 hi"}
    for name, line in (files | {"spk2gender": "ann f"}).items():
        Path("data", name).write_text(line + "\n")
    call("shar-pack", "--speed=0.9,1.0,1.1", "data", "set")
    assert [cut["custom"]["segment_start"] for cut in cuts_of("set")] == [1.1, 0.99, 0.9]
    call("shar-unpack", "set", "out")
    assert Path("out/utt2spk").read_text() == "ann-1 ann\nsp0.9-ann-1 sp0.9-ann\nsp1.1-ann-1 sp1.1-ann\n"
    assert Path("out/spk2gender").read_text() == "ann f\nsp0.9-ann f\nsp1.1-ann f\n"
    assert Path("out/utt2dur").read_text() == "ann-1 0.99\nsp0.9-ann-1 1.1\nsp1.1-ann-1 0.9\n"


def test_speed_agrees_with_sox():
    for rate, seconds, speed in [(16000, 1.2345, 0.9), (8000, 0.777, 1.1), (44100, 0.5003, 1.05)]:
        tone("a.wav", rate, seconds)
        subprocess.run([program("sox"), "-D", "a.wav", "b.wav", "speed", str(speed)], check=True)
        theirs = soundfile.read("b.wav", dtype="int16")[0]
        (wave,) = waves(f"scp,speed={speed}:echo a a.wav |").values()
        assert wave.data.shape == (1, len(theirs))
        assert np.abs(wave.data[0] - theirs)[200:-200].max() <= 3


def test_lhotse_validates_changed_sets():
    lhotse = peer("lhotse")
    conversation()
    set_with_frames()
    options = [["--speed=0.9,1.0,1.1"], ["--resample=22050"], ["--resample=11025", "--channel=mix", "--speed=1.1"]]
    for at, (source, flags) in enumerate((one, flags) for one in ("cuts:cuts.jsonl", "shar:set/") for flags in options):
        call("shar-copy", "--num-jobs=1", *flags, source, f"shar:out{at}/")
        found = waves(f"shar:out{at}/")
        for cut in lhotse.CutSet.from_shar(in_dir=f"out{at}"):
            # Lhotse cannot check the data of a custom array, as it compares a tuple with a list.
            lhotse.validate(cut, read_data=not {"vad", "ivector"} & set(cut.custom or ()))
            samples = found.pop(cut.id).data
            if not cut.has_features:
                np.testing.assert_array_equal(cut.load_audio() * 32768, samples)
        assert not found


def test_the_examples_of_the_manual():
    tone("a.wav", 44100, 0.5, (400, 1000))
    Path("data").mkdir()
    Path("data/wav.scp").write_text("a a.wav\n")
    for line in examples("docs/audio.md", "sh")[0].splitlines():
        call(*line.split())
    assert {key: wave.data.shape for key, wave in waves("shar:set_sp/").items()} == {
        "sp0.9-a": (1, 8889),
        "a": (1, 8000),
        "sp1.1-a": (1, 7273),
    }
    assert pitch(waves("ark:right.ark")["a"].data[0], 44100) == 1000


def test_standard_input_cannot_give_several_speeds():
    assert "standard input" in error_of("shar-copy", "--speed=0.9,1.1", "ark:-", "shar:set/", runner=call)
