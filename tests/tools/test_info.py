"""shar-info and shar-plot, over what Kaldi, Lhotse and WebDataset wrote."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import recipe_data
import soundfile
from sets import write
from tars import make_tar
from tools import call, error_of, installed, kaldi_or_ours, peer, python

import kaldi_shar as ks
from kaldi_shar.codecs.audio import wave
from kaldi_shar.streams.files import File
from kaldi_shar.tools.looking import looking_at
from kaldi_shar.tools.tracks import tracks_of


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = recipe_data.make(tmp_path_factory.mktemp("corpus"))
    for line in (
        "ali-to-post ark:ali.ark ark:ali-post.ark",
        "copy-int-vector ark:ali.ark ark,t:long-ali.txt",
        "copy-vector ark:vad.ark ark,t:vad.txt",
        "feat-to-len ark:holed.ark ark:lengths.ark",
        "feat-to-len ark:holed.ark ark,t:lengths.txt",
        "wav-to-duration scp:wav.scp ark:durations.ark",
        "wav-to-duration scp:wav.scp ark,t:durations.txt",
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            kaldi_or_ours(*line.split())
    for prefix, name in (("ark", "groups.ark"), ("ark,t", "groups.txt")):
        write("IntVectorVector", f"{prefix}:{folder / name}", {"a": [[1, 2], [], [3]], "b": [[5]]})
    (folder / "text").write_text("a [noise] hello\nb 12\nc\nd [ cough\ne RIFF RAFF\n")
    (folder / "ranges.scp").write_text("a feats.ark:4[10:19]\nb feats.ark:4[0:3,1:2]\n")
    return folder


@pytest.fixture(autouse=True)
def in_corpus(corpus, monkeypatch):
    monkeypatch.chdir(corpus)


def info(source):
    return json.loads(call("shar-info", "--json", source).stdout)


def brief(field):
    return field["type"], field["encodings"], field["count"], field["min_shape"], field["max_shape"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("feats.ark", ("matrix", ["binary"], 6, [1, 5], [750, 5])),
        ("feats.scp", ("matrix", ["binary"], 6, [1, 5], [750, 5])),
        ("ranges.scp", ("matrix", ["range"], 2, [4, 2], [10, 5])),
        ("feats.txt", ("matrix", ["text"], 6, [1, 5], [750, 5])),
        ("compressed.ark", ("matrix", ["compressed"], 6, [1, 5], [750, 5])),
        ("cmvn.ark", ("matrix", ["binary"], 3, [2, 6], [2, 6])),
        ("vad.ark", ("vector", ["binary"], 6, [1], [750])),
        ("vad.txt", ("vector", ["text"], 6, [1], [750])),
        ("ali.ark", ("int vector", ["binary"], 6, [1], [750])),
        ("ali.scp", ("int vector", ["binary"], 6, [1], [750])),
        ("long-ali.txt", ("int vector", ["text"], 6, [1], [750])),
        ("ali-post.ark", ("posterior", ["binary"], 6, [1], [750])),
        ("post.ark", ("posterior", ["binary"], 3, [1], [3])),
        ("post.txt", ("posterior", ["text"], 3, [2], [3])),
        ("groups.ark", ("vector of int vectors", ["binary"], 2, [1], [3])),
        ("groups.txt", ("vector of int vectors", ["text"], 2, [1], [3])),
        ("lengths.ark", ("int", ["binary"], 6, [], [])),
        ("lengths.txt", ("int", ["text"], 6, [], [])),
        ("durations.ark", ("float", ["binary"], 3, [], [])),
        ("durations.txt", ("float", ["text"], 3, [], [])),
        ("text", ("text", ["text"], 5, [], [])),
        ("wav.ark", ("audio", ["wav"], 3, [1, 16000], [2, 66150])),
        ("wav.scp", ("audio", ["wav"], 3, [1, 16000], [2, 66150])),
    ],
)
def test_the_type_of_an_unknown_table(name, expected):
    piped = f"{'scp' if name.endswith('.scp') else 'ark'},p:cat {name} |"
    for source in (name, piped):
        assert brief(info(source)["fields"]["value"]) == expected
    assert expected[0] in call("shar-info", name).stdout.decode()


def test_totals_agree_with_kaldis(corpus):
    durations = [float(line.split()[1]) for line in (corpus / "durations.txt").read_text().splitlines()]
    facts = info("wav.scp")
    assert facts["hours"] * 3600 == pytest.approx(sum(durations))
    assert facts["sampling_rates"] == {"8000": 1, "16000": 1, "22050": 1}
    for source, numbers in (("wav.scp", durations), ("feats.ark", list(recipe_data.LENGTHS.values()))):
        histogram = info(source)["histogram"]
        assert histogram["counts"] == np.histogram(numbers, histogram["edges"])[0].tolist()
        assert sum(histogram["counts"]) == len(numbers)
    keys = sum(len(key) + 1 for key in recipe_data.LENGTHS)
    assert info("double.ark")["fields"]["value"]["bytes"] == (corpus / "double.ark").stat().st_size - keys
    assert info("double.ark")["fields"]["value"]["dtypes"] == ["float64"]
    assert info("none.ark")["count"] == 0


@pytest.fixture(scope="module")
def lhotses(corpus):
    """Three cuts of 1, 2 and 3 seconds, of which the first has no alignment. Lhotse writes them if it is installed."""
    audio, cuts = ks.RandomAccessWaveReader(f"scp:{corpus}/wav.scp")["one"].normalized(), []
    for seconds in (1, 2, 3):
        cut = ks.Cut.from_arrays(f"cut-{seconds}", audio[:, : 22050 * seconds], 22050)
        common = {"recording_id": cut.id, "duration": 0.4, "channel": 0}
        cut.supervisions[:] = [
            {"id": f"{seconds}-{n}", "start": n / 2, "text": text, "speaker": f"{n * seconds}", **common}
            for n, text in enumerate(["costs $5 or $\\frac", "two"])
        ]
        cut.supervisions[1]["alignment"] = {"word": [["two", 0.6, 0.2, None]]}
        cut.attach("fbank", np.ones((100 * seconds, 4), np.float32), frame_shift=0.01)
        cut.attach("xvector", np.ones(512, np.float32))
        if seconds > 1:
            cut.attach("ali", np.repeat(np.array([7, 9], np.int32), 10 * seconds), frame_shift=0.05)
        cuts.append(cut)
    fields = {"recording": "flac", "fbank": "lilcom", "xvector": "numpy", "ali": "numpy"}
    with ks.SharWriter(corpus / "set", fields, shard_size=2) as writer:
        for cut in cuts:
            writer.write(cut)
    if installed("lhotse"):
        ours = (corpus / "set").rename(corpus / "our-set")
        (corpus / "set").mkdir()
        theirs = peer("lhotse").CutSet.from_shar(in_dir=ours).to_eager()
        for cut in theirs:
            del cut.custom["shard_origin"], cut.custom["shar_epoch"]
        theirs.to_shar(corpus / "set", fields, shard_size=2)
    return corpus / "set"


def test_a_set_that_lhotse_wrote(lhotses):
    facts = info(lhotses)
    assert (facts["container"], facts["count"], facts["shards"], facts["speakers"]) == ("shar", 3, 2, 4)
    assert facts["hours"] == pytest.approx(6 / 3600) and facts["sampling_rates"] == {"22050": 3}
    fields = facts["fields"]
    assert brief(fields["recording"]) == ("audio", ["flac"], 3, [1, 22050], [1, 66150])
    assert brief(fields["fbank"]) == ("matrix", ["lilcom"], 3, [100, 4], [300, 4])
    assert brief(fields["ali"]) == ("int vector", ["numpy"], 2, [40], [60])
    assert fields["ali"]["coverage"] == pytest.approx(2 / 3) and fields["text"]["count"] == 3
    sizes = []
    for path in lhotses.glob("recording.*.tar"):
        with tarfile.open(path) as tar:
            sizes += [member.size for member in tar if member.name.endswith(".flac")]
    assert fields["recording"]["bytes"] == sum(sizes)
    text = call("shar-info", lhotses).stdout.decode()
    assert "66.6%" in text and "100..300 x 4" in text and "0:00:06" in text and "#" in text
    assert list(info(f"shar,field=ali:{lhotses}")["fields"]) == ["ali"]
    assert info(f"shar,job=2/2:{lhotses}")["count"] == 2


def test_the_ranges_of_short_columns(tmp_path):
    for container, name in (("shar", "score"), ("tar", "score.json")):
        with ks.SampleWriter(target := f"{container}:{tmp_path}/{container}/") as writer:
            for at, score in enumerate([0.25, -3, 7.5, *[1] * 9]):
                about = {"snr": str(at), "lang": "en" if at else "fr", "id": f"n{at}"}
                writer[f"k{at}"] = {name: score, "json": about}
        assert info(target)["columns"] == {
            "score": {"count": 12, "min": -3, "max": 7.5},
            "json.snr": {"count": 12, "min": 0, "max": 11},
            "json.lang": {"count": 12, "values": {"en": 11, "fr": 1}},
        }
        text = call("shar-info", target).stdout.decode()
        assert "12  -3 to 7.5" in text and "en (11), fr (1)" in text


def test_segments_are_described_without_decoding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("long.flac", np.zeros((24000, 2), np.int16), 8000)
    Path("data").mkdir()
    for name, text in {
        "wav.scp": "r long.flac",
        "segments": "a r 0 0.5\nb r 1 2.5",
        "utt2spk": "a s\nb s",
    }.items():
        Path("data", name).write_text(text + "\n")
    source = {"type": "file", "channels": [0, 1], "source": "long.flac"}
    recording = {"id": "r", "sources": [source], "sampling_rate": 8000, "num_samples": 24000, "duration": 3}
    cuts = [
        {"id": key, "start": start, "duration": seconds, "channel": [0, 1], "recording": recording, "type": "MultiCut"}
        for key, start, seconds in (("a", 0, 0.5), ("b", 1, 1.5))
    ]
    Path("cuts.jsonl").write_text("".join(json.dumps(cut | {"supervisions": []}) + "\n" for cut in cuts))
    monkeypatch.setattr(wave, "decode_audio", lambda *_: pytest.fail("decoded"))
    for source in ("kaldi:data", "cuts:cuts.jsonl"):
        facts = info(source)
        assert brief(facts["fields"]["recording"]) == ("audio", ["range"], 2, [2, 4000], [2, 12000])
        assert facts["fields"]["recording"]["bytes"] == 16000 * 4 and facts["hours"] == pytest.approx(2 / 3600)
        changed = info(source.replace(":", ",resample=16000,channel=mix:"))["fields"]["recording"]
        assert (changed["min_shape"], changed["max_shape"]) == ([1, 8000], [1, 24000])


def test_keys(lhotses):
    for source, keys in (
        (lhotses, "cut-1 cut-2 cut-3"),
        (f"shar,field=ali:{lhotses}", "cut-2 cut-3"),
        ("ark:cat ali-post.ark |", " ".join(recipe_data.LENGTHS)),
        ("scp:echo gone absent.ark:4 |", "gone"),
    ):
        assert call("shar-info", "--keys", source).stdout.decode().splitlines() == keys.split()


def test_plain_tar_shards(tmp_path):
    wave = Path("speech.wav").read_bytes()
    np.save(array := io.BytesIO(), np.zeros((2, 3, 4), np.uint8))
    first = {"a.pyd": b"\x80\x04N.", "a.speaker.txt": "x", "a.txt": "hello", "a.wav": wave}
    make_tar(tmp_path / "a.tar", {**first, "b.npy": array.getvalue(), "b.speaker.txt": "y", "b.wav": wave})
    for source in (tmp_path, tmp_path / "a.tar", f"tar:gzip -c {tmp_path}/a.tar |"):
        facts = info(source)
        assert (facts["container"], facts["count"], facts["speakers"]) == ("tar", 2, 2)
        assert brief(facts["fields"]["npy"]) == ("array", ["numpy"], 1, [2, 3, 4], [2, 3, 4])
        assert [facts["fields"][name]["type"] for name in ("wav", "txt", "pyd")] == ["audio", "text", "bytes"]
    assert call("shar-info", "--keys", f"tar,field=npy:{tmp_path}").stdout == b"b\n"
    assert "Drew wav, speaker.txt, txt of a" in call("shar-plot", tmp_path, "a", tmp_path / "a.svg").stderr
    assert b"<svg" in (tmp_path / "a.svg").read_bytes()


@pytest.mark.parametrize("table", ["ark:{}/big", "shar:{}/", "tar:{}/"])
def test_looking_reads_no_payloads(table, tmp_path, monkeypatch):
    table = table.format(tmp_path)
    call("subsample-feats", "--n=-500", "ark:feats.ark", table)
    sizes, read = [], File.read
    monkeypatch.setattr(File, "read", lambda self, offset, size: sizes.append(size) or read(self, offset, size))
    for name in ("shar-info", "feat-to-len", "matrix-dim"):
        sizes.clear()
        call(name, table)
        assert 0 < sum(sizes) < 500 * 4 * recipe_data.DIM * sum(recipe_data.LENGTHS.values()) / 20, name


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["shar-info", "absent/"], "does not exist"),
        (["shar-info", "absent.ark"], "absent.ark"),
        (["shar-info", "ark:head -c 3000 feats.ark |"], "key b-1"),
        (["shar-info", "ark:head -c 22 ali.ark |"], "key a-1"),
        (["shar-info", "ark:printf 'a \\0B<Nnet3Eg> ' |"], "key a"),
        (["shar-info", "shar,field=nothing:set"], "fbank"),
        (["shar-plot", "set", "cut-9", "out.png"], "no key cut-9"),
        (["shar-plot", "set", "cut-1", "out.doc"], ".png"),
        (["shar-plot", "lengths.ark", "a-1", "out.png"], "no field runs along time"),
    ],
)
def test_errors(words, expected, lhotses):
    assert expected in error_of(*words, runner=call)


def tracks(source, key):
    with looking_at(str(source)) as (_, opened, fields):
        return {track.name: track for track in tracks_of(opened.find(key), fields, 0.01).tracks}


def test_every_field_is_on_the_one_time_axis(lhotses):
    found = tracks(lhotses, "cut-2")
    assert list(found) == ["recording", "fbank", "ali", "speaker", "word", "text"]
    assert [found[name].end for name in ("recording", "fbank")] == pytest.approx([2, 2])
    assert found["ali"].labels == [(0, 1, "7"), (1, 2, "9")]
    assert found["word"].labels == [(0.6, pytest.approx(0.8), "two")]
    assert [span[:2] for span in found["text"].labels] == [(0, 0.4), (0.5, 0.9)]
    assert "Drew value 0, value 1" in call("shar-plot", "wav.scp", "two", "-").stderr
    assert tracks("feats.txt", "a-1")["value"].end == pytest.approx(1.3)


def test_the_picture(lhotses):
    image = peer("matplotlib.image")
    result = call("shar-plot", lhotses, "cut-2", "-")
    assert "Left out xvector" in result.stderr and "Drew recording, fbank, ali, speaker, word, text" in result.stderr
    pixels = image.imread(io.BytesIO(result.stdout))
    assert pixels.shape[1] == 900 and (pixels[..., :3].min(axis=2) < 0.9).mean() > 0.3
    for source in ("ali.ark", "vad.ark"):
        assert call("shar-plot", source, "a-1", "-").stdout.startswith(b"\x89PNG")


def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; from kaldi_shar.cli.main import load; "
    result = python(code + "sys.exit(load('shar-plot').run(['feats.ark', 'a-1', '-']))", check=False)
    assert result.returncode == 255 and "[plot]" in result.stderr and "Traceback" not in result.stderr
