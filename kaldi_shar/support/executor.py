"""The one way to work in parallel: an ordered map over threads, processes or a Dask cluster."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from kaldi_shar.support import settings
from kaldi_shar.support.worker_errors import Failure

_T = TypeVar("_T")
_R = TypeVar("_R")

Start = Callable[[_T], Callable[[], _R]]
"""What an executor gives: it starts a task somewhere, and returns a call that waits for the result."""

_BATCH_BYTES = 1 << 20
_BATCH_ITEMS = 1024
_TIMED_BYTES = 4 * _BATCH_BYTES
_MOST_FOR_ONE_STREAM = 8  # More workers than this would only wait for the one thread that reads and writes.
_WORTH_HANDING_OVER = 1e-4  # Seconds. Quicker items, such as copies from the page cache, lose more to the GIL.


class Workers(NamedTuple):
    """Where tasks run: in `num_jobs` processes or threads, by default one for each core, or on a Dask scheduler."""

    num_jobs: int | None = None
    scheduler: str | None = None
    threads: bool = False


def ordered_map(function: Callable[[_T], _R], tasks: Iterable[_T], workers: Workers) -> Generator[_R, None, None]:
    """`map(function, tasks)` with few tasks in flight. Close the generator to stop the workers.

    Results, messages and errors arrive in the order of the tasks. Unless the workers are threads, the tasks and the
    results must pickle. The function may hold much, since each process inherits it or unpickles it once.
    """
    jobs = workers.num_jobs or settings.cores()
    if jobs == 1 and not workers.scheduler:
        yield from map(function, tasks)
        return
    input_errors: list[Exception] = []
    tasks = _until_error(tasks, input_errors)
    first = list(islice(tasks, max(jobs, 2)))
    if len(first) < 2 and not workers.scheduler:
        yield from map(function, first)
    else:
        with _executor(function, workers._replace(num_jobs=len(first))) as (start, most_in_flight):
            tasks = chain(_taken_from(first), tasks)
            waiting = deque(map(start, islice(tasks, most_in_flight)))
            while waiting:
                result = waiting.popleft()()
                waiting.extend(map(start, islice(tasks, 1)))
                yield result
    if input_errors:
        raise input_errors[0]


def _taken_from(tasks: list[_T]) -> Iterator[_T]:
    """The list lets go of each task, which may hold payloads."""
    while tasks:
        yield tasks.pop(0)


def _until_error(items: Iterable[_T], errors: list[Exception]) -> Iterator[_T]:
    """An error of the input goes into `errors`, to be raised after the results that precede it."""
    try:
        yield from items
    except Exception as error:
        errors.append(error)


def _executor(function: Callable[[_T], _R], workers: Workers) -> AbstractContextManager[tuple[Start[_T, _R], int]]:
    """Open it for the means to start a task, and the number of tasks that keep its workers busy."""
    count = workers.num_jobs or 1
    if workers.scheduler:
        from kaldi_shar.support.cluster import cluster

        return cluster(function, workers.scheduler)
    if workers.threads:
        return _thread_pool(function, count)
    from kaldi_shar.support.processes import process_pool

    return process_pool(function, count, is_forked=sys.platform == "linux")


@contextmanager
def _thread_pool(function: Callable[[_T], _R], count: int) -> Iterator[tuple[Start[_T, _R], int]]:
    from concurrent.futures import ThreadPoolExecutor

    pool, owner = ThreadPoolExecutor(count, "kaldi-shar"), os.getpid()

    def start(task: _T) -> Callable[[], _R]:
        future = pool.submit(function, task) if os.getpid() == owner else None
        # A forked child has none of the threads, so it does the work itself.
        return lambda: future.result() if future and os.getpid() == owner else function(task)

    try:
        yield start, count + 2
    finally:
        if os.getpid() == owner:
            pool.shutdown(cancel_futures=True)


def batched_map(
    function: Callable[[_T], _R], items: Iterable[_T], size: Callable[[_T], int], threads: bool = True
) -> Generator[_R, None, None]:
    """`ordered_map` over a stream of items, which become tasks in batches once they prove many and slow.

    `size` gives an item's bytes. Say `threads=False` for work that holds the GIL.
    """
    items = iter(items)
    workers = Workers(min(settings.cores(), _MOST_FOR_ONE_STREAM), threads=threads)
    if workers.num_jobs == 1:
        yield from map(function, items)
    elif (yield from _map_while_quick(function, items, size)):
        with closing(ordered_map(partial(_run_batch, function), _batches(items, size), workers)) as batches:
            for results, failure in batches:
                yield from results
                if failure:
                    raise failure.error


def _map_while_quick(
    function: Callable[[_T], _R], items: Iterator[_T], size: Callable[[_T], int]
) -> Generator[_R, None, bool]:
    """Map in this thread. Returns True once most items of a stretch were slow, and False at the end of the items."""
    done = slow_minus_quick = 0
    for item in items:
        done += size(item)
        start = time.perf_counter()
        result = function(item)
        slow_minus_quick += 1 if time.perf_counter() - start > _WORTH_HANDING_OVER else -1
        yield result
        if done > _TIMED_BYTES:
            if slow_minus_quick > 0:
                return True
            done = slow_minus_quick = 0
    return False


def in_bursts(items: Iterable[_T], size: Callable[[_T], int]) -> Iterator[_T]:
    """The same items, made a megabyte ahead. One step for many small items is quicker than all steps for each."""
    return chain.from_iterable(_batches(iter(items), size))


def _batches(items: Iterator[_T], size: Callable[[_T], int]) -> Iterator[list[_T]]:
    errors: list[Exception] = []
    batch: list[_T] = []
    held = 0
    for item in _until_error(items, errors):
        batch.append(item)
        held += size(item)
        if held >= _BATCH_BYTES or len(batch) >= _BATCH_ITEMS:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
    if errors:
        raise errors[0]


def _run_batch(function: Callable[[_T], _R], batch: list[_T]) -> tuple[list[_R], Failure | None]:
    results = []
    try:
        for item in batch:
            results.append(function(item))  # noqa: PERF401 - the results before an error are kept
    except Exception as error:
        return results, Failure(error)
    return results, None
