"""Every format of sets behaves the same. A new format adds one line to FORMATS in helpers/set_formats.py."""

import os
import pickle
import random
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from set_formats import AUDIO, FORMATS, KEYS, TEXT, with_options
from tools import call, error_of, peer, snapshot

import kaldi_shar as ks
from kaldi_shar import formats
from kaldi_shar.errors import ReplacedError
from kaldi_shar.model.item import Item
from kaldi_shar.registry import FORMATS as REGISTRY
from kaldi_shar.specifier import parse_rspecifier


@pytest.fixture(params=FORMATS)
def form(request):
    form = FORMATS[request.param]
    form.make()
    return form


def reader(form, options=""):
    return ks.SampleReader(with_options(form.rspecifier, options), common_names=True)


def keys(form, options=""):
    return [sample["__key__"] for sample in reader(form, options)]


def test_every_registered_format_is_in_the_suite():
    assert {parse_rspecifier(form.rspecifier).container for form in FORMATS.values()} == set(REGISTRY)


def test_order_and_values(form):
    samples = list(reader(form))
    assert [sample["__key__"] for sample in samples] == form.order
    assert {sample["__key__"]: sample["recording"] for sample in samples} == AUDIO
    if form.has_text:
        assert {sample["__key__"]: sample["text"] for sample in samples} == TEXT


def test_look_ups_and_len(form):
    with reader(form) as samples:
        assert len(samples) == len(KEYS) and samples.keys() == form.order
        assert all(samples[key]["recording"] == AUDIO[key] for key in reversed(KEYS))
        assert KEYS[0] in samples and "nobody" not in samples
        with pytest.raises(KeyError):
            samples["nobody"]


def test_any_positions(form):
    source = formats.open_source(parse_rspecifier(form.rspecifier))
    assert sum(source.shard_sizes()) == source.count() == len(KEYS)
    for positions in (range(2, 6), range(0), [6, 0, 3], random.Random(0).choices(range(len(KEYS)), k=20)):
        assert [(at, item.key) for at, item in source.read(positions)] == [(at, form.order[at]) for at in positions]
    assert [source.position(key) for key in form.order] == list(range(len(KEYS)))


def test_one_field_is_a_table(form):
    assert dict(ks.SequentialWaveReader(form.rspecifier)) == AUDIO
    assert ks.RandomAccessWaveReader(form.rspecifier)[KEYS[3]] == AUDIO[KEYS[3]]
    if form.has_text:
        assert dict(ks.SequentialTokenVectorReader(form.rspecifier)) == {key: TEXT[key].split() for key in KEYS}


def test_jobs_and_key_order(form):
    assert [keys(form, f"job={job}/3") for job in (1, 2, 3)] == [form.order[:2], form.order[2:4], form.order[4:]]
    assert len(reader(form, "job=3/3")) == 3 and form.order[0] not in reader(form, "job=3/3")
    assert [key for job in range(1, 10) for key in keys(form, f"job={job}/9")] == form.order
    assert keys(form, "s") == sorted(KEYS) and keys(form, "s,job=3/3") == sorted(form.order[4:])


def test_key_lists(form):
    Path("list").write_text(f"{form.order[5]} more\n{form.order[1]}\n")
    assert keys(form, "keys=list") == [form.order[1], form.order[5]]
    assert keys(form, "keys=list,job=2/2") == [form.order[5]] and len(reader(form, "keys=list")) == 2
    assert list(dict(ks.SequentialWaveReader(with_options(form.rspecifier, "keys=list")))) == keys(form, "keys=list")
    Path("list").write_text(f"nobody\n{KEYS[0]}\n")
    with pytest.warns(ks.KaldiSharWarning, match="1 keys of list are not in the source: nobody"):
        assert keys(form, "keys=list") == KEYS[:1]


