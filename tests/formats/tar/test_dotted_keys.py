"""With no split=, a key is read whole where the members show which dot ends it, and refused where they do not."""

import pytest
from tars import keys, make_tar, read, write
from tools import call, error_of, shell

import kaldi_shar as ks


def names(stems, endings):
    return [f"{stem}.{ending}" for stem in stems.split() for ending in endings.split()]


def save(members, path="a.tar"):
    make_tar(path, dict.fromkeys(members, b"{}"))


READABLE = {
    "speed copies": ("sp0.9-a sp1.1-a", "wav txt"),
    "one speed": ("sp0.9-a sp0.9-b", "wav txt"),
    "one sample": ("sp0.9-a", "wav txt"),
    "audio alone": ("sp0.9-a sp0.9-b", "flac"),
    "features alone": ("sp0.9-a sp0.9-b", "npy"),
    "plain keys first": ("a b sp0.9-a sp0.9-b", "wav json"),
    "names of people": ("john.smith mary.jones", "wav"),
    "one name among plain keys": ("a b mr.smith c", "wav"),
    "numbered pieces": ("talk.001 talk.002", "wav txt"),
    "several dots": ("a.b.c1 a.b.c2", "mp3 json"),
    "dots in keys and fields": ("sp0.9-a sp0.9-b", "wav txt features.npy json.gz"),
    "a field beside a plain member": ("u1 u2", "seg.png jpg"),
    "a column": ("u1 u2", "features.npy"),
    "a column of one": ("u1", "features.npy"),
    "microphones": ("u1 u2", "mic1.wav mic2.wav"),
    "numbered pictures": ("u1 u2", "0.jpg 1.jpg"),
    "a dot in a folder": ("v1.0/u1 v1.0/u2", "wav"),
}


@pytest.mark.parametrize("case", READABLE)
@pytest.mark.parametrize("form", ["a.tar", "a.tar.gz", "cat a.tar |"])
def test_keys_come_whole(case, form):
    stems, endings = READABLE[case]
    save(names(stems, endings), "a.tar.gz" if "gz" in form else "a.tar")
    found = {sample.pop("__key__"): list(sample) for sample in read(f"tar:{form}", decode=False)}
    assert found == dict.fromkeys(stems.split(), endings.split())
    assert list(ks.SampleReader(f"tar:{form}", decode=False)[stems.split()[-1]])[1:] == endings.split()


def test_members_that_lie_apart_and_dots_that_start_in_a_later_shard():
    save(names("a b", "wav txt"), "d/0.tar")
    many = " ".join(f"sp0.9-u{number}" for number in range(300))
    save(names(many, "wav") + names(many, "txt"), "d/1.tar")
    expected = ["a", "b", *many.split()]
    assert call("shar-list", "tar:d").stdout.decode().split() == expected
    assert call("shar-list", "tar,job=2/2:d").stdout.decode().split() == expected[151:]
    call("tar-prepare", "d")
    assert ks.SampleReader("tar:dataset.json").keys() == expected


@pytest.mark.parametrize(
    "members",
    [
        names("a.1 a.2 b.1 b.2", "wav"),
        names("a.src a.tgt b.src b.tgt", "wav txt"),
        names("spk1.utt1 spk1.utt2 spk2.utt1 spk2.utt2", "wav json"),
        names("u1.clean u1.noisy", "wav json"),
        names("a a.1", "wav txt"),
        names("sp0.9-a sp0.9-b", "features.npy"),
        names("john.smith mary.jones", "npy"),
    ],
)
def test_names_that_could_be_read_both_ways_are_refused(members):
    save(members)
    for source in "tar:a.tar", "tar,p:a.tar", "tar:cat a.tar |":
        found = error_of("shar-copy", source, "tar:out/", runner=call)
        assert "split=last" in found and "split=first" in found
    assert ks.SampleReader("tar,split=first:a.tar").keys() == sorted({name.partition(".")[0] for name in members})


def test_our_own_tars_need_no_option():
    write("tar,split=last:last.tar", [{"__key__": key, "txt": ""} for key in ("sp0.9-a", "sp0.9-b%")])
    assert keys("tar:last.tar") == ["sp0.9-a", "sp0.9-b%"] and "sp0" not in ks.SampleReader("tar:last.tar")
    write("tar:first.tar", [{"__key__": key, "1.wav": b"", "1.txt": ""} for key in ("a", "b.c")])
    assert ks.SampleReader("tar:first.tar").keys() == ["a", "b.c"]


def test_a_symlink_is_not_left_out_in_silence():
    shell("echo hi > a.txt; ln -s /nowhere a.wav; tar cf a.tar a.txt a.wav")
    assert "--dereference" in error_of("shar-list", "a.tar", runner=call)
