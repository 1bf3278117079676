"""A signal that arrives while audio is decoded or encoded stops the work."""

import pytest
from tools import peer, python

# A process of its own, since the fault that this guards against can crash one. The timer's handler raises as Ctrl-C's.
INTERRUPTING = """
import faulthandler, io, os, random, signal, sys, time
import numpy as np
from kaldi_shar.codecs.audio.encode import encode_audio
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.audio.decode import decode_audio

samples = Samples(np.random.default_rng(0).integers(-999, 999, (1600, 1), np.int16), 16000)
faulthandler.dump_traceback_later(180, exit=True)  # A lock that an interrupt left held would hang the process.
swallowed = []
sys.unraisablehook = swallowed.append
signal.signal(signal.SIGALRM, signal.default_int_handler)


# The loop has a function of its own: Python 3.14 can pass over a `try` around the very loop that a signal interrupts.
def repeat_until_the_timer_ends(work, expected):
    while signal.getitimer(signal.ITIMER_REAL)[0]:
        assert work() == expected


def interrupt(work, times=100):
    expected = work()
    start = time.process_time()
    work()
    seconds, moments = time.process_time() - start, random.Random(0)
    for _ in range(times):
        try:
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, seconds))
            repeat_until_the_timer_ends(work, expected)
            time.sleep(5)
        except KeyboardInterrupt:
            continue
        sys.exit(f"a signal was lost: {swallowed}")
    assert not swallowed, swallowed[0]
"""


@pytest.mark.parametrize("codec", ["flac", "opus", "mp3"])
def test_signals_in_libsndfile(codec):
    python(f"""{INTERRUPTING}
file = encode_audio("k", samples, "{codec}").parts[0]
interrupt(lambda: len(encode_audio("k", samples, "{codec}").parts[0]))
interrupt(lambda: decode_audio(file).data.tobytes())
""")


def test_signals_in_ffmpeg():
    peer("av")
    python(f"""{INTERRUPTING}
import av
with av.open(file := io.BytesIO(), "w", format="ipod") as container:
    stream = container.add_stream("aac", 16000, layout="mono")
    frame = av.AudioFrame.from_ndarray(samples.data.T.copy(), "s16", "mono")
    frame.sample_rate = 16000
    container.mux([*stream.encode(frame), *stream.encode(None)])
interrupt(lambda: decode_audio(file.getvalue()).data.tobytes(), 2000)
""")


def test_signals_while_a_table_opens_and_drops_files():
    python(f"""{INTERRUPTING}
import kaldi_shar
with open("a.flac", "wb") as file, open("wav.scp", "w") as script:
    file.write(encode_audio("k", samples, "flac").parts[0])
    script.writelines(f"u{{number}} a.flac\\n" for number in range(5))
interrupt(lambda: len(dict(kaldi_shar.SequentialWaveReader("scp:wav.scp"))), 500)
""")


def test_no_room_for_the_end_of_a_flac_is_an_error():
    python(f"""{INTERRUPTING}
import resource, kaldi_shar
size = len(encode_audio("k", samples, "flac").parts[0])
resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, size - 1))
try:
    encode_audio("k", samples, "flac")
except kaldi_shar.KaldiSharError:
    sys.exit(0)
sys.exit("a truncated file was returned")
""")


def test_a_system_with_no_memory_files():
    python(f"""{INTERRUPTING}
vars(os).pop("memfd_create", None)
assert (decode_audio(encode_audio("k", samples, "flac").parts[0]).data == samples.data).all()
""")
