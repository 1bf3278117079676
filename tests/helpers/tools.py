"""Running our commands and the real peers. `make peers` installs the peers into .peers/."""

import importlib.util
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".peers"
NO_PEERS = ROOT / "tests/helpers/no_peers"
MEDIA_TOOLS = ("sox", "soxi", "ffmpeg", "ffprobe", "espeak-ng", "sctk")
OUTSIDE_FILE = "the outside test file"
_hidden = False


def hide_peers():
    """Make this process and its children see what a new clone sees. Returns a temporary folder to clean up."""
    global _hidden
    _hidden = True
    runpy.run_path(str(NO_PEERS / "sitecustomize.py"))
    scratch, folders = tempfile.TemporaryDirectory(), []
    for folder in map(Path, os.get_exec_path()):
        if any((folder / name).exists() for name in MEDIA_TOOLS):
            links = Path(tempfile.mkdtemp(dir=scratch.name))
            for path in folder.iterdir():
                if path.name not in MEDIA_TOOLS:
                    (links / path.name).symlink_to(path)
            folder = links
        folders.append(str(folder))
    os.environ["PATH"] = os.pathsep.join(folders)
    os.environ.pop("KALDI_SHAR_REQUIRE_PEERS", None)
    return scratch


def missing(what, remedy="run: make peers"):
    """Skip the test. In CI, conftest.py turns that into a failure."""
    pytest.skip(f"{what} is missing; {remedy}", allow_module_level=True)


def peer(module):
    """Import a library that a new clone lacks, or skip. Call it inside a test, so that each skip is counted."""
    try:
        return importlib.import_module(module)
    except ImportError:
        missing(module)


def find_program(name):
    """The path of a real program, or None: Kaldi's, or a tool such as sox. Never one of ours."""
    if _hidden and name in MEDIA_TOOLS:
        return None
    folders = [] if _hidden else [str(folder) for folder in sorted(PEERS.glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join([*folders, os.defpath, "/usr/local/bin"]))


def program(name):
    """As `find_program`, but skip if there is none."""
    return find_program(name) or missing(name)


def shared(path):
    """A file that others wrote, from the data folder beside the checkout. Without it the test skips, also in CI."""
    found = Path(os.environ.get("KALDI_SHAR_TEST_DATA", ROOT.parent / "shared" / "data")) / path
    return found if found.exists() and not _hidden else missing(f"{OUTSIDE_FILE} {path}", "set KALDI_SHAR_TEST_DATA")


def environment(**more):
    path = f"{ROOT / 'bin'}{os.pathsep}{os.environ['PATH']}"
    modules = f"{ROOT}{os.pathsep}{NO_PEERS}" if _hidden else str(ROOT)
    # Without cached bytecode, each command would compile the package again.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**inherited, "PATH": path, "PYTHONPATH": modules, "KALDI_SHAR_PYTHON": sys.executable, **more}


def run(command, check=True, stdin=b"", env=None, **options):
    """The result has `stdout` as bytes and `stderr` as text."""
    result = subprocess.run(
        [str(word) for word in command], input=stdin, capture_output=True, env=environment(**env or {}), **options
    )
    result.stderr = result.stderr.decode(errors="replace")
    if check:
        assert result.returncode == 0, result.stderr
    return result


def ours(name, *arguments, **options):
    return run([ROOT / "bin" / name, *arguments], **options)


def call(name, *arguments, check=True):
    """As `ours`, but in this process, which is much faster. It has no standard input."""
    from kaldi_shar.cli.main import load
    from kaldi_shar.support import log

    stdout, stderr = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            status = load(name).run([str(word) for word in arguments])
    finally:
        log.speak_as(None)
    stdout.flush()
    assert status == 0 or not check, stderr.getvalue()
    return subprocess.CompletedProcess(name, status, stdout.buffer.getvalue(), stderr.getvalue())


def kaldi(name, *arguments, **options):
    """Run real Kaldi, or skip. `answers.kaldi_answer` also works without it."""
    return run([program(name), *arguments], **options)


def kaldi_or_ours(name, *arguments):
    """Kaldi's program where it is installed, else our command, which other tests tie to Kaldi's recorded answers."""
    return (kaldi if find_program(name) else call)(name, *arguments)


def installed(module):
    return importlib.util.find_spec(module) is not None


def shell(script, **options):
    """Run a bash script with our commands first on the path."""
    return run(["bash", "-euo", "pipefail", "-c", script], **options)


def python(code, **options):
    return run([sys.executable, "-c", code], **options)


def lhotse2(code, **options):
    """Run Python code with the Lhotse 2.0 pre-release in place of the stable one."""
    peer("lhotse")  # It brings what the pre-release needs.
    if not (PEERS / "lhotse2").exists():
        missing("Lhotse 2.0")
    return python(code, env={"PYTHONPATH": f"{PEERS / 'lhotse2'}{os.pathsep}{ROOT}"}, **options)


def error_of(name, *arguments, runner=ours, **options):
    """Run a command that must fail with one ERROR line and no traceback, and return that line."""
    result = runner(name, *arguments, check=False, **options)
    errors = [line for line in result.stderr.splitlines() if line.startswith("ERROR")]
    assert result.returncode != 0 and len(errors) == 1 and "Traceback" not in result.stderr, result.stderr
    assert not foreign_flags(name, errors[0]), errors[0]
    return errors[0]


def foreign_flags(name, text):
    """The flags in a command's message that neither it nor another program that the message names has."""
    from kaldi_shar.cli.main import NAMES, load

    if name not in NAMES or "not an option of" in text or "make the tar with" in text:
        return set()
    commands = [name, *(other for other in NAMES if other in text)]
    known = {flag for command in commands for param in load(command).params for flag in param.opts}
    return set(re.findall(r"(?<![\w'-])--[a-z][-a-z0-9]*", text)) - known - {"--help"}


def snapshot(folder):
    """The bytes of every file below a folder."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def without_history(folder):
    """As `snapshot`, without the files of a Shar set that tell when and how it came to be."""
    history = ("cuts/kaldi_shar/history", "cuts/kaldi_shar/old/")
    return {name: data for name, data in snapshot(folder).items() if not name.startswith(history)}


def copy_recipes(*names):
    """Copy folders of egs/ into the working directory, so that their output stays out of the checkout."""
    for name in ("utils", *names):
        shutil.copytree(ROOT / "egs" / name, f"egs/{name}", ignore=shutil.ignore_patterns("exp"))


def examples(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
