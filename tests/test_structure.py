"""The shape of the package: imports run one way, and nothing is public by accident."""

import ast
import json
import re
from collections import Counter

import pytest
from tools import ROOT, ours, peer

import kaldi_shar
from kaldi_shar.cli.main import NAMES

LAYERS = (
    "errors support values registry specifier streams codecs text features model sets formats api tools "
    "augmentation training transforms kaldiio torch cli __main__"
)
SOURCES = sorted((ROOT / "kaldi_shar").rglob("*.py"))


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    rank = LAYERS.split().index
    upward = []
    for path in SOURCES:
        layer = path.relative_to(ROOT / "kaldi_shar").parts[0].removesuffix(".py")
        names = [name.split(".")[1] for name in imported(ast.parse(path.read_text())) if name.startswith("kaldi_shar.")]
        if layer != "__init__":
            upward += [(path.name, name) for name in names if name != "__version__" and rank(name) > rank(layer)]
    assert not upward


def surface(module):
    return {
        name: sorted(own for own in dir(value) if not own.startswith("_") and defined_by_us(value, own))
        if isinstance(value := getattr(module, name), type)
        else None
        for name in module.__all__
    }


def defined_by_us(cls, name):
    return any(name in vars(base) for base in cls.__mro__ if base.__module__.startswith("kaldi_shar"))


# With the extra that each needs.
PUBLIC_MODULES = {
    "features": None,
    "transforms": None,
    "kaldiio": None,
    "torch": "torch",
    "energon": "megatron.energon",
}


@pytest.mark.parametrize("module", ["kaldi_shar", *(f"kaldi_shar.{name}" for name in PUBLIC_MODULES)])
def test_the_public_names_are_the_listed_ones(module):
    """A name in the list must stay. Add one only on purpose."""
    if needed := PUBLIC_MODULES.get(module.partition(".")[2]):
        peer(needed)
    listed = json.loads((ROOT / "tests/fixtures/public-names.json").read_text())[module]
    assert {name: " ".join(names or ()) for name, names in surface(peer(module)).items()} == listed


def test_every_command_is_installed_linked_and_listed():
    scripts = re.findall(r'^([a-z-]+) = "kaldi_shar.cli.main:main"', (ROOT / "pyproject.toml").read_text(), re.M)
    assert set(scripts) == {path.name for path in (ROOT / "bin").iterdir()} == {"kaldi-shar", *NAMES}
    listing = ours("kaldi-shar", "--help").stdout.decode()
    assert "Find faults and leaks:" in listing and all(f"  {name} " in listing for name in NAMES)
    assert ours("kaldi-shar", "--version").stdout.split()[1].decode() == kaldi_shar.__version__


def test_shell_completion():
    def complete(words):
        settings = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" ")), "_KALDI_SHAR_COMPLETE": "bash_complete"}
        return ours("kaldi-shar", env=settings).stdout.decode().split()

    assert complete("kaldi-shar shar-pa") == ["plain,shar-pack"]
    assert complete("kaldi-shar copy-feats --htk") == ["plain,--htk-in"]


def test_a_name_stands_for_one_class():
    trees = [ast.parse(path.read_text()) for path in SOURCES]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1 and not name.startswith("_")]


def test_only_formats_ask_which_container_they_have():
    """kaldiio's calls are about archives and scripts by their nature, so that package may ask too."""
    asking = [
        f"{path.name}:{node.lineno}"
        for path in SOURCES
        if path.relative_to(ROOT / "kaldi_shar").parts[0] not in ("formats", "kaldiio")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith("container")
    ]
    assert not asking
