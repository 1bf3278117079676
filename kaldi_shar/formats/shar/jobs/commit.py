"""The work of shar-commit: publishing the parts that array jobs left, or work that was kept."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

from kaldi_shar.codecs.record import Timing
from kaldi_shar.errors import DataError, ExistsError, UsageError
from kaldi_shar.formats.shar import layout
from kaldi_shar.formats.shar.jobs import parts, scripts
from kaldi_shar.formats.shar.layout import COMPUTED, KEPT, PARTS, STATE, WORK
from kaldi_shar.formats.shar.merge.field_change import Request
from kaldi_shar.formats.shar.upkeep import append
from kaldi_shar.formats.shar.write import publish, shards
from kaldi_shar.formats.shar.write.publish_fields import all_fields, publish_items
from kaldi_shar.formats.shar.write.work import Work, changing
from kaldi_shar.formats.shar.write.writer_runs import publish_run
from kaldi_shar.sets.work.resuming import noted_version
from kaldi_shar.streams.transaction import remove_if_dead
from kaldi_shar.support import log


def _request_of(state: dict[str, Any], mode: str | None) -> Request:
    request = Request(**state["request"])
    mode = request.mode if request.mode == "append" else mode or request.mode
    return request._replace(mode=mode, timing=Timing(*request.timing), computed="function" in state)


class _Group(NamedTuple):
    """The parts of one run, or one piece of kept work."""

    label: str
    field: str  # As in the names of the parts: "cuts" for a whole set, and "a+b" for two fields.
    paths: list[str]
    states: list[dict[str, Any]]

    def discard_command(self, folder: str) -> str:
        return f"shar-commit --discard --only={self.field} {folder}"


def _waiting(folder: str, only: str) -> Iterator[tuple[str, str]]:
    """The place and the path of each part and each piece of kept work, or of those for the field `only`."""
    runs = _runs_that_computed(folder, only)
    for place in (PARTS, KEPT):
        for name in layout.pending(folder, place):
            if only in ("", name, name.partition(".")[0], *parts.fields_of(name)) or name.partition(".")[0] in runs:
                yield place, os.path.join(os.path.abspath(folder), place, name)


def _runs_that_computed(folder: str, field: str) -> set[str]:
    """The parts of shar-map are named for their function, since its jobs may not all return the same fields."""
    names = [name for name in layout.pending(folder, PARTS) if field and name.startswith(COMPUTED)]
    states = [layout.read_state(os.path.join(folder, PARTS, name, STATE)) or {} for name in names]
    return {state["field"] for state in states if "function" in state and field in state["request"]["fields"]}


def _groups(folder: str, only: str) -> list[_Group]:
    """What waits, in the order to publish it: a whole set, then audio, then the fields that are fitted to audio."""
    found = [(place, path, layout.read_state(f"{path}/{STATE}") or {}) for place, path in _waiting(folder, only)]
    groups: dict[str, _Group] = {}
    for place, path, state in sorted(found, key=lambda one: (one[0] == KEPT, one[2].get("job", [1, 1]))):
        label = f"the field {state['field']}" if "field" in state else "the set"
        if "function" in state:
            label = f"the result of {state['function']} ({state['field']})"
        elif "shards" in state:
            label = f"the shards of a SharWriter ({state['shards']})"
        if place == KEPT:
            label += " (kept)"
        group = groups.setdefault(label, _Group(label, state.get("field", state.get("shards", "cuts")), [], []))
        group.paths.append(path)
        group.states.append(state)
    return sorted(groups.values(), key=lambda group: (group.field != "cuts", group.field != "recording", group.label))


def _settings(state: dict[str, Any]) -> dict[str, Any]:
    """What must be the same in all the parts of a run."""
    settings = {name: value for name, value in state.items() if name not in ("job", "scp")}
    return settings | {"request": state["request"] | {"fields": {}}} if "function" in state else settings


def _check_whole(folder: str, group: _Group) -> None:
    """Refuse unless the parts are all N of one kind, with no key in two of them."""
    label, jobs = group.label, [state.get("job", [1, 1]) for state in group.states]
    discard = f"drop them with {group.discard_command(folder)}"
    if len({total for _, total in jobs}) > 1:
        names = ", ".join(f"{part}/{total}" for part, total in jobs)
        raise UsageError(f"{folder}: the parts of {label} come from runs with different N ({names}); {discard}")
    total = jobs[0][1]
    if missing := sorted(set(range(1, total + 1)) - {part for part, _ in jobs}):
        names = log.examples((f"{part}/{total}" for part in missing), len(missing), 50)
        raise UsageError(f"{folder}: {label} has parts missing: {names}; run those jobs again, or {discard}")
    settings = list(map(_settings, group.states))
    staged = [set(layout.staged_layout(path).fields) for path in group.paths if "function" not in settings[0]]
    if any(one != settings[0] for one in settings) or any(one != staged[0] for one in staged):
        raise UsageError(f"{folder}: the parts of {label} were written with different sources or options; {discard}")
    owners: dict[str, int] = {}
    for path, (part, _) in zip(group.paths, jobs, strict=True):
        for key in parts.keys_of(path):
            if owners.setdefault(key, part) != part:
                raise DataError(
                    f"{folder}: the key {key} is in parts {owners[key]}/{total} and {part}/{total} of {label}; "
                    "give each job its own keys, as scp,job=I/N: does, and run them again"
                )


def _check_current(folder: str, group: _Group) -> None:
    """Refuse work that would undo a later write, or that a later run was meant to replace."""
    reasons = [parts.why_outdated(path, state) for path, state in zip(group.paths, group.states, strict=True)]
    if len(set(map(noted_version, group.paths)) - {None}) > 1:
        raise UsageError(
            f"{folder}: the function changed between the jobs of {group.label}; run the earlier jobs again, "
            "or keep their results with --force"
        )
    shares_depend_on_set = "field" in group.states[0] or group.states[0].get("skip_existing")
    if shares_depend_on_set and len({parts.changed_fields(path)[parts.ITEMS] for path in group.paths}) > 1:
        raise UsageError(
            f"{folder}: items were appended or removed between the jobs of {group.label}, so their shares may leave "
            "gaps; run the earlier jobs again, or publish the parts with --force"
        )
    if outdated := [state for state, reason in zip(group.states, reasons, strict=True) if reason]:
        jobs = log.examples(("{}/{}".format(*state.get("job", [1, 1])) for state in outdated), len(outdated), 50)
        raise UsageError(
            f"{folder}: {group.label} has parts that are out of date ({jobs}), as {next(filter(None, reasons))}; "
            f"run those jobs again, drop the work with {group.discard_command(folder)}, or publish it with --force"
        )


def _publish(work: Work, group: _Group, mode: str | None) -> None:
    state = group.states[0]
    if "shards" in state:
        work.fields = None
        publish_run(work, group.paths[0], state["first"])
        return
    if "field" in state:
        request = _request_of(state, mode)
        if "function" in state:
            request = request._replace(fields=all_fields(one["request"]["fields"] for one in group.states))
            for path in group.paths:
                shards.fill_gaps(path, request.fields)
        if request.fields or "function" not in state:
            publish_items(work, request, group.paths)
        scripts.update(work.home, group.states)
        for path in group.paths:
            parts.remove(path)
        return
    if state.get("mode") == "append":
        append.publish_appended(work, group.paths, state.get("skip_existing", False))
        for path in group.paths:
            parts.remove(path)
        return
    if (mode or state.get("mode")) != "replace" and layout.list_shards(work.folder):
        layout.refuse_foreign(work.folder, layout.foreign_files(work.folder))
        raise ExistsError(f"{work.folder} already holds a Shar set; say --mode=replace to replace it with the parts")
    work.fields = None
    publish.publish_set(work, group.paths, force=True)


def commit(folder: str, mode: str | None = None, only: str = "", force: bool = False) -> list[str]:
    """Publish what waits in a folder, and say what that was. Nothing changes if a part is missing or out of date."""
    if not os.path.isdir(folder):
        layout.read_layout([folder])
    done = []
    with changing(folder) as work:
        groups = _groups(folder, only)
        if not groups:
            what = f" for {only}" if only else ""
            raise UsageError(f"{folder} has no parts or kept work to publish{what}; write them with shar,job=I/N:")
        for group in groups:
            _check_whole(folder, group)
            if not force:
                _check_current(folder, group)
        for group in groups:
            if os.path.isdir(group.paths[0]):  # Publishing the parts of a field drops its kept work.
                _publish(work, group, mode)
                done.append(f"{group.label}, from {len(group.paths)} part{'' if len(group.paths) == 1 else 's'}")
    return done


def discard(folder: str, only: str = "") -> int:
    """Drop the parts, the kept work and dead writers' leftovers, or one field's work, and count them."""
    if not os.path.isdir(folder):
        layout.read_layout([folder])
    with changing(folder):
        waiting = [path for _, path in _waiting(folder, only)]
        for path in waiting:
            parts.remove(path)
        if only:
            return len(waiting)
        for place in (PARTS, KEPT):
            shutil.rmtree(os.path.join(folder, place), ignore_errors=True)
        leftovers = (os.path.join(folder, WORK, name) for name in layout.pending(folder, WORK))
        return len(waiting) + sum(remove_if_dead(path, patience=0) for path in leftovers)
