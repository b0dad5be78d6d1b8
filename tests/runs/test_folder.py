import json
import logging
import os
import re
import subprocess
import sys
import time

import pyarrow.fs
import pytest

from raysearch import workflows
from raysearch.errors import StorageError, UserError
from raysearch.launch.run_setup import run_folder_at
from raysearch.runs import lease
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Choice
from raysearch.runs.store import Store
from tests.support.corpus import read_csv, write_csv
from tests.support.fake_runs import typical_run
from tests.support.sessions import as_flags


def test_an_unfinished_trials_next_checkpoint_does_not_exist_without_its_record(run):
    (run.store.local / "checkpoints/t004-e01/record.json").unlink()
    assert {checkpoint.trial for checkpoint in RunFolder.open(run.location).checkpoints()} == {0, 1, 2, 3}


def test_a_moved_folder_reads_the_same_by_path_and_by_address(run, tmp_path):
    before = workflows.front(run.location)
    moved = run.store.local.rename(tmp_path / "else where")
    assert workflows.front(moved) == workflows.front(moved.as_uri()) == before


@pytest.fixture
def bucket(monkeypatch):
    """An S3 server on loopback, which like the real ones has no rename."""
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    place = f"127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_override": f"http://{place}", "region": "us-east-1"}
    pyarrow.fs.S3FileSystem(**options, allow_bucket_creation=True).create_dir("bucket")
    yield f"s3://bucket/my run?endpoint_override={place}&scheme=http&region=us-east-1"
    server.stop()


def test_a_run_in_an_object_store_reads_as_on_a_disk_and_each_file_is_one_request(run, bucket, caplog):
    with caplog.at_level("INFO", "werkzeug"):
        remote = typical_run(bucket)
    # The mark of a run that is being made is gone again, and deleting it made pyarrow write the folder's own entry.
    writes = [line for line in caplog.messages if "PUT " in line and not re.search(r"run/(\.raysearch)? HTTP", line)]
    assert len(writes) == len(set(writes)) == sum(path.is_file() for path in run.store.local.rglob("*"))
    figures = [
        [(row["checkpoint"], row["intervals"]) for row in workflows.front(folder.location)["front"]]
        for folder in (run, remote)
    ]
    assert figures[0] == figures[1] != []
    assert remote.derived.write_report("") == "s3://bucket/my run/report.html"


@pytest.mark.parametrize("new", [b"n" * 40_001, b"n" * 40_000, b"n", b"", None], ids=lambda new: new and len(new))
@pytest.mark.parametrize("moment", ["HEAD", "GET"])
def test_a_file_that_is_replaced_or_deleted_during_a_read_is_seen_whole(bucket, caplog, monkeypatch, moment, new):
    store = Store(bucket)
    old = b"o" * 40_000
    store.write("file", old)
    changes = [lambda: store.delete("file") if new is None else store.write("file", new)]

    def interfere(record):  # the server logs a request just before it sends the answer
        if changes and f"{moment} " in record.getMessage():
            changes.pop()()

    monkeypatch.setattr(logging.getLogger("werkzeug"), "filters", [interfere])
    with caplog.at_level("INFO", "werkzeug"):
        content = store.find("file")
    assert not changes
    assert content in (old, new)


def test_a_newer_format_and_a_damaged_record_are_named(run, cli):
    (run.store.local / "checkpoints/t000-e01/record.json").write_text("{")
    assert "t000-e01/record.json" in cli("status", run.location).err
    path = run.store.local / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 4}))
    with pytest.raises(UserError, match="format 4"):
        assert RunFolder.open(run.location).info


def test_a_live_lease_refuses_a_second_writer_and_a_dead_one_is_waited_out(run, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    with (
        lease.hold_lease(run.store),
        pytest.raises(UserError, match=rf"\b{os.getpid()}\b"),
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


def assert_refused(result, naming):
    assert result.code == 2
    assert naming in result.err


def test_only_resources_and_the_budget_may_change_on_resuming(cli, tiny, spec_path, manifest, tmp_path):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    settings = tiny(train__epochs=1, data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    command = ["train", spec_path, "--out", tmp_path / "run", *as_flags(settings)]
    assert cli(*command).code == 0
    assert cli(*command, "--set=resources.micro_batch_size=2").code == 0
    assert_refused(cli(*command, "--set=train.seed=1"), naming="train.seed")
    assert_refused(cli("search", *command[1:]), naming="raysearch train")
    write_csv(tmp_path / "m.csv", rows[1:])
    assert_refused(cli(*command), naming="manifest")
    assert_refused(cli("train", spec_path, "--out", tmp_path, *as_flags(settings)), naming="m.csv")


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
    theirs = {"holder": "other", "machine": "far", "pid": 1, "renewed": 0}
    with lease.hold_lease(run.store), pytest.raises(StorageError):
        for _ in range(200):
            other.write_json("lease.json", theirs)
            time.sleep(0.05)
            run.write_selection(Choice(checkpoint="t000-e01", reason="", how="named"))
    assert other.read_json("lease.json") == theirs


def test_a_dry_run_refuses_what_resuming_would(cli, tiny, spec_path, manifest, tmp_path):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    settings = tiny(model__backbone="probe", data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    command = ["search", spec_path, "--out", tmp_path / "run", *as_flags(settings | {"probes.trials": 6})]
    assert cli(*command).code == 0
    assert cli(*command, "--dry-run").code == 0
    with lease.hold_lease(RunFolder(tmp_path / "run").store):
        assert_refused(cli(*command, "--dry-run"), naming="in use")
    assert_refused(cli(*command, "--dry-run", "--set=train.seed=1"), naming="train.seed")
    write_csv(tmp_path / "m.csv", rows[1:])
    assert_refused(cli(*command, "--dry-run"), naming="manifest")
