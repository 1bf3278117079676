"""shar:, tar:, ark: and scp lines behind URLs. Real Kaldi and Lhotse judge what comes out of the store."""

from pathlib import Path

import numpy as np
import pytest
import tools

import kaldi_shar as kaldi
from kaldi_shar.errors import DataError, KaldiSharError, StreamError
from kaldi_shar.streams.urls import remote

rng = np.random.default_rng(0)
MATRICES = {f"utt{at:02d}": rng.standard_normal((300 + at, 80), np.float32) for at in range(40)}
WRITE = {"ark": "ark,scp:{0}/a.ark,{0}/a.scp", "tar": "tar,shard-size=20:{0}/t/", "shar": "shar,shard-size=20:{0}/s/"}
READ = {"ark": "ark:{0}/a.ark", "scp": "scp:{0}/a.scp", "tar": "tar:{0}/t/", "shar": "shar:{0}/s/"}


def write(wspecifier, matrices=MATRICES):
    with kaldi.MatrixWriter(wspecifier) as writer:
        for key, matrix in matrices.items():
            writer[key] = matrix


def check(items, matrices=MATRICES):
    items = list(items)
    assert [key for key, _ in items] == list(matrices)
    assert all(np.array_equal(value, matrices[key]) for key, value in items)


def read(rspecifier):
    return kaldi.SequentialMatrixReader(rspecifier)


@pytest.fixture
def site(web, monkeypatch):
    """Each container on the web server."""
    monkeypatch.setattr("kaldi_shar.streams.urls.download._FIRST_PAUSE", 0)
    for wspecifier in WRITE.values():
        write(wspecifier.format("."))
    Path("a.scp").write_text(Path("a.scp").read_text().replace(" ./", f" {web.url}/"))
    return web


def download(url, folder):
    """With s3fs alone."""
    tools.peer("s3fs").S3FileSystem(skip_instance_cache=True).get(url + "/", folder, recursive=True)


@pytest.mark.parametrize("container", READ)
@pytest.mark.parametrize("server", ["good", "drops", "no ranges"])
def test_reading_in_order_fetches_each_byte_about_once(site, container, server):
    site.ranges, site.drop_after = server != "no ranges", 500_000 if server == "drops" else None
    check(read(READ[container].format(site.url)))
    if site.ranges:  # Otherwise, asking for a size starts a whole file on its way.
        assert site.sent < 1.1 * Path("a.ark").stat().st_size and len(site.requests) < 50


@pytest.mark.parametrize("rspecifier", ["ark:{}/a.ark", "tar:{}/long.tar", "shar:{}/s/"])
@pytest.mark.parametrize("ranges", [True, False])
def test_the_first_item_comes_before_the_shard_has(site, rspecifier, ranges):
    write("tar:long.tar", {**MATRICES, **{f"more{at}": MATRICES["utt00"][:40] for at in range(200)}})
    site.ranges, site.hold_at = ranges, 5_500_000 if "long" in rspecifier else 1_000_000
    key, value = next(iter(read(rspecifier.format(site.url))))
    assert np.array_equal(value, MATRICES[key]) and not site.held_too_long


@pytest.mark.parametrize("container", ["scp", "tar", "shar"])
def test_a_look_up_does_not_fetch_the_shard(site, container):
    reader = kaldi.RandomAccessMatrixReader(READ[container].format(site.url))
    assert np.array_equal(reader["utt31"], MATRICES["utt31"]) and "other" not in reader
    assert site.sent < 3 * MATRICES["utt31"].nbytes


@pytest.mark.parametrize("container", ["scp", "tar", "shar"])
def test_look_ups_without_ranges(site, container):
    site.ranges = False
    reader = kaldi.RandomAccessMatrixReader(READ[container].format(site.url))
    assert all(np.array_equal(reader[key], MATRICES[key]) for key in reversed(MATRICES))


