"""Parallel folders of tars as a join that Energon's own loader reads in place. Its `prepare` makes the indexes."""

from __future__ import annotations

import importlib
import io
import os
import re
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import Any

from kaldi_shar.codecs import jsontext
from kaldi_shar.errors import DataError, ExistsError, MissingExtraError, UsageError
from kaldi_shar.sets.key_index import KeyIndex
from kaldi_shar.specifier import unescape
from kaldi_shar.streams import disk, output, transaction
from kaldi_shar.streams.tar import archive
from kaldi_shar.support import log
from kaldi_shar.support.lazy import lazy_module
from kaldi_shar.support.shapes import fits
from kaldi_shar.tools.survey import Survey, member_names, unmatched

yaml = lazy_module("yaml")  # Energon depends on it.

_HEADER = "# Written by tar-prepare --energon.\n"
_CONFIG = "kaldi_shar.yaml"  # In .nv-meta, so that a dataset.yaml of the user's own stays as it is.
_MEMBER = re.compile(r"((?:.*/)?[^.]+)\.([^/]*)")  # How Energon splits a name into a key and a suffix.


def recipe_path(saved_join: str) -> str:
    """Where the metadataset of a saved join goes."""
    return os.path.splitext(saved_join)[0] + ".energon.yaml"


def loading_lines(recipe: str) -> str:
    return f"""\
from megatron.energon import WorkerConfig, get_loader, get_train_dataset
from kaldi_shar.energon import JoinEncoder

dataset = get_train_dataset(
    {jsontext.dumps(recipe).decode()},
    task_encoder=JoinEncoder(),
    batch_size=None,
    shuffle_buffer_size=100,
    max_samples_per_sequence=100,
    worker_config=WorkerConfig.default_worker_config(),
)
sample = next(iter(get_loader(dataset)))
print(sample.__key__, sample.fields)"""


def _prepare_command() -> Any:
    try:
        return importlib.import_module("megatron.energon.tools.prepare").command
    except ImportError:
        raise MissingExtraError("--energon runs Energon's own prepare; run: pip install megatron-energon") from None


def _folder(survey: Survey) -> str:
    return unescape(survey.source.name)


def check(surveys: Sequence[Survey], recipe: str, overwrite: bool) -> None:
    """Refuse, before anything is written, what Energon would read otherwise than we do. The primary comes first."""
    for survey in surveys:
        _check_shards(survey)
    primary = _energon_keys(surveys[0])
    for survey in surveys[1:]:
        keys = _energon_keys(survey)
        matched = sum(primary.get(keys[number]) is not None for number in range(len(keys)))
        if matched != len(keys) - unmatched(survey, surveys[0])[0]:
            raise DataError(
                f"{_folder(survey)} spells its keys otherwise than {_folder(surveys[0])}, as with a leading ./, so "
                f"Energon would not match them; {_rewriting(survey)}"
            )
    _prepare_command()
    if not overwrite:
        _check_nothing_is_lost(surveys, recipe)


def _rewriting(survey: Survey) -> str:
    return f"write its shards again with: shar-copy tar:{survey.source.name} tar:NEW/"


def _check_shards(survey: Survey) -> None:
    if not os.path.isdir(_folder(survey)):
        raise UsageError(f"Energon keeps its index in a source's folder; name a local folder, not {_folder(survey)}")
    for shard in survey.shards:
        if not shard.name.endswith(".tar") or archive.is_zipped(shard.open()):
            raise DataError(f"Energon can index only a plain NAME.tar, not {shard.name}; {_rewriting(survey)}")


def _energon_keys(survey: Survey) -> KeyIndex:
    """The keys as Energon finds them: each run of members with the same name up to the first dot is a sample."""
    keys, samples = KeyIndex(), 0
    for names in member_names(survey):
        for key, _ in groupby(match[1] for name in names if (match := _MEMBER.fullmatch(name))):
            keys.add(key)
            samples += 1
    if samples != len(survey.keys):
        raise DataError(
            f"Energon would find {samples} samples in {_folder(survey)}, which has {len(survey.keys)}, since it does "
            f"not regroup members, pass over hidden ones or keep the dots in keys; {_rewriting(survey)}"
        )
    return keys


def _check_nothing_is_lost(surveys: Sequence[Survey], recipe: str) -> None:
    with disk.doing(f"read {recipe}"):
        if os.path.exists(recipe) and not Path(recipe).read_bytes().startswith(_HEADER.encode()):
            raise ExistsError(f"{recipe} was not written by tar-prepare; choose another --output, or add --overwrite")
    for survey in surveys:
        path = Path(_folder(survey), ".nv-meta", "split.yaml")
        if path.exists() and not _is_all_train(path):
            raise ExistsError(f"{path} has splits or exclusions, which preparing resets; add --overwrite to allow it")


def _is_all_train(path: Path) -> bool:
    try:
        split = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return False
    if not fits(split, {"split_parts": dict}):
        return False
    return not (split.get("exclude") or any(shards for part, shards in split["split_parts"].items() if part != "train"))


def prepare(surveys: Sequence[Survey], recipe: str, missing: str, jobs: int) -> None:
    for survey in surveys:
        transaction.settle(_folder(survey))
        # Energon looks into subfolders too, and refuses an empty shard, which a sparse column may have.
        filled = [shard for shard, names in zip(survey.shards, member_names(survey), strict=True) if names]
        wanted = "|".join(re.escape(os.path.basename(shard.name)) for shard in filled)
        _run_prepare(
            _folder(survey),
            *("--non-interactive", "--no-progress", "--force-overwrite", "--split-ratio=1,0,0"),
            *("--sample-type=CrudeWebdataset", f"--dataset-yaml-name={_CONFIG}"),
            *(f"--num-workers={min(jobs, len(filled))}", f"--exclude=^(?!(?:{wanted})$)"),
        )
    text = yaml.safe_dump(_metadataset(surveys, os.path.dirname(recipe), missing), sort_keys=False)
    output.write_file(recipe, (_HEADER + text).encode())


def _suffixes(survey: Survey) -> list[str]:
    matches = (_MEMBER.fullmatch(name) for names in member_names(survey) for name in names)
    return list(dict.fromkeys(match[2] for match in matches if match))


def _metadataset(surveys: Sequence[Survey], home: str, missing: str) -> dict[str, Any]:
    """The primary, with the others as auxiliary sets. `kaldi_shar.energon` reads the subflavor."""

    def path(survey: Survey) -> str:
        return os.path.join(".", os.path.relpath(os.path.realpath(_folder(survey)), os.path.realpath(home)))

    others = {f"source{number}": survey for number, survey in enumerate(surveys[1:], 2)}
    columns = {name: {"prefix": other.source.prefix, "suffixes": _suffixes(other)} for name, other in others.items()}
    train = {
        "path": path(surveys[0]),
        "dataset_config": _CONFIG,
        "aux": {name: path(other) for name, other in others.items()},
        "subflavors": {"kaldi_shar": {"missing": missing, "prefix": surveys[0].source.prefix, "columns": columns}},
    }
    return {"__module__": "megatron.energon", "__class__": "MetadatasetV2", "splits": {"train": train}}


def _run_prepare(path: str, *options: str) -> None:
    command, printed = _prepare_command(), io.StringIO()
    try:
        with redirect_stdout(printed):
            command.main([*options, os.path.abspath(path)], standalone_mode=False)
    except Exception as error:  # Energon raises every kind, AssertionError included.
        reason = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        raise DataError(f"Energon cannot prepare {path} ({reason}); mend that, and run this again") from None
    finally:
        log.detail(printed.getvalue())
