"""Each line to paste in docs/importing.md packs a corpus of its kind, and layouts.md lists the names that we match."""

import gzip
import json
import re
import shlex
from pathlib import Path

from downloads import emilia, labels, lhotse_manifests, save, save_lines, sound
from tools import ROOT, call, installed, peer

from kaldi_shar.model.usual_names import USUAL_NAMES

PAGE = (ROOT / "docs/importing.md").read_text()


SAID = "The kettle is on."
SOUNDS = """recordings/a.wav LJSpeech-1.1/wavs/LJ1.wav audiofolder/a.wav corpus/a.wav cv/en/clips/c.mp3
    LibriSpeech/dev-clean/1/2/1-2-0.flac mls_german/train/audio/1/2/1_2_0.flac TIMIT/TRAIN/DR1/FA0/SA1.WAV
    VCTK-Corpus-0.92/wav48_silence_trimmed/p1/p1_001_mic1.flac en_US/by_book/female/ann/book/wavs/ch1.wav
    sps-en/audios/ss-1.mp3 fleurs/en_us/audio/dev/11.wav gigaspeech/audio/POD1.flac voice/wav/u1.wav DUMMY1/u.wav
    coqui/wavs/a.wav"""
FILES = {
    "recordings/a.txt": SAID,
    "LibriSpeech/dev-clean/1/2/1-2.trans.txt": f"1-2-0 {SAID}",
    "mls_german/train/transcripts.txt": f"1_2_0\t{SAID}",
    "VCTK-Corpus-0.92/txt/p1/p1_001.txt": SAID,
    "TIMIT/TRAIN/DR1/FA0/SA1.TXT": f"0 4000 {SAID}",
    "TIMIT/TRAIN/DR1/FA0/SA1.WRD": "0 900 the",
    "LJSpeech-1.1/metadata.csv": f"LJ1|{SAID}|{SAID}",
    "en_US/by_book/female/ann/book/metadata.csv": f"ch1|{SAID}|{SAID}",
    "cv/en/train.tsv": f"client_id\tpath\tsentence\ns\tc.mp3\t{SAID}",
    "sps-en/ss-corpus-en.tsv": "client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit\n"
    f"s\t1\tss-1.mp3\t500\tWhat do you hear?\t{SAID}\ttrain",
    "fleurs/en_us/dev.tsv": f"7\t11.wav\t{SAID}\tthe kettle is on\tt h e | k e t t l e |\t4000\tMALE",
    "gigaspeech/xs.csv": f"sid,speaker,text_tn,begin_time,end_time,path\nPOD1_S1,N/A,{SAID},0.1,0.4,audio/POD1.flac",
    "voice/metadata.csv": f"u1|anna|{SAID}",
    "filelists/train.txt": f"DUMMY1/u.wav|4|{SAID}",
    "coqui/metadata_train.csv": f"audio_file|text|speaker_name\nwavs/a.wav|{SAID}|coqui",
    "train.csv": f"ID,duration,wav,spk_id,wrd,channel\nu,0.5,$data_root/a.wav,s,{SAID},A",
    "train.json": json.dumps(
        {"u": {"wav": {"file": "{data_root}/a.wav", "start": 0, "stop": 900}, "wrd": SAID}}, indent=1
    ),
    "sheet.csv": f"Clip,Said\ncorpus/a.wav,{SAID}",
    "audiofolder/metadata.csv": f"file_name,text\na.wav,{SAID}",
    "data/train/wav.scp": "u corpus/a.wav",
    "data/train/text": f"u {SAID}",
    "data/train/utt2spk": "u s",
}
LINES = re.findall(r"\| `(shar-pack .*) out/` \|", PAGE)


def make_corpora():
    for name in SOUNDS.split():
        sound(name, rate=32000 if name.endswith("mp3") else 8000)
    for name, text in FILES.items():
        save(name, text + "\n")
    book = peer("openpyxl").Workbook()
    book.active.append(["File", "Text"]), book.active.append(["corpus/a.wav", SAID])
    book.save("sheet.xlsx")
    save_lines("train_manifest.json", {"audio_filepath": ["corpus/a.wav"] * 2, "duration": 0.5, "text": SAID})
    save_lines("data.list", {"key": "u", "wav": "corpus/a.wav", "txt": SAID})
    emilia()
    _, recording, supervisions = lhotse_manifests()
    cut = {"id": "c", "start": 0, "duration": 3, "channel": [0, 1], "type": "MultiCut"}
    save_lines("cuts.jsonl", cut | {"recording": recording, "supervisions": supervisions})
    for name in "recordings", "supervisions", "cuts":
        save(f"{name}.jsonl.gz", gzip.compress(Path(f"{name}.jsonl").read_bytes()))
    call("shar-copy", "audio:recordings", "nemo:tarred/")
    if installed("pyarrow"):
        call("shar-copy", "audio:recordings", "parquet:hub/")
        call("shar-copy", "--text=stem", "audio:corpus", "parquet:hub/test-*")


def test_the_lines_to_paste():
    make_corpora()
    assert len(LINES) == 28
    for number, line in enumerate(LINES):
        if "hub/" not in line or installed("pyarrow"):
            call(*shlex.split(line), f"out{number}")
            texts = {row["text"] for row in labels(f"shar:out{number}").values()}
            assert texts in ({SAID}, {"first", "second"}, {"Said EN_1", "Said EN_2"}), line


def test_the_usual_names():
    layouts = (ROOT / "docs/layouts.md").read_text()
    assert all(", ".join(f"`{name}`" for name in names) in layouts for names in USUAL_NAMES.values())
