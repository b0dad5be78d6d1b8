"""Whatever happens to one file of a run, a command gives the right result or names the file."""

import errno
import re
import shutil

import pytest

from raysearch import workflows
from raysearch.corpus.clips import Clip
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Choice, TrialEnd
from tests.support.corpus import write_csv
from tests.support.fake_runs import FakeRun, fixed

DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
    "beside a stray file": lambda path: path.with_name("Thumbs.db").write_bytes(b"\xd0\xcf"),
}
COMMANDS = {
    "status": lambda run: workflows.status(run)["front"],
    "compare": lambda run: workflows.compare(run, f"{run}:erm")["difference"],
    "test split": lambda run: [RunFolder.open(run).test.predictions("t001-e01"), len(RunFolder.open(run).test.uses())],
    "weights": lambda run: RunFolder.open(run).adapter("t001-e01"),
    "lost clips": lambda run: RunFolder.open(run).test.lost(),
    "data": lambda run: RunFolder.open(run).data_summary(),
}


@pytest.fixture
def small(tmp_path):
    lost = [Clip(Utterance(name, f"{name}.wav", "joy", "male", split="test"), "corrupt") for name in "abc"]
    fake = FakeRun(tmp_path / "run", size=64, settings={"search.trials": 2}, lost=lost)
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.8, 0.8)])
    return fake


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_one_file(small, tmp_path, damage, monkeypatch):
    monkeypatch.setattr("raysearch.fairness.bounds._ASCENTS", 1)  # rough bounds will do
    small.run.test.begin_use("confirm")
    small.run.write_selection(Choice(checkpoint="t001-e01", reason="", how="named"))
    whole = small.run.store.local
    copy = tmp_path / "copy"
    named = 0
    right = {name: command(whole) for name, command in COMMANDS.items()}
    # Without its choice or its test predictions, a run is a sound one that has not made them yet.
    passed_over = "t000|selection|test-" if damage == "removed" else "t000"  # ERM's files are like the other trial's
    files = [path for path in whole.rglob("*") if path.is_file()]
    files = [path for path in files if not re.search(passed_over, str(path.relative_to(whole)))]
    if "stray" in damage:  # one for each folder is enough
        files = list({path.parent: path for path in files}.values())
    for file in files:
        shutil.rmtree(copy, ignore_errors=True)
        DAMAGE[damage](shutil.copytree(whole, copy) / file.relative_to(whole))
        for name, command in COMMANDS.items():
            try:
                assert command(copy) == right[name], (file, name)
            except UserError as error:
                assert file.name in str(error) and "stray" not in damage, (file, name)
                named += 1
    assert named or "stray" in damage


def test_a_changed_byte_of_an_adapter_is_noticed(small):
    (small.run.store.local / "checkpoints/t000-e01/adapter/adapter_config.json").write_text("[]")
    with pytest.raises(UserError, match=r"adapter_config\.json"):
        small.run.adapter("t000-e01")


def test_a_read_only_run_can_be_looked_at(small, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("raysearch.runs.store.write_atomically", refuse)
    run = small.run.location
    assert workflows.front(run)["front"]
    assert workflows.status(run)["done"]
    assert workflows.select(run, save=False)["reason"]
    with pytest.raises(UserError, match="--no-save"):
        workflows.select(run)


def test_a_resume_keeps_the_record_of_a_failure(small, cli):
    small.add_trial([], fixed(0.1), ended=False)
    small.run.end_trial(2, TrialEnd(reason="failed", cause="Out of memory."))
    assert [trial.number for trial in small.run.unfinished_trials()] == [2]
    ((number, failure),) = small.run.earlier_failures()
    assert (number, failure.reason) == (2, "failed")
    assert failure.cause in cli("status", small.run.location).out


@pytest.mark.parametrize("name", ["utterances.parquet", "data.json", "left_out.csv"])
def test_a_users_own_file_is_not_taken_for_a_start_that_was_cut_short(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        RunFolder(tmp_path).require_unused()


def test_evaluate_keeps_a_file_that_it_did_not_write(tmp_path):
    other = write_csv(tmp_path / "other.csv", [{"audio": "a.wav", "label": "joy", "gender": "f"}])
    with pytest.raises(UserError, match="--overwrite"):
        workflows.evaluate("model", "corpus.csv", out=other)


def test_front_names_the_rows_of_a_table_that_it_leaves_out(tmp_path, cli):
    (tmp_path / "t.csv").write_text("checkpoint,wf1,avg_gap\na,60,5\nblank-row,70,\n")
    assert "blank-row" in cli("front", tmp_path / "t.csv").out


def test_two_runs_are_one_front(small, tmp_path):
    other = FakeRun(tmp_path / "other", size=64)
    other.add_trial([(0.6, 0.7)])
    other.add_trial([(1, 1)])
    result = workflows.front([small.run.location, other.run.location])
    assert [row["checkpoint"] for row in result["front"]] == [f"{other.run.location}:t001-e01"]
    assert (result["erm"]["checkpoint"], result["checkpoints"]) == (f"{small.run.location}:t000-e01", 4)
    with pytest.raises(UserError, match=r"third.*raysearch evaluate"):
        workflows.front([small.run.location, FakeRun(tmp_path / "third", size=32).run.location])


def test_following_a_run_names_each_new_checkpoint_and_ends_with_it(small, monkeypatch, cli):
    live = [True, True, False]
    monkeypatch.setattr("raysearch.results.status.is_live", lambda store: live.pop(0))
    monkeypatch.setattr("time.sleep", lambda seconds: small.add_trial([(0.7, 0.7)], fixed(0.1 * len(live))))
    result = cli("status", small.run.location, "--follow", "--json")
    assert result.json["state"] == "finished"
    assert "t002-e01" in result.err
    assert "t003-e01" in result.err
