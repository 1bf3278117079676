"""compute-wer beside Kaldi's, and what it adds."""

import random
from pathlib import Path

import pytest
from answers import kaldi_answer, kaldi_options, same_as_kaldi
from downloads import save
from tools import call, error_of, ours

import kaldi_shar
from kaldi_shar.cli.main import load

# Words that differ only after 8 and after 16 bytes, and one with a space that is not ASCII's.
WORDS = ["a", "b", "c", "abcdefgh", "abcdefghi", "abcdefghj", "ééééééééx", "ééééééééy", "no\u00a0break"]


def table(path, texts):
    save(path, "".join(" ".join([key, *words]) + "\n" for key, words in texts.items()))


def misheard(words, rng, share):
    kept = [rng.choice(WORDS) if rng.random() < share else word for word in words if rng.random() > share / 2]
    for _ in range(round(len(words) * share / 2)):
        kept.insert(rng.randint(0, len(kept)), rng.choice(WORDS))
    return kept


def write_pairs(count, longest, vocabulary=WORDS):
    rng = random.Random(count)
    references = {f"u{number:05}": rng.choices(vocabulary, k=rng.randint(0, longest)) for number in range(count)}
    hypotheses = {
        key: misheard(words, rng, rng.choice([0, 0.1, 0.8])) if number % 5 else rng.choices(vocabulary, k=number % 70)
        for number, (key, words) in enumerate(references.items())
    }
    table("ref", references)
    table("hyp", hypotheses)
    return references, hypotheses


def printed(*arguments):
    return call("compute-wer", *arguments).stdout.decode().splitlines()


@pytest.mark.parametrize("vocabulary", [WORDS[:2], WORDS], ids=["many ties", "long words"])
def test_the_kinds_of_errors_are_kaldis(vocabulary):
    write_pairs(20_000, 40, vocabulary)
    same_as_kaldi("compute-wer", "--text", "ark:ref", "ark:hyp")


def test_an_hour_as_one_utterance_with_a_stretch_lost():
    rng = random.Random(0)
    words = rng.choices(WORDS, k=10_000)
    table("ref", {"talk": words})
    table("hyp", {"talk": misheard(words[:2000] + words[3000:] + words[:1000], rng, 0.1)})
    same_as_kaldi("compute-wer", "ark:ref", "ark:hyp")


@pytest.mark.parametrize("mode", ["present", "all"])
def test_missing_and_surplus_hypotheses_in_another_order(mode):
    _, hypotheses = write_pairs(900, 12)
    table("hyp", {**dict(list(hypotheses.items())[:100:-1]), "stranger": ["a"]})
    assert b"[PARTIAL]" in same_as_kaldi("compute-wer", f"--mode={mode}", "ark:ref", "ark:hyp")
    assert kaldi_answer("compute-wer", "ark:ref", "ark:hyp", check=False).returncode == 255
    assert "no hypothesis for u00000; decode it, or give --mode" in error_of("compute-wer", "ark:ref", "ark:hyp")


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [("", ""), ("a\n", "a\n"), ("a\n", "a x\n"), ("a x\n", ""), ("a x\na y\n", "a x\n"), ("a\tx  y \n", "a x\ty\n")],
)
def test_odd_tables(reference, hypothesis):
    save("ref", reference)
    save("hyp", hypothesis)
    same_as_kaldi("compute-wer", "--mode=present", "ark:ref", "ark:hyp")


def test_it_has_kaldis_options():
    assert {*kaldi_options("compute-wer"), "--mode"} <= {
        name for one in load("compute-wer").params for name in one.opts
    }


def test_any_container_and_any_way_to_save_a_table():
    write_pairs(1500, 20)
    expected = printed("ark:ref", "ark:hyp")
    call("copy-text", "ark:ref", "shar:set/")
    call("copy-text", "ark:hyp", "shar,field=hyp:set/")
    call("copy-text", "ark:hyp", "tar:web/")
    call("copy-text", "ark:hyp", "ark,scp:hyp.ark,hyp.scp")
    save("windows", b"\xef\xbb\xbf" + Path("hyp").read_bytes().replace(b"\n", b"\r\n\r\n"))
    save("tabs", Path("hyp").read_bytes().replace(b" ", b"\t"))
    assert printed("shar:set/", "shar,field=hyp:set/") == expected
    for hypotheses in ("tar:web/", "scp:hyp.scp", "ark:windows", "ark:tabs", "ark,s,cs:hyp", "ark,p:cat hyp |"):
        assert printed("ark:ref", hypotheses) == expected, hypotheses
    assert (
        ours("compute-wer", "ark:ref", "ark,p:-", stdin=Path("hyp").read_bytes()).stdout.decode().splitlines()
        == expected
    )


def test_characters_are_counted_as_kaldi_counts_them_once_they_are_spaced():
    references, hypotheses = write_pairs(300, 10, [*WORDS[:-1], "天气", "天汽"])
    table("ref.chars", {key: list("".join(words)) for key, words in references.items()})
    table("hyp.chars", {key: list("".join(words)) for key, words in hypotheses.items()})
    expected = kaldi_answer("compute-wer", "ark:ref.chars", "ark:hyp.chars").stdout
    assert call("compute-wer", "--cer", "ark:ref", "ark:hyp").stdout == expected.replace(b"%WER", b"%CER")


def test_normalising_and_speakers():
    save("ref", "b1 Die Straße, «ﬁne»!\na1 Don't STOP — now.\na2 one two\n")
    save("hyp", "a1 dont stop now\na2 one\nb1 DIE STRASSE fine\n")
    save("utt2spk", "a1 ann\na2 ann\nb1 bob\n")
    assert printed("ark:ref", "ark:hyp")[0].startswith("%WER 88.89 [ 8 / 9,")
    assert printed("--normalize", "--utt2spk=ark:utt2spk", "ark:ref", "ark:hyp") == [
        "%WER 12.50 [ 1 / 8, 0 ins, 1 del, 0 sub ]",
        "%SER 33.33 [ 1 / 3 ]",
        "Scored 3 sentences, 0 not present in hyp.",
        "ann %WER 20.00 [ 1 / 5, 0 ins, 1 del, 0 sub ] %SER 50.00 [ 1 / 2 ]",
        "bob %WER 0.00 [ 0 / 3, 0 ins, 0 del, 0 sub ] %SER 0.00 [ 0 / 1 ]",
    ]
    save("utt2spk", "a1 ann\n")
    assert "no speaker for b1" in error_of("compute-wer", "--utt2spk=ark:utt2spk", "ark:ref", "ark:hyp", runner=call)


@pytest.mark.parametrize(
    ("hypotheses", "expected"),
    [
        ("ark:twice", "key u00007: this key is there twice"),
        ("ark:cat hyp; false |", "status 1"),
        ("ark:ali", "copy-int"),
    ],
)
def test_no_rate_is_printed_for_faulty_hypotheses(hypotheses, expected):
    write_pairs(900, 12)
    save("twice", Path("hyp").read_text() + "u00007 a\n")
    with kaldi_shar.IntVectorWriter("ark:ali") as writer:
        writer["u00000"] = [1, 2]
    assert expected in error_of("compute-wer", "ark:ref", hypotheses, runner=call)
    assert not call("compute-wer", "ark:ref", hypotheses, check=False).stdout
