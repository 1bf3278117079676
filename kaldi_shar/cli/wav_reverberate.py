import math

import click

from kaldi_shar.api.tables import objects
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.features.reverberation import Addition, corrupted, sample_at
from kaldi_shar.support import settings
from kaldi_shar.support.lazy import np


def _numbers(flag: str, text: str, count: int, least: float) -> list[float]:
    try:
        numbers = [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        numbers = [math.nan]
    if len(numbers) != count or not all(least <= number < 1e9 for number in numbers):
        raise UsageError(
            f"{flag}={text} does not fit {count} additive signal(s); give a number from {least:g} for each"
        )
    return numbers


def _channels(name: str, rate: int, channel: int | None, flag: str, count: int | None = None) -> Samples:
    """One channel of a file, or with None all `count` of them."""
    samples = objects.read_object(name, WAVE)
    own_rate, channels, length = samples.info
    if rate not in (0, own_rate):
        raise DataError(f"it is at {own_rate} Hz, and the input at {rate} Hz; resample it").at(name)
    if not length:
        raise DataError("it has no samples; check the file or the command").at(name)
    if channel is None and count not in (None, channels):
        raise DataError(f"it has {channels} channel(s), and the impulse response {count}; make them alike").at(name)
    if channel is not None and channel not in range(channels):
        raise DataError(f"it has {channels} channel(s) and so no channel {channel}; count {flag} from 0").at(name)
    return Samples(samples.normalized()[:, slice(None) if channel is None else [channel]], own_rate)


@kaldi_command(
    "wav-reverberate",
    "--impulse-response=room.wav in.wav out.wav",
    "--additive-signals='fan.wav,sox talk.mp3 -t wav - |' --snrs=20,15 --start-times=0,1.5 - -",
)
@option("--impulse-response", "", "The room's response: a file, or a command that ends in |.")
@option("--additive-signals", "", "The noises: files or commands, with commas between them.")
@option("--snrs", "", "For each noise, its SNR in dB against the early reverberation.")
@option("--start-times", "", "For each noise, the second at which it starts.")
@option("--duration", 0.0, "Cut the output to this many seconds, or repeat it until it has them.")
@option("--shift-output", True, "Take out the delay up to the response's peak, and keep the input's length.")
@option("--normalize-output", True, "Give the output the power of the input.")
@option("--volume", 0.0, "Multiply the output by this, and do not normalize it.")
@option("--multi-channel-output", False, "Write a channel for each of the response's and the noises'.")
@option("--input-wave-channel", 0, "The channel to take from the input.")
@option("--rir-channel", 0, "The channel to take from the response.")
@option("--noise-channel", 0, "The channel to take from each noise.")
@click.argument("source")
@click.argument("target")
def command(
    source: str,
    target: str,
    impulse_response: str,
    additive_signals: str,
    snrs: str,
    start_times: str,
    duration: float,
    shift_output: bool,
    normalize_output: bool,
    volume: float,
    multi_channel_output: bool,
    input_wave_channel: int,
    rir_channel: int,
    noise_channel: int,
) -> None:
    """Add a room's reverberation, and noises, to one audio file.

    SOURCE and TARGET are files, pipes or -, as in the lines that Kaldi's augmentation scripts put into wav.scp.
    """
    names = [name.strip() for name in additive_signals.split(",") if name.strip()]
    levels, starts = _numbers("--snrs", snrs, len(names), -300), _numbers("--start-times", start_times, len(names), 0)
    if multi_channel_output and not impulse_response:
        raise UsageError("--multi-channel-output takes its channels from the response; give --impulse-response")
    data, rate = _channels(source, 0, input_wave_channel, "--input-wave-channel")
    chosen = (None, None) if multi_channel_output else (rir_channel, noise_channel)
    responses = list(_channels(impulse_response, rate, chosen[0], "--rir-channel").data.T) if impulse_response else []
    noises = [_channels(name, rate, chosen[1], "--noise-channel", len(responses)).data.T for name in names]
    # Unshifted, Kaldi's output has the length of the convolution, but repeats its start in place of the tail.
    length = len(data) if shift_output or not responses else len(data) + len(responses[0]) - 1
    if duration > 0:
        settings.check_size("RECORD", int(min(4 * duration * rate, 1e18)))
        length = sample_at(duration, rate)
    factor = volume if volume > 0 else None if normalize_output else 1
    channels = []
    for at, response in enumerate(responses or [None]):
        additions = [Addition(noise[at], *rest) for noise, *rest in zip(noises, levels, starts, strict=True)]
        signal = np.asarray(data[:, 0], np.float32)
        channels.append(np.resize(corrupted(signal, rate, response, additions, factor, shift_output), length))
    objects.write_object(target, WAVE, Samples(np.stack(channels, axis=1), rate))
