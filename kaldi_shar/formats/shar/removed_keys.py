"""What a set remembers of the items that were removed from it: hashes of their keys, and nothing else."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from kaldi_shar.errors import UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.model.edits.changed_cut import original_name
from kaldi_shar.streams import journal
from kaldi_shar.streams.files import File
from kaldi_shar.streams.lines import key_bytes


def _hash(key: str) -> str:
    return hashlib.sha256(key_bytes(original_name(key))).hexdigest()[:32]


class RemovedKeys:
    """`key in removed` holds for a removed item at any speed."""

    def __init__(self, hashes: Iterable[str] = ()) -> None:
        self.hashes = set(hashes)

    @staticmethod
    def read(file: File | None) -> RemovedKeys:
        remedy = "restore it, since without it an append may bring back items that were removed"
        return RemovedKeys(journal.checked_state(file, {"keys": [str]}, remedy)["keys"] if file else ())

    @staticmethod
    def of(*folders: str) -> RemovedKeys:
        """Those of any of these sets."""
        each = (RemovedKeys.read(layout.open_private(folder, layout.REMOVED)) for folder in folders)
        return RemovedKeys(one for removed in each for one in removed.hashes)

    def encode(self) -> bytes:
        return journal.encode_state({"keys": sorted(self.hashes)})

    def __len__(self) -> int:
        return len(self.hashes)

    def __contains__(self, key: object) -> bool:
        return bool(self.hashes) and isinstance(key, str) and _hash(key) in self.hashes

    def add(self, keys: Iterable[str]) -> None:
        self.hashes.update(map(_hash, keys))

    def refuse(self, keys: Iterable[str], folder: str, remedy: str = "leave it out") -> None:
        if self and (key := next(filter(self.__contains__, keys), None)):
            raise UsageError(f"{key} was removed from {folder} with shar-remove, and cannot come back; {remedy}")
