"""Running the recipe and the programs of release 0.1.0, and putting what they give in a form that JSON holds."""

import re
import tarfile
import warnings
from pathlib import Path

import numpy as np
from answers import digest
from plain_shar import plain_cuts
from tars import members_of

import kaldi_shar as ks

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures/release-0.1.0"
STORED_0_2_0 = HERE.parent / "fixtures/release-0.2.0.tar.gz"
STORED_VERSION_3 = HERE.parent / "fixtures/format-3.tar.gz"


def unpack(path=FIXTURES / "stored.tar.gz"):
    """Put the stored files into the working directory."""
    with tarfile.open(path) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall()


def paragraphs():
    """The recipe's lines, by the title of their paragraph."""
    found = (text.splitlines() for text in (HERE / "recipe.sh").read_text().split("\n\n")[1:])
    return {title.removeprefix("# "): lines for title, *lines in found}


def run_paragraph(lines, run_line):
    """Each line's output, and what the folders that changed then hold."""
    unpack()
    before = _listings()
    outputs = {f"{number}: {line}": _output(run_line(line)) for number, line in enumerate(lines, 1)}
    changed = [folder for folder, files in _listings().items() if files != before.get(folder)]
    return outputs | {f"{folder}/": found for folder in changed if (found := _shards(Path(folder)))}


def run_part(part):
    unpack()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {label: plain(value) for label, value in part()}


def _output(data):
    return data.decode() if re.fullmatch(rb"[ -~\n\t]*", data) else digest(data).decode("latin-1")


def _listings():
    folders = sorted(path for path in Path().iterdir() if path.is_dir())
    return {folder.name: {path.name: path.stat().st_ino for path in folder.iterdir()} for folder in folders}


def _shards(folder):
    """Names, keys and times as another reader sees them, but not the bytes of the shards."""
    found = {path.name: " ".join(members_of(path)) for path in sorted(folder.glob("*.tar"))}
    if cuts := plain_cuts(folder):
        found["files"] = " ".join(sorted(path.name for path in folder.iterdir() if path.is_file()))
        found["ids"] = " ".join(cut.id for cut in cuts)
        found["cuts"] = [_cut(cut) for cut in cuts[:4]]
    return found


def _cut(cut):
    found = {"start": cut.start, "duration": cut.duration, "supervisions": cut.line["supervisions"]}
    found |= {name: value for name, value in cut.custom.items() if name not in cut.payloads}
    if cut.has_features:
        found |= {"frame_shift": cut.features.frame_shift, "features": plain(cut.load_features())}
    return found


def plain(value):
    if isinstance(value, ks.Wave):
        return {"rate": value.sample_freq, "data": plain(value.data)}
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} sum {value.sum():.6g}: " + " ".join(f"{x:.6g}" for x in value.flat[:6])
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return repr(value) if isinstance(value, bytes) else value
