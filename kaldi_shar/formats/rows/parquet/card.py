"""The dataset card, README.md, whose YAML tells `load_dataset` which files are which split, and what they hold.

Without one, `datasets` goes by words in the files' names and takes the columns from the first file. So a card is
written only where that would go wrong. One that is there is kept true, and its prose is left as it is.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import yaml

from kaldi_shar.errors import AccessError, DataError, located
from kaldi_shar.formats.rows.parquet.features import Feature, united
from kaldi_shar.formats.rows.split_names import USUAL_SPLITS
from kaldi_shar.streams import lines
from kaldi_shar.streams.names import is_url
from kaldi_shar.streams.output import write_file
from kaldi_shar.streams.reader import open_path
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.transaction import entries, locked
from kaldi_shar.support import log

_NAME = "README.md"
_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?\n)?---[ \t]*(\r?\n|\Z)", re.S)
Node = dict[str, object]


class Split(NamedTuple):
    """One of its files' names, and its columns. For the split that is being written, also its rows and bytes."""

    file: str
    features: Mapping[str, Feature]
    rows: int = 0
    size: int = 0


class _Card(NamedTuple):
    """`inside` leads from the card's folder to that of the files, and ends in a slash unless it is empty."""

    folder: str
    inside: str
    header: Node
    prose: str


def _read(folder: str, inside: str) -> _Card:
    path = os.path.join(folder, _NAME)
    if not (_NAME in (entries(folder, writing=True) or ()) if is_url(folder) else os.path.isfile(path)):
        return _Card(folder, inside, {}, "")
    with open_path(path) as reader, located(path):
        text = lines.utf8(bytes(load(reader.rest())).removeprefix(lines.BOM))
        match = _HEADER.match(text)
        try:
            header = (match and yaml.safe_load(match[1] or "")) or {}
        except yaml.YAMLError:
            header = None
        if not isinstance(header, dict):
            raise DataError("the YAML at its top cannot be read, so the new split cannot be listed there; mend it")
    return _Card(folder, inside, header, text[match.end() :] if match else text)


def _nodes(value: object) -> list[Node]:
    """Where a card may have one mapping or a list of them."""
    return [node for node in (value if isinstance(value, list) else [value]) if isinstance(node, dict)]


def _patterns(files: object) -> list[str]:
    """The paths in a config's `data_files`, or in one of its entries."""
    if isinstance(files, dict):
        return _patterns(files.get("path"))
    return [path for one in files for path in _patterns(one)] if isinstance(files, list) else [str(files)]


def _takes(files: object, path: str) -> bool:
    return any(fnmatchcase(path, pattern.removeprefix("./")) for pattern in _patterns(files))


def _configs_of(card: _Card) -> list[Node]:
    """The card's configs that read from the folder of the files."""
    home = card.inside.rstrip("/")
    return [
        config
        for config in _nodes(card.header.get("configs"))
        if config.get("data_dir") in (None, home)
        and any(os.path.dirname(path.removeprefix("./")) == home for path in _patterns(config.get("data_files", [])))
    ]


def _cards_around(folder: str) -> Iterator[_Card]:
    """The folder's own README and those of the two above it. One that cannot be read is not known to be about it."""
    inside = ""
    for _ in range(3):
        with suppress(DataError, AccessError):
            yield _read(folder, inside)
        folder, name = os.path.split(folder)
        inside = f"{name}/{inside}"
        if not name or folder.endswith(":"):
            return


def _card_for(folder: str) -> _Card:
    """A card further up counts if it names the folder, or if the folder is its data/. Other READMEs stay untouched."""
    own = _read(folder, "")
    outer = [card for card in _cards_around(folder) if card.inside]
    for card in (own, *outer):
        if _configs_of(card):
            return card
    if outer and outer[0].inside == "data/" and not own.header:
        is_new = not outer[0].prose and not is_url(folder) and not os.path.samefile(outer[0].folder, os.curdir)
        return outer[0] if outer[0].header or is_new else own
    return own


