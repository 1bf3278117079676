"""SRT, WebVTT and TextGrid files, as they are really saved."""

from pathlib import Path

import pytest
from downloads import packed, save, sound
from long_audio import aligned, cues, save_subtitles, supervisions, textgrid
from tools import call, error_of, peer, shared

CLEAN = "1\n00:00:01,000 --> 00:00:02,500\nGrüß dich,\nAnn.\n\n2\n00:00:03,000 --> 00:00:04,000\n1984\n\n"
SAID = [(1, 2.5, "Grüß dich, Ann."), (3, 4, "1984")]


def read(text, name="a.srt", options="", seconds=10, *names):
    sound("d/a.wav", seconds, 100)
    save(f"d/{name}", text)
    return cues(f"audio{options}:d", *names)


def refusal(text, name="a.srt", *flags):
    sound("d/a.wav", 10, 100)
    save(f"d/{name}", text)
    line = error_of("shar-pack", *flags, "d", "out", runner=call)
    assert not list(Path().glob("out/*.tar"))
    return line


SAVED = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "dots": CLEAN.replace(",0", ".0").replace(",5", ".5"),
    "colons": CLEAN.replace(",0", ":0").replace(",5", ":5"),
    "short times": CLEAN.replace(",000", "").replace(",500", ",5").replace("00:00:", "0:00:"),
    "no blank lines": CLEAN.replace("\n\n", "\n"),
    "no end": CLEAN.rstrip(),
    "blank line in a cue": CLEAN.replace(",\nAnn", ",\n\nAnn"),
    "no numbers": CLEAN.replace("1\n00", "00").replace("2\n00", "00"),
    "odd numbers": CLEAN.replace("1\n00", "-1\n00").replace("2\n00", "2.5\n00"),
    "arrows": CLEAN.replace(" --> ", "-->", 1).replace(" --> ", "  - ->  "),
    "positions": CLEAN.replace(",500\n", ",500 X1:40 X2:600 Y1:20 Y2:50\n"),
    "title": "My film\n\n" + CLEAN,
    "unsorted": "\n\n".join(reversed(CLEAN.strip().split("\n\n"))),
    "empty cue": CLEAN + "3\n00:00:05,000 --> 00:00:06,000\n\n",
    "repeated cue": CLEAN + CLEAN,
    "tags": CLEAN.replace("Grüß", '{\\an8}<i><font color="#ff0">Gr&uuml;&#223;</font></i>'),
}


@pytest.mark.parametrize("way", SAVED)
def test_an_srt_gives_the_same_however_it_was_saved(way):
    assert read(SAVED[way]) == SAID


@pytest.mark.parametrize("name", ["a.SRT", "a.en.srt", "a.pt-BR.srt", "a.wav.srt", "a.vtt"])
def test_names_beside_the_audio(name):
    assert read(CLEAN, name) == SAID


def test_another_encoding_is_named():
    assert "--encoding=cp1252" in refusal(CLEAN.encode("cp1252"))
    assert read(CLEAN.encode("cp1252"), options=",encoding=cp1252") == SAID


def test_signs_that_are_no_markup_stay():
    text = "R&D says 1 < 2 &amp; 3 > 2, {so} &lt;i&gt; stays"
    assert read(CLEAN.replace("1984", text))[1][2] == "R&D says 1 < 2 & 3 > 2, {so} <i> stays"


def test_voices_ids_notes_and_styles_of_a_vtt():
    text = """WEBVTT - a title

STYLE
::cue { color: red }

NOTE nobody says this

intro
00:01.000 --> 00:02.000 align:start
<v.loud Ann Lee>Good <ruby>day<rt>dei</rt></ruby>.</v>

NOTE
nor this

00:03.000 --> 00:04.000
<v Bob>Yes.
<v Speaker 2>No.
"""
    found = read(text, "a.vtt", "", 10, "text", "speaker")
    assert found == [(1, 2, "Good day.", "Ann Lee"), (3, 4, "Yes.", "Bob"), (3, 4, "No.", "a-Speaker_2")]


ROLLING = """WEBVTT
Kind: captions

00:00:00.000 --> 00:00:01.990 align:start position:0%
\x20
no<00:00:00.500><c> no</c><00:00:01.000><c> no</c>

00:00:01.990 --> 00:00:02.000 align:start position:0%
no no no
\x20

00:00:02.000 --> 00:00:03.990 align:start position:0%
no no no
no<00:00:02.500><c> no</c><00:00:03.000><c> no</c>

00:00:03.990 --> 00:00:04.000 align:start position:0%
no no no
\x20

00:00:04.000 --> 00:00:05.000 align:start position:0%
no no no
yes
"""
ONCE = [(0, 1.99, "no no no"), (2, 3.99, "no no no"), (4, 5, "yes")]


def test_rolling_captions_give_each_word_once_with_its_times():
    assert read(ROLLING, "a.vtt") == ONCE
    assert aligned(supervisions("d")[1]) == [("no", 2, 2.5), ("no", 2.5, 3), ("no", 3, 3.99)]


def test_rolling_captions_that_were_converted_to_srt():
    blocks = [block.split("\n") for block in ROLLING.strip().split("\n\n")[1:]]
    plain = [[line if "<" not in line else "no no no" for line in block] for block in blocks]
    assert read("\n\n".join(f"{n}\n" + "\n".join(block) for n, block in enumerate(plain, 1))) == ONCE


