"""What shar-browse answers, to whom, and that it agrees with the commands."""

import io
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
from browsing import WORST, damage, served, write_corpus, write_long_recording
from downloads import save, save_lines, sound
from long_audio import save_subtitles
from set_formats import AUDIO, FORMATS, TEXT
from speech import speech
from tools import call, environment, error_of, shell, snapshot

import kaldi_shar


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browsed") / "set"
    write_corpus(f"shar,shard-size=50:{folder}/")
    call("compute-fbank-feats", f"shar:{folder}/", f"shar:{folder}/")
    return folder


@pytest.fixture(scope="module")
def server(corpus):
    before = snapshot(corpus)
    with served(f"{corpus}/") as server:
        yield server
    assert snapshot(corpus) == before


def heard(server, **values):
    return soundfile.read(io.BytesIO(server.get("audio", **values).body), dtype="int16", always_2d=True)[0].T


def test_nothing_is_served_without_the_token_or_to_another_host(server):
    path = urlsplit(server.address).path
    for target in (
        "/",
        "/index.html",
        "/app.js",
        "/status",
        f"{path[:-2]}/status",
        f"/x{path}status",
        f"/?token={path}",
    ):
        response = server.request(target)
        assert response.status == 403 and path[1:-1].encode() not in response.body, target
    for host, status in {"example.com": 403, "localhost.example.com": 403, "": 403, "localhost:9": 200}.items():
        assert server.request(path, Host=host).status == status, host
    assert server.request(path[:-1]).getheader("Location") == path


def test_only_its_own_paths_are_served_and_only_to_get(server, corpus):
    path = urlsplit(server.address).path
    for name in (
        "../server.py",
        "%2e%2e/server.py",
        "page/app.js",
        f"{corpus}/cuts.000000.jsonl.gz",
        "cuts.000000.jsonl.gz",
    ):
        assert server.request(path + name).status == 404, name
    assert {server.request(f"{path}rows", method).status for method in ("POST", "PUT", "DELETE")} == {501}
    page = server.request(path)
    assert "default-src 'self'" in page.getheader("Content-Security-Policy") and not page.getheader("Set-Cookie")
    listening = [line.split()[1] for line in Path("/proc/net/tcp").read_text().splitlines() if line.split()[3] == "0A"]
    port = f":{urlsplit(server.address).port:04X}"
    assert [one for one in listening if one.endswith(port)] == [f"0100007F{port}"]


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"where": ["score > 0.5", "speaker != 'bob'"], "sort": "duration", "down": 1},
        {"sort": "-wer(text, hyp)", "where": "cer(text, hyp) > 0"},
        {"sort": "score * 2 + 1", "down": 1},
        {"sort": "speaker", "down": 1},
        {"sort": "-score", "down": 1},
        {"search": "ÆRLIG"},
        {"search": "title='hacked'"},
        {"search": "-01", "sort": "score"},
        {"where": "score is None and features is not None"},
        {"where": "num_frames < 60 and len(supervisions) == 1 and 'ann' in speakers and recording_id == key"},
        {"where": "'$(exit 1)!' not in text and matches(hyp, 'um$')"},
    ],
    ids=str,
)
def test_the_shown_command_lists_the_same_keys(server, query):
    keys, page = server.keys(**query), server.ask("rows", **query)
    assert keys and shell(page["command"]).stdout.decode().split() == keys
    assert (page["count"], [row["key"] for row in page["rows"]]) == (len(keys), keys[:50])


def test_each_bar_and_character_chooses_the_items_that_it_counts(server):
    overview = server.ask("overview")
    assert overview["all"] == {"items": 120, "seconds": pytest.approx(149.25), "speakers": 2}
    assert [facet["name"] for facet in overview["facets"]] == [
        "duration",
        "speaker",
        "sampling_rate",
        "score",
        "num_channels",
    ]
    for facet in overview["facets"]:
        assert sum(bar["count"] for bar in facet["bars"]) + facet["missing"] == 120
        for where, count in [
            *((bar["where"], bar["count"]) for bar in facet["bars"]),
            (facet["missing_where"], facet["missing"]),
        ]:
            assert server.ask("rows", where=where)["count"] == count, where
    characters = {one["label"]: one for one in overview["alphabets"][0]["characters"]}
    assert (
        characters["é"]["rare"]
        and not characters["e"]["rare"]
        and server.keys(where=characters["é"]["where"]) == ["bob-005"]
    )
    speakers = server.ask("overview", where="duration < 0.6")["facets"][1]["bars"]
    assert [(bar["label"], bar["count"], bar["all"]) for bar in speakers] == [("ann", 6, 80), ("bob", 2, 40)]


