"""egs/label, run in a copy with the real model."""

import re
from pathlib import Path

import tools


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def test_the_recipe():
    tools.program("espeak-ng"), tools.program("sox")
    if not tools.installed("transformers"):
        tools.missing("transformers")
    lhotse = tools.peer("lhotse")
    tools.copy_recipes("label")
    tools.run(["egs/label/run.sh"])

    exp = Path("egs/label/exp")
    lines = re.findall(r"^(\w+) en\S+ \d+ (.*)", Path("egs/label/local/synthesize.sh").read_text(), re.M)
    cuts = list(lhotse.CutSet.from_shar(in_dir=exp / "set"))
    assert [cut.supervisions[0].speaker for cut in cuts] == [speaker for speaker, _ in lines]
    spoken = {cut.id: text for cut, (_, text) in zip(cuts, lines, strict=True)}
    train, dev = (
        [row.split("\t") for row in (exp / f"{name}.tsv").read_text().splitlines()] for name in ("train", "dev")
    )
    assert train and dev and not {row[1] for row in train} & {row[1] for row in dev}
    kept = {key: text for key, _, _, text in train + dev}
    subtitled, babble = [cut.id for cut in cuts[:4]], {cuts[6].id, cuts[9].id}
    assert all(kept[key] == spoken[key] for key in subtitled) and not babble & kept.keys()

    labelled = kept.keys() - subtitled
    right = sum(word in words(kept[key]) for key in labelled for word in words(spoken[key]))
    assert len(labelled) >= 2 and right >= 0.75 * sum(len(words(spoken[key])) for key in labelled)
    assert [cut.custom.get("labelled_by") for cut in cuts] == [None] * 4 + ["openai/whisper-tiny"] * 6
