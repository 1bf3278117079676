"""What we write reads back the same, whatever its fields are called, and other programs' readers take it."""

import glob
import itertools
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from downloads import labels, save, save_lines, save_tar, sound
from set_formats import FORMATS
from tools import call, error_of, peer

import kaldi_shar as ks

WRITABLE = [name for name, about in FORMATS.items() if about.wspecifier]
NAMES = """key words spk sex lang locale sentence transcript text_tn txt wav audio audio_filepath file_name path
    old_file_name offset stop begin end_time start_sec end_sec dur chan channel_id shard_id _skipme sample_rate split
    utt client_id cut json lhotse_cut kaldi_shar key_column offset_column audio_column spk_column id_column Text ID
    normalized_text x_unaligned utt2x é"""
TEXTS = [" Hello there.", "trailing ", "", " ", "two\nlines\n", "\ttab", "\ufeffmarked", "007", "a.wav", '"q', "语 é"]
KEYS = ["plain", "sp0.9-a", "test_1", "train-2", "b/c", "d-sub1", "d", "é%2E", "007", "7", "a.wav"]
VALUES = [
    lambda rng: rng.choice(TEXTS),
    lambda rng: rng.randrange(-5, 5000),
    lambda rng: rng.random() * 9,
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.sample(TEXTS, rng.randrange(3)),
    lambda rng: {"file": "a.wav", "start": rng.randrange(9)},
    lambda rng: rng.choice([1, "1", [1.5], "B"]),
]
# Kaldi's tables hold one line of words or one number for each utterance, and every utterance has a speaker.
WORDS = ["Hello there.", "a.wav", '"q', "语 é"]
KALDI_VALUES = [lambda rng: rng.choice(WORDS), *VALUES[1:4]]


def random_samples(seed, for_kaldi):
    rng = random.Random(seed)
    makers = {name: rng.choice(KALDI_VALUES if for_kaldi else VALUES) for name in rng.sample(NAMES.split(), 14)}
    if for_kaldi:
        makers.pop("lang", None)  # It goes to utt2lang, which is the language to Kaldi and to us.
        always = {"text": KALDI_VALUES[0], "speaker": lambda rng: rng.choice(["ann", "007"])}
    else:
        always = {}
        makers |= dict.fromkeys(rng.sample(["text", "speaker", "language", "gender"], rng.randrange(5)), VALUES[0])
    samples = {}
    for key in rng.sample(KEYS + ([] if for_kaldi else ["a b"]), 6):
        data = np.random.default_rng(rng.randrange(99)).integers(-9000, 9000, (1, rng.randrange(800, 4000)))
        present = {name: make for name, make in makers.items() if rng.random() < 0.8} | always
        samples[key] = {"recording": ks.Wave(data, 8000), **{name: make(rng) for name, make in present.items()}}
    return samples


def read(rspecifier):
    return {sample.pop("__key__"): sample for sample in ks.SampleReader(rspecifier, common_names=True)}


@pytest.mark.parametrize("seed", [*range(16), 72])
@pytest.mark.parametrize("container", WRITABLE)
def test_any_names_and_texts_come_back(container, seed):
    if container == "parquet":
        peer("pyarrow")
    samples = random_samples(seed, container == "kaldi")
    with ks.SampleWriter("shar,shard-size=4:set/") as writer:
        for key, sample in samples.items():
            writer[key] = sample
    call("shar-copy", "--num-jobs=1", "shar:set/", f"{container}:there/")
    call("shar-pack", "--num-jobs=1", "there", "back")
    assert read("shar:set/") == read(f"{container}:there/") == read("shar:back/") == samples


@pytest.mark.parametrize("container", sorted(set(WRITABLE) - {"kaldi"}))
def test_untrimmed_text_from_a_program_and_in_a_filter(container):
    if container == "parquet":
        peer("pyarrow")
    with ks.SampleWriter(f"{container}:there/") as writer:
        writer["a"] = {"recording": ks.Wave(sound("a.wav").T, 8000), "text": " Hello there. "}
    assert labels(f"{container},where=text == ' Hello there. ':there/") == {"a": {"text": " Hello there. "}}


