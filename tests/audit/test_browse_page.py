"""The page of shar-browse, driven in headless Chromium."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from browsing import (
    MARKUP,
    ODD_COLUMN,
    WORST,
    chromium,
    damage,
    downloaded,
    expect,
    mark_the_worst_item,
    opened,
    served,
    write_corpus,
    write_long_recording,
)
from downloads import save
from long_audio import save_subtitles
from tools import ROOT, call, program, run, shell

import kaldi_shar


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browsed") / "set"
    write_corpus(f"shar,shard-size=50:{folder}/")
    return folder


@pytest.fixture(scope="module")
def server(browser, corpus):
    with served(f"{corpus}/") as server:
        yield server


def painted(page, selector):
    """How many colours a canvas has."""
    expect(page.locator(f"{selector}[aria-busy=false]").first).to_be_visible()
    script = "c => new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size"
    return page.locator(f"{selector} canvas").first.evaluate(script)


def test_the_worst_item_is_found_played_marked_and_removed(browser, server, corpus):
    with opened(browser, server.address) as page:
        save("marked.list", mark_the_worst_item(page))
        assert painted(page, ".wave") > 1 and painted(page, ".spectrogram") > 100
        assert page.locator("#texts del").all_inner_texts() == ["Item", "77 speaks."]
        page.reload()
        expect(page.locator("tbody tr").first.locator(".mark")).to_have_attribute("aria-pressed", "true")
    shutil.copytree(corpus, "set")
    call("shar-remove", "--keys=marked.list", "set/")
    assert call("shar-diff", corpus, "set/", check=False).stdout.decode() == f"- {WORST}\n"


def test_clicks_filter_and_sort_and_the_address_holds_all_of_it(browser, server):
    with opened(browser, server.address) as page:
        page.get_by_role("button", name="speaker bob").click()
        expect(page.locator("#range")).to_have_text("1–40 of 40")
        page.get_by_role("button", name="duration 1.45 to 1.5").click()
        page.get_by_title("Sort by score").click()
        page.locator("th[aria-sort=ascending] button").click()
        expect(page.locator("th[aria-sort=descending]")).to_be_visible()
        page.get_by_role("button", name=f"Play {WORST}").click()
        expect(page.locator("#clock")).to_have_text("0:01.46 / 0:01.46")
        listed = downloaded(page, page.locator("#download").click)
        assert listed == f"{WORST}\n" == shell(page.locator("#command").inner_text()).stdout.decode()
        bookmark = page.url
        page.get_by_role("button", name="U+00E9").first.click()
        expect(page.get_by_text("No item passes these filters")).to_be_visible()
        page.go_back()
        expect(page.locator("#range")).to_have_text("1–1 of 1")
    with opened(browser, bookmark) as page:
        expect(page.locator("#chips code")).to_have_text(["speaker == 'bob'", "1.45 <= duration < 1.5"])
        expect(page.locator("#key")).to_have_text(WORST)
        expect(page.locator("#totals p").first).to_have_text("1itemof 120")


def test_errors_show_in_place_and_keys_cross_pages(browser, server):
    with opened(browser, f"{server.address}#item=ann-049", color_scheme="dark") as page:
        expect(page.locator("tr[aria-current=true]")).to_contain_text("ann-049")
        assert page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor") == "rgb(17, 20, 26)"
        page.keyboard.press("j")
        expect(page.locator("#key")).to_have_text("bob-050")
        expect(page.locator("#range")).to_have_text("51–100 of 120")
        page.keyboard.press("k")
        expect(page.locator("#key")).to_have_text("ann-049")
        page.keyboard.type("wscor > 1\n")
        expect(page.locator("#problem")).to_contain_text("named scor; the names are")
        expect(page.locator("#where")).to_have_attribute("aria-invalid", "true")
        page.locator("#where").fill("")
        page.keyboard.press("Escape")
        page.keyboard.type("/بالعالم")
        expect(page.locator("#range")).to_have_text("1–1 of 1")
        expect(page.locator("#problem")).to_be_hidden()
        assert page.locator("td.prose div").first.evaluate("text => getComputedStyle(text).direction") == "rtl"
        for key in ("Escape", "o", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#chips code").first).to_have_text("0.55 <= duration < 0.6")


def test_quick_hands_lose_no_key_and_no_click(browser, server):
    with opened(browser, f"{server.address}#item=ann-049") as page:
        expect(page.locator("#rate")).to_be_visible()
        held = []
        page.route("**/rows?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/rows?*"):
            page.keyboard.type("jm")
        expect(page.locator("#list")).to_have_attribute("aria-busy", "true")
        held[0].continue_()
        assert downloaded(page, lambda: page.keyboard.press("d")) == "bob-050\n"
        for key in ("Escape", "j"):
            page.keyboard.press(key)
        expect(page.locator("#key")).to_have_text("ann-051")
        page.locator("#where").fill("duration > 1")
        page.get_by_role("button", name="speaker ann").click(delay=200)
        expect(page.locator("#command")).to_contain_text("""'duration > 1' --where="speaker == 'ann'\"""")
        page.get_by_role("button", name="speaker bob").click()
        expect(page.locator("#chips code").first).to_have_text("speaker == 'bob'")
        page.get_by_role("button", name="cer(text, hyp)").click()
        expect(page.locator("#rate")).to_contain_text("CER")


