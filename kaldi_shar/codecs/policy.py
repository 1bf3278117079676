"""The one choice of a codec for a field of a shard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kaldi_shar.codecs.arrays import Array
from kaldi_shar.codecs.kind import Kind
from kaldi_shar.codecs.record import VALUE, Encoded, Form, Record
from kaldi_shar.errors import UsageError
from kaldi_shar.specifier import ARRAY_CODECS, AUDIO_CODECS, Specifier

FIELD_CODECS = (*AUDIO_CODECS, *ARRAY_CODECS, "jsonl")


class Codecs(NamedTuple):
    """What the user asked for. No default loses anything.

    Attributes:
        general: A codec for all the values that it can hold.
        by_field: Codecs that win over `general`, and that must be able to hold their field.
        audio: The codec of audio for which none is named.
        keep: Whether payloads for which no codec is named stay as they are.
        readable: The extensions of audio files that the target's readers take, unless they take all. A file with
            another is stored as FLAC, unless the user asks for the original.
    """

    general: str | None = None
    by_field: Mapping[str, str] = {}
    audio: str = "flac"
    keep: bool = False
    tick_power: int = -5
    bits: int | None = None
    sampling_rate: int | None = None
    readable: tuple[str, ...] | None = None

    def named_for(self, field: str, member: str = "") -> str | None:
        """A field from a tar may also be named as its member, with or without the extension."""
        if not self.by_field:
            return None
        names = member, member.partition(".")[0], field, field.partition(".")[0]
        return next(filter(None, map(self.by_field.get, names)), None)

    def form(self, field: str, kind: Kind[object], record: Record) -> Form:
        named = self.named_for(field, record.member)
        if named:
            check_fits(field, named, kind.codecs)
        elif self.general in kind.codecs and (self.general != "lilcom" or _holds_floats(kind, record)):
            named = self.general
        if kind.codecs == AUDIO_CODECS:
            default = "original" if self.keep and record.encoding != VALUE else self.audio
        else:
            default = "lilcom" if self.keep and record.encoding == "llc" else kind.codecs[0]
        form = Form(named or default, tick_power=self.tick_power, bits=self.bits, named=bool(named))
        if self.readable and not named:
            form = form._replace(readable=self.readable)
        return form._replace(sampling_rate=self.sampling_rate) if self.sampling_rate else form

    def encode(self, field: str, kind: Kind[object], record: Record) -> Encoded:
        return kind.convert(record, self.form(field, kind, record))


def codecs_of(spec: Specifier) -> Codecs:
    return Codecs(spec.codec, tick_power=spec.tick_power, bits=spec.bits, sampling_rate=spec.sampling_rate)


def check_fits(field: str, codec: str, fitting: tuple[str, ...]) -> None:
    if codec not in fitting:
        raise UsageError(f"the values of {field} cannot be stored as {codec}; choose from {', '.join(fitting)}")


def _holds_floats(kind: Kind[object], record: Record) -> bool:
    return isinstance(kind, Array) and "f" in kind.describe(record).dtype


def table_form(spec: Specifier, kind: Kind[object], method: int, default: str, *more: str) -> Form:
    """How shards store a table. A compression `method` means lilcom, except under `codec=kaldi`."""
    codec = spec.codec or ("lilcom" if method else default)
    if spec.codec and codec not in (*kind.codecs, *more):
        choices = ", ".join((*kind.codecs, *more))
        raise UsageError(f"{spec.source}: codec={codec} cannot store {kind.noun} here; choose from {choices}")
    if method and codec not in ("lilcom", "kaldi"):
        raise UsageError(f"{spec.source}: codec={codec} contradicts compression; drop one of the two")
    method = method if codec == "kaldi" else 0
    return Form(codec, spec.text, method, spec.tick_power, spec.bits, spec.digits, bool(spec.codec), spec.sampling_rate)
