"""A corpus with known faults, a running shar-browse, and Chromium to look at it."""

import json
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import numpy as np
import tools
from speech import speech

import kaldi_shar

MARKUP = "<img src=x onerror=document.title='hacked'><b>bold</b>"
ODD_COLUMN = "<i>it's odd"
WORST = "bob-077"


def write_corpus(wspecifier="shar,shard-size=50:set/", count=120):
    """Most hypotheses are right, every tenth has one error, and WORST has three in four words."""
    with kaldi_shar.SampleWriter(wspecifier) as writer:
        for number in range(count):
            speaker = ("ann", "ann", "bob")[number % 3]
            key, text = f"{speaker}-{number:03}", f"Item number {number} speaks."
            text = {5: "Ærlig talt, café", 6: MARKUP, 7: "مرحبا بالعالم الجميل", 9: "今天 天气很好"}.get(number, text)
            hyp = {77: "it number seven peaks", 9: "今天 天汽很好"}.get(
                number, text.lower() + " um" * (number % 10 == 0)
            )
            sample = {
                "text": text,
                "hyp": hyp,
                "speaker": speaker,
                "recording": speech(8000 + 200 * number, seed=number),
            }
            writer[key] = sample | ({"score": number / 100} if number % 40 else {})


def write_long_recording(folder, minutes):
    """A tone that rises by 10 Hz each minute, so that a piece of it tells where it is from."""
    import soundfile

    Path(folder).mkdir()
    with soundfile.SoundFile(f"{folder}/talk.wav", "w", 8000, 1, "PCM_16") as file:
        for minute in range(minutes):
            second = np.sin(2 * np.pi * (200 + 10 * minute) * np.arange(8000) / 8000)
            file.write(np.tile((8000 * second).astype(np.int16), 60))


def damage(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0xFF
    Path(path).write_bytes(data)


class Served(NamedTuple):
    address: str
    process: subprocess.Popen

    def request(self, target, method="GET", **headers):
        """The response to a path as it is given, with its `body`."""
        connection = HTTPConnection(urlsplit(self.address).netloc)
        try:
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def get(self, name, headers=(), **values):
        return self.request(f"{urlsplit(self.address).path}{name}?{urlencode(values, doseq=True)}", **dict(headers))

    def ask(self, name, **values):
        response = self.get(name, **values)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def error(self, name, **values):
        response = self.get(name, **values)
        assert response.status == 422, response.body
        return json.loads(response.body)["error"]

    def keys(self, **query):
        response = self.get("keys", **query)
        assert response.status == 200, response.body
        return response.body.decode().split()

    def wait_until_loaded(self):
        while self.ask("status")["work"]:
            time.sleep(0.02)


@contextmanager
def served(*arguments, program=tools.ROOT / "bin/shar-browse", env=None, wait=True, cwd=None):
    """It must stop without a word of complaint."""
    command, pipe = [program, "--port=0", *arguments], subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=env or tools.environment(), cwd=cwd
    ) as process:
        try:
            server = Served(process.stdout.readline().strip(), process)
            assert server.address, process.stderr.read()
            if wait:
                server.wait_until_loaded()
            yield server
        finally:
            process.terminate()
        log = process.stderr.read()
    assert process.returncode == 0 and "Traceback" not in log and "ssh -L" in log, log


@contextmanager
def chromium():
    api, path = tools.peer("playwright.sync_api"), tools.program("chromium")
    api.expect.set_options(timeout=20_000)
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextmanager
def opened(browser, address, **settings):
    """A page in a new profile. It must throw no error, and ask nothing of any other server."""
    with browser.new_context(**{"viewport": {"width": 1366, "height": 768}, **settings}) as context:
        page, faults = context.new_page(), []
        own = (address.partition("#")[0], "blob:")
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        yield page
    assert not faults


def expect(locator):
    return tools.peer("playwright.sync_api").expect(locator)


def downloaded(page, act):
    with page.expect_download() as download:
        act()
    return Path(download.value.path()).read_text()


def mark_the_worst_item(page):
    """By keyboard alone: find it, play it, mark it, and download the list, which is returned."""
    expect(page.locator("tbody tr")).to_have_count(50)
    page.keyboard.press("s")
    page.keyboard.type("-wer(text, hyp)\n")
    expect(page.locator("tbody tr").first).to_contain_text(WORST)
    for key in ("Escape", "j"):
        page.keyboard.press(key)
    expect(page.locator("#rate")).to_have_text("WER 75.0%")
    page.keyboard.press("Space")
    expect(page.locator("#clock")).to_have_text("0:01.46 / 0:01.46")
    page.keyboard.press("m")
    expect(page.locator("#marks")).to_have_text("1 marked")
    return downloaded(page, lambda: page.keyboard.press("d"))
