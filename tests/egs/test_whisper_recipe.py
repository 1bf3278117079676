"""egs/whisper, run in a copy with the real model."""

import json
from pathlib import Path

import tools


def test_the_loss_falls():
    for library in "transformers", "accelerate":
        if not tools.installed(library):
            tools.missing(library)
    tools.copy_recipes("demo", "whisper")
    printed = tools.run(["egs/whisper/run.sh"], env={"HF_HUB_DISABLE_TELEMETRY": "1"}).stdout
    assert 0 < float(printed.rpartition(b"dev loss")[2].split()[0]) < 8
    checkpoint = Path("egs/whisper/exp/model/checkpoint-4")
    losses = [row["loss"] for row in json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]]
    assert len(losses) == 4 and losses[-1] < losses[0] < 8 and (checkpoint / "model.safetensors").exists()
