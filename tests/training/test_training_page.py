"""The Python examples of docs/training.md run as they stand."""

import re

import pytest
import tools


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")
def test_the_examples(tmp_path, capsys):
    tools.peer("torchdata")
    tools.ours("shar-pack", "data", tmp_path / "train", cwd=tools.ROOT / "egs/demo")
    exec("\n".join(re.findall(r"```python\n(.*?)```", (tools.ROOT / "docs/training.md").read_text(), re.S)), {})
    assert capsys.readouterr().out.count("seven red kites") == 2
