"""Modules that are imported on first use, so that a command which only moves bytes starts fast."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from kaldi_shar.errors import missing_extra

__all__ = ["import_extra", "lazy_module", "np"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._lazy_name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        found = getattr(importlib.import_module(self._lazy_name), attribute)
        setattr(self, attribute, found)
        return found


def lazy_module(name: str) -> Any:
    return _LazyModule(name)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that comes with one of our extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(extra, purpose) from None


if TYPE_CHECKING:
    from types import ModuleType

    import numpy as np
else:
    np = lazy_module("numpy")
