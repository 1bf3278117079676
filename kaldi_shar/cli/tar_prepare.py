import os
import re
import sys
from typing import Any

import click

from kaldi_shar.cli.command import BOOLEAN, kaldi_command, option
from kaldi_shar.errors import DataError, ExistsError, UsageError
from kaldi_shar.formats.tar.read import saved
from kaldi_shar.specifier import MISSING_POLICIES, Location, escape, unescape
from kaldi_shar.support import log, settings
from kaldi_shar.tools import energon as for_energon
from kaldi_shar.tools import survey as surveying
from kaldi_shar.tools.survey import Survey

_NAME = r"[A-Za-z0-9_]+"


def _source(argument: str) -> Location:
    argument = argument.removeprefix("tar:")
    if os.path.exists(argument):
        return Location(escape(argument))
    match = re.fullmatch(f"({_NAME})=(.+)", argument, re.S)
    return Location(_source(match[2]).name, match[1] + ".") if match else Location(argument)


def _name_of(survey: Survey) -> str:
    return unescape(survey.source.name)


def _say(text: str) -> None:
    click.echo(text.encode(errors="backslashreplace").decode())


def _ask(question: str, default: Any, kind: Any = str) -> Any:
    try:
        return click.prompt(question, default, type=kind, err=True)
    except click.Abort:
        raise KeyboardInterrupt from None


def _check_target(path: str, overwrite: bool) -> None:
    if not saved.is_saved_join(path):
        raise UsageError(f"--output={path} must end in .json, which is how tar: knows a saved join")
    if os.path.exists(path) and not overwrite:
        try:
            saved.read(path)
        except DataError:
            raise ExistsError(f"{path} is not a saved join; choose another --output, or add --overwrite") from None


def _primary_number(primary: str, sources: list[Location]) -> int:
    for number, source in enumerate(sources, 1):
        if primary in (str(number), source.prefix[:-1]) or os.path.normpath(primary) == os.path.normpath(
            unescape(source.name)
        ):
            return number
    raise UsageError(f"--primary={primary} is not among the sources; give one of them, or its number from 1")


def _show_fields(surveys: list[Survey]) -> None:
    for number, survey in enumerate(surveys, 1):
        _say(f"{number}. {_name_of(survey)}: {len(survey.keys)} samples in {len(survey.shards)} shard(s)")
        for field, count in survey.fields.most_common(20):
            _say(f"     {survey.source.prefix}{field}: {count}")
        if len(survey.fields) > 20:
            _say(f"     and {len(survey.fields) - 20} more fields; if the keys have dots, try --split=last")


def _show_coverage(primary: Survey, secondaries: list[Survey]) -> bool:
    """True if some source lacks some key."""
    gaps, total = False, len(primary.keys)
    for survey in secondaries:
        (lacking, lacked), (extra, extras) = surveying.unmatched(primary, survey), surveying.unmatched(survey, primary)
        share = (total - lacking) * 1000 // total / 10
        _say(f"{_name_of(survey)} covers {total - lacking} of the {total} keys of {_name_of(primary)} ({share:g}%)")
        if lacking:
            _say(f"     lacks {lacking}: {lacked}")
        if extra:
            _say(f"     has {extra} more, which are left out: {extras}")
        if lacking == total:
            log.warn(f"No key of {_name_of(survey)} matches; if its members are named otherwise, use --member-pattern.")
        gaps = gaps or bool(lacking)
    return gaps


def _with_unique_prefix(survey: Survey, earlier: list[Survey], asking: bool) -> Survey:
    """The source with a prefix before its fields, if one is needed to tell them from those of `earlier` sources."""
    while True:
        found = surveying.clash(survey, earlier)
        problem = found and f"the field {found[0]} comes from both {_name_of(found[1])} and {_name_of(survey)}"
        suggestion = re.sub("[^A-Za-z0-9_]", "_", os.path.basename(_name_of(survey).rstrip("/")))
        if not found and (survey.source.prefix or not asking):
            return survey
        if not asking:
            raise UsageError(f"{problem}; name one of them as NAME=SOURCE, as in {suggestion}={_name_of(survey)}")
        if problem:
            _say(f"A name is needed: {problem}.")
        name = _ask(f"Name to put before the fields of {_name_of(survey)}, or - for none", suggestion if found else "-")
        if name == "-" and not found:
            return survey
        if re.fullmatch(_NAME, name):
            survey = survey._replace(source=Location(survey.source.name, name + "."))
        else:
            _say("A name has only letters, digits and _.")


