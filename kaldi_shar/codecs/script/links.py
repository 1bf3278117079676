"""Commands in a script through which Kaldi's programs read a member of a shard. Our own readers do not run them."""

from __future__ import annotations

import re
import shlex

_COMMAND = re.compile(
    r"(?:\S*|'[^']*)kaldi-shar'? (?:wav-copy|copy-feats|copy-vector) --print-args=false .* - \|", re.S
)


def command_for(program: str, tool: str, target: str) -> str:
    """`program` is the path of kaldi-shar, and `target` is PATH:OFFSET."""
    return f"{shlex.join([program, tool, '--print-args=false', target])} - |"


def target_of(rxfilename: str) -> str:
    """What such a command reads. Any other rxfilename stays as it is."""
    if not _COMMAND.fullmatch(rxfilename):
        return rxfilename
    try:
        program, tool, _, target, *_ = shlex.split(rxfilename)
    except ValueError:
        return rxfilename
    is_ours = command_for(program, tool, target) == rxfilename and target.rpartition(".tar:")[2].isdigit()
    return target if is_ours else rxfilename
