"""A cut is checked once, where it comes in. So no value in any place of it may cause any error but one of ours."""

import copy
import gzip
import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tools import call

import kaldi_shar as ks

CUTS = Path("set/cuts.000000.jsonl.gz")
ABSENT = object()


def places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, part in parts:
        yield (*path, name)
        yield from places(part, (*path, name))


def with_value(cut, path, value):
    cut = holder = copy.deepcopy(cut)
    for name in path[:-1]:
        holder = holder[name]
    if value is ABSENT:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return cut


@pytest.mark.parametrize("wrong", [ABSENT, None, "x", -1, 0, 1e300, [], [None], {}], ids=range(9))
def test_a_wrong_value_anywhere_is_read_or_refused(wrong):
    words = {"word": [["hi", 0.0, 0.5]]}
    with ks.SampleWriter("shar,frame-shift=0.01:set/") as writer:
        writer["a"] = {
            "recording": ks.Wave(np.full((1, 16000), 99, np.float32), 16000),
            "features": np.ones((98, 2), np.float32),
            "ali": np.ones(98, np.int32),
            "supervisions": [{"start": 0, "duration": 0.9, "text": "hi", "speaker": "ann", "alignment": words}],
        }
    cut = json.loads(gzip.decompress(CUTS.read_bytes()))
    refused = 0
    for path in places(cut):
        CUTS.write_bytes(gzip.compress(json.dumps(with_value(cut, path, wrong)).encode()))
        with warnings.catch_warnings(), suppress(ks.KaldiSharError):
            warnings.simplefilter("ignore")
            for one in ks.SharReader(in_dir="set"):
                one.load_audio(), one.load_features(), one.to_dict()
            list(ks.SampleReader("shar:set/"))
        # `call` lets any error that is not ours through.
        for target in ("shar,speed=1.1:set/ shar:copy/", "shar:set/ kaldi:data"):
            refused += bool(call("shar-copy", "--num-jobs=1", "--overwrite", *target.split(), check=False).returncode)
    assert refused
