"""shar-map and map_samples: what they add, and that every way of running them gives the same bytes."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sets import shard_bytes, waves
from tools import call, error_of, ours, peer, snapshot, without_history

import kaldi_shar
from kaldi_shar import KaldiSharError, KaldiSharWarning, SampleReader, map_samples

KEYS = [f"u{at:02d}" for at in range(20)]
FUNCTIONS = """
import os
import numpy as np

def describe(sample):
    number = int(sample["__key__"][1:])
    if os.path.exists(f"fail-{number}"):
        return 1 / 0
    with open("calls", "a") as calls:
        calls.write(sample["__key__"] + "\\n")
    if number % 5 == 4:
        return None
    late = {"late": "yes"} if number > 15 else {}
    return {"number": np.int64(number), "vector": np.full(3, number, "f4"), "speaker": f"s{number % 2}", **late}

def batched(samples):
    return [describe(sample) for sample in samples]

class Model:
    def __init__(self):
        with open("made", "a") as made:
            made.write(f"{os.getpid()}\\n")

    def __call__(self, sample):
        return describe(sample)
"""


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # This also undoes what loading a function does to the path.
    Path("f.py").write_text(FUNCTIONS)
    with kaldi_shar.SampleWriter("shar,shard-size=6:set/") as writer:
        for key, wave in zip(KEYS, waves(20, rate=8000).values(), strict=True):
            writer[key] = {"recording": wave, "text": f"words of {key}"}
    shutil.copytree("set", "before")


def column(rspecifier, field):
    return {sample["__key__"]: sample[field] for sample in SampleReader(rspecifier) if sample.get(field) is not None}


def calls():
    keys = Path("calls").read_text().split()
    Path("calls").unlink()
    return keys


def shar_map(*arguments, **options):
    jobs = [] if any(word.startswith("--num-jobs") for word in arguments) else ["--num-jobs=1"]
    return call("shar-map", *jobs, *arguments, **options)


def reference():
    shutil.copytree("before", "reference")
    shar_map("f.py:describe", "shar:reference/", "shar:reference/")
    calls()
    return without_history("reference")


NUMBERS = {key: at for at, key in enumerate(KEYS) if at % 5 != 4}


def test_fields_are_added_and_the_audio_is_not_rewritten():
    inode = os.stat("set/recording.000000.tar").st_ino
    assert "Mapped 20 items" in shar_map("f:describe", "set", "shar:set/").stderr
    assert column("shar:set/", "number") == NUMBERS
    assert column("shar:set/", "speaker") == {key: f"s{at % 2}" for key, at in NUMBERS.items()}
    assert list(column("shar:set/", "late")) == ["u16", "u17", "u18"]
    assert column("shar:set/", "vector")["u07"].tolist() == [7, 7, 7]
    assert os.stat("set/recording.000000.tar").st_ino == inode
    assert "WARNING" not in call("shar-verify", "set").stderr


def test_lhotse_reads_the_new_fields():
    lhotse = peer("lhotse")
    shar_map("f.py:describe", "shar:set/", "shar:set/")
    cut = list(lhotse.CutSet.from_shar(in_dir="set"))[7]
    assert (cut.number, cut.supervisions[0].speaker, cut.load_vector().tolist()) == (7, "s1", [7, 7, 7])


@pytest.mark.parametrize("arguments", [["--num-jobs=2", "f.py:describe"], ["--batch-size=4", "f.py:batched"]])
def test_workers_and_batches_give_the_same_bytes(arguments):
    shar_map(*arguments, "shar:set/", "shar:set/")
    assert without_history("set") == reference()


def test_a_class_is_made_once_in_each_worker_and_not_in_the_parent():
    shar_map("--num-jobs=2", "f.py:Model", "shar:set/", "shar:set/")
    made = Path("made").read_text().split()
    assert 1 <= len(made) == len(set(made)) <= 2 and str(os.getpid()) not in made
    assert without_history("set") == reference()


def test_dask_gives_the_same_bytes_and_takes_closures():
    distributed = peer("distributed")
    settings = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**settings) as cluster:
        shar_map(f"--scheduler={cluster.scheduler_address}", "f.py:Model", "shar:set/", "shar:set/")
        factor = 3
        map_samples(
            "shar:set/",
            "shar:set/,more/",
            lambda s: {"n": factor * len(s["text"])},
            scheduler=cluster.scheduler_address,
        )
    assert Path("made").read_text().count("\n") == 1
    assert without_history("set") == reference()
    assert set(column("shar:set/,more/", "n").values()) == {36}


@pytest.mark.parametrize("target", ["set/", "new/"])
def test_array_jobs_may_return_different_fields(target):
    for job in (3, 1, 2):
        shar_map("f.py:describe", f"shar,job={job}/3:set/" if job > 1 else "shar:set/", f"shar,job={job}/3:{target}")
    assert sorted(calls()) == KEYS
    assert "the result of describe" in call("shar-commit", "--only=late", target).stderr
    assert column(f"shar:{target}", "number") == NUMBERS and len(column(f"shar:{target}", "late")) == 3
    assert target == "new/" or without_history("set") == reference()
    call("shar-verify", target)


def test_a_job_does_not_replace_the_part_of_a_namesake():
    def constant(field, sample):
        return {field: 1}

    map_samples("shar:set/", "shar,job=1/1:set/", partial(constant, "a"), num_jobs=1)
    with pytest.raises(KaldiSharError, match="has left a as this part"):
        map_samples("shar:set/", "shar,job=1/1:set/", partial(constant, "b"), num_jobs=1)
    call("shar-commit", "--force", "set")
    assert len(column("shar:set/", "a")) == 20


def test_an_added_folder_leaves_its_base_alone_and_closures_run_in_workers():
    offset = 100
    count = map_samples("shar:set/", "shar:set/,added/", lambda s: {"text": s["text"].upper(), "n": offset}, num_jobs=2)
    assert count == 20 and snapshot("set") == snapshot("before")
    assert column("shar:set/,added/", "text")["u03"] == "WORDS OF U03"
    assert set(column("shar:set/,added/", "n").values()) == {100}


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_exception_shows_the_key_and_the_users_traceback(jobs):
    Path("fail-13").touch()
    result = shar_map(f"--num-jobs={jobs}", "f.py:batched", "--batch-size=4", "shar:set/", "shar:set/", check=False)
    assert result.returncode == 255 and "return 1 / 0" in result.stderr and "--resume" in result.stderr
    assert "key u13: batched raised ZeroDivisionError" in result.stderr
    assert all("f.py" in line for line in result.stderr.splitlines() if line.startswith("  File"))
    assert shard_bytes("set") == shard_bytes("before")


def test_in_python_the_users_exception_is_the_cause():
    with pytest.raises(KaldiSharError, match=r"key u00: <lambda> raised KeyError: 'txt'") as caught:
        map_samples("shar:set/", "shar:set/", lambda sample: sample["txt"], num_jobs=1)
    assert isinstance(caught.value.__cause__, KeyError) and snapshot("set") == snapshot("before")


def fail_at_13(*arguments):
    Path("fail-13").touch()
    assert shar_map("f.py:describe", *arguments, check=False).returncode
    Path("fail-13").unlink()
    calls()


def test_resuming_redoes_only_the_unfinished_shards():
    fail_at_13("shar:set/", "shar:set/")
    assert "WARNING" not in shar_map("--resume", "f.py:describe", "shar:set/", "shar:set/").stderr
    assert calls() == KEYS[12:]
    assert without_history("set") == reference()


def test_resuming_goes_on_when_the_set_has_gained_a_field_that_is_not_read():
    fail_at_13("--fields=text", "shar:set/", "shar:set/")
    map_samples("shar:set/", "shar:set/", lambda sample: {"other": 1}, num_jobs=1)
    shar_map("--resume", "--fields=text", "f.py:describe", "shar:set/", "shar:set/")
    assert calls() == KEYS[12:] and column("shar:set/", "number") == NUMBERS and len(column("shar:set/", "other")) == 20


@pytest.mark.parametrize("target", ["shar:set/", "tar:t/,column/"])
def test_resuming_after_the_function_was_mended_needs_the_users_word(target):
    call("shar-copy", "shar:set/", "tar,shard-size=6:t/")
    source = target.partition(",")[0]
    fail_at_13(source, target)
    Path("f.py").write_text(FUNCTIONS.replace("1 / 0", "None"))
    refused = shar_map("--resume", "f.py:describe", source, target, check=False)
    assert refused.returncode == 255 and "--keep-finished" in refused.stderr and not Path("calls").exists()
    shar_map("--keep-finished", "f.py:describe", source, target)
    assert (
        calls() == KEYS[12:] and {"u00", "u18"} <= column(target, "number" if "set" in target else "number.json").keys()
    )


def test_a_change_to_a_module_beside_the_function_counts_too():
    Path("scale.py").write_text("FACTOR = 1\n")
    Path("g.py").write_text(
        "import os\nfrom scale import FACTOR\n"
        "def f(s): return {'v': FACTOR / (s['__key__'] != 'u13' or os.path.exists('mended'))}\n"
    )
    line = "shar-map", "--num-jobs=1", "--resume", "g.py:f", "shar:set/", "shar:set/"
    assert "ZeroDivisionError" in ours(*line, check=False).stderr
    Path("mended").touch()
    Path("scale.py").write_text("FACTOR = 1000\n")
    assert "f has changed" in error_of(*line)
    Path("scale.py").write_text("FACTOR = 1\n")
    assert "Resuming with" in ours(*line).stderr


def test_the_work_of_another_function_is_not_taken_up():
    fail_at_13("shar:set/", "shar:set/")
    assert "another function's" in shar_map("--resume", "f.py:Model", "shar:set/", "shar:set/").stderr
    assert calls() == KEYS


def test_resuming_refuses_a_changed_source_or_other_keys():
    Path("keys").write_text("\n".join(KEYS[1:]))
    arguments = ["shar,keys=keys:set/", "shar:set/"]
    fail_at_13(*arguments)
    Path("keys").write_text("\n".join([KEYS[0], *KEYS[2:]]))
    assert "the source changed" in error_of("shar-map", "--resume", "f.py:describe", *arguments, runner=call)
    Path("keys").write_text("\n".join(KEYS[1:]))
    with kaldi_shar.SampleWriter("shar:set/") as writer:
        writer["u01"] = {"text": "corrected"}
    assert "the source changed" in error_of("shar-map", "--resume", "f.py:describe", *arguments, runner=call)


@pytest.mark.parametrize("arguments", [["f.py:describe"], ["--batch-size=4", "--num-jobs=2", "f.py:batched"]])
def test_permissive_skips_and_counts_only_the_items_that_raise(arguments):
    Path("fail-1").touch()
    Path("fail-13").touch()
    said = shar_map("--permissive", *arguments, "shar:set/", "shar:set/").stderr
    assert "Skipped 2 bad items" in said and "key u13" in said and "Mapped 18" in said
    assert column("shar:set/", "number") == {key: at for key, at in NUMBERS.items() if at not in (1, 13)}


def test_a_batch_that_fails_only_as_a_whole_is_named():
    def alone(samples):
        if len(samples) > 1:
            raise MemoryError
        return [{"ok": True}]

    with pytest.raises(KaldiSharError, match="the batch of u00, u01"):
        map_samples("shar:set/", "shar:set/", alone, batch_size=2, num_jobs=1)
    with pytest.warns(KaldiSharWarning, match="one at a time"):
        assert map_samples("shar,p:set/", "shar:set/", alone, batch_size=2, num_jobs=1) == 20


@pytest.mark.parametrize(
    ("source", "target", "field"),
    [("shar{}:set/", "shar{}:set/", "number"), ("tar{}:t/", "tar{}:t/,c/", "number.json")],
)
def test_a_view_computes_its_items_and_update_fills_in_the_rest(source, target, field):
    call("shar-copy", "shar:set/", "tar,shard-size=6:t/")
    Path("first").write_text("\n".join(KEYS[::2]))
    Path("rest").write_text("\n".join([KEYS[0], *KEYS[1::2]]))  # With one that has a value, it fills more than gaps.
    shar_map("f.py:describe", source.format(",keys=first"), target.format(""))
    assert calls() == KEYS[::2]
    rest = ["f.py:describe", source.format(",keys=rest")]
    assert "mode=update" in error_of("shar-map", *rest, target.format(""), runner=call)
    calls()
    shar_map("--resume", *rest, target.format(",mode=update"))
    assert not Path("calls").exists()
    assert column(target.format(""), field) == NUMBERS


def test_a_tar_column_resumes_and_is_what_sample_writer_makes():
    call("shar-copy", "shar:set/", "tar,shard-size=6:t/")
    fail_at_13("tar:t/", "tar:t/,column/")
    shar_map("--resume", "--num-jobs=2", "f.py:describe", "tar:t/", "tar:t/,column/")
    assert sorted(calls()) == KEYS[12:]
    namespace = {}
    exec(FUNCTIONS, namespace)
    with kaldi_shar.SampleWriter("tar:t/,plain/") as writer:
        for sample in SampleReader("tar:t/"):
            if fields := namespace["describe"](sample):
                writer[sample["__key__"]] = fields
    assert snapshot("column") == snapshot("plain")


@pytest.mark.parametrize(("source", "target"), [("shar:set/", "shar{}:set/"), ("tar:t/", "tar{}:t/,c/")])
def test_a_run_without_resume_starts_afresh_and_an_update_may_have_nothing_to_do(source, target):
    call("shar-copy", "shar:set/", "tar,shard-size=6:t/")
    fail_at_13(source, target.format(""))
    assert "starts afresh" in shar_map("f.py:describe", source, target.format("")).stderr
    assert calls() == KEYS
    before = snapshot("set"), snapshot("c")
    assert "unchanged" in shar_map("--where=key == 'x'", "f.py:describe", source, target.format(",mode=update")).stderr
    assert (snapshot("set"), snapshot("c")) == before


def test_a_new_set_has_the_shard_size_that_is_asked_for():
    shar_map("f.py:describe", "shar:set/", "shar,shard-size=15:new/")
    assert len(list(Path("new").glob("cuts.*"))) == 2 and column("shar:new/", "number") == NUMBERS


def test_tars_give_the_common_names_when_those_are_asked_for():
    call("shar-copy", "shar:set/", "tar:t/")
    map_samples("tar:t/", "tar:t/,c/", lambda s: {"has": sorted(s)}, fields=["recording", "text"], num_jobs=1)
    assert column("tar:t/,c/", "has.json")["u00"] == ["__key__", "recording", "text"]


def test_tensors_and_numpy_scalars_are_accepted():
    torch = peer("torch")
    weights = torch.ones(2, requires_grad=True)
    values = {"sum": weights.sum(), "half": (2 * weights).bfloat16(), "flag": np.True_, "all": [weights.sum()]}
    map_samples("shar:set/", "shar:set/", lambda sample: values, fields=[], num_jobs=1)
    sample = SampleReader("shar:set/")["u05"]
    assert (sample["sum"], sample["half"].tolist(), sample["flag"], sample["all"]) == (2.0, [2, 2], True, [2.0])


def test_a_function_that_returns_nothing_changes_nothing():
    with pytest.warns(KaldiSharWarning, match="No field was computed"):
        map_samples("shar:set/", "shar:set/", lambda sample: None, num_jobs=1)
    assert snapshot("set") == snapshot("before")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda s: 3, {}, "key u00: <lambda> returned a int"),
        (lambda s: [], {"batch_size": 2}, "0 results for a batch of 2"),
        (lambda s: {"x": float("nan")}, {}, "key u00, field x: JSON cannot hold NaN"),
        (lambda s: {"duration": 1}, {}, "field duration: 'duration' cannot name"),
        (lambda s: {"features": np.ones((3, 2), "f4")}, {}, "key u00: there are 3 frames"),
        (lambda s: {"x": np.ones(2) if s["__key__"] > "u05" else 1}, {}, "mixes JSON values with arrays"),
        (lambda s: {}, {"fields": ["txet"]}, "has no field txet"),
        (lambda s: {}, {"batch_size": 0}, "batch_size is a whole number"),
        ("f.py:describe", {}, "cannot be called"),
        (object, {}, "give the class a __call__"),
    ],
)
def test_mistakes_in_python_get_one_clear_error(function, options, message):
    with pytest.raises(KaldiSharError, match=message):
        map_samples("shar:set/", "shar:set/", function, num_jobs=1, **options)
    assert shard_bytes("set") == shard_bytes("before")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f.py shar:set/ shar:set/", "is not MODULE:FUNCTION"),
        ("g.py:describe shar:set/ shar:set/", "g.py does not exist"),
        ("no_such.thing:f shar:set/ shar:set/", "there is no module"),
        ("f.py:descirbe shar:set/ shar:set/", "it defines describe, batched, Model"),
        ("f.py:describe shar:set/ ark:out.ark", "samples can go to"),
        ("f.py:describe shar:set/ shar,field=x:set/", "the function names its fields"),
        ("f.py:describe shar,prefix=a:set/ shar:set/", "has no cut with the key au00"),
        ("f.py:describe tar:t/ tar,mode=replace:t/", "write a column"),
        ("f.py:describe tar:t/ tar:one.tar", "go into a folder"),
    ],
)
def test_mistakes_on_the_command_line_show_before_any_work(arguments, message):
    call("shar-copy", "shar:set/", "tar:t/")
    before = snapshot(".")
    assert message in error_of("shar-map", *arguments.split(), runner=call)
    assert snapshot(".") == before
