"""Each line to paste in docs/importing.md packs a corpus of its kind, and the page lists the names that we match."""

import gzip
import re
import shlex
from pathlib import Path

from downloads import emilia, labels, lhotse_manifests, save, save_lines, sound
from tools import ROOT, call, installed

from kaldi_shar.model.usual_names import USUAL_NAMES

PAGE = (ROOT / "docs/importing.md").read_text()


def make_corpora():
    for name in "recordings/a", "LJSpeech-1.1/wavs/LJ1", "audiofolder/a", "corpus/a":
        sound(f"{name}.wav")
    sound("LibriSpeech/dev-clean/1/2/1-2-0.flac")
    sound("cv/en/clips/c.mp3", rate=32000)
    files = {
        "recordings/a.txt": "hi",
        "LibriSpeech/dev-clean/1/2/1-2.trans.txt": "1-2-0 HI",
        "LJSpeech-1.1/metadata.csv": "LJ1|hi|hi",
        "audiofolder/metadata.csv": "file_name,text\na.wav,hi",
        "cv/en/train.tsv": "client_id\tpath\tsentence\ns\tc.mp3\thi",
        "train.csv": "ID,duration,wav,spk_id,wrd\nu,0.5,$data_root/a.wav,s,hi",
        "sheet.csv": "Clip,Said\ncorpus/a.wav,hi",
        "data/train/wav.scp": "u corpus/a.wav",
        "data/train/text": "u hi",
        "data/train/utt2spk": "u s",
    }
    for name, text in files.items():
        save(name, text + "\n")
    save_lines("train_manifest.json", {"audio_filepath": "corpus/a.wav", "duration": 0.5, "text": "hi"})
    save_lines("data.list", {"key": "u", "wav": "corpus/a.wav", "txt": "hi"})
    emilia()
    _, recording, supervisions = lhotse_manifests()
    cut = {"id": "c", "start": 0, "duration": 3, "channel": [0, 1], "type": "MultiCut"}
    save_lines("cuts.jsonl", cut | {"recording": recording, "supervisions": supervisions})
    for name in "recordings", "supervisions", "cuts":
        save(f"{name}.jsonl.gz", gzip.compress(Path(f"{name}.jsonl").read_bytes()))
    call("shar-copy", "audio:recordings", "nemo:tarred/")
    if installed("pyarrow"):
        call("shar-copy", "audio:recordings", "parquet:hub/")
        next(Path("hub").rglob("*.parquet")).rename("hub/train-0.parquet")


def test_the_lines_to_paste():
    make_corpora()
    lines = re.findall(r"\| `(shar-pack .*) out/` \|", PAGE)
    assert len(lines) == 16
    for number, line in enumerate(lines):
        if "parquet" not in line or installed("pyarrow"):
            call(*shlex.split(line), f"out{number}")
            assert all(row["text"] for row in labels(f"shar:out{number}").values()), line


def test_the_usual_names():
    assert all(", ".join(f"`{name}`" for name in names) in PAGE for names in USUAL_NAMES.values())
