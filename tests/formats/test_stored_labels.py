"""Labels and small values survive a copy to another format. A stored field named text wins over the supervision."""

import gzip
import json

import numpy as np
import pytest
from corpora import wav, write_files
from tools import call, peer

import kaldi_shar as ks


def write_set(supervisions):
    with ks.SampleWriter("shar:in/") as writer:
        writer.write({"__key__": "a", "recording": ks.Wave(np.ones((1, 8000)), 8000), "supervisions": supervisions})
    with gzip.open("in/text.000000.jsonl.gz", "wt") as file:
        print(json.dumps({"cut_id": "a", "text": "corrected"}), file=file)


@pytest.mark.parametrize("container", ["nemo", "audio", "parquet", "tar", "kaldi"])
def test_the_stored_text_is_the_one_copied(container):
    if container == "parquet":
        peer("pyarrow")
    write_set([{"start": 0, "duration": 1, "text": "first"}])
    call("shar-copy", "--num-jobs=1", "shar:in", f"{container}:out/")
    for name in "shar:in", f"{container}:out/":
        assert call("shar-list", "--fields=text", name).stdout == b"a\tcorrected\n"


@pytest.mark.parametrize("container", ["nemo", "audio"])
def test_beside_several_supervisions_it_gets_a_column(container):
    write_set([{"start": 0, "duration": 0.5, "text": "one"}, {"start": 0.5, "duration": 0.5, "text": "two"}])
    call("shar-copy", "--num-jobs=1", "shar:in", f"{container}:out/")
    listed = call("shar-list", "--fields=text,text_column", f"{container}:out/").stdout
    assert listed == b"a\tone two\tcorrected\n"


def test_a_folder_of_audio_keeps_times_and_alignments():
    timed = {"start": 0.25, "duration": 0.5, "alignment": {"word": [["one", 0.25, 0.5]]}}
    write_set([timed])
    call("shar-copy", "--num-jobs=1", "shar:in", "audio:out/")
    (found,) = ks.SampleReader("audio:out/", ["supervisions"])["a"]["supervisions"]
    assert timed.items() <= found.items()


def test_a_value_in_the_cut_becomes_a_tar_member_when_it_is_asked_for(tmp_path):
    wav(tmp_path / "a.wav", 0, 800)
    write_files(tmp_path / "data", wav_scp="a a.wav\n", utt2age="a 7\n")
    call("shar-copy", "--num-jobs=1", "--fields=recording,age", "kaldi:data", "tar:out/")
    assert call("shar-list", "--fields=age", "tar:out/").stdout == b"a\t7\n"
