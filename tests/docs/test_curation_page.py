"""The examples of docs/curation.md, beside the demo's data."""

import re
import shutil
from pathlib import Path

from tools import ROOT, call, examples, shell

from kaldi_shar.sets.queries import Conditions


def test_the_commands_run():
    shutil.copytree(ROOT / "egs/demo/data", "data")
    call("shar-pack", "data", "out")
    assert "skipped" not in shell("\n".join(examples("docs/curation.md", "sh"))).stderr
    assert Path("utt2spk").read_text().split() == Path("data/utt2spk").read_text().split()
    assert Path("dev.lengths").read_text().split()[::2] == Path("lists/dev").read_text().split()
    call("compute-cmvn-stats", "--spk2utt=ark:data/spk2utt", "shar:out/", "ark:expected.ark")
    assert Path("cmvn.ark").read_bytes() == Path("expected.ark").read_bytes()


def test_the_expressions_parse():
    table = (ROOT / "docs/expressions.md").read_text().partition("| Form | Example |")[2].partition("\n\n")[0]
    texts = [text for row in table.splitlines()[2:] for text in re.findall("`(.*?)`", row.split(" | ")[1])]
    assert len(texts) > 5 and {"duration", "json.music", "text"} <= set(Conditions(texts).names)
