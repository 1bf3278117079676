"""The transaction that publishes a folder, also where locks and deletions behave as on a cluster."""

import errno
import fcntl
import itertools
import json
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from faults import fail_at
from tools import snapshot

from kaldi_shar import KaldiSharError
from kaldi_shar.streams import locks, transaction
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.transaction import Transaction, create_staged
from kaldi_shar.streams.urls import remote

OLD = {"a": b"old", "gone/deep/b": b"old", "mine": b"mine"}
NEW = {"a": b"new", "sub/deep/c": b"new"}


def stage(change, files):
    for name, data in files.items():
        with create_staged(change.path, name) as output:
            output.write(data)


def publish(files, deletes=(), folder="d"):
    with Transaction(folder) as change:
        stage(change, files)
        change.publish(files, deletes)


def visible(folder="d"):
    return {name: data for name, data in snapshot(folder).items() if not name.startswith(".")}


@pytest.fixture(params=["missing", "local to a node"])
def weak_flock(request, monkeypatch):
    """Returns a function that makes the rest of the test run as if on another node."""

    def flock(descriptor, operation):
        if request.param == "missing":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    name = os.uname()
    return lambda: monkeypatch.setattr(os, "uname", lambda: os.uname_result((name[0], "other-node", *name[2:])))


@pytest.mark.parametrize("kill", [True, False], ids=["kill", "error"])
def test_a_fault_at_every_step_leaves_the_old_files_or_the_new(kill, monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # It is still a step that can fail, but takes no time.
    whole, seen = {**NEW, "mine": b"mine"}, []
    publish(OLD, folder="start")
    for step in itertools.count():
        shutil.copytree("start", "d")
        outcome = fail_at(step, kill, lambda: publish(NEW, ["gone/deep/b"]))
        listed = Path(transaction.entries("d")["a"]).read_bytes()
        transaction.settle("d")
        seen.append(visible())
        assert seen[-1] in ((OLD, whole) if outcome == "failed" else (whole,)) and listed == seen[-1]["a"], step
        publish(NEW, ["gone/deep/b"])
        assert snapshot("d") == whole and not os.path.exists("d/.kaldi-shar"), step
        assert outcome == "survived" or not os.path.exists("d/gone"), step
        shutil.rmtree("d")
        if outcome == "untouched":
            break
    assert OLD in seen and seen.count(whole) > 5


@pytest.mark.parametrize(
    ("names", "deletes", "message"),
    [
        (["../x"], [], "inside the folder"),
        ([], ["../victim"], "outside"),
        (["link/x"], [], "outside"),
        (["gone"], [], "both a file and a folder"),
        (["a/x"], [], "both a file and a folder"),
        (["x", "x/y"], [], "both a file and a folder"),
    ],
)
def test_a_change_that_could_not_be_completed_is_not_begun(names, deletes, message):
    publish(OLD)
    Path("victim").touch()
    os.mkdir("elsewhere")
    os.symlink("../elsewhere", "d/link")
    with pytest.raises(KaldiSharError, match=message):
        publish(dict.fromkeys(names, b""), ["mine", *deletes])
    assert snapshot("d") == OLD and os.path.exists("victim") and not os.listdir("elsewhere")


def test_a_staged_file_that_has_gone_stops_the_change():
    publish(OLD)
    with pytest.raises(KaldiSharError, match="the new a was removed"), Transaction("d") as change:
        change.publish(["a"], ["mine"])
    assert snapshot("d") == OLD


def test_a_file_that_another_wrote_meanwhile_is_not_replaced():
    with pytest.raises(KaldiSharError, match="another program wrote a"), Transaction("d") as change:
        stage(change, NEW)
        publish(OLD)
        change.publish(NEW)
    assert snapshot("d") == OLD


def test_named_work_can_be_resumed_and_is_done_by_one_process(monkeypatch):
    monkeypatch.setattr(locks, "GRACE", 0.1)
    with pytest.raises(ZeroDivisionError), Transaction("d", "job") as change:
        stage(change, NEW)
        with pytest.raises(KaldiSharError, match="this same work"):
            Transaction("d", "job")
        raise ZeroDivisionError
    with Transaction("d", "job", resume=True) as change:
        change.publish(NEW)
    assert snapshot("d") == NEW


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("work", [{"name": "job", "resume": True}, {"label": "tar-"}], ids=["named", "labelled"])
def test_a_run_that_follows_a_kill_at_once_waits_for_the_workers_to_end(work, monkeypatch):
    monkeypatch.setattr(locks, "GRACE", 120)

    def die_before_a_worker():
        Transaction("d", **work)
        if not os.fork():
            time.sleep(0.5)
            Path("worker-ended").touch()
        os._exit(1)

    assert fail_at(-1, True, die_before_a_worker) == "failed"
    with Transaction("d", **work) as change:
        assert os.path.exists("worker-ended")
        stage(change, NEW)
        change.publish(NEW)
    assert snapshot("d") == NEW and not os.path.exists("d/.kaldi-shar")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_keep_the_work_alive():
    wait, wake = os.pipe()
    with Transaction("d"):
        if not (child := os.fork()):
            os._exit(len(os.read(wait, 1)))
    left = os.path.exists("d")
    os.write(wake, b"x")
    os.waitpid(child, 0)
    assert not left


def test_the_plan_of_version_1_is_read_and_completed():
    work = Path("d/.kaldi-shar-0badcafe")
    work.mkdir(parents=True)
    for name, data in {"0.tar": b"new", "1.tar": b"old", "1.tar.idx": b"old", "2.tar": b"old"}.items():
        Path("d", name).write_bytes(data)
    for name, data in {"lock": b"", "1.tar.new": b"new", "plan": b"+0.tar\0+1.tar\0-2.tar"}.items():
        (work / name).write_bytes(data)
    new = {"0.tar": b"new", "1.tar": b"new"}
    assert {name: Path(path).read_bytes() for name, path in transaction.entries("d").items()} == new
    Transaction("d").close()
    assert snapshot("d") == new and not work.exists()


def test_a_journal_cannot_follow_a_link_out_of_the_folder():
    os.makedirs("d/.kaldi-shar")
    os.symlink("..", "d/up")
    Path("victim").touch()
    Path("d/.kaldi-shar/journal").write_text(
        json.dumps({"version": 1, "moves": {}, "deletes": ["up/victim"], "spent": []})
    )
    with pytest.raises(KaldiSharError, match="journal is damaged"):
        Transaction("d")
    assert os.path.exists("victim")


def test_running_work_survives_a_writer_on_another_node(weak_flock):
    with Transaction("d") as change:
        stage(change, {"first": b"1"})
        weak_flock()
        publish({"second": b"2"})
        change.publish(["first"])
    assert visible() == {"first": b"1", "second": b"2"}


@pytest.mark.parametrize("weak_flock", ["missing"], indirect=True)
def test_without_flock_the_process_id_tells_running_work_from_dead(weak_flock):
    assert fail_at(-1, True, lambda: (Transaction("d"), os._exit(1))) == "failed"
    with Transaction("d") as change:
        publish({"second": b"2"})
        assert os.listdir("d/.kaldi-shar/work") == [os.path.basename(change.path)]
    assert os.listdir("d") == ["second"]


def test_work_from_another_node_goes_after_a_week_without_a_write(weak_flock):
    abandoned = Transaction("d")
    weak_flock()
    os.utime(f"{abandoned.path}/owner", (0, time.time() - 8 * 24 * 3600))
    publish(NEW)
    assert snapshot("d") == NEW
    abandoned.close()


def test_work_that_another_node_took_over_is_not_published(weak_flock):
    with Transaction("d", "job") as first:
        weak_flock()
        with Transaction("d", "job") as second:
            stage(second, NEW)
            with pytest.raises(KaldiSharError, match="took over"):
                first.publish(NEW)
            first.close()
            second.publish(NEW)
    assert snapshot("d") == NEW


def test_the_lock_waits_for_a_holder_on_another_node_and_outlives_a_dead_one(weak_flock, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.01)
    monkeypatch.setattr(locks, "PATIENCE", 1.0)
    second = threading.Thread(target=publish, args=(NEW,))
    with transaction.locked("d"):
        signature = Path("d/.kaldi-shar/holder").read_text()
        weak_flock()
        second.start()
        second.join(1.3)
        assert second.is_alive() and not visible()
    second.join()
    assert snapshot("d") == NEW
    monkeypatch.setattr(locks, "PATIENCE", 0.1)
    os.mkdir("d/.kaldi-shar")
    Path("d/.kaldi-shar/holder").write_text(signature)
    publish({"x": b""})
    assert snapshot("d") == {**NEW, "x": b""}


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_no_open_file_is_deleted_from_a_folder_that_must_go(monkeypatch):
    """NFS keeps such a file under another name until it is closed, so its folder cannot be removed."""
    real_rmdir = os.rmdir

    def rmdir(path, **options):
        links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
        if any(link.startswith(os.path.realpath(path) + "/") for link in links):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        real_rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir)
    publish({"a": b""})
    assert os.listdir("d") == ["a"]


def test_an_object_store_is_refused_until_an_upload_is_whole(s3, monkeypatch):
    publish(OLD, folder=s3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(transaction.remote, "upload", lambda *_: 1 / 0)
        publish(NEW, ["gone/deep/b"], s3)
    with pytest.raises(KaldiSharError, match="being rewritten"):
        transaction.settle(s3)
    publish(NEW, ["gone/deep/b"], s3)
    assert {"a", "mine"} == transaction.entries(s3).keys() and not remote.list_folder(f"{s3}/gone/deep")
    assert open_file(f"{s3}/sub/deep/c").read(0, 3) == open_file(f"{s3}/a").read(0, 3) == b"new"
