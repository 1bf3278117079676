"""The executor on a Dask cluster.

Dask runs a task again if its worker dies, so a task must be repeatable. It runs in our working directory, which must be
on a shared file system.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from kaldi_shar.errors import StreamError
from kaldi_shar.support import log
from kaldi_shar.support.lazy import import_extra
from kaldi_shar.support.processes import Outcome, SharedFunction, replay

if TYPE_CHECKING:
    from distributed import Client, Future

_T = TypeVar("_T")
_R = TypeVar("_R")
_PATIENCE = 5  # Seconds of waiting for a result, after which we check that the cluster has workers.
_ONE_AT_A_TIME = threading.Lock()  # The working directory, settings and messages belong to a whole Dask worker.


def _on_worker(function: SharedFunction[_T, _R], task: _T, folder: str, switches: dict[str, str]) -> Outcome[_R]:
    with _ONE_AT_A_TIME:
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith("KALDI_SHAR_")]:
            del os.environ[name]
        os.environ.update(switches)
        return function(task)


@contextmanager
def cluster(function: Callable[[_T], _R], address: str) -> Iterator[tuple[Callable[[_T], Callable[[], _R]], int]]:
    distributed = import_extra("distributed", "dask", "--scheduler")
    with _quiet_dask():
        try:
            client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise StreamError(f"cannot reach a Dask scheduler at {address} ({error}); check the address") from None
        with client:
            scheduler = _Scheduler(client, address)
            start = partial(scheduler.start, SharedFunction(function, is_inherited=False))
            yield start, 4 * max(8, scheduler.count_workers())


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """In a command, hide the tracebacks that Dask logs about a fault, since we report it in one line."""
    import logging

    with ExitStack() as restore:
        if log.program():
            for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado", "asyncio")):
                restore.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
        yield


class _Scheduler:
    def __init__(self, client: Client, address: str) -> None:
        self._client = client
        self._address = address
        self._warned = False

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Translate Dask's errors. A task's own exception never passes here, since it comes back as a result."""
        import distributed

        try:
            yield
        except distributed.KilledWorker:
            raise StreamError("one shard killed several Dask workers in turn; give them more memory") from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | distributed.CancelledError):
                raise
            raise StreamError(f"the Dask scheduler at {self._address} has gone; start it and run again") from None

    def count_workers(self) -> int:
        with self._asking():
            return len(self._client.nthreads())

    def start(self, function: SharedFunction[_T, _R], task: _T) -> Callable[[], _R]:
        switches = {name: value for name, value in os.environ.items() if name.startswith("KALDI_SHAR_")}
        # Bound in a partial, since Dask would search plain arguments for keys of its own.
        call = partial(_on_worker, function, task, os.getcwd(), switches)
        with self._asking():
            future = self._client.submit(call, key=f"kaldi-shar-{os.urandom(8).hex()}")
        return lambda: replay(cast(Outcome[_R], self._wait_for(future)))

    def _wait_for(self, future: Future) -> object:
        """Keep waiting even with no workers, since they may be in a batch queue."""
        import distributed

        while True:
            with self._asking(), suppress(distributed.TimeoutError):
                return future.result(timeout=_PATIENCE)
            if not self._warned and not self.count_workers():
                self._warned = True
                log.warn(f"the Dask cluster has no workers, so we wait; start one with: dask worker {self._address}")
