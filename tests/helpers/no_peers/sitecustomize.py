"""Hides the libraries that `make test` does not install. Under `pytest --no-peers`, every Python loads this."""

import sys
from importlib.machinery import PathFinder

PEERS = {
    "datasets",
    "kaldi_native_io",
    "kaldiio",
    "megatron",
    "mypy",
    "pandas",
    "playwright",
    "torchdata",
    "webdataset",
}
EXTRAS = {"av", "dask", "distributed", "gcsfs", "lhotse", "pyarrow", "s3fs", "torch", "yaml"}


class FinderWithoutPeers(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in PEERS or name in EXTRAS else super().find_spec(name, path, target)


sys.meta_path[:] = [FinderWithoutPeers if finder is PathFinder else finder for finder in sys.meta_path]
