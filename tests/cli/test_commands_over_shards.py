"""The table commands give over Shar sets and tars what they give over archives."""

import re

import pytest
import recipe_data
from answers import assert_kaldi_gives
from command_output import assert_close, lines, matrices_in
from tools import call, kaldi, kaldi_or_ours, ours, program


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return recipe_data.make(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(autouse=True)
def in_corpus(corpus, monkeypatch):
    monkeypatch.chdir(corpus)


# Each table in capitals is read from a container, and must give what its ark gives.
OVER_CONTAINERS = lines("""
    feat-to-len FEATS ark,t:-
    feat-to-dim FEATS -
    matrix-dim FEATS
    wav-to-duration WAV ark,t:-
    subset-feats --n=2 FEATS OUT
    subset-feats --exclude=list FEATS OUT
    select-feats 3-1 FEATS OUT
    paste-feats FEATS PITCH OUT
    subsample-feats --n=2 FEATS OUT
    select-voiced-frames FEATS VAD OUT
    extract-segments WAV segments OUT
    extract-feature-segments FEATS feature-segments OUT
    compute-cmvn-stats --weights=VAD FEATS OUT
    compute-cmvn-stats --spk2utt=ark:spk2utt FEATS OUT
    apply-cmvn --utt2spk=ark:utt2spk --norm-vars CMVN FEATS OUT
    apply-cmvn-sliding FEATS OUT
    add-deltas FEATS OUT
    splice-feats FEATS OUT
    transform-feats --utt2spk=ark:utt2spk FMLLR FEATS OUT
    ali-to-post ALI OUT
    copy-post --scale=2 POST OUT
""")


@pytest.fixture(scope="module", params=["shar", "tar"])
def container(request, corpus):
    """The container's name, and a specifier for each of the corpus's tables in it."""
    name, tables = request.param, {}
    for copier, table, field in map(
        str.split,
        lines("""
        copy-feats feats features
        copy-feats pitch pitch
        copy-feats fmllr fmllr
        copy-vector vad vad
        copy-int-vector ali ali
        copy-post post post
        wav-copy wav recording
    """),
    ):
        tables[table] = f"{name},field={field}:{corpus}/{name}-{table}/"
        call(copier, f"ark:{corpus}/{table}.ark", tables[table].replace(":", ",shard-size=4:", 1))
    tables["cmvn"] = f"{name},field=cmvn:{corpus}/{name}-cmvn/"
    call("compute-cmvn-stats", f"--spk2utt=ark:{corpus}/spk2utt", tables["feats"], tables["cmvn"])
    return name, tables


@pytest.mark.parametrize("line", OVER_CONTAINERS)
def test_every_command_over_shards(line, container, tmp_path):
    name, tables = container
    kind = "wav-copy" if "WAV" in line else "copy-post" if "-post" in line else "copy-feats"
    out = f"{name}{',field=post' if kind == 'copy-post' else ''}:{tmp_path}/out/"

    def filled(specifiers):
        return re.sub(r"\b[A-Z]+\b", lambda match: specifiers[match[0].lower()], line).split()

    expected = call(*filled({"out": "ark:-", **{table: f"ark:{table}.ark" for table in tables}})).stdout
    if line.startswith(("extract-feature-segments", "transform-feats --utt2spk")):  # Kaldi skips some of their items.
        assert "add p to the rspecifier" in call(*filled({"out": out, **tables}), check=False).stderr
        assert not (tmp_path / "out").exists()
        tables = tables | {"feats": f"p,{tables['feats']}"}
    found = call(*filled({"out": out, **tables})).stdout
    if "OUT" in line:
        (tmp_path / "expected").write_bytes(expected)
        found, expected = (
            call(kind, out, "ark:-").stdout,
            kaldi_or_ours(kind, f"ark:{tmp_path}/expected", "ark:-").stdout,
        )
    assert found == expected and found


@pytest.mark.parametrize("name", ["shar", "tar"])
def test_an_empty_matrix_in_shards_is_treated_as_in_an_archive(name, tmp_path):
    call("copy-feats", "ark:holed.ark", f"{name}:{tmp_path}/")
    for line in ("feat-to-dim", "select-feats 1-2", "subsample-feats --n=-2", "paste-feats scp:pitch.scp"):
        found = call(*line.split(), f"{name}:{tmp_path}/", "ark:-").stdout
        assert_kaldi_gives(found, *line.split(), "ark:holed.ark", "ark:-")


def test_jobs_add_a_field_to_the_set_that_they_read_even_with_more_jobs_than_keys(tmp_path):
    call("copy-feats", "scp:feats.scp", f"shar:{tmp_path}/")
    for job in range(1, 9):
        call("apply-cmvn-sliding", f"shar,job={job}/8:{tmp_path}/", f"shar,field=cmn,job={job}/8:{tmp_path}/")
    call("shar-commit", tmp_path)
    found = call("copy-feats", f"shar,field=cmn:{tmp_path}/", "ark:-").stdout
    assert_close(found, kaldi_or_ours("apply-cmvn-sliding", "scp:feats.scp", "ark:-").stdout)


@pytest.mark.parametrize("mine", ["apply-cmvn transform-feats", "splice-feats paste-feats"])
def test_a_recipes_nested_pipeline_with_half_of_it_kaldis(mine, container):
    """Kaldi's programs cannot open shards, so ours stands in front when apply-cmvn is Kaldi's."""

    def run(mine, source):
        def path(name):
            return name if name in mine else program(name)

        if "apply-cmvn" not in mine and mine:
            source = f"'ark:copy-feats {source} ark:- |'"
        feats = (
            f"ark,s,cs:{path('apply-cmvn')} --utt2spk=ark:utt2spk scp:cmvn.scp {source} ark:- | "
            f"{path('splice-feats')} ark:- ark:- | {path('transform-feats')} final.mat ark:- ark:- |"
        )
        return (ours if "paste-feats" in mine else kaldi)("paste-feats", "scp:pitch.scp", feats, "ark:-").stdout

    expected = run([], "scp:feats.scp")
    assert list(matrices_in(expected)) == list(recipe_data.LENGTHS)
    assert_close(run(mine.split(), container[1]["feats"].replace(",field=features", "")), expected)
