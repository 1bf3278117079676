"""Any chain of views equals the same steps on a list of dicts, in every format."""

import pickle
import random
from pathlib import Path

import pytest
from set_formats import AUDIO, FORMATS, TEXT, with_options

from kaldi_shar import formats
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.sets.views import selections
from kaldi_shar.sets.views.chain import chained
from kaldi_shar.sets.views.filtering import where
from kaldi_shar.sets.views.prefix import prefixed
from kaldi_shar.specifier import parse_rspecifier

pytestmark = pytest.mark.filterwarnings("ignore:.*are not in the source")

CONDITIONS = {
    "0.55 < duration < 1.05": lambda row: 0.55 < row["duration"] < 1.05,
    "duration * sampling_rate > 5000 or num_channels == 2": lambda row: row["duration"] > 0.625,
    "not matches(key, '[25]$')": lambda row: row["key"][-1] not in "25",
    "len(key) % 4 == 1": lambda row: len(row["key"]) % 4 == 1,
}
ON_TEXT = {
    "text not in ('ça says bob-3', 'ça says bob-4')": lambda row: "bob" not in row["text"],
    "'ann-1' not in text": lambda row: "ann-1" not in row["text"],
}


def rows_of(about):
    return [
        {"key": key, "duration": AUDIO[key].duration, "text": TEXT[key], "audio": AUDIO[key]} for key in about.order
    ]


def on_list(rows, step, argument):
    if step == "keys":
        return [row for row in rows if row["key"] in argument]
    if step == "where":
        return list(filter((CONDITIONS | ON_TEXT)[argument], rows))
    if step == "prefix":
        return [row | {"key": argument + row["key"]} for row in rows]
    if step == "job":
        return rows[(argument - 1) * len(rows) // 2 : argument * len(rows) // 2]
    if step == "s":
        return sorted(rows, key=lambda row: row["key"])
    if step == "shuffle":
        random.Random(argument).shuffle(rows := list(rows))
        return rows
    return on_list(rows, "prefix", "x-") + on_list(rows, "prefix", "a-")


def key_file(keys):
    path = Path(f"keys-{len(list(Path().glob('keys-*')))}")
    path.write_text("".join(f"{key} more\n" for key in keys))
    return str(path)


def on_source(source, step, argument):
    return {
        "keys": lambda: selections.with_keys(source, selections.KeyLists(key_file(argument))),
        "where": lambda: where(source, [argument]),
        "prefix": lambda: prefixed(source, argument),
        "job": lambda: selections.share(source, (argument, 2)),
        "s": lambda: selections.in_key_order(source),
        "shuffle": lambda: selections.shuffled(source, argument),
        "chain": lambda: chained("both", [prefixed(source, "x-"), prefixed(source, "a-")]),
    }[step]()


def argument_for(step, rows, about, chance):
    if step == "keys":
        return ["absent", *(row["key"] for row in rows if chance.random() < 0.8)]
    choices = {"where": [*CONDITIONS, *(ON_TEXT if about.has_text else ())], "prefix": ["p-", "é."]}
    return chance.choice(choices.get(step, [1, 2]))


def check(source, rows, chance):
    """The first use of a view differs from later ones, so the uses come in any order."""
    keys = [row["key"] for row in rows]
    some = chance.sample(range(len(rows)), len(rows) // 2)

    def audio(item):
        return item.key, WAVE.value(item.value("recording")).data.tolist()

    def expected(positions):
        return [(keys[at], rows[at]["audio"].data.tolist()) for at in positions]

    uses = [
        lambda: [(at, item.key) for at, item in source.read(None, ())] == list(enumerate(keys)),
        lambda: [audio(item) for _, item in source.read()] == expected(range(len(rows))),
        lambda: [audio(item) for _, item in source.read(some, ["recording"])] == expected(some),
        lambda: [audio(source.find(keys[at])) for at in some] == expected(some),
        lambda: [source.position(key) for key in (*keys, "absent")] == [*range(len(keys)), None],
        lambda: source.count() == sum(source.shard_sizes()) == len(rows),
        lambda: list(source.keys()) == keys,
        lambda: list(pickle.loads(pickle.dumps(source)).keys()) == keys,
    ]
    return [number for number in chance.sample(range(len(uses)), len(uses)) if not uses[number]()]


@pytest.mark.parametrize("name", FORMATS)
def test_views_in_any_order(name):
    about, chance = FORMATS[name], random.Random(name)
    about.make()
    for _ in range(25):
        source, rows, steps = formats.open_source(parse_rspecifier(about.rspecifier)), rows_of(about), []
        for step in chance.choices(["keys", "where", "where", "prefix", "job", "s", "shuffle", "chain"], k=4):
            steps.append((step, argument_for(step, rows, about, chance)))
            source, rows = on_source(source, *steps[-1]), on_list(rows, *steps[-1])
        assert not check(source, rows, chance), steps


@pytest.mark.parametrize("name", FORMATS)
def test_options_apply_in_one_order_however_they_are_typed(name):
    about, chance = FORMATS[name], random.Random(name)
    about.make()
    for _ in range(12):
        rows, options = rows_of(about), []
        for step in (step for step in ("keys", "where", "where", "prefix", "job", "s") if chance.random() < 0.6):
            argument = argument_for(step, rows, about, chance)
            rows = on_list(rows, step, argument)
            text = key_file(argument) if step == "keys" else f"{argument}/2" if step == "job" else str(argument)
            options.append("s" if step == "s" else f"{step}=" + text.replace(",", r"\,"))
        chance.shuffle(options)
        source = formats.open_source(parse_rspecifier(with_options(about.rspecifier, ",".join(options))))
        assert not check(source, rows, chance), options
