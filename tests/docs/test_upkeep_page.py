"""The year of docs/upkeep.md, with the deliveries and the functions that it speaks of."""

from pathlib import Path

import soundfile
from growing import contents, files_with, sound_of
from tools import examples, shell

LABEL = """
import numpy as np

def embed(sample):
    return {"emb": np.full(4, sample["recording"].data.sum(), "f4")}

def shout(sample):
    return {"text": sample["text"].upper()}
"""


def deliver(*keys):
    sheet = Path("inbox/metadata.csv")
    sheet.parent.mkdir(exist_ok=True)
    rows = sheet.read_text() if sheet.exists() else "file_name,text,speaker\n"
    for key in keys:
        soundfile.write(f"inbox/{key}.wav", sound_of(key, 2205).data[0] / 32768, 22050)
        rows += f"{key}.wav,said by {key},{key.partition('-')[0]}\n"
    sheet.write_text(rows)


def test_a_year():
    january, weekly, april, september = examples("docs/upkeep.md", "sh")
    Path("label.py").write_text(LABEL)
    first, later = ["ann-1", "bob-1", "cy-1", "di-1", "ed-1"], ["ann-2", "bob-2", "flo-1"]
    deliver(*first)
    shell(january)
    deliver(*later)
    shell(weekly)
    samples = contents("shar:set,emb")
    assert [sample["__key__"] for sample in samples if "emb" in sample] == first + later
    listed = Path("lists/train").read_text() + Path("lists/test").read_text()
    assert sorted(listed.split()) == sorted(first + later)

    Path("corrections.txt").write_text("bob-2 what bob really said\n")
    assert b"only the corrections differ" in shell(april).stdout
    assert Path("changes.txt").read_text() == "~ bob-2 text\n"

    assert b"Removed 2 items" in shell(september).stdout
    shell(weekly)  # A week with nothing new, whose inbox still has the speaker's files.
    corrected = [one | {"text": "what bob really said"} if one["__key__"] == "bob-2" else one for one in samples]
    assert contents("shar:set,emb") == [one for one in corrected if one["speaker"] != "ann"]
    assert not files_with("ann-", "set", "emb")
