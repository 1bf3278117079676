"""Without the calls that only Linux has, as on macOS, commands give the same bytes. Workers are spawned there."""

import shutil
import sys
from pathlib import Path

import numpy as np
from sets import write
from tools import ROOT, ours, run, snapshot

ELSEWHERE = """
import fcntl, os, sys
import multiprocessing.popen_spawn_posix, concurrent.futures.process, subprocess, numpy, orjson, soundfile

sys.platform = "darwin"
del os.sched_getaffinity, fcntl.F_SETPIPE_SZ
if __name__ == "__main__":
    from kaldi_shar.cli.main import main

    main()
"""


def test_the_fallbacks_give_the_same_bytes():
    shutil.copytree(ROOT / "egs/demo/data", "data")
    write("Matrix", "ark:big.ark", {f"u{at}": np.full((900, 99), at, np.float32) for at in range(40)})
    Path("elsewhere.py").write_text(ELSEWHERE)
    for line in (
        ["shar-pack", "--shard-size=1", "--num-jobs=2", "data", "{}/packed"],
        ["copy-feats", "ark:cat big.ark |", "shar:{}/plain/"],
        ["copy-feats", "ark:big.ark", "shar,codec=lilcom:{}/lossy/"],
    ):
        ours(*(word.format("linux") for word in line))
        run([sys.executable, "elsewhere.py", *(word.format("other") for word in line)])
    assert snapshot("other") == snapshot("linux") and len(snapshot("linux")) > 12
