import click

from kaldi_shar.cli.command import BOOLEAN, kaldi_command, option
from kaldi_shar.errors import UsageError
from kaldi_shar.sets.sink import Writing
from kaldi_shar.sets.source import Reading
from kaldi_shar.specifier import Specifier, escape, is_specifier, parse_rspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers
from kaldi_shar.tools.copy import Choice, copy_set


@kaldi_command("shar-unpack", "shar/train data/train", "--link shar:base,extra data/train")
@option("--link", False, "Copy no payloads: point the scp files into the shards, through commands if need be.")
@option("--compress", False, "Compress the features, with loss, as copy-feats --compress does.")
@option(
    "--segments",
    None,
    "Put segments back into their recordings, at the times that they had, with silence between them.  "
    "[default: true if the set has stm, rttm or reco2 tables, and --link is not given]",
    type=BOOLEAN,
)
@option("--overwrite", False, "Replace the files of a data directory.")
@option("--speaker-prefix", False, "Start each utterance id with its speaker, so that both sort alike.")
@click.argument("source", metavar="DIR")
@click.argument("target", metavar="DATA-DIR")
def command(
    source: str, target: str, link: bool, compress: bool, segments: bool | None, overwrite: bool, speaker_prefix: bool
) -> None:
    """Write the Shar set DIR, a folder or a shar: rspecifier, as a Kaldi data directory.

    Each supervision becomes an utterance. shar-pack goes the other way.
    """
    if is_specifier(target):
        raise UsageError(f"'{target}' is a specifier, but DATA-DIR is a plain folder; drop the part up to the colon")
    count = copy_set(
        [parse_rspecifier(source if is_specifier(source) else f"shar:{escape(source)}")],
        Specifier(target, "kaldi", escape(target), mode="replace" if overwrite else None),
        Choice(),
        Reading(),
        Writing(link=link, speaker_prefix=speaker_prefix, compress=compress, segments=segments),
        Workers(),
    )
    log.info(f"Unpacked {count} utterances into {target}.")
