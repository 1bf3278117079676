"""Bytes behind URLs: a web server that misbehaves on request, and a real S3 server."""

import multiprocessing
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tools
from servers import s3_environment

from kaldi_shar.errors import AccessError, MissingFileError, StreamError, UsageError
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.output import create
from kaldi_shar.streams.urls import download, remote, stores

DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def url(web, monkeypatch):
    monkeypatch.setattr(download, "_FIRST_PAUSE", 0)
    Path("blob").write_bytes(DATA)
    return f"{web.url}/blob"


def in_order(file, stop=None):
    return b"".join(file.read(offset, 50_000) for offset in range(0, stop or file.size, 50_000))


def check_scattered(file, seed=0):
    rng = random.Random(seed)
    for _ in range(20):
        offset, size = rng.randrange(len(DATA) + 10), rng.choice([1, 700, 90_000])
        target = bytearray(size)
        assert target[: file.read_into(offset, memoryview(target))] == DATA[offset : offset + size]


def test_reading_in_order_settles_on_one_connection(web, url):
    assert in_order(open_file(url, True)) == DATA
    assert len(web.requests) == 4 and web.requests[-1][1] < 200_000 and web.sent == len(DATA)


def test_jumps_start_no_stream(web, url):
    file = open_file(url, True)
    for offset in (2_000_000, 500_000, 2_500_000, 100_000):
        assert file.read(offset, 10) + file.read(offset + 10, 20_000) == DATA[offset : offset + 20_010]
    assert web.sent < 150_000


def test_a_look_up_fetches_little_more_than_it_needs(web, url):
    assert open_file(url).read(2_000_000, 1000) == DATA[2_000_000:2_001_000]
    assert web.sent < 10_000


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_any_order_from_any_server_and_many_threads(web, url, monkeypatch, sequential, ranges, lengths):
    monkeypatch.setattr(download, "_KEPT_STREAMING", 100_000)
    web.ranges, web.lengths = ranges, lengths
    file = open_file(url, sequential)
    assert file.size == len(DATA)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_scattered, [file] * 3, range(3)))
    assert ranges or len(web.requests) <= 2


@pytest.mark.parametrize("ranges", [True, False])
def test_the_start_arrives_while_the_server_holds_the_rest(web, url, ranges):
    web.ranges, web.hold_at = ranges, 1_000_000
    file = open_file(url, True)
    assert in_order(file, 500_000) == DATA[:500_000] and web.sent <= 1_000_000
    web.go_on.set()
    assert in_order(file) == DATA and web.sent == len(DATA)


@pytest.mark.parametrize("sequential", [False, True])
def test_a_dropped_connection_goes_on_from_its_offset(web, url, sequential):
    web.drop_after = 70_000
    assert open_file(url, sequential).read(0, len(DATA)) == DATA
    assert [start for _, start in web.requests] == [0, *range(4096, len(DATA), 70_000)]


def test_the_s3_client_goes_on_after_a_drop_too(web, url, monkeypatch):
    tools.peer("s3fs")
    Path("bucket").mkdir()
    Path("blob").rename("bucket/blob")
    monkeypatch.setattr(stores, "_systems", {})
    for name, value in s3_environment(web.url).items():
        monkeypatch.setenv(name, value)
    web.drop_after = 1_200_000
    assert in_order(open_file("s3://bucket/blob", True)) == DATA
    starts = [start for _, start in web.requests]
    assert len(starts) > 4 and starts == sorted(starts) and starts[-1] >= len(DATA) - web.drop_after


def test_a_drop_without_ranges_skips_what_was_read(web, url):
    web.ranges, web.drop_after = False, 1_000_000
    file = open_file(url, True)
    web.drop_after = None
    assert in_order(file) == DATA and len(web.requests) == 2


def test_retries_are_bounded(web, url):
    web.statuses = [503, 429]
    file = open_file(url, True)
    web.drop_after, web.requests = 0, []
    with pytest.raises(StreamError, match=r"blob at byte 4096, in 6 attempts"):
        in_order(file)
    assert len(web.requests) == 6
    web.drop_after = None
    assert in_order(file) == DATA


@pytest.mark.parametrize(("status", "kind"), [(404, MissingFileError), (403, AccessError), (400, StreamError)])
def test_a_refusal_is_not_retried(web, url, status, kind):
    web.statuses = [status] * 9
    with pytest.raises(kind, match=url):
        open_file(url)
    assert len(web.requests) == 1


