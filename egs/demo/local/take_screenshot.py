"""Takes the README's picture of shar-browse: python egs/demo/local/take_screenshot.py [PICTURE]

It needs espeak-ng, Chromium and playwright. The corpus is synthetic speech, and its hypotheses are the transcripts with
random errors.
"""

import io
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from playwright.sync_api import expect, sync_playwright

import kaldi_shar

ROOT = Path(__file__).resolve().parents[3]
VOICES = {"ada": "f2", "bob": "m3", "cleo": "f4", "dev": "m1", "eli": "m7", "fay": "f3"}
WHO = [
    "The night ferry",
    "Our neighbour",
    "A tired courier",
    "The café's owner",
    "Nobody at the station",
    "Her brother",
]
WHAT = ["left before the storm", "counted the crates twice", "asked for the long way round", "kept the window open"]
WHEN = [
    "on Sunday",
    "while the bridge was shut",
    "and nobody knew why",
    "as the bells began",
    "until the lights went out",
]
MISHEARD = ["the", "and", "light", "fairy", "grates", "wide", "belts", "sundae", "shot"]
RATE = 16000


def spoken(text, voice, rng):
    command = ["espeak-ng", "--stdout", "-v", f"en+{voice}", "-s", str(rng.randint(135, 190)), text]
    samples, rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    if rng.random() < 0.1:  # As over a telephone.
        samples, rate = soxr.resample(samples, rate, 8000), 8000
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 1e-4, len(samples))
    samples = soxr.resample(samples + noise, rate, RATE) * 10 ** (rng.gauss(-4, 4) / 20)
    return kaldi_shar.Wave(np.round(samples.clip(-1, 0.99997) * 32768), RATE)


def misheard(text, rng):
    share = rng.betavariate(1, 10)
    words = text.lower().replace(",", "").rstrip(".").split()
    return " ".join(
        rng.choice(MISHEARD) if rng.random() < share else word for word in words if rng.random() > share / 3
    )


def ours(*arguments):
    return [sys.executable, "-m", "kaldi_shar", *arguments]


def make_corpus(folder, count):
    rng = random.Random(1)
    with kaldi_shar.SampleWriter(f"shar:{folder}/corpus") as writer:
        for number in range(count):
            speaker = rng.choices(list(VOICES), [9, 7, 5, 4, 2, 1])[0]
            text = f"{rng.choice(WHO)} {rng.choice(WHAT)} {', '.join(rng.sample(WHEN, rng.choice([1, 1, 2, 3])))}."
            audio = spoken(text, VOICES[speaker], rng)
            writer[f"{speaker}-{number:04}"] = {
                "recording": audio,
                "text": text,
                "speaker": speaker,
                "hyp": misheard(text, rng),
            }
    for command in (["shar-measure"], ["compute-fbank-feats", "--num-mel-bins=80"]):
        subprocess.run(ours(*command, "shar:corpus/", "shar:corpus/"), cwd=folder, check=True)


def take(address, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 820})
        page.goto(address)
        expect(page.locator("#work")).to_be_hidden()
        page.get_by_role("button", name="wer(text, hyp)").click()
        expect(page.locator("th[aria-sort]")).to_be_visible()
        page.keyboard.type("jmj", delay=300)
        expect(page.locator(".matrix[aria-busy=false]")).to_be_visible()
        page.locator(".spectrogram[aria-busy=false]").click(position={"x": 380, "y": 20})
        page.screenshot(path=picture)


def main(picture=ROOT / "docs/browse.png", count=400):
    with tempfile.TemporaryDirectory() as folder:
        make_corpus(folder, int(count))
        with subprocess.Popen(ours("shar-browse", "--port=0", "corpus/"), cwd=folder, stdout=subprocess.PIPE) as server:
            try:
                take(server.stdout.readline().decode().strip(), picture)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
