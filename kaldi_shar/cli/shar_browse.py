import socket
from contextlib import suppress

import click

from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.support import log


def _announce(port: int, token: str) -> None:
    click.echo(f"http://127.0.0.1:{port}/{token}/")
    tunnel = f"ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}"
    log.info(f"Open that address, and keep it to yourself. From another machine, first run: {tunnel}")
    log.info("Ctrl-C stops.")


@kaldi_command("shar-browse", "out/", "--port=8400 data/train", "'shar,keys=lists/dev:out/'")
@option(
    "--port",
    None,
    "Where to listen. 0 is any free port.  [default: the first free from 8400]",
    type=click.IntRange(0, 65535),
)
@click.argument("source")
def command(source: str, port: int | None) -> None:
    """Sort, search, see and hear a set in your browser.

    SOURCE is an rspecifier, a folder or a file, and is only read. The printed address holds a secret token.
    """
    from kaldi_shar.tools.browse.running import browse

    with suppress(KeyboardInterrupt):
        browse(source, port, _announce)
