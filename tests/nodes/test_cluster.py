"""Searches on nodes that share no disk, through `ray job submit` and a real S3 server."""

import itertools

import pyarrow.fs
import pytest

from raysearch import workflows
from raysearch.results.results import missing_refits
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun, folds_of
from tests.support.cluster import wait_until
from tests.support.network import address

TRIALS = 16


@pytest.fixture(scope="module")
def run(network, search):
    """The second node joins when the search is under way."""
    network.head.start_ray()
    network.workers[0].start_ray()
    job = search("a run", search__trials=TRIALS, train__epochs=6, train__batch_size=2)
    wait_until(RunFolder(address("a run")).trials, job)
    network.workers[1].start_ray()
    network.finish(job)
    return RunFolder.open(address("a run"))


def test_trials_run_in_parallel_also_on_the_node_that_joined_later(run, network):
    assert "1 at a time" in network.output()
    ends = run.trial_ends()
    assert len(run.trials()) == len(ends) == TRIALS and not any(end.cause for end in ends.values())
    assert {c.worker.partition("/")[0] for c in run.checkpoints()} == {node.ip for node in network.workers}
    assert any(b.started < ends[a.number].ended for a, b in itertools.pairwise(run.trials()))


def test_each_node_has_its_own_copy_of_features_that_were_encoded_once(run, network):
    clips = {utterance.digest for utterance in run.utterances if utterance.split != "test"}
    for node in network.workers:
        assert {path.stem for path in (node.disk / "cache").rglob("*.npy")} == clips
    assert len(run.features.names()) == -(-len(clips) // 32)


def test_one_zero_3_trial_spans_both_nodes(run, search, network, tmp_path):
    layout = {"resources__workers_per_trial": 2, "resources__zero_stage": 3}
    small = {"search__trials": 2, "train__epochs": 2, "train__learning_rate": 0.003}
    network.finish(search("spanning", "qwen2-audio", **small, **layout))  # a node holds one worker
    spanning = RunFolder.open(address("spanning"))
    again = workflows.replay(spanning.location, 1, tmp_path / "again")["evaluations"]
    assert [row["dev_loss"] for row in again] == pytest.approx(
        [c.dev_loss for c in spanning.checkpoints_of(1)], abs=1e-3
    )


def test_the_commands_read_the_address(run, cli, tmp_path):
    front = cli("front", run.location, "--json").json
    assert front["front"] and front["checkpoints"] == len(run.checkpoints())
    assert cli("report", run.location, "--json").json["report"] == "s3://bucket/a run/report.html"
    assert front["front"][0]["checkpoint"] in run.store.read("report.html").decode()
    assert cli("confirm", run.location, "--max-gap=90", "--json").json["tested"]
    assert cli("export", run.location, "--out", tmp_path / "model").code == 0
    assert cli("check", run.info.spec.data.manifest[0], "--json").json["utterances"] == len(run.utterances)
    assert cli("check", address("none.csv")).is_refusal_of("s3://bucket/none.csv")


def test_no_secret_reaches_a_log_or_the_run_folder(run, network):
    files = run.store.fs.get_file_info(pyarrow.fs.FileSelector(run.store.root, recursive=True))
    contents = [run.store.fs.open_input_file(file.path).read() for file in files if file.is_file]
    logs = [path for node in network.nodes for path in node.disk.glob("tmp/ray/session_2*/logs/**/*") if path.is_file()]
    assert logs and b"TrainController" in run.store.read("logs/search.log")
    for content in (*contents, network.output().encode(), *(path.read_bytes() for path in logs)):
        assert not any(secret.encode() in content for secret in network.secrets.values())


def test_a_search_with_folds_loses_a_worker_and_ends_as_if_undisturbed(run, search, network, tmp_path):
    job, folded = search("folds", data__folds=3, search__trials=3, train__batch_size=4), RunFolder(address("folds"))
    wait_until(lambda: folded.exists() and FoldRun(folded, 2).checkpoints_of(1), job)
    network.workers[0].processes("RayTrainWorker")[0].kill()
    network.finish(job)
    assert [end.cause for end in folded.trial_ends().values()] == [None] * 3 and not missing_refits(folded)
    assert {c.worker.partition("/")[0] for f in folds_of(folded) for c in f.checkpoints_of(0)} == {
        n.ip for n in network.workers
    }
    for fold in folds_of(folded):
        again = workflows.replay(folded.location, 1, tmp_path / str(fold.fold), fold=fold.fold)["evaluations"]
        assert [row["dev_loss"] for row in again] == [checkpoint.dev_loss for checkpoint in fold.checkpoints_of(1)]
