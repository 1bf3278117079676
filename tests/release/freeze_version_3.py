"""How tests/fixtures/format-3.tar.gz was made. Run it only for a new version of the format:

PYTHONPATH=tests/helpers .venv/bin/python tests/release/freeze_version_3.py
"""

import json
import tarfile
from pathlib import Path

import frozen
from freeze import anonymous, scratch, shell, write_inputs

import kaldi_shar as ks

# The set loses b-2, grows, and is corrected. One added folder was left behind by the append.
STEPS = """
    rm data/utt2age
    shar-pack --shard-size=3 data all
    shar-copy --shard-size=2 --where="key != 'a-2'" all shar:set
    copy-int-vector ark:ali.ark shar,p:set,added
    shar-remove --where="key == 'b-2'" shar:set,added
    cp -r set before
    shar-copy --append --skip-existing all shar:set
    echo 'a-1 corrected' | copy-text ark:- shar:set
    shar-copy all nemo:nemo
    shar-copy all audio:audio
"""
SOURCES = "shar:all shar:before shar:set,added nemo:nemo audio:audio"


def main():
    with scratch(), tarfile.open(frozen.STORED_VERSION_3, "w:gz") as tar:
        write_inputs()
        shell(STEPS)
        samples = {source: frozen.plain(list(ks.SampleReader(source))) for source in SOURCES.split()}
        Path("samples.json").write_text(json.dumps(samples))
        for name in "all", "before", "set", "added", "nemo", "audio", "samples.json":
            tar.add(name, filter=anonymous)


if __name__ == "__main__":
    main()
