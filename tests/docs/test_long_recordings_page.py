"""The examples of docs/long-recordings.md."""

from pathlib import Path

from downloads import save, sound
from long_audio import listed, save_subtitles
from tools import examples, python, shell

MODEL = "def diarize(sample):\n    return {'supervisions': [{'start': 1.0, 'duration': 2.5, 'speaker': 'ann'}]}\n"


def test_the_examples():
    for name in "abcd":
        sound(f"podcasts/{name}.flac", 12)
    save_subtitles("podcasts/a.en.srt", [(1, 2, "one"), (3, 4, "two")])
    save("model.py", MODEL)
    packing, segmenting = examples("docs/long-recordings.md", "sh")
    assert shell(packing).stdout.startswith(b"a-000100-000300\ta\t1.0\t3.0\tone two\nb-000000-001200\tb\t")
    assert sorted(Path("lists/train").read_text().split() + Path("lists/dev").read_text().split()) == list(
        listed("set", "text")
    )
    shell(segmenting)
    assert Path("turns.rttm").read_text().splitlines()[3] == "SPEAKER d 1 1.000 2.500 <NA> <NA> ann <NA> <NA>"
    (labelling,) = examples("docs/long-recordings.md", "python")
    assert python(f"{labelling}    print(int(activity.sum()))").stdout.split()[:2] == [b"250", b"0"]
