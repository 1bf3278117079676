"""Audio comes out whole, or it is an error with the key."""

import io
import struct
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
from tools import call, error_of, peer, program, python, run

import kaldi_shar as ks
from kaldi_shar.codecs.audio import mpeg
from kaldi_shar.codecs.audio.wave import WAVE
from kaldi_shar.codecs.record import AudioInfo, Form, StoredRecord

RATE = 48000
# Noise and then a tone, so that a variable bit rate starts high and libsndfile's guess of the length is short.
SOUND = np.concatenate(
    [np.random.default_rng(0).normal(0, 0.1, RATE // 4), 0.3 * np.sin(np.arange(RATE * 7 // 4) / 20)]
)
ID3V2 = b"ID3\3\0\0\0\0\0\x14" + bytes(20)
ID3V1 = b"TAG" + b"x" * 125
APE = b"x" * 20 + b"APETAGEX" + struct.pack("<IIII8x", 2000, 52, 1, 0)
SUBTYPES = {"MP3": "MPEG_LAYER_III", "OPUS": "OPUS", "VORBIS": "VORBIS"}
LOSSLESS = ("WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")


@cache
def made(name, rate=RATE):
    """SOUND as libsndfile writes it."""
    container = "OGG" if name in ("OPUS", "VORBIS") else name
    soundfile.write(file := io.BytesIO(), SOUND, rate, SUBTYPES.get(name, "PCM_16"), format=container)
    return file.getvalue()


def without_xing(mp3):
    return mp3[mp3.index(mp3[:2], mp3.index(b"LAME")) :]


def record(data, info=None):
    return StoredRecord("utt", "audio", data, "set", info=info)


def read(data):
    """Through an scp. The duration that is reported must be that of the samples."""
    Path("file").write_bytes(data)
    Path("wav.scp").write_text("utt file\n")
    wave = dict(ks.SequentialWaveReader("scp:wav.scp"))["utt"]
    assert WAVE.describe(record(data)) == (wave.sample_freq, *wave.data.shape)
    return wave.normalized()[0]


def refusal(data):
    with pytest.raises(ks.KaldiSharError, match="key utt") as caught:
        read(data)
    return str(caught.value)


def with_hole(data):
    middle = len(data) // 2
    return data[:middle] + bytes(1500) + data[middle + 1500 :]


@pytest.mark.parametrize("name", [*LOSSLESS, *SUBTYPES])
def test_tags_and_padding_change_nothing(name):
    data = made(name)
    expected = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    assert len(expected) == len(SOUND)
    before = (ID3V2, ID3V2 + bytes(300), bytes(417), ID3V2 * 2)
    for variant in (data, *(tag + data for tag in before), *(data + tag for tag in (ID3V1, APE + ID3V1, bytes(500)))):
        np.testing.assert_allclose(read(variant), expected, atol=1e-6)


@pytest.mark.parametrize("name", [*LOSSLESS, *SUBTYPES])
def test_a_truncated_file_is_an_error(name):
    data = made(name)
    for size in (len(data) // 2, len(data) * 3 // 4 + 1, len(data) - 1001):
        assert "restore" in refusal(data[:size])


@pytest.mark.parametrize("name", LOSSLESS)
def test_joined_lossless_files_are_an_error(name):
    assert "several audio files end to end" in refusal(made(name) * 2)


@pytest.mark.parametrize("name", SUBTYPES)
def test_joined_lossy_files_are_read_whole(name):
    data = made(name)
    for between in (b"", ID3V1 + ID3V2, bytes(100)):
        np.testing.assert_array_equal(read(data + between + data), np.tile(read(data), 2))
    assert "changes from 1 channel(s) at 48000 Hz to 1 at 24000 Hz" in refusal(data + made(name, 24000))
    refusal(data[: len(data) // 2] + data)


@pytest.mark.parametrize("name", [*SUBTYPES, "FLAC"])
def test_a_hole_is_an_error(name):
    assert "restore" in refusal(with_hole(made(name)))


def test_ogg_pages_are_checked():
    data = made("OPUS")
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    assert "fails its checksum" in refusal(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    assert "pages are missing" in refusal(b"".join(pages[:2] + pages[3:]))
    with pytest.warns(ks.KaldiSharWarning, match="key utt: the Ogg stream has no last page"):
        assert 0 < len(read(b"".join(pages[:-1]))) < len(SOUND)


def test_an_mp3_with_no_xing_frame_is_read_to_its_end():
    bare = without_xing(made("MP3"))
    part = soundfile.read(io.BytesIO(bare), dtype="float32")[0]
    whole = read(bare)
    assert len(part) < len(SOUND) <= len(whole) == mpeg.streams(bare)[0].least
    np.testing.assert_allclose(whole[: len(part)], part, atol=1e-6)
    assert len(read(made("MP3") + bare)) == len(SOUND) + len(whole)
    assert "truncated" in refusal(bare[:-10])
    assert "not MPEG frames" in refusal(with_hole(bare))


@pytest.mark.parametrize("alignment", [1, 3, 4])
def test_a_wrong_block_alignment_is_ignored(alignment):
    wave = made("WAV")
    np.testing.assert_array_equal(read(wave[:32] + bytes([alignment, 0]) + wave[34:]), read(wave))


def test_a_wave_may_lack_under_10_ms():
    wave, ten_ms = made("WAV"), 2 * RATE // 100
    with pytest.warns(ks.KaldiSharWarning, match="promises 192000 bytes of samples but 191042 follow"):
        assert len(read(wave[: -ten_ms + 2])) == len(SOUND) - RATE // 100 + 1
    assert "restore the file" in refusal(wave[:-ten_ms])
    Path("a.ark").write_bytes(b"utt " + wave[:-2])  # Here the records after it are lost too.
    assert "truncated" in error_of("wav-copy", "ark:a.ark", "ark:-", runner=call)


def test_a_faulty_file_that_was_packed_still_gives_what_its_manifest_lists():
    cut = made("MP3")[:-1000]
    listed = AudioInfo(RATE, 1, len(soundfile.read(io.BytesIO(cut))[0]))
    with pytest.warns(ks.KaldiSharWarning, match="key utt: the samples that its manifest lists are read"):
        assert WAVE.decode(record(cut, listed)).info == listed
    with pytest.raises(ks.KaldiSharError, match="truncated"):
        WAVE.decode(record(cut, listed._replace(samples=len(SOUND))))


M4A_START = b"\0\0\0\x10ftypM4A \0\0\2\0"


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    message = refusal(M4A_START)
    assert "m4a audio needs the ffmpeg extra" in message and "ffmpeg -i FILE -f wav - |" in message
    assert len(read(without_xing(made("MP3")) + ID3V2 + made("MP3"))) > 2 * len(SOUND)


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"PAR1\x15\x04\x15/x:y", "a Parquet file"),
        (b"PK\3\4\x14\0a/b", "a zip file"),
        (b"\x0b\x77\x01\x02/a:b", "ffmpeg -i FILE"),
    ],
)
def test_a_binary_file_is_not_taken_for_a_script(data, advice):
    message = refusal(data)
    assert advice in message and "with scp:" not in message and "iconv" not in message


def test_a_copy_of_one_wave_loads_no_library():
    Path("a.wav").write_bytes(made("WAV"))
    code = """
import sys
from kaldi_shar.cli.main import load
assert load("wav-copy").run(["a.wav", "a.wav"]) == load("wav-copy").run(["a.wav", "-"]) == 0
assert not {"numpy", "soundfile"} & set(sys.modules)
"""
    assert python(code).stdout == made("WAV")


# How ffmpeg writes each format, and the variants that must be refused. The others must be read whole.
FFMPEG_FORMATS = {
    "-c:a libmp3lame -f wav": "cut joined hole",
    "-rf64 always -f wav": "cut joined",
    "-f w64": "cut joined",
    "-f aiff": "cut joined",
    "-f au": "cut joined",
    "-f caf": "cut joined",
    "-f flac": "cut joined hole",
    "-q:a 2 -f mp3": "cut hole",
    "-f mp2": "cut hole",
    "-c:a libvorbis -f ogg": "cut hole",
    "-f opus": "cut hole",
    "-f oga": "cut hole",
    "-movflags frag_keyframe+empty_moov -f mp4": "cut joined hole",
    "-c:a alac -movflags frag_keyframe+empty_moov -f mp4": "cut joined hole",
    "-f adts": "cut hole",
    "-f webm": "cut joined hole",
    "-c:a pcm_u8 -f matroska": "cut joined",
    "-c:a flac -sample_fmt s32 -f matroska": "cut joined hole",
    "-f asf": "cut joined hole",
    "-f avi": "cut joined hole",
    "-c:a aac -f flv": "cut joined hole",
}


def test_every_format_agrees_with_ffmpeg():
    peer("av")
    ffmpeg = [program("ffmpeg"), "-nostdin", "-v", "error"]
    Path("in.wav").write_bytes(made("WAV"))
    names = {
        f"{seekable}-{number}": (options, seekable)
        for number, options in enumerate(FFMPEG_FORMATS)
        for seekable in (0, 1)
    }
    writing, inputs, decoding = [], [], []
    for number, (name, (options, seekable)) in enumerate(names.items()):
        writing += [*options.split(), "-seekable", -seekable, name]  # With 0, it writes as to a pipe.
        is_raw = "hole" not in FFMPEG_FORMATS[options]  # ffmpeg cannot read some of these after piping them.
        inputs += ["-i", "in.wav" if is_raw else name]
        decoding += ["-map", f"{number}:a", "-f", "f32le", f"{name}.raw"]
    run([*ffmpeg, "-i", "in.wav", *writing])
    run([*ffmpeg, *inputs, *decoding])
    for name, (options, seekable) in names.items():
        data, expected = Path(name).read_bytes(), np.fromfile(f"{name}.raw", "<f4")
        ours = read(data)
        shared = min(len(ours), len(expected))  # Versions of FFmpeg trim an encoder's padding differently.
        assert abs(len(ours) - len(expected)) <= 1024, options
        assert np.abs(ours[:shared] - expected[:shared]).max() < 0.01, options
        np.testing.assert_array_equal(read(ID3V2 + data), ours, options)
        refused = FFMPEG_FORMATS[options].split()
        if "joined" in refused:
            refusal(data * 2)
        else:
            assert len(read(data * 2)) == 2 * len(ours), options
        if "hole" in refused:
            refusal(with_hole(data))
        if seekable or ("hole" in refused and "asf" not in options):  # The rest leave no trace of their length.
            refusal(data[: len(data) * 3 // 4 + 1])


def test_the_sound_of_a_video_and_m4a_in_a_tar():
    peer("av")
    Path("a.wav").write_bytes(made("WAV"))
    inputs = [program("ffmpeg"), "-v", "error", "-f", "lavfi", "-i", "color=s=16x16:d=2", "-i", "a.wav"]
    run([*inputs, "v.mp4", "-an", "mute.mp4", "-vn", "b.m4a", "-map", "1", "-map", "1", "two.mka"])
    assert len(read(Path("v.mp4").read_bytes())) == pytest.approx(len(SOUND), abs=1024)
    assert "no sound" in refusal(Path("mute.mp4").read_bytes())
    assert "has 2 audio streams" in refusal(Path("two.mka").read_bytes())
    run(["tar", "cf", "m.tar", "a.wav", "b.m4a", "v.mp4"])
    assert list(dict(ks.SequentialWaveReader("tar:m.tar"))) == ["a", "b", "v"]
    run(["tar", "cf", "v.tar", "v.mp4"])
    assert list(dict(ks.SequentialWaveReader("tar:v.tar"))) == ["v"]
    assert WAVE.convert(record(Path("b.m4a").read_bytes()), Form("wav", named=False)).extension == "flac"


def stored(data, form, info=None):
    """The extension and subtype of what is stored, which a plain soundfile.read, as Lhotse's, must read whole."""
    item = WAVE.convert(record(data, info), form)
    file = b"".join(item.parts)
    assert len(soundfile.read(io.BytesIO(file))[0]) == item.info.samples == len(WAVE.decode(record(data)).data)
    return "kept" if file == data else f"{item.extension} {soundfile.info(io.BytesIO(file)).subtype}"


def with_no_length(flac):
    return flac[:21] + bytes([flac[21] & 0xF0]) + bytes(4) + flac[26:]


@pytest.mark.parametrize("name", SUBTYPES)
def test_how_a_lossy_file_is_stored(name):
    data = made(name)
    assert stored(data, Form("flac", named=False)) == stored(data, Form("wav", named=False)) == "kept"
    assert stored(data, Form("original")) == "kept"
    assert stored(data, Form("flac")) == stored(data, Form("flac", named=False, bits=16)) == "flac PCM_16"
    assert stored(data, Form("wav")) == stored(data, Form("kaldi", named=False)) == "wav PCM_16"
    assert stored(data, Form("flac", bits=24)) == "flac PCM_24"
    assert stored(data * 2, Form("flac", named=False)) == "flac PCM_16"


def test_a_file_that_lhotse_would_misread_is_encoded_again():
    for data in (with_no_length(made("FLAC")), without_xing(made("MP3")), bytes(99) + made("MP3"), ID3V2 + made("WAV")):
        for info in (None, WAVE.describe(record(data))):
            assert stored(data, Form("original"), info) == stored(data, Form("flac"), info) == "flac PCM_16"
    assert WAVE.convert(record(ID3V2 + made("FLAC")), Form("original")).extension == "flac"


def test_lhotse_loads_what_is_stored():
    lhotse = peer("lhotse")
    files = [*map(made, SUBTYPES), with_no_length(made("FLAC")), without_xing(made("MP3")), made("OPUS") * 2]
    for number, data in enumerate(files):
        Path(f"{number}").write_bytes(data)
    Path("all.scp").write_text("".join(f"u{number} ./{number}\n" for number in range(len(files))))
    call("wav-copy", "scp:all.scp", "shar:set/")
    for cut, data in zip(lhotse.CutSet.from_shar(in_dir="set"), files, strict=True):
        np.testing.assert_allclose(cut.load_audio()[0], read(data), atol=2e-5)


def test_a_part_of_a_lossy_file_has_16_bits():
    Path("a.mp3").write_bytes(made("MP3"))
    Path("wav.scp").write_text("a a.mp3\n")
    Path("segments").write_text("u a 0.5 1.5\n")
    call("extract-segments", "scp:wav.scp", "segments", "tar,codec=flac:a.tar")
    part = run(["tar", "xOf", "a.tar", "u.flac"]).stdout
    assert soundfile.info(io.BytesIO(part)).subtype == "PCM_16"
    np.testing.assert_allclose(read(part), read(made("MP3"))[RATE // 2 : RATE * 3 // 2], atol=0.5 / 32768)


def test_bits_rounds_and_never_widens():
    def written(subtype, container="WAV", sound=SOUND):
        soundfile.write(file := io.BytesIO(), sound, RATE, subtype, format=container)
        return file.getvalue()

    assert stored(written("FLOAT"), Form("flac")) == "wav FLOAT"
    assert stored(written("DOUBLE"), Form("flac")) == "kept"
    for data in (written("FLOAT"), written("DOUBLE"), written("PCM_32")):
        assert stored(data, Form("flac", bits=24)) == stored(data, Form("original", bits=24)) == "flac PCM_24"
        assert stored(data, Form("wav", bits=16)) == "wav PCM_16"
    assert stored(written("PCM_24", "FLAC"), Form("flac", bits=16)) == "flac PCM_16"
    assert (
        stored(written("PCM_24", "FLAC"), Form("flac", bits=24))
        == stored(made("FLAC"), Form("flac", bits=24))
        == "kept"
    )
    with pytest.warns(ks.KaldiSharWarning, match="key utt: 1 samples are clipped to 16 bits"):
        item = WAVE.convert(record(written("FLOAT", sound=[1.6 / 32768, -1.6 / 32768, 1, -2])), Form("kaldi", bits=16))
    assert np.frombuffer(item.parts[1], "<i2").tolist() == [2, -2, 32767, -32768]
    with pytest.raises(ks.KaldiSharError, match=r"key utt: .*NaN"):
        WAVE.convert(record(written("FLOAT", sound=[np.nan])), Form("flac", bits=16))
