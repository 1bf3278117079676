"""The manual's examples run as they stand. Only the addresses of servers are filled in."""

import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from noises import hiss, room, stored
from sets import read, same
from speech import write_waves
from tars import make_tar
from tools import ROOT, call, examples, installed, kaldi, missing, peer, python, shell, snapshot

import kaldi_shar as ks

# What Kaldi's run.pl does with `JOB=1:N LOG COMMAND...`.
RUN_PL = """
run.pl() {
  local count=${1#JOB=1:} log=$2; shift 2
  mkdir -p log
  for job in $(seq "$count"); do bash -o pipefail -c "${*//JOB/$job}" 2>"${log//JOB/$job}"; done
}
"""


@pytest.fixture
def data():
    """The demo's data directory, as data and as data/train."""
    shutil.copytree(ROOT / "egs/demo/data", "data")
    shutil.copytree(ROOT / "egs/demo/data", "data/train")
    shutil.copy("data/feats.scp", "feats.scp")
    return read("Matrix", "scp:feats.scp")


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


@pytest.mark.parametrize("shards", [False, True])
def test_python(shards, capsys):
    code = "\n".join(examples("docs/python.md", "python"))
    exec(re.sub(r'"(ark,)?scp:.*?"', '"shar:out/"', code) if shards else code, {})
    assert capsys.readouterr().out == "foo (3, 2)\nTrue 6.0\n [\n  10 0 ]\n\na hello 1.0\n1 hello (100, 80)\n"
    assert ks.SampleReader("tar:tars/")["a"]["json"] == {"label": 3}


def test_corpora(data):
    lhotse = peer("lhotse")
    recordings = lhotse.RecordingSet.from_dir("data/wav", "*.wav")
    lhotse.CutSet.from_manifests(recordings).to_file("cuts.jsonl.gz")
    shell(examples("docs/corpora.md", "sh")[0])
    assert same(read("Matrix", "shar:shar/train"), data)
    assert len(ks.SharReader(in_dir="shar/small")) == len(data)
    assert list(ks.SampleReader("shar:both/").keys()) == [*data, *(f"web-{key}" for key in data)]


def test_joins(data, capsys):
    torch = peer("torch")
    torch.save(torch.ones(2), tensor := io.BytesIO())
    make_tar("base/shard_000.tar", {"samples/sample_0000.jpg": "picture"})
    make_tar("ground_truth/shard_000.tar", {"samples/sample_0000.json": "7"})
    make_tar("extracted_features/shard_000.tar", {"samples/sample_0000.features.pt": tensor.getvalue()})
    make_tar("data/a.tar", {"images/0001.jpg": "picture", "labels/0001.json": "7"})
    with ks.MatrixWriter("tar,field=features:base/,features/") as writer:
        writer["samples/sample_0000"] = np.ones((3, 2), np.float32)
    names = {}
    exec("\n".join(examples("docs/joins.md", "python")), names)
    assert capsys.readouterr().out == "samples/sample_0000 b'picture' 7 tensor([1., 1.])\n"
    assert list(names["reader"]) == [{"x": b"picture", "y": 7}]

    shell("\n".join(examples("docs/joins.md", "sh")))
    assert kaldi("copy-feats", "scp:shards.scp", "ark:-").stdout == Path("data/feats.ark").read_bytes()
    assert read("Matrix", "tar:deltas/")["samples/sample_0000"].shape == (3, 6)
    assert ks.SampleReader("tar:dataset.json")["samples/sample_0000"]["json"] == 7


def test_guarantees(data):
    call("shar-pack", "data", "out")
    make_tar("base/0.tar", {"a.txt": "words"})
    make_tar("ground_truth/0.tar", {"a.json": "7"})
    (commands,) = examples("docs/guarantees.md", "sh")
    shell(commands)
    os.truncate("data/feats.ark", 1000)
    assert shell(commands, check=False).returncode == 1


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")
def test_training(data, capsys):
    peer("torchdata")
    call("shar-pack", "data", "train")
    call("shar-copy", "shar:train", "tar:other/")
    write_waves("audio:rooms/", {"hall": room()})
    stored("musan", hiss(2))
    exec("\n".join(examples("docs/training.md", "python")), {})
    assert capsys.readouterr().out.count("seven red kites") == 2


TRAINER_SET_UP = """
import accelerate, lightning, torch, transformers

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(40, 1)

    def forward(self, features, text, **_):
        print("saw", len(text))
        return {"loss": self.layer(features).mean()}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

model = Model()
"""


def test_the_lines_for_each_trainer(data):
    for library in "accelerate", "lightning", "transformers":
        if not installed(library):
            missing(library)
    call("shar-pack", "data", "train")
    blocks = [TRAINER_SET_UP, examples("docs/training.md", "python")[0], *examples("docs/training.md", "py")]
    output = python("\n".join([*blocks, "for batch in samples: model(**batch)"]), env={"HF_HUB_DISABLE_TELEMETRY": "1"})
    assert sum(map(int, re.findall(rb"saw (\d+)", output.stdout))) == (2 + 3 + 3 + 1) * len(data)


def test_array_jobs(data):
    for path in (Path("feats.scp"), *map(Path("data/train").joinpath, ["wav.scp", "feats.scp", "text", "utt2spk"])):
        path.write_text("".join(copy + line for copy in "abc" for line in path.read_text().splitlines(keepends=True)))
    data = read("Matrix", "scp:feats.scp")
    shell(f"{RUN_PL}{examples('docs/corpora.md', 'sh')[1]}")
    assert same(read("Matrix", "shar:feats/"), data)
    assert {key: len(fbank) for key, fbank in read("Matrix", "shar:out/").items()} == {k: len(data[k]) for k in data}


def test_dask_and_an_object_store(data, cluster, s3):
    store, dask = examples("docs/stores.md", "sh")
    packing = re.sub(r"^dask .*\n", "", dask, flags=re.M)  # The fixture starts these, on free ports.
    shell(packing.replace("tcp://127.0.0.1:8786", cluster[0]))
    call("shar-pack", "data/train", "local")
    assert snapshot("out") == snapshot("local")
    lengths = shell(store.replace("s3://bucket", s3)).stdout.decode().split()
    assert lengths == [word for key in data for word in (key, str(len(data[key])))]
