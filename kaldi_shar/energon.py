"""The task encoder for folders that `tar-prepare --energon` has prepared. Importing this module imports Energon."""

from __future__ import annotations

import importlib
from collections import UserDict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

__all__ = ["JoinEncoder", "JoinedSample"]

_energon = importlib.import_module("megatron.energon")
_errors = importlib.import_module("megatron.energon.errors")
_Sample: Any = _energon.Sample
_TaskEncoder: Any = _energon.DefaultTaskEncoder


@dataclass(kw_only=True)
class JoinedSample(_Sample):  # type: ignore[misc]
    """`fields` has every member by its suffix, as Energon decodes it, or None where a later source lacks it.

    It is no plain dict, so that Energon's default batching lists it whole and does not trip over a None.
    """

    fields: UserDict[str, Any]


def _members(store: Any, suffixes: list[str], sample: dict[str, Any]) -> dict[str, object]:
    found = {}
    for suffix in suffixes:
        with suppress(KeyError):
            found[suffix] = store.get(f"{sample['__key__']}.{suffix}", sample)
    return found


def _cook(sample: dict[str, Any], **stores: Any) -> JoinedSample:
    """The primary's sample with the members of the other folders.

    Energon's own `join` is not used, since its loader fails on a sample that a source lacks (in 7.4).
    """
    join = sample["__subflavors__"]["kaldi_shar"]
    fields = UserDict({join["prefix"] + name: value for name, value in sample.items() if not name.startswith("__")})
    for name, column in join["columns"].items():
        found = _members(stores[name], column["suffixes"], sample)
        if not found and join["missing"] == "skip":
            raise _energon.SkipSample
        if not found and join["missing"] == "error":
            raise _errors.FatalSampleError(f"{stores[name].get_path()} lacks the key {sample['__key__']}")
        fields.update({column["prefix"] + suffix: found.get(suffix) for suffix in column["suffixes"]})
    key = sample["__key__"].removeprefix("./").replace("%2E", ".").replace("%25", "%")
    return JoinedSample(**_energon.basic_sample_keys(sample) | {"__key__": key}, fields=fields)


class JoinEncoder(_TaskEncoder):  # type: ignore[misc]
    """Gives JoinedSamples. Subclass it, and override `encode_sample` or `batch`, to make your model's input."""

    cookers = (_energon.Cooker(_energon.stateless(_cook)),)
