import json
import subprocess
import sys
import time

import pyarrow.fs
import pytest

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.runs import lease
from raysearch.runs.folder import RunFolder
from raysearch.workflows.run_setup import run_folder_at
from tests.support.corpus import read_csv, write_csv
from tests.support.sessions import as_flags


def test_a_checkpoint_without_its_record_does_not_exist(run):
    (run.store.local / "checkpoints/t002-e03/record.json").unlink()
    assert [
        checkpoint.evaluation for checkpoint in RunFolder.open(run.location).checkpoints() if checkpoint.trial == 2
    ] == [1, 2]


def test_a_moved_folder_reads_the_same_by_path_and_by_address(run, tmp_path):
    before = workflows.front(run.location)
    moved = run.store.local.rename(tmp_path / "else where")
    assert workflows.front(moved) == workflows.front(moved.as_uri()) == before


def test_a_store_without_rename_is_written_and_read(monkeypatch):
    memory = pyarrow.fs._MockFileSystem()
    memory.create_dir("bucket/run")
    monkeypatch.setattr("raysearch.runs.store._open", lambda location: (memory, "bucket/run"))
    run = RunFolder("mock://bucket/run?region=x")
    run.write_selection("t000-e01", "why")
    assert (run.store.local, run.selection()["reason"]) == (None, "why")
    assert run.write_report("") == "mock://bucket/run/report.html"


def test_a_newer_format_and_a_damaged_record_are_named(run, cli):
    (run.store.local / "checkpoints/t000-e01/record.json").write_text("{")
    assert "t000-e01/record.json is damaged" in cli("status", run.location).err
    path = run.store.local / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(UserError, match="has format 2"):
        assert RunFolder.open(run.location).info


def test_a_live_lease_refuses_a_second_writer_and_a_dead_one_is_waited_out(run, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    with (
        lease.hold_lease(run.store),
        pytest.raises(UserError, match="is in use by process"),
        lease.hold_lease(run.store),
    ):
        pass
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    for machine, expiry in ((lease._machine(), 1e6), ("another", 0.3)):
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", expiry)
        run.store.write_json("lease.json", {"holder": "x", "machine": machine, "pid": gone.pid, "renewed": time.time()})
        with lease.hold_lease(run.store):
            assert lease.is_live(run.store)
        assert not lease.is_live(run.store)


def test_only_resources_and_the_budget_may_change_on_resuming(cli, tiny, spec_path, manifest, tmp_path):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    settings = tiny(train__epochs=1, data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    command = ["train", spec_path, "--out", tmp_path / "run", *as_flags(settings)]
    assert [cli(*command).code, cli(*command, "--set=resources.micro_batch_size=2").code] == [0, 0]
    assert "train.seed: 0 -> 1" in cli(*command, "--set=train.seed=1").err
    assert "was made by `raysearch train`" in cli("search", *command[1:]).err
    write_csv(tmp_path / "m.csv", rows[1:])
    assert "The manifest has changed" in cli(*command).err
    assert "is not a run folder, and holds m.csv" in cli("train", spec_path, "--out", tmp_path, *as_flags(settings)).err


def test_a_relative_folder_in_a_job_outlives_the_jobs_own(tmp_path, monkeypatch):
    upload = tmp_path / "session/runtime_resources/working_dir_files/x"
    upload.mkdir(parents=True)
    monkeypatch.chdir(upload)
    assert run_folder_at("my run").location == str(upload / "my run")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "runtime_resources" not in run_folder_at("my run").location
    assert run_folder_at(tmp_path / "run").location == str(tmp_path / "run")


def test_a_writer_whose_lease_was_taken_over_writes_no_more(run, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    other = RunFolder(run.location).store
    with lease.hold_lease(run.store), pytest.raises(OSError, match="has taken it over"):
        for _ in range(200):
            other.write_json("lease.json", {"holder": "other"})
            time.sleep(0.05)
            run.write_selection("t000-e01", "why")
    assert other.read_json("lease.json") == {"holder": "other"}
