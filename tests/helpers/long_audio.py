"""Annotation files to write, and what a set says of its segments."""

import json

from downloads import save
from tools import call


def clock(seconds, mark="."):
    minutes, milliseconds = divmod(round(1000 * seconds), 60000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d}{mark}{milliseconds % 1000:03d}"


def save_subtitles(path, cues):
    """Each cue is a start, an end and a text."""
    is_vtt = str(path).endswith(".vtt")
    mark = "." if is_vtt else ","
    blocks = (
        f"{number}\n{clock(start, mark)} --> {clock(end, mark)}\n{text}\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )
    save(path, "WEBVTT\n\n" * is_vtt + "\n".join(blocks))


def textgrid(end, **tiers):
    """The short form. Each tier is a list of cues, and __ in its name stands for " - "."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, end, "<exists>", len(tiers)]
    for name, cues in tiers.items():
        lines += ['"IntervalTier"', f'"{name.replace("__", " - ")}"', 0, end, len(cues)]
        lines += [one for start, stop, text in cues for one in (start, stop, '"' + text.replace('"', '""') + '"')]
    return "".join(f"{line}\n" for line in lines)


def listed(rspecifier, *names):
    """For each key, its values of these names."""
    output = call("shar-list", "--format=jsonl", f"--fields={','.join(names)}", rspecifier).stdout
    rows = map(json.loads, output.splitlines())
    return {row["key"]: tuple(row.get(name) for name in names) for row in rows}


def supervisions(rspecifier):
    return [one for (own,) in listed(rspecifier, "supervisions").values() for one in own or ()]


def cues(rspecifier, *names):
    """The start, the end and some values of each supervision of a set."""
    return [
        (
            round(one["start"], 3),
            round(one["start"] + one["duration"], 3),
            *(one.get(name) for name in names or ["text"]),
        )
        for one in supervisions(rspecifier)
    ]


def aligned(supervision, unit="word"):
    return [
        (word, round(start, 3), round(start + length, 3)) for word, start, length, *_ in supervision["alignment"][unit]
    ]