def listed_splits(folder: str) -> Callable[[str], str | None]:
    """A function from the name of a file in a local folder to the split that a card puts it in, if any does."""
    listed = [
        (card.inside, entry)
        for card in (() if is_url(folder) else _cards_around(os.path.abspath(folder)))
        for config in _nodes(card.header.get("configs"))
        for entry in _nodes(config.get("data_files"))
        if entry.get("split")
    ]
    return lambda name: next((str(entry["split"]) for inside, entry in listed if _takes(entry, inside + name)), None)


def update_card(folder: str, splits: Mapping[str, Split], written: str) -> None:
    """Make the card of the absolute `folder` true of its `splits`, of which the one named `written` is new."""
    features = united({name: split.features for name, split in splits.items()}, folder)
    are_alike = all(split.features == features for split in splits.values())
    card = _card_for(folder)
    names_are_found = card.inside == "data/" or splits.keys() <= set(USUAL_SPLITS)
    if are_alike and names_are_found and not card.header.keys() & {"configs", "dataset_info"}:
        return
    with locked(card.folder):
        card = _read(card.folder, card.inside)
        for config in _configs_of(card) or [_new_config(card)]:
            names = _list_splits(config, card.inside, splits, written)
            info = _info_of(card.header, str(config.get("config_name", "default")), is_needed=not are_alike)
            if "features" in info or not are_alike:
                info["features"] = [{"name": name, **feature} for name, feature in features.items()]
            _count(info, names, written, splits[written])
        header = yaml.dump(card.header, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True)
        write_file(os.path.join(card.folder, _NAME), f"---\n{header}---\n{card.prose}".encode())
    log.info(f"Listed the split {written} in {os.path.join(card.folder, _NAME)}, where load_dataset looks.")


class _PlainDumper(yaml.SafeDumper):
    """Writes a value out again where it comes twice. `datasets` changes what it reads, so it cannot take aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _new_config(card: _Card) -> Node:
    configs = _nodes(card.header.get("configs"))
    if unlisted := [config for config in configs if not config.keys() & {"data_files", "data_dir"}]:
        return unlisted[0]
    names = {config.get("config_name") for config in configs}
    config: Node = {"config_name": "default" if "default" not in names else f"set{len(names)}"}
    card.header["configs"] = [*configs, config]
    return config


def _list_splits(config: Node, inside: str, splits: Mapping[str, Split], written: str) -> list[object]:
    """Give each split in the folder one entry, and the new files to no other. Returns the names of all entries."""
    kept = [
        entry
        for entry in _nodes(config.get("data_files"))
        if entry.get("split") != written and not _takes(entry, inside + splits[written].file)
    ]
    for name, split in splits.items():
        if not any(entry.get("split") == name or _takes(entry, inside + split.file) for entry in kept):
            kept.append({"split": name, "path": f"{inside}{name}-*.parquet"})
    config["data_files"] = sorted(kept, key=lambda entry: entry.get("split") != "train")
    return [entry.get("split") for entry in kept]


def _info_of(header: Node, config: str, is_needed: bool) -> Node:
    """The `dataset_info` of a config. If it has none, the result is part of the card only if it `is_needed`."""
    infos = _nodes(header.get("dataset_info"))
    info = next((one for one in infos if one.get("config_name", "default") == config), None)
    if info is None:
        info = {"config_name": config}
        if is_needed:
            header["dataset_info"] = [*({"config_name": "default"} | one for one in infos), info] if infos else info
    return info


def _count(info: Node, names: list[object], written: str, split: Split) -> None:
    """`datasets` refuses splits that are not as the card counts them, so it must count all of them or none."""
    counts = {one.get("name"): one for one in _nodes(info.get("splits"))}
    counts[written] = {"name": written, "num_bytes": split.size, "num_examples": split.rows}
    if "splits" in info and all(name in counts for name in names):
        info["splits"] = [counts[name] for name in names]
    else:
        info.pop("splits", None)
    for total in ("download_size", "dataset_size"):
        info.pop(total, None)
