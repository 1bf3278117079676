"""All-or-nothing changes to a folder.

    with Transaction(folder) as change:
        with create_staged(change.path, "sub/a.bin") as output:  # In any process.
            output.write(data)
        change.publish(["sub/a.bin"], deletes=["old.bin"])

New files are written and synced in a work folder. A journal that lists the renames is then put in place, and that is
the moment of change: if we are killed, the next writer completes it. A reader lists the folder with `entries`, which
follows the journal, or calls `settle` first if it opens files by their own names.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from kaldi_shar.errors import DataError, ExistsError, StreamError, UsageError
from kaldi_shar.streams import disk, journal, locks, output
from kaldi_shar.streams.files import identity
from kaldi_shar.streams.journal import OWNER, STAGED, Journal
from kaldi_shar.streams.names import PRIVATE, is_url
from kaldi_shar.streams.output import FileOutput, Output, write_file
from kaldi_shar.support import log
from kaldi_shar.support.closing import Closing
from kaldi_shar.support.lazy import lazy_module

remote = lazy_module("kaldi_shar.streams.urls.remote")

MARKER = PRIVATE + "-"  # In an object store: starts the name of a file that says that an upload is unfinished.
UNNAMED = "writer-"
_ABANDONED = 7 * 24 * 3600  # Seconds without a write, after which work from another host counts as dead.
_ATTEMPTS = 100

_held: dict[tuple[int, int, str], str] = {}  # Our signature, by process, thread and private folder.


def staged_path(work: str, name: str) -> str:
    """Where the file `name` waits in the work folder `work`. Its subfolders are made."""
    path = os.path.join(work, name + STAGED)
    if "/" in name:
        if not journal.stay_within(work, [name], ""):
            raise UsageError(f"{name!r} does not name a file inside the folder; use a plain relative path")
        with disk.doing(f"write {path}"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def create_staged(work: str, name: str, sync: bool = True) -> Output:
    """Create the file `name` in a work folder. One that is to be published must `sync` when it is finished."""
    return FileOutput(staged_path(work, name), sync)


def entries(folder: str, writing: bool = False) -> dict[str, str] | None:
    """The names in a folder and where each one is now, without hidden ones. None if a URL has no folder."""
    if not is_url(folder):
        return {name: path for name, path in journal.view(folder).items() if not name.startswith(".")}
    names = remote.list_folder(folder)
    if names is None:
        return None
    if not writing and any(name.startswith(MARKER) for name in names):
        raise DataError(f"{folder} is being rewritten, or its writer died; wait, or run that command again")
    return {name: os.path.join(folder, name) for name in names if not name.startswith(".")}


def settle(folder: str) -> None:
    """Complete an interrupted change, so that every file has its own name. An unfinished upload is an error."""
    if is_url(folder):
        entries(folder)
    elif journal.read(folder):
        with locked(folder):
            pass


def _lock_key(folder: str, private: str) -> tuple[int, int, str]:
    return os.getpid(), threading.get_ident(), os.path.realpath(os.path.join(folder, private))


@contextmanager
def locked(folder: str, private: str = PRIVATE) -> Iterator[None]:
    """Hold a folder's lock, with any interrupted change completed. Calls may nest. An object store has no lock."""
    if is_url(folder) or (key := _lock_key(folder, private)) in _held:
        yield
        return
    folder = os.path.abspath(folder)
    with disk.doing(f"write into {folder}"), ExitStack() as stack:
        stack.callback(_held.pop, key, None)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                _held[key] = stack.enter_context(_lock(folder, private))
                break
            except (FileNotFoundError, FileExistsError):  # A writer that ended was removing the empty folders.
                if attempt == _ATTEMPTS:
                    raise
        _complete(folder, private)
        yield


@contextmanager
def _lock(folder: str, private: str) -> Iterator[str]:
    place = os.path.join(folder, private)
    os.makedirs(place, exist_ok=True)
    descriptor = None
    while descriptor is None:
        descriptor = disk.lock(os.path.join(place, "lock"), wait=True)
    try:
        with locks.sole_holder(os.path.join(place, "holder"), descriptor) as signature:
            try:
                yield signature
            finally:
                _remove_empty(entry.path for entry in os.scandir(place) if entry.is_dir())
    finally:
        with suppress(OSError):
            if os.listdir(place) == ["lock"]:
                os.unlink(os.path.join(place, "lock"))
        disk.unlock(descriptor)  # NFS keeps a deleted file in its folder for as long as it is open.
        _remove_empty(os.path.join(folder, name) for name in (private, *journal.subfolders([private])))


