"""The frame shift and the rate of a data directory's features, which feats.scp itself does not tell."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import lru_cache

from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.audio.decode import header_info
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import VALUE, AudioInfo
from kaldi_shar.codecs.script.loader import Loader
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.model import timing
from kaldi_shar.model.timing import DEFAULT_SHIFT
from kaldi_shar.sets.listed import file_of
from kaldi_shar.streams.lines import numbered_lines
from kaldi_shar.streams.reader import open_path

_MOST_SNIPPED = 10  # Frames that a long window costs.


@lru_cache(8)  # Each utterance of a directory asks with the same lengths.
def shift_from(lengths: tuple[tuple[int, float], ...], rate: int | None, folder: str) -> float:
    """The frame shift that the lengths of some utterances show, where the directory states none."""
    if shift := timing.usual_shift_of(lengths, rate):
        return shift
    are_snipped = all(0 <= seconds / DEFAULT_SHIFT - frames <= _MOST_SNIPPED for frames, seconds in lengths)
    if are_snipped or not timing.are_proportional(lengths):  # Silence was removed, more in some than in others.
        return DEFAULT_SHIFT
    frames, seconds = max(lengths)
    raise UsageError(
        f"{folder} has {frames} frames for {seconds:g} s, which fits no usual frame shift; write the true one into "
        f"{os.path.join(folder, 'frame_shift')}: about {seconds / frames:.4g}, unless frames were removed"
    )


def audio_header(rxfilename: bytes | None) -> AudioInfo | None:
    """What the header of a local wave or FLAC file says. No command is run, and absent audio is no fault."""
    with suppress(KaldiSharError):
        if rxfilename and _is_file(rxfilename):
            record = Loader(WAVE).record("", os.fsdecode(rxfilename), "wav.scp")
            return None if record.encoding == VALUE else header_info(record.data)
    return None


def _is_file(rxfilename: bytes) -> bool:
    return not rxfilename.endswith(b"|") and os.path.isfile(file_of(rxfilename)[0])


def _first_line(folder: str, name: str) -> list[bytes]:
    """Its key and the rest, or nothing if there is no such file or line."""
    with suppress(KaldiSharError), open_path(os.path.join(folder, name)) as reader:
        return next((line.split(None, 1) for _, line in numbered_lines(reader)), [])
    return []


def starts_as_usual(folder: str, has_shift: bool) -> bool:
    """False if the first utterance shows another rate than 16 kHz or, unless `has_shift`, another shift than 10 ms."""
    key, *matrix = _first_line(folder, "feats.scp") or [b""]
    recording, *wave = _first_line(folder, "wav.scp") or [b""]
    header = audio_header(b"".join(wave))
    if header and header.rate != timing.rate_for(DEFAULT_SHIFT):
        return False
    seconds = header.seconds if header and recording == key else None
    rxfilename = b"".join(matrix)
    with suppress(KaldiSharError, ValueError):
        match _first_line(folder, "segments"), _first_line(folder, "utt2dur"):
            case [first, rest], _ if first == key:
                start, end = map(float, rest.split()[1:3])
                seconds = end - start
            case _, [first, rest] if first == key:
                seconds = float(rest)
        if seconds and seconds > 0 and not has_shift and _is_file(rxfilename):
            frames = MATRIX.describe(Loader(MATRIX).record("", os.fsdecode(rxfilename), "feats.scp")).shape[0]
            return timing.frames_fit([(frames, seconds)], DEFAULT_SHIFT)
    return True
