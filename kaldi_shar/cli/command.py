"""click commands that behave as Kaldi's do: its option syntax, its log lines and its exit codes."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from kaldi_shar import __version__
from kaldi_shar.errors import ClosedPipeError, KaldiSharError, UsageError, stream_error, without_secrets
from kaldi_shar.support import advice, log

NOTHING_DONE, FAILED, CONSUMER_GONE = 1, 255, 128 + signal.SIGPIPE
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_UNQUOTED = re.compile(r"[A-Za-z0-9\[\]~#^_\-+=:.,/]+")

Function = Callable[..., None]
Decorator = Callable[[Function], Function]


class Unsuccessful(Exception):
    """Ends a command with status 1 and discards its output. A message, if any, is logged as an error."""


class Interrupted(KeyboardInterrupt):
    """A signal asked us to stop. Its number is the argument."""


class _WrongArguments(Exception):
    pass


class _Boolean(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "bool"

    def convert(self, value: str | bool, param: click.Parameter | None, ctx: click.Context | None) -> bool:
        if not isinstance(value, bool) and value.lower() not in _BOOLEANS:
            self.fail(f"'{value}' is neither true nor false", param, ctx)
        return value if isinstance(value, bool) else _BOOLEANS[value.lower()]


BOOLEAN = _Boolean()


def option(name: str, default: object, help: str, **settings: Any) -> Decorator:
    """An option whose type is that of its default. A boolean also takes `--name` alone."""
    if isinstance(default, bool):
        settings["type"] = BOOLEAN
    shown = str(default).lower() if isinstance(default, bool) else default
    suffix = "" if default in ("", None, ()) else f"  [default: {shown}]"
    return click.option(name, default=default, help=help + suffix, **settings)


def was_given(name: str) -> bool:
    """Whether the user set this option of the running command."""
    return click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT


binary_option = option("--binary", True, "Write a single object in binary. Tables obey their t and b options instead.")


class Command(click.Command):
    """The callback's docstring is the help. `examples` are argument lines to paste."""

    def __init__(self, *args: Any, examples: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        standard: list[tuple[str, dict[str, Any]]] = [
            ("--config", {"multiple": True, "metavar": "FILE", "help": "Read options from a file, one per line."}),
            ("--print-args", {"type": BOOLEAN, "help": "Print the command line on stderr.  [default: true]"}),
            ("--verbose", {"type": int, "help": "More logging from 1 up, and none below 0.  [default: 0]"}),
        ]
        self.params += [click.Option([name], expose_value=False, **settings) for name, settings in standard]
        self._options = {name: param for param in self.params if isinstance(param, click.Option) for name in param.opts}

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Examples"):
            for line in self.examples:
                formatter.write(f"  {self.name} {line}\n")

    def _help(self) -> str:
        return self.get_help(click.Context(self, info_name=self.name, max_content_width=110))

    def _named(self, word: str) -> tuple[str, str | None]:
        name, equals, value = word.partition("=")
        name = name.lower().replace("_", "-")
        if name not in self._options:
            raise UsageError(f"{name} is not an option of {self.name}; the options are {', '.join(self._options)}")
        if not equals and self._options[name].type is BOOLEAN:
            return name, "true"
        return name, value.strip() if equals else None

    def _split(self, arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
        """The options with their values, and the positional arguments."""
        options: list[tuple[str, str]] = []
        positional: list[str] = []
        waiting = list(arguments)
        while waiting:
            word = waiting.pop(0)
            if word == "--":
                return options, positional + waiting
            if not word.startswith("--"):
                positional.append(word)
                continue
            name, value = self._named(word)
            if value is None and (not waiting or waiting[0].startswith("--")):
                raise UsageError(f"{name} needs a value; write {name}=VALUE")
            if value is None or ("=" not in word and waiting and waiting[0].lower() in ("true", "false")):
                value = waiting.pop(0)
            options.append((name, value))
        return options, positional

    def _configured(self, path: str) -> Iterator[tuple[str, str]]:
        from kaldi_shar.streams.lines import numbered_lines
        from kaldi_shar.streams.reader import open_path

        with open_path(path) as reader:
            for number, line in numbered_lines(reader):
                if word := os.fsdecode(line.partition(b"#")[0].strip()):
                    try:
                        name, value = self._named(word) if word.startswith("--") else (word, None)
                        if value is None:
                            raise UsageError(f"'{word}' is not of the form --name=value; correct it")
                    except UsageError as error:
                        raise error.at(f"{path}, line {number}") from None
                    yield name, value

    def _check_given_once(self, options: Iterable[tuple[str, str]]) -> None:
        """Kaldi's recipes count on the last of two values, so only our own commands refuse them."""
        first: dict[str, str] = {}
        for name, value in options if (self.name or "").startswith(("shar-", "tar-")) else ():
            if first.setdefault(name, value) != value and not self._options[name].multiple:
                raise UsageError(f"{name} is given twice, as {first[name]} and as {value}; keep one")

    def _parse(self, arguments: Sequence[str]) -> click.Context:
        given, positional = self._split(arguments)
        configured = [pair for name, path in given if name == "--config" for pair in self._configured(path)]
        self._check_given_once(configured)
        self._check_given_once(given)
        options = configured + given
        counts = [(p.required, p.nargs) for p in self.params if isinstance(p, click.Argument)]
        least = sum(max(nargs, 1) for required, nargs in counts if required)
        most = len(positional) if any(nargs < 0 for _, nargs in counts) else sum(nargs for _, nargs in counts)
        if not least <= len(positional) <= most:
            raise _WrongArguments
        try:  # --help has been dealt with, and click would load its translations to set that option up.
            context = self.make_context(self.name, [*map("=".join, options), "--", *positional], help_option_names=[])
        except click.ClickException as error:
            raise UsageError(f"{error.format_message().rstrip('.')}; see {self.name} --help") from None
        chosen = dict(options)
        if _BOOLEANS[chosen.get("--print-args", "true").lower()]:
            words = map(without_secrets, (self.name or "", *arguments))
            sys.stderr.write("".join(f"{_quoted(word)} " for word in words) + "\n")
        log.speak_as(self.name, int(chosen.get("--verbose", 0)))
        return context

    def _dispatch(self, arguments: Sequence[str]) -> None:
        before_dashes = arguments[: arguments.index("--")] if "--" in arguments else arguments
        if {"--help", "--help=true"} & set(before_dashes) or list(arguments) == ["-h"]:
            click.echo(self._help())
        elif list(arguments) == ["--version"]:
            click.echo(f"kaldi-shar {__version__}")
        else:
            self.invoke(self._parse(arguments))
            sys.stdout.flush()

    def run(self, arguments: Sequence[str]) -> int:
        """Run as a program, and return the exit status."""
        log.speak_as(self.name)
        log.note_arguments(arguments)
        advice.offer(self._options)
        try:
            self._dispatch(arguments)
            return 0
        except _WrongArguments:
            click.echo(self._help(), err=True)
            if arguments:
                log.emit("ERROR", "wrong number of arguments; see the usage above")
            return NOTHING_DONE
        except Unsuccessful as outcome:
            if outcome.args:
                log.emit("ERROR", outcome.args[0])
            return NOTHING_DONE
        except (ClosedPipeError, BrokenPipeError):
            with suppress(OSError, ValueError):  # Or Python would complain as it flushes at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return CONSUMER_GONE
        except KeyboardInterrupt as interrupt:
            log.emit("ERROR", "interrupted; output that was not yet published is discarded")
            return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
        except KaldiSharError as error:
            log.emit("ERROR", str(error))
        except OSError as error:
            log.emit("ERROR", str(stream_error(error, f"use {error.filename or 'a file'}")))
        except MemoryError:
            log.emit("ERROR", "out of memory; if the input is not damaged, allow more memory or use fewer jobs")
        finally:
            advice.offer(())
        return FAILED


def _quoted(word: str) -> str:
    if _UNQUOTED.fullmatch(word):
        return word
    if "'" in word and not re.search(r'["`$\\]', word):
        return f'"{word}"'
    return "'" + word.replace("'", "'\\''") + "'"


def kaldi_command(name: str, *examples: str) -> Callable[[Function], Command]:
    return click.command(name, cls=Command, examples=examples)