def test_mistakes_are_answered_in_words(server):
    for name, values, expected in [
        ("rows", {"where": "scor > 1"}, "named scor; the names are key, duration"),
        ("rows", {"where": "score >"}, "not an expression"),
        ("rows", {"where": "__import__('os')"}, "only calls"),
        ("rows", {"where": "features > 1"}, "audio or an array"),
        ("rows", {"sort": "1-text"}, "key ann-000: 'Item number 0 speaks.' is not a number"),
        ("rows", {"page": -1}, "whole number"),
        ("item", {"key": "nobody"}, "has no key nobody"),
        ("item", {"at": 120}, "has no item 120"),
        ("tile", {"track": 9}, "no such track"),
        ("tile", {"level": 99}, "no such tile"),
        ("audio", {"track": 1}, "no audio"),
        ("audio", {"channel": 1}, "no channel 1"),
    ]:
        assert expected in server.error(name, **values)
    assert server.ask("rows", page=99)["page"] == 2


def test_an_item_has_its_tracks_and_its_differences(server):
    item = server.ask("item", key=WORST)
    assert [(track["name"], track["style"]) for track in item["tracks"]] == [
        ("recording", "sound"),
        ("features", "matrix"),
        ("text", "spans"),
    ]
    diff = server.ask("diff", at=item["at"], reference="text", hypothesis="hyp")
    assert diff == {
        "rate": 0.75,
        "stretches": [[False, "Item ", "it "], [True, "number ", "number "], [False, "77 speaks. ", "seven peaks "]],
    }
    assert len(server.get("tile", at=item["at"], track=1).body) == 256 * (8 + 23)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_lists_and_plays_and_survives_damage(name):
    form = FORMATS[name]
    form.make()
    form.damage("cat-5")
    with served(form.rspecifier) as server:
        page = server.ask("rows")
        assert page["has_audio"] and page["count"] == len(form.order)
        for position, key in enumerate(form.order):
            if key == "cat-5":
                assert server.error("audio", at=position)
                continue
            row = dict(
                zip((column["name"] for column in page["columns"]), page["rows"][position]["cells"], strict=True)
            )
            assert (row["key"], row["duration"], row.get("text")) == (
                key,
                AUDIO[key].duration,
                TEXT[key] if form.has_text else None,
            )
            assert np.array_equal(heard(server, at=position), AUDIO[key].data)


def test_a_view_of_segments_and_channels():
    samples = sound("talks/talk.flac", 6, channels=3).T
    save_subtitles("talks/talk.vtt", [(1, 2, "<v Ann>one"), (1.5, 5, "<v Bob>two")])
    with served("audio,trim-to-supervisions=true,where=duration>2:talks/") as server:
        assert server.ask("rows")["count"] == 1 and dict(server.ask("item")["values"])["segment_start"] == 1.5
        assert np.array_equal(heard(server, channel=2)[0], samples[2, 12000:40000])
        assert np.abs(heard(server)[0] - samples[:, 12000:40000].mean(axis=0)).max() < 1
    with served("talks/") as server:
        tracks = {track["name"]: track for track in server.ask("item")["tracks"]}
        assert tracks["speaker"]["labels"] == [[1, 2, "Ann"], [1.5, 5, "Bob"]] and tracks["recording"]["channels"] == 3
        assert [bar["where"] for bar in server.ask("overview")["facets"][1]["bars"]] == [
            "'Ann' in speakers",
            "'Bob' in speakers",
        ]


