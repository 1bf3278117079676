import pytest
from servers import cluster, s3, s3_endpoint, web  # noqa: F401


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