def test_transcripts_keys_and_column_names_stay_text(browser):
    key = "<b>&amp;</b>\"'"
    with kaldi_shar.SampleWriter("shar:<u>/") as writer:
        writer[key] = {"text": MARKUP, "hyp": f"{MARKUP} <b>", "speaker": "<b>", "json": {ODD_COLUMN: 3}}
    with served("<u>/") as server, opened(browser, server.address) as page:
        page.get_by_title(f"Sort by json.{ODD_COLUMN}").click()
        page.get_by_role("button", name=f"{ODD_COLUMN} 3").click()
        expect(page.locator("#command")).to_contain_text("--where")
        page.keyboard.type("jm")
        expect(page.locator("#texts p").first).to_have_text(MARKUP)
        page.locator("#where").fill(f"text + {MARKUP!r}")
        page.locator("#marks").click()
        expect(page.locator("#problem")).to_contain_text("<img")
        expect(page.locator("#marked a")).to_have_text(key)
        assert downloaded(page, page.locator("#download-marks").click) == f"{key}\n"
        assert not page.locator("main b, main img, main u, h1 u, h3 i, th i, dialog b, bdi b").count()
        assert page.title() == "<u>/ · shar-browse"


def test_an_hour_seeks_zooms_and_plays_without_being_fetched(browser):
    write_long_recording("long", 60)
    save_subtitles("long/talk.srt", [(at, at + 4, f"cue {at}") for at in range(0, 3600, 5)])
    with served("long/") as server, opened(browser, server.address) as page:
        sizes = []
        page.on("response", lambda response: sizes.append(int(response.headers.get("content-length", 0))))
        page.locator("tbody tr").click()
        expect(page.locator(".spans span")).to_have_count(13)
        page.keyboard.press("0")
        expect(page.locator(".ruler")).to_contain_text("55:00")
        lane = page.locator(".spectrogram[aria-busy=false]")
        lane.click(position={"x": lane.bounding_box()["width"] * 0.755, "y": 9})
        expect(page.locator("#clock")).to_have_text(re.compile(r"45:[12]\d\.\d\d / 1:00:00.00"))
        page.keyboard.type("+" * 8)
        expect(page.locator(".spans")).to_contain_text("cue 2715")
        assert painted(page, ".spectrogram") > 20
        start, cursor = page.locator("audio").evaluate("audio => audio.currentTime"), page.locator("#cursor")
        left = cursor.get_attribute("style")
        page.keyboard.press("Space")
        page.wait_for_function("start => document.querySelector('audio').currentTime > start + 0.3", arg=start)
        expect(cursor).not_to_have_attribute("style", left)
        assert sum(sizes) < Path("long/talk.wav").stat().st_size / 3


def test_damage_and_a_stopped_server_are_told_plainly(browser, corpus):
    shutil.copytree(corpus, "set")
    damage("set/recording.000000.tar", 3000)
    damage("set/cuts.000001.jsonl.gz", -200)
    with served("set/") as server, opened(browser, server.address) as page:
        page.get_by_role("button", name="Play ann-000").click()
        expect(page.locator("#item-notice")).to_contain_text("key ann-000: the payload fails its CRC-32 check")
        page.keyboard.press("j")
        expect(page.locator("#item-notice")).to_be_hidden()
        assert painted(page, ".spectrogram") > 100
        page.locator("#damaged").click()
        page.locator("td.fault").last.click()
        expect(page.locator("#item-notice")).to_contain_text("This item cannot be read")
        server.process.terminate()
        server.process.wait()
        page.locator("#chips button").first.click()
        expect(page.locator("#alert")).to_contain_text("The server does not answer")


def test_the_readmes_picture_can_be_taken_again(browser):
    program("espeak-ng")
    run([sys.executable, ROOT / "egs/demo/local/take_screenshot.py", "picture.png", 12])
    assert Path("picture.png").read_bytes()[:24] == (ROOT / "docs/browse.png").read_bytes()[:24]  # Its type and size.
