"""From data directories to a data directory: the lines are kept, and no payload is opened."""

from __future__ import annotations

import os

from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import DataError
from kaldi_shar.formats.kaldi_dir.read.source import Lines, positive_or_zero
from kaldi_shar.formats.kaldi_dir.write.files import KaldiFiles
from kaldi_shar.formats.kaldi_dir.write.recordings import seconds
from kaldi_shar.streams.lines import key_bytes, key_text


def add_lines(files: KaldiFiles, key: str, lines: Lines) -> str:
    """Returns the id of the utterance's recording. A prefix that the key has gained goes before that id too."""
    values, recording = dict(lines.values), key
    if "segments" in values:
        values["segments"] = key_bytes(key.removesuffix(lines.key)) + values["segments"]
        recording = key_text(values["segments"].split(None, 1)[0])
    speaker = key_text(values.setdefault("utt2spk", key_bytes(key)))
    owners = {"wav.scp": recording, "reco2dur": recording, "spk2gender": speaker}
    for name, value in values.items():
        before = files.get(name, owners[name]) if name in owners else None
        if before is None:
            files.add(name, owners.get(name, key), value)
        elif before != value and name != "reco2dur":
            remedy = "keep them apart with prefix=" if name == "wav.scp" else "correct one"
            raise DataError(f"the sources have different lines for {owners[name]} in {name}; {remedy}")
    return recording


def segment_the_rest(files: KaldiFiles) -> None:
    """In a merge with a directory that has segments, make each utterance of the others a segment of itself."""
    loader = Loader(WAVE)
    for key in files.unsegmented():
        duration = positive_or_zero(files.get("utt2dur", key) or files.get("reco2dur", key))
        if not duration and (rxfilename := files.get("wav.scp", key)):
            rate, _, samples = WAVE.describe(loader.record(key, os.fsdecode(rxfilename), "wav.scp"))
            duration = samples / rate
        files.add("segments", key, f"{key} 0 {seconds(duration) if duration else -1}")