def test_a_server_without_listings(site):
    site.listings = False
    check(read(f"tar:{site.url}/t/shard-{{000000..000001}}.tar"))
    for container in ("shar", "tar"):
        assert "no listing" in tools.error_of(
            "copy-feats", READ[container].format(site.url), "ark:x", runner=tools.call
        )


@pytest.mark.parametrize("container", READ)
def test_a_dead_connection_is_an_error_and_not_a_short_table(site, container):
    site.drop_after, site.ranges = 700_000, False
    with pytest.raises(StreamError, match="6 attempts"):
        list(read(READ[container].format(site.url)))


def test_damage_is_found_behind_a_url(site):
    shard = Path("s/features.000001.tar")
    content = bytearray(shard.read_bytes())
    content[content.index(MATRICES["utt25"].tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(DataError, match=r"utt25.*CRC"):
        list(read(f"shar:{site.url}/s/"))


@pytest.mark.parametrize("container", WRITE)
def test_s3_holds_the_same_bytes_as_a_folder(s3, container):
    Path("local").mkdir()
    write(WRITE[container].format("local"))
    write(WRITE[container].format(s3))
    download(s3, "fetched")
    local, fetched = (
        {name: data.replace(s3.encode(), b"local") for name, data in tools.snapshot(folder).items() if data}
        for folder in ("local", "fetched")
    )
    assert fetched == local
    check(read(READ[container].format(s3)))
    reader = kaldi.RandomAccessMatrixReader(READ["scp" if container == "ark" else container].format(s3))
    assert np.array_equal(reader["utt31"], MATRICES["utt31"])


def test_kaldi_and_lhotse_read_what_went_through_s3(s3):
    write("ark:a.ark")
    tools.ours("copy-feats", "ark:a.ark", f"shar,shard-size=15:{s3}/s/")
    tools.call("copy-feats", f"shar:{s3}/s/", f"ark:{s3}/b.ark")
    download(s3, "fetched")
    assert tools.kaldi("copy-feats", "ark:fetched/b.ark", "ark:-").stdout == Path("a.ark").read_bytes()
    check((cut.id, cut.load_features()) for cut in tools.peer("lhotse").CutSet.from_shar(in_dir="fetched/s"))


def test_scp_lines_into_tars_on_s3(s3):
    write(f"shar,scp:{s3}/s/,s.scp")
    write(f"tar,scp:{s3}/one.tar,t.scp")
    for scp in ("s.scp", "t.scp"):
        assert Path(scp).read_text().startswith(f"utt00 {s3}/")
        check(read(f"scp:{scp}"))


@pytest.mark.parametrize("container", WRITE)
def test_a_failed_writer_leaves_the_store_as_it_was(s3, container):
    write(WRITE[container].format(s3))
    with pytest.raises(ZeroDivisionError), kaldi.MatrixWriter(WRITE[container].format(s3)) as writer:
        for key, matrix in MATRICES.items():
            writer[key] = -matrix
        raise ZeroDivisionError
    check(read(READ[container].format(s3)))


def test_the_cuts_are_published_last(s3, monkeypatch):
    published, publish = [], remote.Upload.publish
    monkeypatch.setattr(remote.Upload, "publish", lambda self: (publish(self), published.append(self.url)))
    write(f"shar,shard-size=15:{s3}/s/")
    shards = [name.rpartition("/")[2].partition(".")[0] for name in published if name.endswith((".tar", ".gz"))]
    assert shards == ["features"] * 3 + ["cuts"] * 3


@pytest.mark.filterwarnings("ignore:.*has lost cuts")
@pytest.mark.parametrize("allowed", range(1, 6))
def test_an_upload_that_stops_never_reads_as_a_smaller_set(s3, monkeypatch, allowed):
    publish, turns = remote.Upload.publish, iter(range(allowed))

    def publish_or_fail(output):
        if next(turns, None) is None:
            raise StreamError("the network is gone")
        publish(output)

    with monkeypatch.context() as patch, pytest.raises(StreamError):
        patch.setattr(remote.Upload, "publish", publish_or_fail)
        write(f"shar,shard-size=15:{s3}/s/")
    with pytest.raises(KaldiSharError):
        list(read(f"shar:{s3}/s/"))


def test_fields_in_another_folder_join_a_set_on_s3(s3):
    write(f"shar,shard-size=15:{s3}/s/")
    vectors = {key: matrix[0] for key, matrix in MATRICES.items()}
    for base, extra in ((f"shar:{s3}/s/", "extra/"), (f"shar:{s3}/s/", f"{s3}/extra/")):
        with kaldi.VectorWriter(f"{base},{extra}") as writer:
            for key in reversed(vectors):
                writer[key] = vectors[key]
        check(kaldi.SequentialVectorReader(f"{base},{extra}"), vectors)


@pytest.mark.parametrize("container", ["shar", "tar"])
def test_training_from_s3_in_forked_workers(s3, container):
    torch = tools.peer("torch")
    from kaldi_shar.torch import SampleDataset

    write(WRITE[container].format(s3))
    dataset = SampleDataset(READ[container].format(s3), shuffle=True)
    next(iter(dataset))
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    samples = {sample["__key__"]: sample.get("features", sample.get("npy")) for sample in loader}
    check(sorted(samples.items()))
    assert len(list(dataset)) == len(MATRICES)


@pytest.mark.parametrize("container", ["shar", "tar"])
@pytest.mark.parametrize("ranges", [True, False])
def test_batches_of_a_remote_stream_have_the_same_guarantees(site, container, ranges):
    torch = tools.peer("torch")
    from kaldi_shar.torch import DurationBatches, SampleDataset

    site.ranges, ranks = ranges, []
    for rank in range(3):
        options = {"buffer_size": 1, "common_names": True, "rank": rank, "world_size": 3}
        batches = DurationBatches(SampleDataset(READ[container].format(site.url), shuffle=True, **options), 14)
        ranks.append(list(torch.utils.data.DataLoader(batches, None, num_workers=rank, timeout=60 * rank)))
    batches = [batch for rank in ranks for batch in rank]
    check(sorted((sample["__key__"], sample["features"]) for batch in batches for sample in batch))
    assert len(set(map(len, ranks))) == 1 and max(map(len, batches)) == 4


def test_whole_sets_go_to_s3_and_back(s3, tmp_path):
    demo = {"cwd": tools.ROOT / "egs/demo"}
    tools.ours("shar-pack", "--shard-size=3", "data", tmp_path / "local", **demo)
    tools.ours("shar-pack", "--shard-size=3", "data", f"{s3}/packed", **demo)
    tools.call("shar-copy", "shar:local/", f"shar,shard-size=3:{s3}/copied/")
    tools.call("shar-verify", f"{s3}/copied")
    download(s3, "fetched")
    local = {name: data for name, data in tools.snapshot("local").items() if data}
    assert tools.snapshot("fetched/packed") == tools.snapshot("fetched/copied") == local


def test_a_field_is_added_and_replaced_in_place_on_s3(s3):
    write(f"shar,shard-size=15:{s3}/s/")
    for row in (0, 1):
        vectors = {key: matrix[row] for key, matrix in MATRICES.items()}
        with kaldi.VectorWriter(f"shar:{s3}/s/") as writer:
            for key in reversed(vectors):
                writer[key] = vectors[key]
        check(kaldi.SequentialVectorReader(f"shar:{s3}/s/"), vectors)
    check(read(f"shar:{s3}/s/"))
    assert "shared file system" in tools.error_of(
        "copy-feats", f"shar:{s3}/s/", f"shar,job=1/2:{s3}/o/", runner=tools.call
    )


def test_an_empty_input_erases_no_tars_in_a_store(s3):
    write(f"tar:{s3}/t/")
    with pytest.raises(ValueError, match="no sample was written"):
        write(f"tar,mode=replace:{s3}/t/", {})
    check(read(f"tar:{s3}/t/"))
