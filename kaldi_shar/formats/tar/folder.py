"""Replacing the tar shards of a folder all at once, along with what Energon has recorded about them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import PurePath

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.streams import disk, output, transaction
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.output import Output
from kaldi_shar.streams.reader import from_file
from kaldi_shar.streams.tar import archive
from kaldi_shar.support import log
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.lazy import lazy_module

remote = lazy_module("kaldi_shar.streams.remote")
entries = transaction.entries

# What `energon prepare` derives from the shards. The other files of .nv-meta are the user's settings.
_ENERGON_LISTS = (".info.json", ".info.yaml")
_ENERGON_INDEX = ("index.sqlite", "index.uuid", *_ENERGON_LISTS)


def drop_energon_index(folder: str, names: Collection[str]) -> None:
    """Remove Energon's index of shards that are about to change, as it would read the new ones at the old offsets.

    The index is in .nv-meta, in the shards' folder or in one above it.
    """
    home = PurePath(os.path.abspath(folder))
    for root in (home, *home.parents):
        listed = b""
        for name in _ENERGON_LISTS:
            with suppress(OSError), open(root / ".nv-meta" / name, "rb") as file:
                listed += file.read()
        shards = (os.fsencode(home.relative_to(root) / name) for name in names)
        if listed and any(b'"%s"' % shard in listed or b" %s:" % shard in listed for shard in shards):
            for name in _ENERGON_INDEX:
                with disk.doing(f"remove Energon's index in {root}"), suppress(FileNotFoundError):
                    os.unlink(root / ".nv-meta" / name)
            log.warn(f"Removed Energon's index of the earlier shards; make it again with: energon prepare {root}")


def _any_member(paths: Iterable[str]) -> bool:
    try:
        return any(next(archive.members(from_file(open_file(path))), None) for path in paths)
    except DataError:
        return True


def _label(pattern: str) -> str:
    """Writers of different patterns can share a folder."""
    return f"{crc32(os.fsencode(pattern)):08x}"


class _Shards(Output):
    """New shards for a folder. Set `old` to the names that they replace, and commit it as any output."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder or ".", -1)
        self.old: Collection[str] = ()
        self._outputs: dict[str, Output] = {}

    def finish(self) -> None:
        pass

    def check_none_erased(self) -> None:
        """Refuse to replace shards that hold samples with none. An empty input most often means a failed command."""
        if _any_member(os.path.join(self.name, name) for name in self.old):
            raise UsageError(f"{self.name}: no sample was written, so the old shards were left; check the input")

    def _gone(self) -> list[str]:
        return sorted(set(self.old) - self._outputs.keys())

    def _report(self) -> None:
        if gone := self._gone():
            log.info(f"Deleted {len(gone)} earlier tar(s) from {self.name}: {log.examples(gone, len(gone), 20)}")


class Replacement(_Shards):
    """The shards of a local folder."""

    def __init__(self, folder: str, pattern: str) -> None:
        super().__init__(folder)
        self._transaction = transaction.Transaction(self.name, label=_label(pattern))
        self._unclosed = os.path.join(self._transaction.home, self._transaction.private, f"unclosed-{_label(pattern)}")

    def create(self, name: str) -> Output:
        """The caller finishes or aborts it."""
        self._outputs[name] = transaction.create_staged(self._transaction.path, name)
        return self._outputs[name]

    def finish(self) -> None:
        """Refusals come here, before an old scp of the same write is withdrawn."""
        with self._transaction.locked():
            self._transaction.check_unchanged([*self._outputs, *self.old])

    def publish(self) -> None:
        touched = [*self._outputs, *self._gone()]
        with self._transaction.locked():
            drop_energon_index(self._transaction.home, touched)
            self._transaction.publish(self._outputs, [*self._gone(), *(f"{name}.idx" for name in touched)])
            shutil.rmtree(self._unclosed, ignore_errors=True)  # What an unclosed writer left is out of date now.
        self._transaction.close()
        self._report()

    def keep_shards_aside(self) -> str:
        """In place of `publish`, leave the finished shards in a hidden folder, and give its path."""
        with self._transaction.locked():
            shutil.rmtree(self._unclosed, ignore_errors=True)
            os.mkdir(self._unclosed)
            for name, shard in self._outputs.items():
                os.rename(shard.name, os.path.join(self._unclosed, name))
        return self._unclosed

    def abort(self, last_words: bytes = b"") -> None:
        self._transaction.close()


class RemoteReplacement(_Shards):
    """The shards of a folder in an object store, which are uploaded as they are written and need no local room.

    A store cannot rename, so a marker makes our readers refuse the folder while its shards change.
    """

    def __init__(self, folder: str, pattern: str) -> None:
        super().__init__(folder)
        self._marker = os.path.join(folder, transaction.MARKER + _label(pattern))
        self._unpublished: list[Output] = []

    def create(self, name: str) -> Output:
        self._outputs[name] = output.create(os.path.join(self.name, name))
        self._unpublished.append(self._outputs[name])
        return self._outputs[name]

    def publish(self) -> None:
        output.write_file(self._marker, b"unfinished\n")
        while self._unpublished:
            self._unpublished[-1].publish()
            self._unpublished.pop()
        for name in self._gone():
            remote.remove(os.path.join(self.name, name))
        remote.remove(self._marker)
        self._report()

    def abort(self, last_words: bytes = b"") -> None:
        while self._unpublished:
            self._unpublished.pop().abort()
