"""The views that cut items: by supervision, by groups and by windows, on every container."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from downloads import packed, save, sound, waves
from long_audio import aligned, cues, listed, save_subtitles, supervisions
from tools import call, error_of, ours, peer, shell

import kaldi_shar as ks

RATE = 8000
SAID = {
    "a": [(1, 3, "<v ann>one"), (3.5, 6, "<v ann>two"), (6, 8, "<v bob>three"), (11, 12, "<v bob>four")],
    "b": [(0, 4, "<v cy>five"), (4, 8, "<v cy>six"), (8, 12, "<v cy>seven")],
}
GROUPS = {
    "a-000100-000500": ("a", 1, 6, "ann", "one two"),
    "a-000600-000200": ("a", 6, 8, "bob", "three"),  # A new speaker ends a group,
    "a-001100-000100": ("a", 11, 12, "bob", "four"),  # as do a pause
    "b-000000-000800": ("b", 0, 8, "cy", "five six"),  # and the length.
    "b-000800-000400": ("b", 8, 12, "cy", "seven"),
}


@pytest.fixture
def audio():
    for key, said in SAID.items():
        save_subtitles(f"d/{key}.vtt", said)
    return {key: sound(f"d/{key}.flac", 13, RATE) for key in SAID}


def check_groups(rspecifier, audio):
    expected = {key: (name, start, end - start, *labels) for key, (name, start, end, *labels) in GROUPS.items()}
    assert listed(rspecifier, "recording_id", "segment_start", "duration", "speaker", "text") == expected
    found = waves(rspecifier)
    for key, (name, start, end, *_) in GROUPS.items():
        assert np.array_equal(found[key], audio[name][start * RATE : end * RATE])


def whole_in(container):
    """The start of an rspecifier for the whole recordings with their supervisions, and its name."""
    if container == "audio":
        return "audio", "d"
    if container == "cuts":
        lhotse = peer("lhotse")
        cuts = [lhotse.Recording.from_file(f"d/{key}.flac").to_cut().with_id(key) for key in SAID]
        for cut in cuts:
            cut.supervisions = [
                lhotse.SupervisionSegment.from_dict(one) for one in supervisions(f"audio,where=key=='{cut.id}':d")
            ]
        lhotse.CutSet(cuts).to_file("cuts.jsonl")
        return "cuts", "cuts.jsonl"
    if container in ("scp", "manifest"):
        save("list", "a d/a.flac\nb d/b.flac\n" if container == "scp" else "audio,key\nd/a.flac,a\nd/b.flac,b\n")
        return f"{container},annotations=d", "list"
    if container == "parquet":
        peer("pyarrow")
    is_timed = container in ("shar", "tar", "parquet")
    call("shar-copy", "audio:d" if is_timed else "audio,annotations=none:d", f"{container}:x")
    return container if is_timed else f"{container},annotations=d", "x"


@pytest.mark.parametrize("container", ["audio", "shar", "tar", "kaldi", "scp", "manifest", "cuts", "parquet", "nemo"])
def test_any_set_is_cut_as_a_view_and_in_a_copy(audio, container):
    head, name = whole_in(container)
    view = f"{head},group-supervisions=10:{name}"
    check_groups(view, audio)
    call("shar-copy", "--shuffle", "--group-supervisions=10", f"{head}:{name}", "shar:shuffled")
    assert sorted(listed("shuffled", "text").items()) == sorted(listed(view, "text").items())
    reader = pickle.loads(pickle.dumps(ks.SampleReader(view)))
    assert np.array_equal(reader["b-000800-000400"]["recording"].data.T, audio["b"][8 * RATE : 12 * RATE])


@pytest.mark.parametrize("container", ["shar", "tar", "audio", "nemo", "parquet"])
def test_segments_keep_their_labels_and_origin_in_any_container(audio, container):
    if container == "parquet":
        peer("pyarrow")
    call("shar-copy", "--trim-to-supervisions", "audio:d", f"{container}:x")
    found = listed(f"{container}:x", "recording_id", "segment_start", "speaker", "text")
    said = [(key, start, *text[3:].split(">")) for key in SAID for start, _, text in SAID[key]]
    assert list(found.values()) == said


def test_segments_go_back_into_their_recordings_in_a_data_directory(audio):
    packed("--group-supervisions=10", "d")
    call("shar-unpack", "--segments", "out", "data")
    lines = [line.split() for line in Path("data/segments").read_text().splitlines()]
    times = sorted((name, float(start), float(end)) for _, name, start, end in lines)
    assert times == [(key, start, end) for key in SAID for start, end, _ in SAID[key]]


def test_the_other_views_see_the_segments(audio):
    save("keys", "a-000600-000200\nb-000800-000400\nb-000000-000800\n")
    view = "audio,group-supervisions=10,keys=keys,where=duration<5,prefix=x-,resample=4000:d"
    assert {key: len(wave) for key, wave in waves(view).items()} == {
        "x-a-000600-000200": 8000,
        "x-b-000800-000400": 16000,
    }
    jobs = [list(waves(f"audio,group-supervisions=10,job={job}/2:d")) for job in (1, 2)]
    assert all(jobs) and jobs[0] + jobs[1] == list(GROUPS)


def test_a_stream_of_tars_is_cut(audio):
    call("shar-copy", "audio:d", "tar:x")
    shell("cat x | shar-copy --group-supervisions=10 tar:- shar:out")
    check_groups("shar:out", audio)


def test_workers_and_a_later_append_give_the_same_segments(audio):
    Path("d/b.flac").rename("b.flac"), Path("d/b.vtt").rename("b.vtt")
    ours("shar-pack", "--num-jobs=2", "--shard-size=1", "--group-supervisions=10", "d", "out")
    Path("b.flac").rename("d/b.flac"), Path("b.vtt").rename("d/b.vtt")
    ours("shar-pack", "--append", "--skip-existing", "--group-supervisions=10", "d", "out")
    check_groups("shar:out", audio)


def test_segments_are_cut_again_and_keep_their_place(audio):
    packed("--group-supervisions=10", "d")
    assert listed("shar,trim-to-supervisions=true:out", "recording_id", "segment_start")["a-000350-000250"] == (
        "a",
        3.5,
    )
    assert np.array_equal(waves("shar,window=3:out")["a-000400-000200"], audio["a"][4 * RATE : 6 * RATE])


@pytest.mark.parametrize("seed", range(5))
def test_groups_lose_split_and_repeat_no_cue(seed):
    chance, said, at = random.Random(seed), [], 0
    for number in range(200):
        at += chance.choice((0, 0, 0.25, 1, 3))
        said.append(
            (at, at := at + chance.choice((0.5, 2, 4, 9, 12)), f"<v {chance.choice(['ann'] * 5 + ['bob'])}>w{number}")
        )
    sound("d/a.wav", at, 100)
    save_subtitles("d/a.vtt", said)
    result = call("shar-pack", "--group-supervisions=10", "--max-pause=0.5", "d", "out")
    groups = listed("out", "segment_start", "duration", "supervisions").values()
    found = [(start + one["start"], one["duration"], one["text"]) for start, _, own in groups for one in own]
    assert found == [(start, end - start, text.partition(">")[2]) for start, end, text in said]
    assert all(length <= 10 or len(own) == 1 for _, length, own in groups)
    assert all(len({one["speaker"] for one in own}) == 1 for *_, own in groups) and len(groups) < 180
    assert f"{sum(end - start > 10 for start, end, _ in said)} supervision(s) over 10 s" in result.stderr


WORDS = [(1, 2, "one"), (2.25, 4, "two"), (5, 7, "three"), (7, 9, "four")]


def with_word_times():
    sound("d/a.wav", 10, RATE)
    save("a.stm", "a 1 ann 1 9 One, two; three four.\n".replace(";", "\\;"))
    save("a.ctm", "".join(f"a 1 {start} {end - start} {word}\n" for start, end, word in WORDS))


def test_a_long_cue_is_cut_in_the_longest_pause_between_its_words():
    with_word_times()
    view = "audio,annotations=a.stm,annotations=a.ctm,group-supervisions=7:d"
    assert listed(view, "text") == {"a-000100-000300": ("One, two;",), "a-000500-000400": ("three four.",)}
    assert aligned(supervisions(view)[1]) == [("three", 0, 2), ("four", 2, 4)]


def test_a_window_has_text_only_if_it_is_known_what_is_said_in_it():
    with_word_times()
    assert cues("audio,annotations=a.stm,window=5:d", "speaker", "text") == [(1, 5, "ann", None), (0, 4, "ann", None)]
    timed = "audio,annotations=a.stm,annotations=a.ctm,window=5"
    assert cues(f"{timed}:d") == [(1, 5, "One, two;"), (0, 4, "three four.")]
    assert list(listed(f"{timed},hop=4:d", "segment_start", "duration").values()) == [(0, 5), (4, 5), (8, 2)]


def test_a_window_does_not_pass_off_some_of_its_words_as_all(audio):
    found = listed("audio,window=5,where=recording_id=='a':d", "text", "speakers")
    assert list(found.values()) == [(None, ["ann"]), (None, ["ann", "bob"]), ("four", ["bob"])]


def test_windows_of_a_transcribed_utterance_keep_all_but_its_text():
    data = sound("a.wav", 3, RATE)
    save("list.csv", "audio,text,speaker,show\na.wav,one two,ann,news\n")
    found = listed(packed("--window=2", "list.csv"), "speaker", "show", "supervisions")
    assert [row[:2] for row in found.values()] == [("ann", "news")] * 2
    assert not any("text" in one for *_, own in found.values() for one in own)
    assert np.array_equal(np.concatenate(list(waves("shar:out").values())), data)


@pytest.mark.parametrize("ending", ["flac", "ogg"])
def test_a_last_cue_that_stays_on_the_screen_ends_with_the_audio(ending):
    sound(f"d/a.{ending}", 10, RATE)
    save_subtitles("d/a.srt", [(1, 2, "one"), (8, 11.5, "two")])
    assert list(listed(packed("--trim-to-supervisions", "d"), "duration", "text").values()) == [(1, "one"), (2, "two")]
    save_subtitles("d/a.srt", [(1, 2, "one"), (8, 15, "two")])
    assert "a.srt, line 6" in error_of("shar-pack", "--trim-to-supervisions", "d", "more", runner=call)


@pytest.mark.parametrize("container", ["shar", "tar"])
def test_features_and_frame_wise_fields_are_cut_with_the_audio(container):
    data, frames = sound("a.wav", 20, RATE), np.arange(2000)
    features = np.stack([frames, -frames], axis=1).astype(np.float32)
    with ks.SampleWriter(f"{container}:x") as writer:
        whole = {"recording": ks.Wave(data.T, RATE), "features": features, "embedding": np.ones(192, np.float32)}
        writer["a"] = whole | {"ali": frames[::2].astype(np.int32), "vad": frames.tolist(), "show": "news"}
    save("a.rttm", "SPEAKER a 1 2.5 4 <NA> <NA> ann <NA> <NA>\n")
    view = f"{container},annotations=a.rttm,trim-to-supervisions=true:x"
    call("shar-copy", view, "shar:out")
    for (sample,) in ks.SampleReader(view), ks.SampleReader("shar:out"):
        assert np.array_equal(sample["features"], features[250:650])
        assert list(sample["ali"]) == list(range(250, 650, 2)) and list(sample["vad"]) == list(range(250, 650))
        assert (len(sample["embedding"]), sample["show"], sample["speaker"]) == (192, "news", "ann")


def test_features_with_no_audio_are_cut_into_windows():
    features = np.arange(500, dtype=np.float32).reshape(250, 2)
    with ks.MatrixWriter("ark,scp:a.ark,a.scp") as writer:
        writer["a"] = features
    for view in "scp,window=1:a.scp", "ark,window=1:a.ark":
        found = {key: value.numpy() for key, value in ks.SequentialMatrixReader(view)}
        assert list(found) == ["a-000000-000100", "a-000100-000100", "a-000200-000050"]
        assert np.array_equal(np.concatenate(list(found.values())), features)


def test_a_models_supervisions_are_cut_by(audio):
    turns = [{"start": 1, "duration": 2, "speaker": "ann"}, {"start": 5, "duration": 1.5, "speaker": "bob"}]
    save("model.py", f"def diarize(sample):\n    return {{'supervisions': {turns}}}\n")
    packed("--annotations=none", "d")
    ours("shar-map", "--fields=recording", "model.py:diarize", "shar:out", "shar:out")
    view = "shar,trim-to-supervisions=true:out"
    found = listed(view, "recording_id", "segment_start", "speaker")
    assert list(found.values()) == [(key, one["start"], one["speaker"]) for key in "ab" for one in turns]
    assert np.array_equal(list(waves(view).values())[-1], audio["b"][5 * RATE : 52000])


def test_recordings_with_no_supervisions_are_not_lost_in_silence(audio):
    sound("d/c.flac", 25, RATE)
    line = error_of("shar-pack", "--group-supervisions=10", "d", "out", runner=call)
    assert "d/c.flac" in line and "--split-at-pauses=10" in line
    assert list(waves(packed("--permissive", "--group-supervisions=10", "d"))) == list(GROUPS)
    told = call("shar-pack", "--overwrite", "--annotations=d", "--group-supervisions=10", "d", "out").stderr
    assert "left out 1 cut(s) with no supervision (c)" in told and "--split-at-pauses=10" in told
    found = listed(packed("--group-supervisions=10", "--split-at-pauses=10", "d"), "recording_id", "duration")
    assert list(found)[:5] == list(GROUPS)
    assert sum(length for name, length in found.values() if name == "c") == pytest.approx(25)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--window=5", "--trim-to-supervisions"], "keep one"),
        (["--hop=5"], "--window=SECONDS"),
        (["--window=5", "--max-pause=1"], "drop it"),
        (["--window=0"], "a time in seconds"),
        (["--group-supervisions=10", "--annotations=none"], "--split-at-pauses=10"),
        (["--annotations=absent"], "there is no file at absent"),
    ],
)
def test_refusals(audio, flags, words):
    assert words in error_of("shar-pack", *flags, "d", "out", runner=call)


@pytest.mark.parametrize(
    "flag", ["--trim-to-supervisions", "--group-supervisions=10", "--window=4", "--split-at-pauses=5"]
)
def test_lhotse_validates_and_batches_the_segments(audio, flag):
    lhotse, dataset = peer("lhotse"), peer("lhotse.dataset")
    expected = waves(packed(flag, "d"))
    cuts = lhotse.CutSet.from_shar(in_dir="out")
    for cut in cuts:
        lhotse.validate(cut, read_data=True)
    found = {}
    for batch in dataset.DynamicBucketingSampler(cuts, max_duration=15, num_buckets=2):
        samples, lengths = dataset.collation.collate_audio(batch)
        found |= {cut.id: row[:size].numpy() * 32768 for cut, row, size in zip(batch, samples, lengths, strict=True)}
    assert found.keys() == expected.keys() and all(np.array_equal(found[key], expected[key][:, 0]) for key in found)


def test_trimming_gives_lhotses_cuts(audio):
    packed("d")
    theirs = peer("lhotse").CutSet.from_shar(in_dir="out").trim_to_supervisions(keep_overlapping=False)
    found = waves("shar,trim-to-supervisions=true:out")
    assert [cut.id for cut in theirs] == list(found)
    assert all(np.array_equal(cut.load_audio().T * 32768, found[cut.id]) for cut in theirs)


def test_shuffled_training_from_the_view_gives_each_segment_once(audio):
    torch = peer("torch")
    from kaldi_shar.torch import SampleDataset

    dataset = SampleDataset("audio,group-supervisions=10:d", ["recording", "text", "supervisions"], shuffle="global")
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2, collate_fn=dict)
    found = sorted((sample["__key__"], sample["text"], len(sample["supervisions"])) for sample in loader)
    assert found == [(key, text, len(text.split())) for key, (*_, text) in GROUPS.items()]
