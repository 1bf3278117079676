"""Joins and folders of tar shards in an object store."""

import pytest
import tools
from tars import read, texts, write

from kaldi_shar import KaldiSharError
from kaldi_shar.streams.urls import remote


def test_a_join_is_written_saved_and_read_in_a_store(s3):
    write(f"tar,shard-size=2:{s3}/a/", texts(5))
    write(f"tar:{s3}/a/,{s3}/b/", texts(5, field="json")[::-1])
    tools.call("tar-prepare", "--num-jobs=1", f"--output={s3}/dataset.json", f"{s3}/a/", f"{s3}/b/")
    expected = [{**sample, "json": sample["txt"]} for sample in texts(5)]
    assert read(f"tar:{s3}/a/,{s3}/b/") == read(f"tar:{s3}/dataset.json") == expected


def test_a_half_rewritten_folder_is_refused_until_it_is_written_again(s3, monkeypatch):
    spec = f"tar,shard-size=1:{s3}/a/"
    write(spec, texts(3, "old"))
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(remote, "remove", None)
        patch.setattr("kaldi_shar.streams.transaction.remote", remote)
        write(spec, texts(2))
    with pytest.raises(KaldiSharError, match="its writer died"):
        read(f"tar:{s3}/a/")
    write(spec, texts(2))
    assert read(f"tar:{s3}/a/") == texts(2) and len(remote.list_folder(f"{s3}/a")) == 2
