"""The options of commands that run a task for each shard."""

from collections.abc import Callable
from typing import Any

import click

from kaldi_shar.cli.command import option


def worker_options(function: Callable[..., Any]) -> Any:
    scheduler = option("--scheduler", None, "Run the tasks on this Dask scheduler.", type=str, metavar="ADDRESS")
    jobs = option("--num-jobs", None, "Processes to use.  [default: the cores it may use]", type=click.IntRange(1))
    return jobs(scheduler(function))
