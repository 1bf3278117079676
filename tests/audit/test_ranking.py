"""Error rates in expressions, and shar-list --sort."""

import random

import pytest
from answers import kaldi_answer
from downloads import save
from tools import call, error_of

import kaldi_shar

ITEMS = {
    "same": {"text": "Don't stop, Ann!", "hyp": "dont  STOP ann", "score": 10, "mixed": "b"},
    "half": {"text": "one two three four", "hyp": "one too three", "score": 9, "mixed": 10},
    "wide": {"text": "ＡＢＣ ﬁn", "hyp": "abc fin", "score": -1.5, "mixed": "9"},
    "unspaced": {"text": "今天 天气", "hyp": "今天天汽", "score": 9, "mixed": "B"},
    "none": {"text": "no hypothesis", "mixed": ""},
    "invented": {"text": "...", "hyp": "thank you", "score": 0, "mixed": "a"},
}


@pytest.fixture(autouse=True, params=["shar:set/", "tar:web/"])
def source(request):
    with kaldi_shar.SampleWriter(request.param) as writer:
        for key, sample in ITEMS.items():
            writer[key] = sample
    return request.param


def listed(*arguments):
    return call("shar-list", *arguments).stdout.decode().split()


def test_error_rates_filter(source):
    for where, keys in {
        "wer(text, hyp) < 0.1": "same wide",
        "wer(text, hyp) == 0.5": "half",
        "wer(text, hyp) == 1 and cer(text, hyp) == 0.25": "unspaced",
        "wer(text, hyp) == 2 and wer(hyp, text) == 1": "invented",
        "wer(text, hyp) is None": "none",
        "wer('ONE two', hyp) == 1 and field('score') > 0 and contains(key, hyp, 'TOO')": "half",
    }.items():
        assert listed(f"--where={where}", source) == keys.split(), where
    assert [one["__key__"] for one in kaldi_shar.SampleReader(source.replace(":", r",where=cer(text\,hyp)==0:"))] == [
        "same",
        "wide",
    ]


def test_sorting_is_ascending_and_stable_with_missing_values_last(source):
    for options, keys in {
        ("--sort=score",): "wide invented half unspaced same none",
        ("--sort=-score",): "same half unspaced invented wide none",
        ("--sort=-score", "--sort=len(text)"): "same unspaced half invented wide none",
        ("--sort=-wer(text, hyp)", "--where=score > 0"): "unspaced half same",
        ("--sort=mixed",): "wide half unspaced invented same none",
        ("--sort=-mixed",): "same invented unspaced half wide none",
        ("--sort=key", "--where=score > 99"): "",
    }.items():
        assert listed(*options, source) == keys.split(), options
    assert listed("--sort=score", "--fields=score", "--header", source)[:4] == ["key", "score", "wide", "-1.5"]
    assert listed("--fields=wer(text,hyp),score", "--where=key == 'half'", source) == ["half", "0.5", "9"]


def test_mistakes_in_a_sort(source):
    for option, expected in {
        "--sort=scor": "has a value named scor",
        "--sort=1-text": "is not a number",
        "--sort=score,key": "repeat the option",
        "--sort=wer(text)": "--sort=wer(text): the only calls",
    }.items():
        assert expected in error_of("shar-list", option, source, runner=call)
    assert "drop --sort" in error_of("shar-list", "--sort=key", "--format=stm", source, runner=call)


@pytest.mark.parametrize("source", ["shar:set/"], indirect=True)
def test_a_large_set_sorts_across_its_shards_and_its_rates_add_up_to_kaldis():
    rng = random.Random(0)
    texts = {f"u{at}": [" ".join(rng.choices("abc", k=rng.randint(1, 9))) for _ in "rh"] for at in range(3000)}
    with kaldi_shar.SampleWriter("shar,shard-size=500:large/") as writer:
        for key, (text, hyp) in texts.items():
            writer[key] = {"text": text, "hyp": hyp, "speaker": rng.randbytes(300).hex()}
    rows = [
        line.split("\t")
        for line in call("shar-list", "--sort=speaker", "--fields=speaker", "large/").stdout.decode().splitlines()
    ]
    assert len(rows) == len(texts) and rows == sorted(rows, key=lambda row: row[1])
    for name, side in (("ref", 0), ("hyp", 1)):
        save(name, "".join(f"{key} {pair[side]}\n" for key, pair in texts.items()))
    errors = sum(
        len(listed(f"--where=wer(text, hyp) * (len(text) + 1) / 2 > {count} + 0.5", "large/")) for count in range(9)
    )
    assert f"[ {errors} / ".encode() in kaldi_answer("compute-wer", "ark:ref", "ark:hyp").stdout
