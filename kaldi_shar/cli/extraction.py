"""The options and the body of compute-fbank-feats, compute-mfcc-feats and compute-spectrogram-feats."""

from __future__ import annotations

import math
import struct
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import click

from kaldi_shar.api.tables.records import RecordWriter
from kaldi_shar.cli.command import Decorator, Function, option, was_given
from kaldi_shar.cli.loop import Loop, Skip, Unwanted, skipping, with_value
from kaldi_shar.codecs import htk, numbers
from kaldi_shar.codecs.arrays import MATRIX
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.kind import BINARY, Kind
from kaldi_shar.codecs.record import Record, Timing
from kaldi_shar.codecs.scalars import FLOAT
from kaldi_shar.errors import KaldiSharError, UsageError
from kaldi_shar.features.extractor import Extractor, extractor_for
from kaldi_shar.features.options import NAMES, WINDOW_TYPES, Options, defaults, make_options
from kaldi_shar.specifier import parse_wspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import batched_map

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


_HELP = {
    "preset": "lhotse gives Lhotse's default Fbank: 80 bins up to 400 Hz below the Nyquist frequency, no dither, "
    "--snip-edges=false, and samples from -1 to 1. Other options change it further.",
    "sample_frequency": "The audio's rate in Hz. Unless resampled, other audio is an error, or left out of an archive.",
    "allow_downsample": "Resample audio whose rate is above --sample-frequency.",
    "allow_upsample": "Resample audio whose rate is below --sample-frequency.",
    "channel": "The channel to use, from 0. With -1, shards need mono audio, and an archive gets the first.",
    "frame_length": "Milliseconds in a frame.",
    "frame_shift": "Milliseconds from one frame to the next.",
    "snip_edges": "Keep only the frames that lie wholly in the audio. If false, there is a frame for each shift, "
    "and the audio is mirrored at its ends.",
    "dither": "The standard deviation of noise that is added to the samples. The key seeds it.",
    "remove_dc_offset": "Centre each frame's samples on zero.",
    "preemphasis_coefficient": "The share of each sample that is taken from the next.",
    "window_type": f"One of {', '.join(WINDOW_TYPES)}.",
    "blackman_coeff": "The constant term of the blackman window.",
    "round_to_power_of_two": "Pad each frame with zeros to a power of two for the FFT.",
    "raw_energy": "Measure a frame's energy ahead of pre-emphasis and the window. If false, after them.",
    "energy_floor": "The least energy that a frame can have, before the logarithm. Useful with --dither=0.",
    "subtract_mean": "Centre each column on zero within each utterance.",
    "max_feature_vectors": "For config files shared with online decoders. As in Kaldi, it has no effect here.",
    "num_mel_bins": "The number of mel filters.",
    "low_freq": "Where the first mel filter starts, in Hz.",
    "high_freq": "Where the last mel filter ends, in Hz. From 0 down, it is added to the Nyquist frequency.",
    "vtln_warp": "The VTLN warp factor of all utterances, unless --vtln-map is given.",
    "vtln_low": "The lower knee of the VTLN warp, in Hz.",
    "vtln_high": "The upper knee of the VTLN warp, in Hz. Below 0, it is added to the Nyquist frequency.",
    "debug_mel": "Log the mel filters, and each frame's mel energies.",
    "use_energy": "Give each frame's log energy: as one more column of fbank, or in place of C0 in MFCC.",
    "htk_compat": "Order the columns as HTK does, with the energy or C0 last. C0 is also multiplied by sqrt(2).",
    "use_log_fbank": "Take the logarithm of the mel energies.",
    "use_power": "Filter the power spectrum. If false, the magnitudes.",
    "num_ceps": "The number of cepstra, counting C0.",
    "cepstral_lifter": "The length of the sine lifter that weights the cepstra; 0 for none.",
    "return_raw_fft": "Give the complex FFT: the real first and last bins, then each other bin's two parts.",
}
_TABLE_OPTIONS = [
    option("--min-duration", 0.0, "Skip audio that has fewer seconds."),
    option("--output-format", "kaldi", "htk writes HTK feature files.", type=click.Choice(["kaldi", "htk"])),
    option("--write-utt2dur", "", "Also write each duration in seconds, as in ark,t:utt2dur.", metavar="WSPEC"),
]
_VTLN_OPTIONS = [
    option("--vtln-map", "", "A table with a warp factor for each utterance or speaker.", metavar="RSPEC"),
    option("--utt2spk", "", "Find the warp factors by speaker, through this table.", metavar="RSPEC"),
]


def parameters(feature_type: str) -> Decorator:
    """All the options and arguments of the command that computes this type of features."""
    usual = defaults(feature_type)
    decorators = [
        option(f"--{name.replace('_', '-')}", getattr(usual, name), _HELP[name]) for name in NAMES[feature_type]
    ]
    if feature_type != "spectrogram":
        decorators += _VTLN_OPTIONS
    decorators += [*_TABLE_OPTIONS, click.argument("source"), click.argument("target")]

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