def _remove_empty(folders: Iterable[str]) -> None:
    for path in folders:
        with suppress(OSError):
            os.rmdir(path)


def _complete(folder: str, private: str) -> None:
    if change := journal.read(folder, private):
        journal.complete(folder, change)
        os.unlink(os.path.join(folder, private, "journal"))
        disk.sync_to_disk(os.path.join(folder, private))
    for plan in journal.plans(folder, os.listdir(folder)):
        if locks.is_claimed(os.path.join(folder, plan.spent[0], "lock")) is False:
            journal.complete(folder, plan)


def is_running(work: str, patience: float = _ABANDONED) -> bool:
    """Whether the writer of a work folder runs, or may: on another host, with a write in the last `patience` s."""
    running = os.path.islink(work) or locks.is_claimed(os.path.join(work, OWNER))
    if running is None:
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(work) for name in names)
        return bool(patience) and any(time.time() - os.lstat(path).st_mtime < patience for path in paths)
    return running


def remove_if_dead(work: str, patience: float = _ABANDONED) -> bool:
    with suppress(OSError):
        if not is_running(work, patience):
            shutil.rmtree(work, ignore_errors=True)
            return True
    return False


class Transaction(Closing):
    """A change to `folder`, whose new files are written in the work folder `path`. What is not published is dropped.

    Work with a `name` outlives a failure or a kill, and `resume` takes it up as it was left. Only one transaction with
    a given `name` or `label` runs at a time. `kind` shows in the name of unnamed work.
    For a URL, the work folder is a temporary one, and `publish` uploads.
    A store cannot rename, so there a marker makes our readers refuse the folder while it changes.
    """

    private = PRIVATE
    marks_uploads = True

    def __init__(
        self, folder: str, name: str | None = None, resume: bool = False, label: str = "", kind: str = ""
    ) -> None:
        self.folder = folder.rstrip("/") or folder[:1] or "."
        self._resumable = name is not None
        self._signature = locks.new_signature()
        self._claim: int | None = None
        self._marker = MARKER + (label or "upload")
        self._uploads: dict[str, Output] = {}
        if is_url(folder):
            import tempfile

            self.home = self.folder
            self._seen = self._stamps()
            self.path = tempfile.mkdtemp(prefix="kaldi-shar-")
            return
        self.home = os.path.abspath(self.folder)  # The program may change its directory before it closes.
        self.path = os.path.join(self.home, self.private, "work", name or UNNAMED + kind + label + os.urandom(6).hex())
        self._made_folder = not os.path.exists(self.home)
        try:
            with self.locked():
                self._seen = self._stamps()
                self._start(resume, label)
        except BaseException:
            self.abort()
            raise

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.home, self.private)

    def create(self, name: str) -> Output:
        """A new file for `publish`, which the caller finishes. In a store it needs no local room."""
        if not is_url(self.home):
            return create_staged(self.path, name)
        self._uploads[name] = output.create(f"{self.home}/{name}")
        return self._uploads[name]

    def _start(self, resume: bool, label: str) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        for other in list(os.scandir(os.path.dirname(self.path))):
            is_rival = label and other.name.startswith(UNNAMED + label)
            if is_rival and locks.stays_claimed(os.path.join(other.path, OWNER)):
                raise ExistsError(f"another process is writing {self.folder}; wait for it, or write elsewhere")
            if other.name.startswith(UNNAMED):
                remove_if_dead(other.path)
        os.makedirs(self.path, exist_ok=True)
        self._claim = locks.claim(os.path.join(self.path, OWNER), self._signature)
        if self._claim is None:
            raise ExistsError(f"another process is doing this same work in {self.folder}; wait for it, or stop it")
        for entry in () if resume else list(os.scandir(self.path)):
            if entry.name != OWNER:
                (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)

    def _stamps(self) -> dict[str, object]:
        """For each name in the folder, something that changes when the file does. Of an object, that is its size."""
        if is_url(self.home):
            return dict(remote.list_folder(self.home) or {})
        stamps: dict[str, object] = {}
        for entry in os.scandir(self.home):
            with suppress(FileNotFoundError):
                stamps[entry.name] = identity(entry.stat(follow_symlinks=False))
        return stamps

    def changed(self) -> list[str]:
        """The names directly in the folder that have come, gone or changed since the transaction began."""
        return sorted({name for name, _ in self._seen.items() ^ self._stamps().items()})

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Refuse if another program has written one of these files, directly in the folder, since we began."""
        stamps = self._stamps()
        if newer := sorted({name for name in names if name in stamps and stamps[name] != self._seen.get(name)}):
            raise ExistsError(
                f"another program wrote {log.examples(newer, len(newer))} in {self.folder} while this one ran, so "
                "nothing was replaced; look at what is there, then run this again"
            )

    def publish(self, names: Iterable[str], deletes: Iterable[str] = ()) -> None:
        """Put the staged files `names` in place, in that order, and delete `deletes`. Names may have subfolders."""
        moves, deletes = {name: os.path.join(self.path, name + STAGED) for name in names}, list(deletes)
        with self.locked():
            self.check_unchanged([*moves, *deletes])
            self.switch(moves, deletes)

    def switch(self, moves: Mapping[str, str], deletes: Sequence[str], spent: Sequence[str] = ()) -> None:
        """Make the change, with no check for other writers' files.

        `moves` maps each new name to its staged path. The work folders in `spent` are deleted afterwards.
        """
        if is_url(self.home):
            self._upload(moves, deletes)
            return
        home = self.home
        with self.locked():
            change = Journal(
                {name: os.path.relpath(path, home) for name, path in moves.items()},
                [name for name in deletes if os.path.lexists(os.path.join(home, name))],
                [os.path.relpath(path, home) for path in spent],
            )
            self._check_possible(change)
            for parent in {os.path.dirname(path) for path in moves.values()}:
                disk.sync_to_disk(parent)
            with create_staged(self.path, ".journal") as staged:
                staged.write(journal.encode_state(change._asdict()))
            self.check_owner()
            os.replace(staged.name, os.path.join(home, self.private, "journal"))
            disk.sync_to_disk(os.path.join(home, self.private))
            _complete(home, self.private)

    def _upload(self, moves: Mapping[str, str], deletes: Sequence[str]) -> None:
        present = self._stamps()
        if self.marks_uploads:
            write_file(f"{self.home}/{self._marker}", b"unfinished\n")
        for name in deletes:
            if name in present or "/" in name:
                remote.remove(f"{self.home}/{name}")
        for name, path in moves.items():
            if name in self._uploads:
                self._uploads[name].publish()
                del self._uploads[name]
            else:
                remote.upload(path, f"{self.home}/{name}")
        if self.marks_uploads:
            remote.remove(f"{self.home}/{self._marker}")

    def _check_possible(self, change: Journal) -> None:
        """A journal cannot be taken back, so whatever would stop its completion must show before it is written."""
        names = [*change.moves, *change.deletes]
        if not journal.stay_within(self.home, names, "", self.private):
            raise UsageError(f"a new file would lie outside {self.folder}; replace the links to folders in it")
        folders = journal.subfolders(change.moves)
        for name in (*names, *folders):
            path = os.path.join(self.home, name)
            if name in folders:
                in_the_way = name in change.moves or (os.path.lexists(path) and not os.path.isdir(path))
            else:
                in_the_way = os.path.isdir(path) and not os.path.islink(path)
            if in_the_way:
                raise ExistsError(f"{self.folder}/{name} cannot be both a file and a folder; move it, or rename one")
        for name, staged in change.moves.items():
            if not os.path.isfile(os.path.join(self.home, staged)):
                raise StreamError(f"the new {name} was removed from {self.folder} before it was published; run again")

    def check_owner(self) -> None:
        """Under the lock, make sure that no process on another host has taken over the lock or the work."""
        holder = locks.signature_in(os.path.join(self.home, self.private, "holder"))
        owner = locks.signature_in(os.path.join(self.path, OWNER))
        if (holder, owner) != (_held[_lock_key(self.home, self.private)], self._signature):
            raise StreamError(f"another process took over this work in {self.folder}; let it end, then run this again")

    def close(self) -> None:
        self._end(keep=False)

    def abort(self) -> None:
        self._end(keep=self._resumable)

    def _end(self, keep: bool) -> None:
        if is_url(self.home):
            while self._uploads:
                self._uploads.popitem()[1].abort()
            shutil.rmtree(self.path, ignore_errors=True)
        elif self._claim is not None:
            try:
                with suppress(OSError), self.locked():
                    # An error or a signal may have left a journal, also under a lock that is still held. If it cannot
                    # be completed, the files stay.
                    _complete(self.home, self.private)
                    self._release()  # First, since NFS cannot remove a folder that holds an open file.
                    if not keep and not locks.signature_in(os.path.join(self.path, OWNER)):  # Unless taken over.
                        remove_if_dead(self.path)
            finally:
                self._release()
            _remove_empty([self.home] if self._made_folder else [])

    def _release(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            locks.release(claim, self._signature)
