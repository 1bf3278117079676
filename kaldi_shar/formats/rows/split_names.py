"""The words by which Hugging Face's `datasets` finds a split in the name of a file or a folder."""

from __future__ import annotations

import re
from collections.abc import Iterable

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
USUAL_SPLITS = ("train", "validation", "test")
SPLIT_WORD = re.compile(rf"(?<![^-._ 0-9])({'|'.join(_SPLITS)})(?![^-._ 0-9])")


def split_named(name: str) -> str | None:
    """The split that a name stands for. One with the words of two, as `train_dev`, is a split of its own."""
    splits = {_SPLITS[word] for word in SPLIT_WORD.findall(name)}
    return name if len(splits) > 1 else next(iter(splits), None)


def split_of_folders(folders: Iterable[str]) -> str | None:
    """That of the outermost folder which names one, in any letter case."""
    return next(filter(None, (split_named(name.lower()) for name in folders)), None)
