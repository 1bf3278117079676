"""The format that docs/architecture.md adds passes the conformance suite, as the page says."""

import re
import shutil
import sys
from pathlib import Path

from tools import ROOT, run

SUITE = ["tests/sets/test_set_conformance.py", "tests/sets/test_writer_conformance.py"]
LINE_OF_THE_SUITE = """
def make_pairs():
    write_waves("pairs")
    Path("pairs/pairs.tsv").write_text("".join(f"{key}\\t{key}.wav\\t{key[:3]}\\t{TEXT[key]}\\n" for key in KEYS))


FORMATS["pairs"] = SetFormat(
    "pairs:pairs", make_pairs, lambda key: truncate_wave(key, "pairs"), wspecifier="pairs:written", holds_arrays=False
)
"""


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def test_a_format_is_one_module_and_two_lines():
    for folder in ("kaldi_shar", "tests/helpers"):
        shutil.copytree(ROOT / folder, folder)
    Path("tests/sets").mkdir()
    for name in ("pyproject.toml", "tests/conftest.py", *SUITE):
        shutil.copy(ROOT / name, name)
    shutil.copy(ROOT / "egs/format/pairs.py", "kaldi_shar/formats")
    registered = re.search(r'`("pairs": Format.*?)` in the registry', (ROOT / "docs/architecture.md").read_text())[1]
    append("kaldi_shar/registry.py", f"FORMATS |= {{{registered}}}\n")
    append("tests/helpers/set_formats.py", LINE_OF_THE_SUITE)

    command = [sys.executable, "-m", "pytest", "-q", "--no-peers", "-k", "pairs or registered", *SUITE]
    result = run(command, env={"PYTHONPATH": str(Path.cwd())}, check=False)
    report = result.stdout.decode()
    assert result.returncode == 0, report
    assert int(re.search(r"(\d+) passed", report)[1]) >= 35


def test_the_places_that_the_page_names_exist():
    page = (ROOT / "docs/architecture.md").read_text().partition("## Adding a format")[0]
    steps = re.findall(r"^\| \d \| `(\S+)`: (.*?) \|", page, re.M)
    homes = [(path, text) for text, path in re.findall(r"^\|[^|]+\| ([^|]+) \| `(\S+\.py)` \|$", page, re.M)]
    assert len(steps) == 9 and len(homes) > 10
    for path, text in steps + homes:
        name = re.search(r"`([\w.]+)`", text)[1].rpartition(".")[2]
        assert re.search(rf"(def|class) {name}\b|^{name} = ", (ROOT / "kaldi_shar" / path).read_text(), re.M), name
