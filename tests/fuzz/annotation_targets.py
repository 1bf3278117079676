"""Targets for the parsers of annotations, and for the indexes that find a piece of an audio file."""

import io
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from corpus_targets import read_set

from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.seeking.flac import flac_index
from kaldi_shar.codecs.audio.seeking.mp3 import mp3_index
from kaldi_shar.errors import KaldiSharError

GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n0 9 <exists> 3\n'
    '"IntervalTier" "said" 0 9 2\n0 1 ""\nxmin = 1 xmax = 5e0 text = "a ""b"" c" ! no\n'
    '"IntervalTier" "words" 0 9 3\n1 2 "a"\n2 3 "b"\n4 5 "c"\n"TextTier" "tones" 0 9 1\n1 "H"\n'
)
SEEDS = {
    "srt": [
        "1\r\n00:00:01,000 --> 00:00:02,500\r\n<i>a</i> &amp; {\\an8}b\r\n"
        "\r\n2\r\n0:00:03,0 --> 0:00:08,0 X1:4\r\nc\r\n",
        "WEBVTT\n\nNOTE x\n\nid\n00:01.000 --> 00:02.000 line:0\n<v Ann>a</v><v B>b\n",
        "WEBVTT\n\n00:00.000 --> 00:04.990\n \na<00:01.500><c> b</c>\n\n00:04.990 --> 00:05.000\na b\n \n\n"
        "00:05.000 --> 00:09.000\na b\nc<00:07.000><c> d</c>\n",
    ],
    "TextGrid": [GRID, GRID.replace('"said"', '"ann - phones"').replace('"words"', '"ann - words"')],
    "rttm": [
        "SPKR-INFO a 1 <NA> <NA> <NA> unknown A <NA>\nSPEAKER a 1 1.0 4.5 <NA> <NA> A <NA> <NA>\n"
        "LEXEME a 1 1.5 0.5 {_x_/_y_} lex A <NA>\nSPEAKER a 2 2 1 <NA> <NA> bob 0.5\n"
    ],
    "stm": [";; x\na A ann 0 4 <o,f> { um / @ } b\\;c\na B bob 1 2 IGNORE_TIME_SEGMENT_IN_SCORING\na B bob 3 9 d\n"],
    "ctm": [
        "a 1 1 0.5 x 0.9\na 1 * * <ALT_BEGIN>\na 1 2 3 y;t\na 1 * * <ALT>\na 1 2 1 z\na 1 * * <ALT_END>\na 2 6 1 w\n"
    ],
}


def fuzz_annotation(ending, data):
    Path(f"talks/a.{ending}").write_bytes(data)
    return read_set("audio,window=4", "talks") and read_set("audio,group-supervisions=3", "talks")


def seed_annotation(ending):
    shutil.rmtree("talks", ignore_errors=True)
    Path("talks").mkdir()
    soundfile.write("talks/a.wav", np.zeros((900, 2)), 100)
    return [text.encode() for text in SEEDS[ending]] + [SEEDS[ending][0].encode("utf-16")] * (ending == "TextGrid")


def fuzz_seeking(data):
    with suppress(KaldiSharError):
        mp3_index(data)
    with suppress(KaldiSharError):
        if (info := header_info(data)) and (index := flac_index(data, info)):
            piece = index.read(data, first := info.samples // 2, min(first + 10, info.samples))
            assert piece is None or len(piece.data) == min(10, info.samples - first)


def seed_seeking():
    files = {"FLAC": io.BytesIO(), "MP3": io.BytesIO()}
    for container, file in files.items():
        soundfile.write(file, np.arange(14000) // 50 % 2 / 4, 16000, format=container)
    return [file.getvalue() for file in files.values()]


ANNOTATION_TARGETS = {
    ending.lower(): (partial(fuzz_annotation, ending), partial(seed_annotation, ending)) for ending in SEEDS
} | {"seeking": (fuzz_seeking, seed_seeking)}
