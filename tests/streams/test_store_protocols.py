"""What web servers and object stores expect of a client: exact URLs, pauses, proxies, encodings and equal parts."""

import email.utils
import gzip
import json
import os
import random
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import tools
from servers import WebServer, s3_environment

import kaldi_shar as ks
from kaldi_shar.errors import DataError, StreamError, without_secrets
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.output import create
from kaldi_shar.streams.urls import download, remote, stores

DATA = random.Random(0).randbytes(50_000)
QUERY = "?response-content-type=application%2Fx-tar&Signature=top%2bsecret%3D~"


def content(url, sequential=False):
    file = open_file(url, sequential)
    return file.read(0, file.size)


def test_a_signed_url_is_sent_as_it_is_also_after_a_redirect(web):
    Path("l=en").mkdir()
    with ks.SampleWriter("tar:one.tar") as writer:
        writer.write({"__key__": "a", "txt": "hello"})
    os.rename("one.tar", "l=en/a:b.tar")
    signed = f"/l%3Den/a%3Ab.tar{QUERY}"
    web.redirects["/go.tar"] = signed
    for path in (signed, "/go.tar"):
        assert [sample["txt"] for sample in ks.SampleReader(f"tar:{web.url}{path}")] == ["hello"]
    assert {path for path, _ in web.requests} == {signed, "/go.tar"}


def test_what_a_url_cannot_hold_is_escaped(web):
    for name in ("a b", "é", "100%"):
        Path(name).write_bytes(DATA)
        assert content(f"{web.url}/{name}") == DATA
    web.redirects["/go"] = "/a b"
    assert content(f"{web.url}/go") == DATA


def test_secrets_stay_out_of_errors(web):
    url = web.url.replace("//", "//ann:top-secret@") + f"/gone.ark{QUERY}"
    with pytest.raises(FileNotFoundError, match=r"gone\.ark\?.*Signature=\*\*\*: there is no such") as caught:
        open_file(url)
    assert "secret" not in str(caught.value) + repr(caught.value)
    Path("gone.ark").write_bytes(b"a [ 1 ]\nb [ damaged ]\n")
    stderr = tools.call("copy-feats", "--print-args=false", f"ark,p:{url}", "ark:out.ark").stderr
    assert "WARNING" in stderr and "gone.ark" in stderr and "secret" not in stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("read https://u:p@ss@host/a@b: no", "read https://***@host/a@b: no"),
        ("'curl http://h/a?sig=x&t=1 |' failed", "'curl http://h/a?sig=***&t=*** |' failed"),
        ("http://h/a?sig=x, key a=b", "http://h/a?sig=***, key a=b"),
        ("abfs://container@account/l=en/s-0?.tar", "abfs://container@account/l=en/s-0?.tar"),
        ("http://h/l=en/a.tar", "http://h/l=en/a.tar"),
    ],
)
def test_only_secrets_are_masked(text, shown):
    assert without_secrets(text) == shown


def test_retry_after_is_honoured(web, monkeypatch):
    Path("blob").write_bytes(DATA)
    pauses = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=pauses.append))
    for web.retry_after in ("8", email.utils.formatdate(time.time() + 300, usegmt=True), "soon"):
        web.statuses = [429]
        assert content(f"{web.url}/blob") == DATA
    assert pauses[0] == 8 and 200 < pauses[1] <= 300 and pauses[2] == 0
    web.statuses, web.retry_after = [503], "86400"
    with pytest.raises(StreamError, match=r"503.*86400 s"):
        open_file(f"{web.url}/blob")


def test_http_proxy_and_no_proxy(web, monkeypatch):
    Path("proxy").mkdir()
    Path("proxy/blob").write_bytes(b"by proxy")
    Path("blob").write_bytes(b"direct")
    with WebServer("proxy") as proxy:
        monkeypatch.setattr(stores, "_systems", {})
        monkeypatch.setenv("http_proxy", proxy.url)
        assert content(f"{web.url}/blob") == b"direct"
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert content(f"{web.url}/blob") == b"by proxy"