def test_two_versions_are_never_mixed(url):
    file = open_file(url)
    Path("blob").write_bytes(DATA[::-1])
    os.utime("blob", (1, 1))
    with pytest.raises(StreamError, match="was replaced"):
        file.read(100_000, 10)


@pytest.mark.parametrize("store", ["web", "s3"])
def test_a_fork_in_the_middle_of_a_stream(url, request, store):
    if store == "s3":
        url = request.getfixturevalue("s3") + "/blob"
        remote.upload("blob", url)
    file = open_file(url, True)
    assert in_order(file, 500_000) == DATA[:500_000]
    child = multiprocessing.get_context("fork").Process(target=check_scattered, args=(file,))
    child.start()
    child.join(60)
    assert child.exitcode == 0 and in_order(file) == DATA
    check_scattered(pickle.loads(pickle.dumps(file)))


def test_web_listings(web):
    Path("set/inner").mkdir(parents=True)
    Path("set/a b&c.tar").write_bytes(b"123")
    Path("set/empty").touch()
    assert remote.list_folder(f"{web.url}/set") == {"a b&c.tar": 3, "empty": 0}
    assert remote.list_folder(f"{web.url}/other/") is None
    web.listings = False
    with pytest.raises(MissingFileError, match=r"no listing.*index\.html"):
        remote.list_folder(f"{web.url}/set")
    Path("set/index.html").write_text('<a href="empty">e</a> <a href="../up">u</a>')
    assert remote.list_folder(f"{web.url}/set") == {"empty": 0}
    with pytest.raises(UsageError, match="only read"):
        create(f"{web.url}/new")


@pytest.mark.parametrize("size", [0, 10, 12_000_000])
def test_s3_shows_nothing_before_publish(s3, monkeypatch, size):
    monkeypatch.setattr(remote, "_PART", 5 << 20)
    data, name = (DATA * 4)[:size], "a [1]*.bin"
    output = create(f"{s3}/{name}")
    output.write(data)
    output.finish()
    assert not remote.list_folder(s3)
    output.publish()
    assert remote.list_folder(s3) == {name: size}

    with pytest.raises(ZeroDivisionError), create(f"{s3}/{name}") as output:
        output.write(DATA * 2)
        raise ZeroDivisionError
    assert in_order(open_file(f"{s3}/{name}", True)) == data
    assert not stores.locate(s3)[0].list_multipart_uploads("data")

    remote.remove(f"{s3}/{name}")
    remote.remove(f"{s3}/{name}")
    with pytest.raises(MissingFileError, match="no such object"):
        open_file(f"{s3}/{name}")


def test_s3_has_no_folder_and_no_bucket(s3):
    assert remote.list_folder(f"{s3}/nothing") is None
    Path("file").write_bytes(b"1")
    remote.upload("file", f"{s3}/file")
    assert remote.list_folder(f"{s3}/file") is None
    with pytest.raises(MissingFileError, match="bucket"):
        open_file("s3://no-bucket/file")


def test_more_open_streams_than_a_connection_pool_holds(s3, url):
    remote.upload("blob", f"{s3}/blob")
    files = [open_file(f"{s3}/blob", True) for _ in range(12)]
    assert {in_order(file, 300_000) for file in files} == {DATA[:300_000]}


@pytest.mark.parametrize("sequential", [False, True])
def test_a_driver_that_only_has_ranges(monkeypatch, sequential):
    """The path that gs:// takes, here on fsspec's in-memory store."""
    system = tools.peer("fsspec").filesystem("memory")
    monkeypatch.setitem(stores._systems, (os.getpid(), "gs"), system)
    system.pipe("bucket/blob", DATA)
    file = open_file("gs://bucket/blob", sequential)
    assert in_order(file) == DATA and remote.list_folder("gs://bucket") == {"blob": len(DATA)}
    check_scattered(file)


def test_a_missing_extra_gives_the_install_command(url):
    code = "import sys; sys.modules['fsspec'] = None; import kaldi_shar as k; list(k.SequentialMatrixReader('ark:%s'))"
    assert "pip install '.[remote]'" in tools.python(code % url, check=False).stderr
