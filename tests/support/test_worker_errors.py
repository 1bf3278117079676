"""What a task raises in a worker process is what the caller catches."""

import os
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from kaldi_shar.errors import KaldiSharWarning, MissingFileError, StreamError
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers, batched_map, ordered_map


class TwoArguments(Exception):
    def __init__(self, key, reason):
        super().__init__(f"{key}: {reason}")
        self.key = key


class Reworded(Exception):
    def __init__(self, key):
        super().__init__(f"bad key {key}")


class Locked(OSError):
    def __init__(self):
        super().__init__(5, "it is locked", "a.wav")
        self.lock = threading.Lock()


def local_error():
    class Local(KeyError):
        pass

    return Local("a")


ERRORS = {
    "plain": lambda: ZeroDivisionError("by zero"),
    "ours": lambda: MissingFileError("no file"),
    "two arguments": lambda: TwoArguments("a", "too short"),
    "reworded": lambda: Reworded("a"),
    "locked": Locked,
    "local": local_error,
}


def users_function(name):
    raise ERRORS[name]()


def warn_and_fail(name):
    log.warn("before the error")
    users_function(name)


def caught_from(function, argument):
    with pytest.raises(Exception) as caught:
        list(ordered_map(function, [argument, argument], Workers(2)))
    return caught.value


@pytest.mark.parametrize("name", sorted(ERRORS.keys() - {"local"}))
def test_type_message_and_traceback_come_back(name):
    error, expected = caught_from(users_function, name), ERRORS[name]()
    assert type(error) is type(expected) and str(error) == str(expected) and vars(error).keys() == vars(expected).keys()
    assert "in users_function" in str(error.__cause__)


def test_a_class_that_does_not_pickle_comes_back_as_its_base():
    error = caught_from(users_function, "local")
    assert type(error) is KeyError and "Local: 'a'" in str(error)


def test_warnings_before_the_error_are_kept():
    with pytest.warns(KaldiSharWarning, match="before the error"):
        assert caught_from(warn_and_fail, "two arguments").key == "a"


def slow_then_failing(number):
    time.sleep(0.001)
    return number if number < 8 else users_function("two arguments")


def test_batches_give_the_results_before_the_error(monkeypatch):
    monkeypatch.setenv("KALDI_SHAR_THREADS", "2")
    results = []
    with pytest.raises(TwoArguments) as caught:
        results.extend(batched_map(slow_then_failing, range(12), lambda _: 1 << 20, threads=False))
    assert results == list(range(8)) and "in users_function" in str(caught.value.__cause__)


def test_a_dead_worker_is_one_error():
    error = caught_from(os._exit, 1)
    assert isinstance(error, StreamError) and "worker process died" in str(error)


def start_and_hang(path):
    Path(path).touch()
    threading.Event().wait(60)
    Path("finished").touch()


def test_a_caller_that_stops_kills_busy_workers():
    with closing(ordered_map(lambda path: path and start_and_hang(path), ["", "started"], Workers(2))) as results:
        next(results)
        while not os.path.exists("started"):
            time.sleep(0.01)
    assert not os.path.exists("finished")