class _Duration(Kind[float]):
    """Written like any float, except that Kaldi's binary utt2dur holds doubles."""

    noun = FLOAT.noun

    def check(self, value: object) -> float:
        return FLOAT.check(value)

    def to_kaldi(self, value: float, text: bool) -> bytes:
        return FLOAT.to_kaldi(value, text) if text else BINARY + struct.pack("<bd", 8, value)

    def to_json(self, value: float) -> float:
        return FLOAT.to_json(value)


_DURATION = _Duration()


class _Job(NamedTuple):
    audio: Record
    extractor: Extractor | Skip


class _Computed(NamedTuple):
    features: NDArray[np.floating]
    duration: float


def extract(
    feature_type: str,
    source: str,
    target: str,
    min_duration: float,
    output_format: str,
    write_utt2dur: str,
    vtln_map: str = "",
    utt2spk: str = "",
    **settings: object,
) -> None:
    if utt2spk and not vtln_map:
        raise UsageError("--utt2spk serves only to look up --vtln-map; give both, or neither")
    options = make_options(feature_type, {name: value for name, value in settings.items() if was_given(name)})
    extractor = extractor_for(options._replace(vtln_warp=1.0) if vtln_map else options)
    kind = _htk_kind(options, target) if output_format == "htk" else MATRIX
    rate = int(options.sample_frequency)
    snipped_frames = math.ceil(options.window_size / options.window_shift) if options.snip_edges else 0
    timing = Timing(options.window_shift / rate, rate, snipped_frames, options.lhotse_type)

    def job_of(audio: Record) -> _Job:
        try:
            return _Job(audio, extractor_for(options._replace(vtln_warp=warp_of(audio.key))) if warp_of else extractor)
        except Skip as skip:
            return _Job(audio, skip)
        except KaldiSharError as error:
            raise error.at(audio.place) from None

    def compute(job: _Job) -> Record:
        """Runs on any thread. A reason to skip is returned, so that the warnings come in the order of the input."""
        try:
            return with_value(job.audio, _compute(job, min_duration, writer.spec.format.is_table))
        except Skip as skip:
            return with_value(job.audio, skip)

    with Loop() as loop:
        warp_of = loop.lookup(vtln_map, FLOAT, "warp factor", utt2spk) if vtln_map else None
        jobs = map(job_of, loop.records(source, WAVE))
        durations = loop.create(write_utt2dur, _DURATION) if write_utt2dur else None
        writer = loop.create(target, kind)
        if writer.spec.flush or options.debug_mel:
            outcomes = (compute(job) for job in jobs)
        else:
            outcomes = batched_map(compute, jobs, lambda job: job.audio.size())
        with closing(outcomes):
            writer.write_all(loop.each(outcomes, partial(_features_record, timing, durations)))
    log.info(f" Done {loop.done} out of {loop.done + loop.skipped} utterances.")


def _compute(job: _Job, min_duration: float, as_kaldi: bool) -> _Computed:
    if isinstance(job.extractor, Skip):
        raise job.extractor
    samples, rate = WAVE.decode(job.audio)
    duration = numbers.to_float32(numbers.to_float32(len(samples)) / rate)
    if duration < numbers.to_float32(min_duration):
        raise Unwanted(f"it lasts {duration:g} s, which is under --min-duration={min_duration:g}")
    if as_kaldi and job.extractor.options.channel < 0 and (count := samples.shape[1]) > 1:
        log.warn(
            f"key {job.audio.key}: the audio has {count} channels and only the first is used; choose one with --channel"
        )
        samples = samples[:, :1]
    full_scale = 32768 if samples.dtype.kind == "i" else 1
    with skipping():
        return _Computed(job.extractor.compute(samples.T, rate, job.audio.key, full_scale), duration)


def _features_record(timing: Timing, durations: RecordWriter | None, outcome: Record) -> Record:
    if isinstance(outcome.data, Skip):
        raise outcome.data
    features, duration = cast(_Computed, outcome.data)
    if durations:
        durations.write(outcome.key, duration)
    log.detail(f"Computed {len(features)} frames for {outcome.key}", 2)
    record = with_value(outcome, features)
    record.timing = timing
    return record


def _htk_kind(options: Options, target: str) -> Kind[object]:
    """The header is the one that Kaldi writes. For fbank and MFCC it states 10 ms, whatever the frame shift."""
    spec = parse_wspecifier(target)
    if not spec.format.is_table or spec.text:
        raise UsageError("--output-format=htk writes only to a binary ark: or scp:; change the target, or drop it")
    shift = options.frame_shift if options.feature_type == "spectrogram" else 10
    base = htk.MFCC if options.feature_type == "mfcc" else htk.FBANK
    return htk.HtkOutput(int(shift * 10000), base | (htk.HAS_ENERGY if options.use_energy else htk.HAS_C0))
