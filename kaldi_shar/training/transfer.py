"""A quicker way for a padded batch from a DataLoader worker to the training process, on Linux.

torch copies each tensor into a fresh mapping, where a fault for every page costs more than reading and padding did.
One `write` to a file in memory fills the pages without faults.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.utils.data import get_worker_info

from kaldi_shar.sets.samples import Sample

_LEAST_BYTES = 1 << 16  # A smaller tensor goes through the queue itself.


class _Batch(Sample):
    """It arrives as a plain dict."""


def new_batch() -> Sample:
    may_send_files = hasattr(os, "memfd_create") and torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
    return _Batch() if get_worker_info() and may_send_files else {}


def _is_plain(value: Any) -> bool:
    """Whether a value is a tensor that its bytes, shape and dtype describe."""
    if type(value) is not torch.Tensor or value.requires_grad or value.layout != torch.strided:
        return False
    return value.is_cpu and value.is_contiguous() and value.numel() > 0 and not value.is_quantized


def _sent(tensor: torch.Tensor) -> tuple[object, torch.dtype, torch.Size]:
    data = tensor.resolve_conj().resolve_neg().reshape(-1).view(torch.uint8).numpy().data
    if len(data) < _LEAST_BYTES:
        return bytearray(data), tensor.dtype, tensor.shape
    with open(os.memfd_create("kaldi-shar"), "wb") as file:
        file.write(data)
        file.flush()
        return DupFd(file.fileno()), tensor.dtype, tensor.shape


def _received(data: Any, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    if not isinstance(data, bytearray):
        with open(data.detach(), "r+b") as file:
            data = mmap.mmap(file.fileno(), 0)
    return torch.frombuffer(data, dtype=dtype).view(shape)


def _rebuild(others: dict[str, Any], tensors: dict[str, Any]) -> dict[str, Any]:
    return others | {field: _received(*sent) for field, sent in tensors.items()}


def _reduce(batch: _Batch) -> tuple[Callable[..., object], tuple[object, ...]]:
    tensors = {field: _sent(value) for field, value in batch.items() if _is_plain(value)}
    return _rebuild, ({field: None if field in tensors else value for field, value in batch.items()}, tensors)


ForkingPickler.register(_Batch, _reduce)