@pytest.mark.parametrize("container", ["audio", "nemo"])
def test_timed_supervisions_come_back_and_a_line_that_was_edited_wins(container):
    timed = [{"start": 0.1, "duration": 0.2, "text": "before"}]
    with ks.SampleWriter(f"{container}:there/") as writer:
        writer["a"] = {"recording": ks.Wave(sound("a.wav").T, 8000), "supervisions": timed}
    (path,) = glob.glob("there/*.json*")
    with open(path) as file:
        line = file.read()
    save(path, line.replace('"text":"before"', '"text":"after"', 1))
    (found,) = ks.SampleReader(f"{container}:there/", ["supervisions"])["a"]["supervisions"]
    assert (found["start"], found["duration"], found["text"]) == (0.1, 0.2, "after")


@pytest.mark.parametrize("container", ["audio", "nemo", "kaldi"])
def test_a_recording_that_is_left_out_leaves_no_field_behind(container):
    wave = ks.Wave(sound("a.wav").T, 8000)
    with ks.SampleWriter("shar:set/") as writer:
        writer["a"] = {"recording": wave, "speaker": "s", "other": ks.Wave(wave.data[:, :500], 8000)}
    assert "other" in call("shar-copy", "shar:set/", f"{container}:there/").stderr
    assert labels(f"{container}:there/") == {"a": {"speaker": "s"}}


def mixed_files():
    data = sound("in/a.wav").astype(np.int16)
    for name, kind in ("b.sph", "NIST"), ("c.aiff", "AIFF"), ("d.mp3", "MP3"), ("e.1.ogg", "OGG"), ("f.au", "AU"):
        soundfile.write(f"in/{name}", data, 8000, format=kind)
    rows = [f"{path},said {at},s,de,{at}" for at, path in enumerate(sorted(glob.glob("in/*")))]
    save("m.csv", "\n".join(["path,text,speaker,language,n", *rows]))


def test_wenet_s_grouping_finds_audio_and_text_together():
    mixed_files()
    call("shar-copy", "m.csv", "tar:web/")
    with tarfile.open("web/shard-000000.tar") as tar:
        names = [name.rpartition(".") for name in tar.getnames()]
    groups = [{ending for _, _, ending in run} for _, run in itertools.groupby(names, lambda name: name[0])]
    heard = [group for group in groups if group & {"flac", "mp3", "m4a", "ogg", "opus", "wav", "wma"}]
    assert len(heard) == 6 and all("txt" in group for group in heard)


def test_the_pipeline_of_nemo_s_default_loader_takes_every_member():
    wds = peer("webdataset")
    mixed_files()
    call("shar-copy", "m.csv", "nemo:tarred/")
    valid = ";".join(["wav", "mp3", "flac", "opus", *map(str.lower, soundfile.available_formats())])
    stages = wds.SimpleShardList(["tarred/audio_0.tar"]), wds.tarfile_to_samples(), wds.rename(audio=valid)
    assert len(list(wds.DataPipeline(*stages))) == 6
    assert read("nemo:tarred/")["b"]["recording"] == read("manifest:m.csv")["b"]["recording"]
    assert "takes no .sph" in error_of("shar-copy", "m.csv", "nemo,codec=original:other/", runner=call)


def test_the_unmarked_rows_of_0_2_0_keep_their_keys_and_channels_and_are_not_doubted():
    data = sound("folder/a.wav", channels=2)
    values = {"text": "s_1", "said": "It is on.", "channel_id": "B", "start_sec": 1, "end_sec": 9}
    save_lines("folder/metadata.jsonl", {"file_name": "a.wav", "key": "a b", **values, "duration": 0.5})
    line = {"audio_filepath": "a.wav", "duration": 0.5, "id": "a b", **values, "shard_id": 0}
    save_lines("tarred/tarred_audio_manifest.json", line)
    save_tar("tarred/audio_0.tar", {"a.wav": Path("folder/a.wav").read_bytes()})
    assert read("audio:folder") == read("nemo:tarred") == {"a b": {"recording": ks.Wave(data.T, 8000), **values}}
