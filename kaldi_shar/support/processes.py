"""The executor of worker processes, and how a function and its outcome travel to and from any other process."""

from __future__ import annotations

import copy
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Generic, TypeVar, cast

from kaldi_shar.errors import StreamError
from kaldi_shar.support import log
from kaldi_shar.support.worker_errors import Failure

_T = TypeVar("_T")
_R = TypeVar("_R")

Outcome = tuple[_R | Failure, list[tuple[str, str]]]
"""A task's result or Failure, and the messages that it logged."""

_functions: dict[bytes, object] = {}  # By token: those that this process has inherited or unpickled.


class SharedFunction(Generic[_T, _R]):
    """Goes with each task to a worker, which inherits the function or unpickles it once. Call it there."""

    def __init__(self, function: Callable[[_T], _R], is_inherited: bool) -> None:
        self.token = os.urandom(16)
        self._pickled = b"" if is_inherited else pickle.dumps(function)
        if is_inherited:
            _functions[self.token] = function

    def _function(self) -> Callable[[_T], _R]:
        if self.token not in _functions:
            _functions.clear()
            with log.collecting():  # The parent has already told what opening its sources has to say.
                _functions[self.token] = pickle.loads(self._pickled)
        return cast(Callable[[_T], _R], _functions[self.token])

    def __call__(self, task: _T) -> Outcome[_R]:
        with log.collecting() as messages:
            try:
                return self._function()(task), messages
            except Exception as error:
                return Failure(error), messages


def replay(outcome: Outcome[_R]) -> _R:
    """Log a worker's messages, then return its result or raise its exception."""
    result, messages = outcome
    for level, text in messages:
        log.emit(level, text)
    if isinstance(result, Failure):
        raise result.error
    return result


@contextmanager
def process_pool(
    function: Callable[[_T], _R], count: int, is_forked: bool
) -> Iterator[tuple[Callable[[_T], Callable[[], _R]], int]]:
    """The workers and the commands that they start are killed when this process fails or dies.

    A task's exception is raised here with its own type, and with the worker's traceback as its cause.
    """
    standard = multiprocessing.get_context("fork") if is_forked else multiprocessing.get_context("spawn")
    processes: list[BaseProcess] = []

    def new_process(target: Callable[..., object], args: tuple[object, ...]) -> BaseProcess:
        processes.append(standard.Process(target=target, args=args))
        return processes[-1]

    context = copy.copy(standard)
    context.Process = new_process  # type: ignore[assignment,misc]  # The executor has no public list of its workers.
    shared = SharedFunction(function, is_forked)
    pool = ProcessPoolExecutor(count, context, initializer=partial(_start_worker, os.getpid()))

    def start(task: _T) -> Callable[[], _R]:
        future = pool.submit(shared, task)
        return lambda: replay(future.result())

    try:
        yield start, 2 * count
    except BaseException as error:
        for process in processes:
            if process.pid:
                process.kill()
                _kill_group(process.pid)
        if isinstance(error, BrokenProcessPool):
            raise StreamError(
                "a worker process died, perhaps killed for lack of memory; run again with fewer jobs"
            ) from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        _functions.pop(shared.token, None)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _start_worker(parent: int) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        _kill_group(os.getpid())

    os.setpgid(0, 0)
    os.environ["KALDI_SHAR_THREADS"] = "1"  # The other workers have the other cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its parent's OpenMP threads are not here, and it would wait for them for ever.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
