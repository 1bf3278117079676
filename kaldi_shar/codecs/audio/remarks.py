"""Warnings that audio was not stored as an option seemed to ask. A writer gives each once, with a count."""

from __future__ import annotations

from collections.abc import Iterable

from kaldi_shar.codecs.audio.signatures import MOST_FLAC_CHANNELS
from kaldi_shar.codecs.record import Encoded, Form
from kaldi_shar.errors import UsageError
from kaldi_shar.support import advice, log


def with_remarks(encoded: Encoded, form: Form) -> Encoded:
    """The audio with its remarks, each of which completes a sentence that starts "N recording(s) ..."."""
    remarks = []
    if form.named and form.codec == "flac" and encoded.extension != "flac":
        reason = f"FLAC holds up to 24 bits; {advice.flag_or('--bits', 'bits')}=24 rounds them to fit"
        if encoded.audio.channels > MOST_FLAC_CHANNELS or form.bits:
            reason = f"FLAC cannot hold their rate, or over {MOST_FLAC_CHANNELS} channels; name wav for all"
        remarks.append(f"are stored as {encoded.extension}, which loaders that expect flac may drop, since {reason}")
    if form.sampling_rate not in (None, encoded.audio.rate):
        raise UsageError(
            f"the audio is at {encoded.audio.rate} Hz, and sampling-rate= only declares the rate of features; "
            f"to change the audio, put resample={form.sampling_rate} in the rspecifier"
        )
    return encoded._replace(remarks=tuple(remarks)) if remarks else encoded


class Tally:
    """Counts the remarks on what is written. It pickles, so that a worker can hand its own to its parent."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[int, str]] = {}  # Each remark's count and first key.
        self.fields_seen: set[str] = set()  # Those of the fields that the user named which some item had.

    def _count(self, remark: str, count: int, key: str) -> None:
        before, first = self._found.get(remark, (0, key))
        self._found[remark] = before + count, first

    def add(self, payloads: Iterable[Encoded]) -> None:
        for payload in payloads:
            for remark in payload.remarks:
                self._count(remark, 1, payload.key)

    def merge(self, other: Tally) -> None:
        self.fields_seen |= other.fields_seen
        for remark, (count, key) in other._found.items():
            self._count(remark, count, key)

    def report(self) -> None:
        found, self._found = self._found, {}
        for remark, (count, key) in found.items():
            log.warn(f"{count} recording(s) ({log.examples([key], count)}) {remark}")
