"""Remedies as the user can type them: a flag where the running command has it, and else a specifier's option."""

from __future__ import annotations

import shlex
from collections.abc import Collection

_flags: Collection[str] = ()


def offer(flags: Collection[str]) -> None:
    """Note the flags of the running command. A Python program and a worker on another host have none."""
    global _flags
    _flags = flags


def options(**values: object) -> str:
    """`--start=a --end=b`, or `start=a,end=b in the rspecifier`."""
    given = {name: str(value) for name, value in values.items()}
    if all(f"--{name}" in _flags for name in given):
        return " ".join(f"--{name}={_for_shell(value)}" for name, value in given.items())
    return ",".join(f"{name}={value}" for name, value in given.items()) + " in the rspecifier"


def _for_shell(value: str) -> str:
    needs_no_escape = "'" in value and set(value).isdisjoint('"$`\\!')
    return f'"{value}"' if needs_no_escape else shlex.quote(value)


def flag_or(flag: str, otherwise: str) -> str:
    return flag if flag in _flags else otherwise


def permissive() -> str:
    return flag_or("--permissive", "p in the rspecifier")


def leave_out(field: str) -> str:
    """How to do without a field."""
    if "--fields" in _flags:
        return "leave it out with --fields"
    if "--field" in _flags:
        return f"leave it out with --field={_for_shell(field)}:none"
    return "leave it out with shar-copy --fields first" if _flags else "leave it out of the fields"
