"""Samples to audio files. 16-bit waves are written here, and the rest by libsndfile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaldi_shar.codecs.audio import riff, signatures
from kaldi_shar.codecs.audio.samples import Samples, narrowest, not_empty, note_clipping, soxr, truncated_to_int16
from kaldi_shar.codecs.record import AudioInfo, Encoded
from kaldi_shar.errors import DataError
from kaldi_shar.support.lazy import lazy_module, np

if TYPE_CHECKING:
    from kaldi_shar.codecs import npy
    from kaldi_shar.codecs.audio import ogg, sndfile
else:  # A command that only moves bytes needs none of these.
    npy = lazy_module("kaldi_shar.codecs.npy")
    ogg, sndfile = lazy_module("kaldi_shar.codecs.audio.ogg"), lazy_module("kaldi_shar.codecs.audio.sndfile")

_LOSSY = {  # libsndfile's format and subtype, the rates, and the most channels.
    "opus": ("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000), 255),
    "mp3": ("MP3", "MPEG_LAYER_III", (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000), 2),
}
_SURROUND = range(6, 9)  # The numbers of channels for which Opus has a layout with a subwoofer.


def encode_audio(key: str, samples: Samples, codec: str) -> Encoded:
    """`flac` and `wav` keep every bit, in a wider wave where they must. `kaldi` is Kaldi's 16-bit wave."""
    not_empty(samples)
    if samples.data.dtype != np.int16 and codec not in ("flac", "wav") and not np.isfinite(samples.data).all():
        raise DataError("the audio has NaN or inf, which this codec cannot store; mend it, or use codec=wav")
    if codec in _LOSSY:
        return _encode_lossy(key, samples, codec)
    info = samples.info
    data, bits = (truncated_to_int16(key, samples), 16) if codec == "kaldi" else narrowest(samples)
    if codec == "flac" and bits < 32 and _flac_takes(info):
        return Encoded(key, "flac", (sndfile.encode(data, info.rate, "FLAC", f"PCM_{bits}"),), info)
    header = riff.header_for(info, bits, riff.IEEE_FLOAT if bits == 32 else riff.PCM)
    body = npy.raw_bytes(data.reshape(-1).view(np.uint8).reshape(-1, 4)[:, 1:] if bits == 24 else data)
    return Encoded(key, "wav", (header, body, bytes(len(body) % 2)), info)


def _flac_takes(info: AudioInfo) -> bool:
    rate_fits = info.rate <= 65535 or (info.rate <= 655350 and info.rate % 10 == 0)
    return rate_fits and info.channels <= signatures.MOST_FLAC_CHANNELS


def _encode_lossy(key: str, samples: Samples, codec: str) -> Encoded:
    container, subtype, rates, most_channels = _LOSSY[codec]
    if samples.info.channels > most_channels:
        raise DataError(f"{codec} cannot hold {samples.info.channels} channels; use the flac or wav codec")
    data = samples.normalized()
    if samples.data.dtype != np.int16 and np.abs(data).max() > 1:
        note_clipping(key, data, f"samples beyond full scale are clipped in {codec}")
        data = data.clip(-1, 1)
    rate = next((rate for rate in rates if rate >= samples.rate), rates[-1])
    if rate != samples.rate:
        data = not_empty(Samples(soxr.resample(data, samples.rate, rate), rate)).normalized()
    info = Samples(data, rate).info
    if codec == "opus" and info.channels in _SURROUND:
        # libsndfile takes these counts for surround sound, and keeps only the bass of one channel. With more
        # channels it codes each alone, so silent ones are added, and the file's header then leaves them out.
        padded = np.pad(data, ((0, 0), (0, _SURROUND.stop - info.channels)))
        file = ogg.with_first_channels(sndfile.encode(padded, rate, container, subtype), info.channels)
    else:
        file = sndfile.encode(data, rate, container, subtype)
    return Encoded(key, codec, (file,), info)