def test_a_line_that_is_said_twice_stays_twice():
    sound("d/a.wav", 10, 100)
    said = [(0, 1, "Run!"), (1, 2, "Run!"), (2, 3, "Run!\nNow!"), (4, 5, "Why?")]
    save_subtitles("d/a.srt", said)
    assert cues("d") == [(start, end, text.replace("\n", " ")) for start, end, text in said]


def test_captions_that_stay_on_the_screen_end_at_the_next():
    sound("d/a.wav", 10, 100)
    save_subtitles("d/a.vtt", [(0, 4, "a"), (2, 6, "b"), (4, 8, "c"), (6, 11, "d")])
    assert cues(packed("d")) == [(0, 2, "a"), (2, 4, "b"), (4, 6, "c"), (6, 10, "d")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("00:00:04,000", "soon"), "a.srt, line 7: these times cannot be read"),
        (CLEAN.replace("00:00:04", "00:00:02"), "a.srt, line 7: 3 s to 2 s"),
        (CLEAN.replace("00:00:04", "00:01:04"), "a.srt, line 7: it runs from 3 s to 64 s, but a lasts 10 s"),
        (CLEAN[: CLEAN.index(" --> 00:00:04")], "a.srt, line 7"),
        ("<html>Not found</html>", "no line of times"),
        (bytes(range(9)) * 9, "binary"),
    ],
)
def test_faulty_subtitles_are_refused_by_line(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("captions_with_bom.vtt", 4, (16.32, 21.58, "Caption text #4")),
        ("comments.vtt", 3, (145, 150, "- Ta en kopp")),
        ("metadata_headers_multiline.vtt", 2, (7, 11.89, "Caption text #2")),
        ("missing_caption_text.vtt", 4, (21.58, 23.88, "Caption text #5")),
        ("sample.srt", 5, (21.58, 23.88, "Caption text #5")),
        ("styles.vtt", 1, (0, 10, "- Hello world.")),
        ("youtube_dl.vtt", 3, (304.08, 305.4, "this will happen is I'm telling")),
    ],
)
def test_subtitles_that_others_wrote(name, count, last):
    found = read(shared(f"webvtt-py/tests/subtitles/{name}").read_bytes(), f"a{Path(name).suffix}", seconds=310)
    assert (len(found), found[-1]) == (count, last)


WORDS = [(0, 1, ""), (1, 1.5, "grüß"), (1.5, 2, "dich"), (2, 4, ""), (4, 5, "ja"), (5, 10, "")]
SENTENCES = [(0, 1, ""), (1, 2, 'Grüß "dich"'), (2, 4, " "), (4, 5, "Ja"), (5, 10, "")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_the_other_tiers_of_a_textgrid_are_alignments(encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + textgrid(10, words=WORDS, said=SENTENCES, phones=[(4, 4.5, "j")])
    assert read(text.encode(encoding), "a.TextGrid") == [(1, 2, 'Grüß "dich"'), (4, 5, "Ja")]
    first, second = supervisions("d")
    assert aligned(first, "words") == [("grüß", 1, 1.5), ("dich", 1.5, 2)]
    assert aligned(second, "phones") == [("j", 4, 4.5)]


def test_an_aligners_textgrid_gives_runs_of_words_for_each_speaker():
    text = textgrid(10, ann__words=WORDS, ann__phones=[(1, 1.2, "g")], bob__words=[(1.2, 1.9, "hm")])
    found = read(text, "a.TextGrid", "", 10, "text", "speaker")
    assert found == [(1, 2, "grüß dich", "ann"), (1.2, 1.9, "hm", "bob"), (4, 5, "ja", "ann")]


def test_tiers_that_could_each_be_meant_need_naming():
    text = textgrid(10, Ann=SENTENCES, Bob=[(6, 7, "Nein")])
    assert "--tier=Ann" in refusal(text, "a.TextGrid")
    assert "its tiers are Ann, Bob" in refusal(text, "a.TextGrid", "--tier=Cy")
    found = read(text, "a.TextGrid", ",tier=ann,tier=bob", 10, "speaker")
    assert found == [(1, 2, "Ann"), (4, 5, "Ann"), (6, 7, "Bob")]


def test_every_truncation_of_a_textgrid_is_refused():
    whole = textgrid(10, said=SENTENCES[:2]).rstrip()
    for size in range(0, len(whole), 3):
        assert "a.TextGrid, line" in refusal(whole[:size], "a.TextGrid")


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
def test_textgrids_that_praatio_writes(form):
    praat = peer("praatio.textgrid")
    grid, said = praat.Textgrid(), [(0.00005, 1, 'a "b" ! c'), (2, 3.25, "xmin = [1] 語")]
    grid.addTier(praat.IntervalTier("said", said, 0, 10))
    grid.addTier(praat.PointTier("tones", [(1, "H*")], 0, 10))
    grid.save("grid", form, includeBlankSpaces=True)
    assert read(Path("grid").read_bytes(), "a.TextGrid") == [(round(start, 3), *rest) for start, *rest in said]


@pytest.mark.parametrize("name", ["bobby_words", "bobby_words_with_newlines", "bobby_phones_elan"])
def test_textgrids_that_others_wrote_read_as_in_praatio(name):
    path = shared(f"praatio/examples/files/{name}.TextGrid")
    tier = peer("praatio.textgrid").openTextgrid(path, includeEmptyIntervals=False).tiers[0]
    expected = [(round(start, 3), round(end, 3), " ".join(text.split())) for start, end, text in tier.entries]
    assert expected and read(path.read_bytes(), "a.TextGrid", f",tier={tier.name}") == expected
