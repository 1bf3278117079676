"""The package as others get it: built from a copy of the files, and installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import browsing
import pytest
from tools import ROOT, peer, program

OUTSIDE = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_", "MYPY"))}
REVEALED = {
    'next(iter(kaldi.SequentialMatrixReader("ark:a")))': r"tuple\[(builtins\.)?str, [\w.]*FloatMatrix\]",
    'kaldi.RandomAccessIntVectorReader("ark:a")["key"]': r"[\w.]*IntVector",
    'kaldi.RandomAccessIntVectorReader("ark:a", as_numpy=True)["key"]': r"numpy\.ndarray\[.*(int32|_32Bit).*\]",
}


def outside(folder, *command):
    """Run without the checkout on any path, and return the output."""
    result = subprocess.run([str(word) for word in command], cwd=folder, env=OUTSIDE, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    outside(source.parent, sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", source)
    (built,) = source.parent.glob("dist/*-py3-none-any.whl")
    return built


def git_url(source):
    git = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message=Copy"]):
        outside(source, *git, *step)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def venv(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("package")
    source = home / "source"
    shutil.copytree(ROOT / "kaldi_shar", source / "kaldi_shar", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    outside(home, sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", home / "venv/bin/python"]
    outside(home, *pip, "install", "--no-compile", request.param(source))
    shutil.rmtree(source)
    yield home / "venv"
    shutil.rmtree(home)


def test_it_ships_every_module_and_no_extra(venv):
    (package,) = venv.glob("lib/*/site-packages/kaldi_shar")
    assert (package / "py.typed").is_file()
    shipped, written = (
        {path.relative_to(top) for pattern in ("*.py", "page/*") for path in top.rglob(pattern)}
        for top in (package, ROOT / "kaldi_shar")
    )
    assert shipped == written
    assert not {"torch", "lhotse", "fsspec", "dask", "matplotlib"} & set(os.listdir(package.parent))


def test_features_go_into_a_set_and_back(venv, tmp_path):
    shutil.copytree(ROOT / "egs/demo/data", tmp_path / "data")
    outside(tmp_path, venv / "bin/copy-feats", "scp:data/feats.scp", "shar:out/")
    outside(tmp_path, venv / "bin/kaldi-shar", "copy-feats", "shar:out/", "ark:back.ark")
    assert (tmp_path / "back.ark").read_bytes() == (tmp_path / "data/feats.ark").read_bytes()


@pytest.mark.parametrize("venv", [wheel], indirect=True)
def test_mypy_knows_the_values_of_tables(venv, tmp_path):
    peer("mypy")
    lines = ["import kaldi_shar as kaldi", *(f"reveal_type({expression})" for expression in REVEALED)]
    (tmp_path / "user.py").write_text("\n".join(lines))
    report = outside(tmp_path, sys.executable, "-m", "mypy", "--python-executable", venv / "bin/python", "user.py")
    for found, pattern in zip(re.findall(r'Revealed type is "(.*)"', report), REVEALED.values(), strict=True):
        assert re.fullmatch(pattern, found)


@pytest.mark.parametrize("venv", [wheel], indirect=True)
def test_the_page_works_from_the_wheel(venv):
    with browsing.chromium() as browser:
        browsing.write_corpus()
        server = browsing.served("set/", program=venv / "bin/shar-browse", env=OUTSIDE)
        with server as running, browsing.opened(browser, running.address) as page:
            assert browsing.mark_the_worst_item(page) == f"{browsing.WORST}\n"