@pytest.mark.parametrize("data", [DATA, b"short"], ids=["long", "short"])
@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_content_encoding_is_undone(web, data, ranges, lengths):
    web.encoding, web.ranges, web.lengths = "gzip", ranges, lengths
    zipped = gzip.compress(data)
    Path("d").mkdir()
    Path("d/blob").write_bytes(zipped)
    Path("d/blob.gz").write_bytes(zipped)
    assert content(f"{web.url}/d/blob", True) == data and open_file(f"{web.url}/d/blob").read(3, 2) == data[3:5]
    assert content(f"{web.url}/d/blob.gz") == zipped
    assert remote.list_folder(f"{web.url}/d") == {"blob": len(data), "blob.gz": len(zipped)}


def test_an_encoding_that_cannot_be_undone_is_an_error(web):
    Path("blob").write_bytes(gzip.compress(DATA)[:-100])
    web.encoding = "gzip"
    with pytest.raises(DataError, match="blob is sent as gzip, but does not unzip"):
        open_file(f"{web.url}/blob")
    web.encoding = "br"
    with pytest.raises(StreamError, match="Content-Encoding: br"):
        open_file(f"{web.url}/blob")


def test_links_as_pages_write_them(web):
    Path("d").mkdir()
    for name in ("bare", "it's", "a&b", "old"):
        Path("d", name).touch()
    page = """<A HREF=bare>1</A> <a href = "it's">2</a> <a href='a&amp;b'>3</a> <!-- <a href="old"> --> <a href=?C=N>"""
    Path("d/index.html").write_text(page)
    assert remote.list_folder(f"{web.url}/d") == {"bare": 0, "it's": 0, "a&b": 0}


@contextmanager
def mock_store(answer):
    """A server on loopback. `answer(request, body)` gives the status and the body of each reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_GET

        def log_message(self, *message):
            pass

    Handler.protocol_version = "HTTP/1.1"
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.socket.close()


def test_upload_parts_have_one_size(monkeypatch):
    tools.peer("s3fs")
    sizes = []

    def answer(request, body):
        if request.command == "PUT":
            sizes.append(len(body))
            return 200, b""
        return 200, b"<Result><UploadId>1</UploadId></Result>"

    monkeypatch.setattr(stores, "_systems", {})
    monkeypatch.setattr(remote, "_PART", 5 << 20)
    with mock_store(answer) as endpoint:
        for name, value in s3_environment(endpoint).items():
            monkeypatch.setenv(name, value)
        with create("s3://bucket/blob") as output:
            for size in (3_000_000, 4_000_000, 5_000_000):
                output.write(bytes(size))
    assert sizes == [5 << 20, 5 << 20, 12_000_000 - (10 << 20)]


def test_a_gs_object_is_read_from_one_generation():
    """In a process of its own, since gcsfs takes its endpoint from the environment."""
    tools.peer("gcsfs")
    live = {"generation": 1}

    def answer(request, body):
        url, generation = urlsplit(request.path), str(live["generation"])
        query = parse_qs(url.query)
        if query.get("generation", [generation]) != [generation]:
            return 404, b"{}"
        if "alt" in query:
            start, last = map(int, re.findall(r"\d+", request.headers["Range"]))
            return 206, generation.encode() * (last + 1 - start)
        info = {"kind": "storage#object", "bucket": "b", "name": "blob", "size": "900000", "generation": generation}
        return 200, json.dumps(info if url.path.endswith("blob") else {"kind": "storage#objects"}).encode()

    def answer_and_replace(request, body):
        if request.headers.get("Range", "").startswith("bytes=500000"):
            live["generation"] = 2
        return answer(request, body)

    code = """if True:
        import fsspec
        from kaldi_shar.streams.files import open_file
        fsspec.config.conf["gs"] = fsspec.config.conf["gcs"] = {"token": "anon"}
        file = open_file("gs://b/blob")
        print(file.read(100000, 3).decode(), flush=True)
        print(file.read(500000, 3).decode())
    """
    offline = {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "GCSFS_NO_TELEMETRY": "1", "NO_GCE_CHECK": "true"}
    with mock_store(answer_and_replace) as endpoint:
        environment = {**offline, "STORAGE_EMULATOR_HOST": endpoint, "no_proxy": "127.0.0.1"}
        result = tools.python(code, env=environment, check=False)
    assert result.stdout == b"111\n" and "gs://b/blob was replaced" in result.stderr