def test_an_hour_is_drawn_and_played_in_pieces():
    write_long_recording("long", 60)
    with served("long/") as server:

        def peak_megabytes():
            return int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000

        def tile(level, number):
            body = server.get("tile", level=level, number=number).body
            return np.frombuffer(body[:2048], "<f4").reshape(256, 2), np.frombuffer(body[2048:], "u1").reshape(256, 256)

        peaks, cells = tile(5, 40 * 60 * 8000 // (256 * 32) + 1)
        assert (cells.argmax(axis=1) + 1) * 8000 / 512 == pytest.approx(600, abs=16) and peaks.max() == pytest.approx(
            0.24, abs=0.01
        )
        before, (peaks, cells) = peak_megabytes(), tile(17, 0)
        assert np.count_nonzero(peaks[:, 1]) == 220 and (np.diff(cells[:220:10].argmax(axis=1)) > 0).all()
        start = 44 + 2 * 8000 * 3000 + 1
        response = server.get("audio", {"Range": f"bytes={start}-"})
        assert response.status == 206 and response.getheader("Content-Range").endswith(f"/{44 + 2 * 8000 * 3600}")
        assert response.body == Path("long/talk.wav").read_bytes()[start:][: 1 << 20]
        assert server.get("audio", {"Range": "bytes=99999999999-"}).status == 416
        assert peak_megabytes() - before < 40  # The samples alone take 58.


def test_odd_values_and_names():
    rows = [
        {
            "audio": "a.wav",
            "text": "a\0b",
            "my col": "0.5",
            "class": True,
            "id7": "007",
            "tags": ["x"] * 70,
            "big": 2**70,
            "json": {"a": {"b": 1}, "my own": 2, "class": "x"},
        },
        {"audio": "b.wav", "my col": "1e3", "class": False, "id7": "08", "tags": [], "big": float("nan")},
        {"audio": "c.wav", "text": "\u200b", "my col": "", "big": float("inf")},
    ]
    for row in rows:
        sound(row["audio"])
    save_lines("list.jsonl", *rows)
    with served("manifest:list.jsonl") as server:
        assert (
            b"NaN" not in server.get("rows").body
            and b"Infinity" not in server.get("overview").body + server.get("item", at=2).body
        )
        for facet in server.ask("overview")["facets"]:
            assert all(server.ask("rows", where=bar["where"])["count"] == bar["count"] for bar in facet["bars"]), facet
        for column in server.ask("rows")["columns"]:
            assert (
                server.keys(sort=column["term"])
                == shell(server.ask("rows", sort=column["term"])["command"]).stdout.decode().split()
            )
        assert server.keys(where="len(tags) == 70 and json.a.b == 1 and '\\0' in text") == ["a"]
        assert "U+200B" in [one["label"] for one in server.ask("overview")["alphabets"][0]["characters"]]


def test_a_lost_stretch_of_a_shard_is_listed_as_damaged(corpus):
    shutil.copytree(corpus, "set")
    damage("set/cuts.000001.jsonl.gz", -200)
    with served("set/") as server:
        damaged = server.ask("rows", damaged=1)["rows"]
        assert damaged and server.ask("status")["damaged"] == len(damaged) and "cuts.000001" in damaged[0]["fault"]
        assert len(server.keys()) == 120 - len(damaged) and server.ask("item", key="bob-119")["at"] == 119


def test_a_lasting_token_a_taken_port_and_what_cannot_be_browsed():
    with kaldi_shar.WaveWriter("ark:wav.ark") as writer:
        writer["a"] = speech(800)
    with served("wav.ark", env=environment(KALDI_SHAR_TOKEN="x" * 16)) as server, served("wav.ark") as other:
        assert server.address.endswith(f"/{'x' * 16}/") and len(urlsplit(other.address).path) > 22
    assert "16 to 200" in error_of("shar-browse", "wav.ark", env={"KALDI_SHAR_TOKEN": "short"})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another with --port" in error_of(
            "shar-browse", f"--port={taken.getsockname()[1]}", "wav.ark", runner=call
        )
    assert "is a stream" in error_of("shar-browse", "ark:cat wav.ark |", runner=call)
    save("none", "")
    assert "no items to show" in error_of("shar-browse", "ark,keys=none:wav.ark", runner=call)


def test_no_command_is_shown_that_would_list_other_keys(corpus):
    with served(f"shar,prefix=x-:{corpus}/") as server:
        page = server.ask("rows", search="x-")
        assert (page["count"], page["command"]) == (120, "")
        assert shell(server.ask("rows", sort="-key")["command"]).stdout.decode().split() == server.keys(sort="-key")


def test_names_beyond_the_most_columns_can_still_be_asked_for():
    with kaldi_shar.SampleWriter("shar:set/") as writer:
        for number in range(300):
            writer[f"u{number}"] = {"counts": {f"word{number}": 1, "shared": {"a": 1} if number == 250 else number}}
    with served("set/") as server:
        assert len(server.ask("rows")["columns"]) <= 100
        assert server.keys(where="counts.word99 == 1 or counts.word299 == 1") == ["u99", "u299"]
        assert server.keys(where="counts.shared.a == 1") == ["u250"] and not server.keys(where="counts.shared is None")
