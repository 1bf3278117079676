"""A batch as tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kaldi_shar.errors import DataError, UsageError
from kaldi_shar.model.manifests import MAIN_FIELDS, SUPERVISIONS
from kaldi_shar.sets.samples import KEY, Sample
from kaldi_shar.support.lazy import np
from kaldi_shar.training.padding import stack
from kaldi_shar.training.transfer import new_batch

_LOG_OF_SILENCE = math.log(1e-10)  # What Lhotse pads features with.


def pad_collate(
    samples: Sequence[Mapping[str, object]], padding: float | Mapping[str, float] = 0, *, normalize: bool = False
) -> Sample:
    """One dict for a batch. Arrays and lists of numbers become a padded tensor, with their lengths in FIELD_lens.

    Arrays are padded on their first axis. Audio becomes batch by channels by samples, on Kaldi's int16 scale, or with
    `normalize` within ±1. A sample that lacks such a field has length 0, but one that lacks the recording or the
    features that others have is an error. Single numbers become a tensor, and all else
    a list. `padding` is one value, or one for each field that should not get 0.
    """
    keys = [sample.get(KEY, f"sample {at}") for at, sample in enumerate(samples)]
    fields = dict.fromkeys(field for sample in samples for field in sample)
    batch = new_batch()
    for field in fields:
        items: list[Any] = [sample.get(field) for sample in samples]
        if field in MAIN_FIELDS and (lacking := [key for key, item in zip(keys, items, strict=True) if item is None]):
            raise _lacks(lacking[0], field)
        filler = padding.get(field, 0) if isinstance(padding, Mapping) else padding
        widened = [item.float() if _is_bfloat16(item) else item for item in items]  # numpy has no such type.
        stacked = stack(field, keys, widened, filler, normalize)
        batch[field] = items if stacked is None else torch.from_numpy(stacked[0])
        if stacked and all(item is None or _is_bfloat16(item) for item in items):
            batch[field] = batch[field].bfloat16()
        if stacked and stacked[1] is not None:
            if f"{field}_lens" in fields:
                raise UsageError(f"the field {field}_lens would hide the lengths of {field}; rename it in map_fn")
            batch[f"{field}_lens"] = torch.from_numpy(stacked[1])
    return batch


def _lacks(key: object, field: str) -> DataError:
    return DataError(
        f"{key} has no {field}, and would be trained on as if it were empty; "
        f"add its {field} to the set, or leave such items out with where={field} is not None"
    )


def _is_bfloat16(value: Any) -> bool:
    return getattr(value, "dtype", None) is torch.bfloat16


def _transcripts(sample: Sample, frame_shift: float) -> list[tuple[str, int, int]]:
    """The text, the first frame and the number of frames of each supervision."""
    frames, found = len(sample["features"]), []
    for one in sample.get(SUPERVISIONS) or [{"text": sample.get("text"), "start": 0, "duration": 0}]:
        if not isinstance(one.get("text"), str):
            raise DataError(f"{sample.get(KEY)} has no text; name it among the fields, and add where=text is not None")
        first, count = (int(max(one[name], 0) / frame_shift + 0.5 + 1e-6) for name in ("start", "duration"))
        found.append((one["text"], first, min(count or frames, frames - first)))
    return found


def k2_collate(samples: Sequence[Sample], frame_shift: float = 0.01) -> Sample:
    """A batch of `features` and `text` as Lhotse's K2SpeechRecognitionDataset gives it to icefall, with keys for cuts.

    `inputs` has the longest first. `supervisions` has a row for each sample, or for each of its `supervisions` if it
    has that field, whose times `frame_shift` turns into frames.
    """
    if lacking := [sample.get(KEY) for sample in samples if np.ndim(sample.get("features", ())) != 2]:
        if len(lacking) < len(samples):
            raise _lacks(lacking[0], "features")
        raise DataError(f"{lacking[0]} has no features; name them among the fields, or add Fbank() to the transforms")
    samples = sorted(samples, key=lambda sample: -len(sample["features"]))
    padded = pad_collate([{KEY: one.get(KEY), "features": one["features"]} for one in samples], _LOG_OF_SILENCE)
    rows = [(at, *row) for at, sample in enumerate(samples) for row in _transcripts(sample, frame_shift)]
    numbers, texts, *frames = zip(*rows, strict=True)
    names = "sequence_idx", "start_frame", "num_frames"
    columns = {name: torch.tensor(one, dtype=torch.int32) for name, one in zip(names, (numbers, *frames), strict=True)}
    batch, supervisions = new_batch(), new_batch()
    supervisions.update(text=list(texts), **columns)
    batch.update({"inputs": padded["features"].float(), "supervisions": supervisions, KEY: padded[KEY]})
    return batch
