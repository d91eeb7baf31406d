"""Results on the file systems that Lightning's checkpoints use. S3 is a moto server on this machine."""

import uuid

import fsspec
import pytest
from lightning.pytorch.loggers import CSVLogger

from hint_lightning import ConfigurationError, HintWarning, load_history
from hint_lightning.storage.files import write_new
from tests import tiny


@pytest.fixture(scope="module")
def bucket():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "test", "secret": "test"})
        name = f"runs-{uuid.uuid4().hex}"  # moto keeps its buckets, and a worker may come back to this file
        fsspec.filesystem("s3").mkdir(name)
        yield f"s3://{name}"
    server.stop()


@pytest.fixture(params=["file", "memory", "s3"])
def url(request, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    roots = {"file": f"file://{tmp_path}", "memory": "memory://runs"}
    yield f"{roots.get(request.param) or request.getfixturevalue('bucket')}/{uuid.uuid4().hex}"
    assert not list(work.iterdir())  # no local folder that is named after the protocol


def test_a_run_is_stored_resumed_and_superseded(url):
    own = f"{url}/widths=[8,16]"  # Lightning's CSVLogger fails in such a folder
    first = tiny.hint(strict=True)
    trainer = tiny.fit(url, [first], enable_checkpointing=True, logger=CSVLogger(url))
    tiny.assert_same_result(load_history(url)[-1].result, first.history[-1].result, 0)
    resumed = tiny.hint(strict=True, dirpath=f"{own}/")
    tiny.fit(url, [resumed], ckpt_path=trainer.checkpoint_callback.best_model_path, max_epochs=3)
    assert [snapshot.epoch for snapshot in load_history(own)] == [0, 1, 2]
    with pytest.warns(HintWarning, match="superseded-1"):
        tiny.fit(url, [tiny.hint(dirpath=own)], max_epochs=1)
    assert (len(load_history(own)), len(load_history(f"{own}/superseded-1"))) == (1, 3)


def test_half_a_snapshot_is_never_read_as_whole(url):
    tiny.fit(url, [tiny.hint()])
    system, path = fsspec.url_to_fs(f"{url}/hint/hint-000001.safetensors")
    for kept in (-1, 200, 4):
        system.pipe_file(path, system.cat_file(path)[:kept])
        with pytest.warns(HintWarning, match="hint-000001.safetensors is damaged"):
            assert [snapshot.epoch for snapshot in load_history(url)] == [0]


def test_damage_inside_a_snapshot_is_named_and_gives_no_number(url):
    tiny.fit(url, [tiny.hint()])
    system, path = fsspec.url_to_fs(f"{url}/hint/hint-000001.safetensors")
    system.pipe_file(path, system.cat_file(path)[:-60_000] + bytes(60_000))
    with pytest.warns(HintWarning, match="hint-000001.safetensors is damaged.*checksum"):
        assert set(load_history(url).to_dataframe()["epoch"]) == {0}


def test_a_name_that_another_job_takes_during_the_upload_is_left_to_it(bucket, monkeypatch):
    write_new(f"{bucket}/raced", b"theirs")

    def not_yet_there(path, **options):
        raise FileNotFoundError(path)

    with monkeypatch.context() as patch:
        patch.setattr(fsspec.filesystem("s3"), "info", not_yet_there)
        with pytest.raises(FileExistsError):
            write_new(f"{bucket}/raced", b"ours")
    assert fsspec.filesystem("s3").cat_file(f"{bucket}/raced") == b"theirs"


def test_an_upload_that_breaks_off_leaves_no_file(monkeypatch):
    from fsspec.implementations.memory import MemoryFile

    def write_half(file, content):
        super(MemoryFile, file).write(content[:100])
        raise ConnectionError("the line went dead")

    monkeypatch.setattr(MemoryFile, "write", write_half, raising=False)
    with pytest.warns(HintWarning, match="the line went dead"):
        assert tiny.fit("memory://broken", [tiny.hint()]).global_step == 6
    assert fsspec.filesystem("memory").find("broken") == []


def test_an_unknown_protocol_is_refused_before_training(tmp_path):
    with pytest.raises(ConfigurationError, match="Cannot reach s4://runs"):
        tiny.fit(tmp_path, [tiny.hint(dirpath="s4://runs")])
