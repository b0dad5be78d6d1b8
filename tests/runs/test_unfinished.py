"""An export that is interrupted, killed or out of space leaves nothing that the same command would refuse."""

import errno
import resource
import signal
import subprocess
import sys

import pytest

from raysearch import workflows
from raysearch.errors import StorageError, UserError
from raysearch.runs.partial_folders import whole_folder
from raysearch.runs.store import Store
from tests.runs.test_folder import bucket  # noqa: F401
from tests.support.corpus import ROOT

KILLED = """
import os, pathlib, sys
from raysearch.runs.store import Store
from raysearch.runs.partial_folders import whole_folder

def replace(path, target, left=[int(sys.argv[2])], real=pathlib.Path.replace):
    left[0] -= path.suffix == ".old"
    return real(path, target) if left[0] >= 0 else os._exit(9)

pathlib.Path.replace = replace
with whole_folder(Store(sys.argv[1]), "last.old") as folder:
    (folder / "inner").mkdir()
    for name in ("last.old", "inner/a.old", "b.old"):
        (folder / name).touch()
"""


def write(store, *names):
    with whole_folder(store, names[-1]) as folder:
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(name)


def test_after_a_kill_only_what_was_ours_is_cleared(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, "2"], cwd=ROOT).returncode == 9
    assert (tmp_path / "inner/a.old").exists() and not (tmp_path / "last.old").exists()
    (tmp_path / "notes").write_text("The user's own.")
    with pytest.raises(UserError, match="--out"):
        write(Store(tmp_path), "new")
    (tmp_path / "notes").unlink()
    write(Store(tmp_path), "new")
    assert list(tmp_path.rglob("*")) == [tmp_path / "new"]


def test_an_object_store_that_fails_halfway(bucket, monkeypatch):  # noqa: F811
    address = bucket.replace("my run", "my model")
    store = Store(address)

    def failing(name, content):
        if name == "last":
            raise OSError(errno.ENOSPC, "No space left on device")
        Store.write(store, name, content)

    monkeypatch.setattr(store, "write", failing)
    with pytest.raises(StorageError, match="No space left"):
        write(store, "inner/a", "last")
    assert store.names() == []
    write(Store(address), "inner/a", "last")
    assert (store.names(), store.read("inner/a")) == (["inner", "last"], b"inner/a")


@pytest.fixture(scope="module")
def trained(tiny, spec_path, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    workflows.train(spec_path, run, tiny(train__epochs=1))
    return run


def test_an_export_that_is_interrupted_or_finds_no_space(trained, tmp_path, cli, monkeypatch):
    def interrupt(backbone, adapter, task, folder):
        (folder / "model.safetensors").touch()
        raise KeyboardInterrupt

    command = ["export", trained, "--out", tmp_path / "model", "--checkpoint=t000-e01", "--merge"]
    with monkeypatch.context() as patch:
        patch.setattr("raysearch.model.merging.save_merged", interrupt)
        assert (cli(*command).code, list(tmp_path.iterdir())) == (130, [])
    # The system itself refuses the write, as on a full disk, so it is the library's own error that arrives.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        result = cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert result.code == 1
    assert str(tmp_path / "model") in result.err
    assert list(tmp_path.iterdir()) == []
    assert cli(*command).code == 0
    assert len({path.stat().st_mode for path in (tmp_path / "model").rglob("*") if path.is_file()}) == 1