def test_a_damaged_item_keeps_its_position(form):
    damaged = form.order[2]
    form.damage(damaged)
    with pytest.raises(ks.KaldiSharError, match=damaged):
        keys(form)
    with pytest.warns(ks.KaldiSharWarning) as caught:
        assert keys(form, "p") == [key for key in form.order if key != damaged]
    assert "Skipped 1 bad item " in str(caught[-1].message)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert [keys(form, f"p,job={job}/3") for job in (2, 3)] == [form.order[3:4], form.order[4:]]
        assert damaged not in reader(form, "p") and reader(form, "p")[form.order[3]]["__key__"] == form.order[3]
    Path("list").write_text(form.order[3])
    log = call("shar-copy", "--exclude=list", with_options(form.rspecifier, "p"), "shar:rest/").stderr
    assert "Skipped 1 bad item " in log
    assert ks.SampleReader("shar:rest/").keys() == form.order[:2] + form.order[4:]


def test_pickling(form):
    for options in ("", "s,job=2/2"):
        copy = pickle.loads(pickle.dumps(reader(form, options)))
        assert [sample["__key__"] for sample in copy] == keys(form, options)
        assert copy[form.order[-1]]["recording"] == AUDIO[form.order[-1]]
    source = pickle.loads(pickle.dumps(formats.open_source(parse_rspecifier(form.rspecifier))))
    assert all(isinstance(item, Item) for _, item in source.read())


def test_the_tools_take_it(form):
    assert call("shar-info", "--keys", form.rspecifier).stdout.decode().split() == form.order
    assert f"{len(KEYS)}" in call("shar-info", form.rspecifier).stdout.decode().splitlines()[1]
    checked = form.rspecifier
    if checked.startswith("kaldi:"):  # Kaldi's scripts also want sorted files and a spk2utt.
        call("shar-copy", form.rspecifier, checked := "kaldi:tidy")
    assert "found no fault" in call("shar-verify", "--deep", checked).stderr
    call("shar-copy", "--shuffle", form.rspecifier, "shar,shard-size=3:copy/")
    assert dict(ks.SequentialWaveReader("shar:copy/")) == AUDIO


@pytest.fixture(params=[name for name, form in FORMATS.items() if form.wspecifier])
def writable(request):
    """A format to write, beside the corpus in shar:set/."""
    if request.param == "parquet":
        peer("pyarrow")
    FORMATS["shar"].make()
    return FORMATS[request.param]


def test_a_round_trip_is_whole_and_a_failed_one_replaces_nothing(writable):
    form = writable
    features = {key: np.full((round(wave.duration * 100), 3), 0.5, np.float32) for key, wave in AUDIO.items()}
    if form.holds_arrays:
        with ks.MatrixWriter("shar:set/") as writer:
            for key, matrix in features.items():
                writer[key] = matrix
    call("shar-copy", "shar:set/", form.wspecifier)
    call("shar-copy", form.wspecifier, "shar:back/")
    for sample in ks.SampleReader("shar:back/"):
        key = sample["__key__"]
        assert (sample["recording"], sample["text"], sample["speaker"]) == (AUDIO[key], TEXT[key], key[:3])
        assert not form.holds_arrays or np.array_equal(sample["features"], features[key])
    assert sorted(ks.SampleReader("shar:back/").keys()) == sorted(KEYS)

    before = snapshot("written")
    FORMATS["shar"].damage(KEYS[-1])
    assert KEYS[-1] in error_of("shar-copy", "--overwrite", "shar:set/", form.wspecifier, runner=call)
    assert snapshot("written") == before


def test_writing_replaces_nothing_unasked(writable):
    call("shar-copy", "shar:set/", writable.wspecifier)
    before = snapshot("written")
    assert "replace" in error_of("shar-copy", "--fields=recording", "shar:set/", writable.wspecifier, runner=call)
    assert snapshot("written") == before


@pytest.mark.parametrize("name", [name for name, about in REGISTRY.items() if "shard-size" in (about.writes or "")])
def test_a_copy_in_place_keeps_the_shards(name):
    if name == "parquet":
        peer("pyarrow")
    FORMATS["shar"].make()
    place = FORMATS[name].wspecifier
    call("shar-copy", "shar:set/", with_options(place, "shard-size=3"))
    before = sorted(os.listdir("written"))
    Path("list").write_text(KEYS[0])
    call("shar-copy", "--overwrite", "--exclude=list", place, place)
    assert sorted(os.listdir("written")) == before and ks.SampleReader(place).keys() == KEYS[1:]
    call("shar-copy", "--overwrite", place, with_options(place, "shard-size=6"))
    assert len(os.listdir("written")) < len(before)


