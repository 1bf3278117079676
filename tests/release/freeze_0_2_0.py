"""How tests/fixtures/release-0.2.0.tar.gz was made. It needs pyarrow, and a checkout of that release (commit 2ab56b5):

git worktree add ../release 2ab56b5
PYTHONPATH=../release:tests/helpers .venv/bin/python tests/release/freeze_0_2_0.py
"""

import json
import sys
import tarfile
from pathlib import Path

import frozen
from freeze import anonymous, scratch, shell, write_inputs

import kaldi_shar as ks

SETS = """
    rm data/utt2age
    shar-pack --shard-size=3 data set
    copy-int-vector ark:ali.ark shar:set,added
    shar-copy --speed=0.9,1.1 set shar:speeds
    shar-copy speeds tar,shard-size=3:tars/
    wav-copy shar:speeds tar,split=last:last.tar
    shar-copy set 'tar,shard-size=3:series/s-%02d.tar.gz'
    copy-int-vector ark:ali.ark tar,field=ali:series/,column/
    shar-copy set nemo,shard-size=3:nemo
    shar-copy set parquet,shard-size=3:parquet
    shar-copy set audio:audio
    shar-split --by=speaker set lists train=0.5 test=0.5
    echo 'def count(sample): return {"words": len(sample["text"].split())}' > count.py
    cp -r set waiting
    for job in 1 2; do shar-map --num-jobs=1 count.py:count shar:waiting shar,job=$job/2:waiting; done
"""
SOURCES = """
    shar:set,added shar:speeds tar:tars tar,split=last:last.tar tar:series/,column/ nemo:nemo parquet:parquet
    audio:audio shar,keys=lists/test:set
"""


def main():
    if ks.__version__ != "0.2.0":
        sys.exit("put a checkout of release 0.2.0 on PYTHONPATH")
    with scratch(), tarfile.open(frozen.STORED_0_2_0, "w:gz") as tar:
        write_inputs()
        shell(SETS)
        samples = {source: frozen.plain(list(ks.SampleReader(source))) for source in SOURCES.split()}
        Path("samples.json").write_text(json.dumps(samples))
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=anonymous)


if __name__ == "__main__":
    main()