def _missing_policy(given: str | None, gaps: bool, asking: bool) -> str:
    if asking and not given:
        choices = click.Choice(MISSING_POLICIES[:2] if gaps else MISSING_POLICIES)
        return str(_ask("When a source lacks a key, give None or skip the sample", "none", choices))
    if gaps and given == "error":
        raise DataError(
            "some keys lack values, so this join could not be read; add them, or use --missing=none or skip"
        )
    return given or "none"


@kaldi_command(
    "tar-prepare",
    "base/ ground_truth/ extracted_features/",
    "--energon base/ ground_truth/ extracted_features/",
    "--primary=1 --missing=skip --interactive=false --output=train.json base/ old=labels/ new=labels_v2/",
    r"--member-pattern='(?P<field>\w+)/(?P<key>\w+)\.' images.tar labels.tar",
)
@option("--output", "dataset.json", "Where to save the join. Its index goes beside it.", metavar="FILE")
@option("--primary", "", "The source that gives the keys and the order, or its number.  [default: 1]", metavar="SOURCE")
@click.option(
    "--missing",
    type=click.Choice(MISSING_POLICIES),
    help="When a source lacks a key: give None, skip the sample, or fail.  [default: none]",
)
@option(
    "--split",
    None,
    "The dot that ends a member's key.  [default: as the names show]",
    type=click.Choice(("first", "last")),
)
@option("--member-pattern", "", "A regular expression that finds the groups key and field in a name.", metavar="REGEX")
@click.option("--interactive", type=BOOLEAN, help="Ask what the options leave open.  [default: on a terminal]")
@click.option("--num-jobs", type=click.IntRange(1), help="Shards to scan at once.  [default: one for each core]")
@option("--energon", False, "Also make the folders ready for Energon's own loader, with no copy.")
@option("--overwrite", False, "Replace an output file that is not a saved join, and reset Energon's splits.")
@click.argument("sources", nargs=-1, required=True)
def command(
    sources: tuple[str, ...],
    output: str,
    primary: str,
    missing: str | None,
    split: str | None,
    member_pattern: str,
    interactive: bool | None,
    num_jobs: int | None,
    energon: bool,
    overwrite: bool,
) -> None:
    """Show how parallel tar sources match, and save their join, which is then read as tar:dataset.json.

    A source is a folder, a tar or a pattern. Write NAME=SOURCE to put "NAME." before its fields' names.
    """
    asking = (sys.stdin.isatty() and sys.stdout.isatty() if interactive is None else interactive) and len(sources) > 1
    given = list(map(_source, sources))
    number = _primary_number(primary, given) if primary else 1
    _check_target(output, overwrite)
    if energon and (split == "last" or member_pattern):
        raise UsageError(
            "Energon ends a key at the first dot, so --split and --member-pattern cannot apply; "
            "give the members such names with shar-copy first"
        )
    jobs = num_jobs or settings.cores()
    surveys = surveying.scan(given, split, member_pattern, jobs)
    _show_fields(surveys)
    if asking and not primary:
        number = _ask("Primary source, which gives the keys and the order", 1, click.IntRange(1, len(surveys)))
    joined = [surveys.pop(number - 1)]
    gaps = _show_coverage(joined[0], surveys)
    for survey in surveys:
        joined.append(_with_unique_prefix(survey, joined, asking))
    missing = _missing_policy(missing, gaps, asking)
    if energon:
        recipe = for_energon.recipe_path(output)
        for_energon.check(joined, recipe, overwrite)
        for_energon.prepare(joined, recipe, missing, jobs)
        _say(f"Energon reads the folders where they lie:\n\n{for_energon.loading_lines(recipe)}\n")
    surveying.save(output, joined, missing, split, member_pattern or None)
    log.info(f"Saved the join of {len(joined)} source(s); read it as tar:{escape(output)}")