def is_old(samples):
    """Whether each sample that comes before a ReplacedError has the audio that was there at first."""
    found = []
    with suppress(ReplacedError):
        found.extend(sample["recording"] == AUDIO[sample["__key__"]] for sample in samples())
    return all(found)


def check_that_no_reader_mixes_states(rspecifier, replace):
    def opened(options=""):
        samples = ks.SampleReader(with_options(rspecifier, options), common_names=True)
        assert len(samples) == len(KEYS)
        return samples

    in_order, by_key, permissive, pickled = opened(), opened(), opened("p"), pickle.dumps(opened())
    waves = ks.RandomAccessWaveReader(rspecifier)
    assert len(waves) == len(KEYS)
    replace()
    assert not is_old(opened)
    assert is_old(lambda: in_order) and is_old(lambda: permissive) and is_old(lambda: pickle.loads(pickled))
    assert is_old(lambda: (by_key[key] for key in KEYS))
    assert is_old(lambda: ({"__key__": key, "recording": waves[key]} for key in KEYS))


def backdate_files():
    """So that their successors are newer, however coarse the clock is."""
    for path in Path().rglob("*"):
        os.utime(path, (1e9, 1e9))


def make_with_other_audio(form, folder):
    """The lengths stay, so that the old offsets into an archive fit the new one."""
    with pytest.MonkeyPatch.context() as patch:
        for key, wave in AUDIO.items():
            patch.setitem(AUDIO, key, ks.Wave(-wave.data, wave.sample_freq))
        os.mkdir(folder)
        patch.chdir(folder)
        form.make()


def test_no_reader_mixes_states_when_our_writer_replaces_the_set(writable):
    call("shar-copy", "shar:set/", writable.wspecifier)
    backdate_files()

    def replace():
        make_with_other_audio(FORMATS["shar"], "other")
        call("shar-copy", "--overwrite", "shar:other/set/", writable.wspecifier)

    check_that_no_reader_mixes_states(writable.wspecifier, replace)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "audio"])  # Loose audio files have no list.
def test_no_reader_mixes_states_when_another_program_replaces_the_files(name):
    FORMATS[name].make()
    backdate_files()

    def replace():
        make_with_other_audio(FORMATS[name], "other")
        for path in [path for path in Path("other").rglob("*") if path.is_file()]:
            path.replace(path.relative_to("other"))

    check_that_no_reader_mixes_states(FORMATS[name].rspecifier, replace)


@pytest.mark.parametrize("name", ["kaldi", "cuts", "manifest", "audio", "scp"])
def test_a_look_up_under_p_skips_a_missing_file_as_reading_in_order_does(name):
    form = FORMATS[name]
    form.make()
    samples, waves = reader(form, "p"), ks.RandomAccessWaveReader(with_options(form.rspecifier, "p"))
    Path(f"wav/{KEYS[2]}.wav").unlink()
    for table in (samples, waves):
        with pytest.warns(ks.KaldiSharWarning, match=f"skipped: .*{KEYS[2]}"):
            assert KEYS[2] not in table and KEYS[3] in table


@pytest.mark.parametrize(("name", "listing"), [("cuts", "cuts.jsonl"), ("manifest", "sheet.csv")])
def test_a_repeated_row_is_an_error_that_p_skips(name, listing):
    form = FORMATS[name]
    form.make()
    text = Path(listing).read_text()
    Path(listing).write_text(text + text.splitlines()[-1])
    with pytest.raises(ks.KaldiSharError, match=f"{KEYS[-1]}.*line"):
        keys(form)
    with pytest.warns(ks.KaldiSharWarning) as caught:
        assert keys(form, "p") == KEYS
    assert "Skipped 1 bad item " in str(caught[-1].message)
