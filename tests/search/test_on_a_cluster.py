"""Searches on one shared cluster from `ray start`."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import optuna
import pyarrow.parquet as pq
import pytest
from tensorboardX.proto.event_pb2 import Event

from raysearch import workflows
from raysearch.config.settings import ERM, PAPER
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from tests.search import troubled
from tests.support.cluster import RAYSEARCH, started_cluster
from tests.support.corpus import ROOT
from tests.support.fake_runs import FakeRun
from tests.support.messages import mentions
from tests.support.sessions import as_flags

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "WANDB_ERROR_REPORTING": "false"}
OFFLINE |= {"WANDB_MODE": "offline"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def succeeded(done):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def job(cluster, tiny, spec_path, tmp_path_factory):
    """Eight trials, of which one diverges and one cannot be built, in a folder whose name a shell would mangle."""
    folder, name = tmp_path_factory.mktemp("job"), "my $HOME run's"
    doomed = [{"train.learning_rate": 1e30}, {"model.lm_layers": 9}]
    logger = {"mlflow": {"tracking_uri": (folder / "mlruns").as_uri(), "experiment_name": "ser"}}
    flags = as_flags(tiny(search__trials=8, search__include=doomed, search__callbacks=logger))
    (folder / "env.yaml").write_text(json.dumps({"env_vars": OFFLINE | {"RAYSEARCH_CACHE": str(folder / "own cache")}}))
    output = succeeded(cluster.submit(spec_path, "--out", name, "--runtime-env", "env.yaml", *flags, cwd=folder))
    return RunFolder.open(folder / name), output


def test_a_job_runs_its_budget_in_parallel_with_the_references_first(job):
    run, _ = job
    trials, ends = run.trials(), run.trial_ends()
    assert [(trial.role, trial.settings) for trial in trials[:2]] == [("erm", ERM), ("paper", PAPER)]
    assert [ends[trial.number].reason for trial in trials] == ["epochs"] * 2 + ["diverged", "failed"] + ["epochs"] * 4
    assert "has 3 layers" in ends[3].cause
    assert any(later.started < ends[earlier.number].ended for earlier, later in itertools.pairwise(trials))
    assert pq.read_table(run.store.local / "checkpoints.parquet").num_rows == 18
    assert "Trial 2 diverged" in (run.store.local / "report.html").read_text()


def test_in_a_job_a_worker_fits_the_reference_probes_and_the_driver_announces_them(job):
    run, output = job
    assert [probe.trial.role for probe in run.probes.records()] == ["plain_head", "head"] * 3
    head = Front.of_run(run).reference("head")
    assert output.count("First answer") == 1
    assert f"the corrected probe has W-F1 {head.wf1:.1f}" in output
    assert run.has_adapter(head.name)
    assert head.recorded < run.checkpoint("t000-e03").recorded


@pytest.mark.thorough
def test_a_worker_searches_the_probes_and_the_trials_start_from_the_best(cluster, tiny, spec_path, tmp_path):
    """The driver of a cluster encodes nothing, and this cache is empty. So only a worker can fit the probes."""
    space = {
        "model.probe.decay": [0.3, 0.03],
        "objective.mode": ["fixed"],
        "objective.lambda": {"low": 0.01, "high": 1},
    }
    settings = tiny(model__linear_head="start", probes__space=space, probes__trials=12, search__trials=3)
    settings |= {"train.epochs": 1}
    (tmp_path / "env.yaml").write_text(json.dumps({"env_vars": {"RAYSEARCH_CACHE": str(tmp_path / "cache")}}))
    flags = as_flags(settings)
    output = succeeded(cluster.submit(spec_path, "--out=run", "--runtime-env=env.yaml", *flags, cwd=tmp_path))
    run = RunFolder.open(tmp_path / "run")
    status = workflows.status(run.location)
    assert (status["state"], status["probes"], status["done"], status["failed"]) == ("finished", 12, 3, [])
    assert list(run.store.local.glob("tune/probes-*"))  # they were an order
    assert output.count("First answer") == 1

    probes = Front.of_probes(run)
    assert probes.judged_on == "folds"
    assert max(probe.recorded for probe in probes.rows) < run.trial(0).started
    assert [trial.role for trial in run.trials()[:2]] == ["erm", "paper"]
    handed_over = run.probes.second_stage().settings[0]
    assert handed_over.items() <= run.trial(2).settings.items()
    assert any(handed_over.items() <= probe.settings.items() for probe in probes.rows if probe.role != "paper")
    decays = {run.spec_of(trial).model.probe.decay for trial in run.trials()}
    assert decays == {probes.reference("head").settings["model.probe.decay"]}


def test_a_job_prints_plain_progress_and_keeps_the_chatter_in_a_log(job):
    run, output = job
    assert "6/8 trials done, 2 failed. Front" in output
    assert f"Run folder: {run.location}" in output
    assert "TrainController" not in output
    assert "TrainController" in (run.store.local / "logs/search.log").read_text()


def test_a_job_keeps_its_own_runtime_environment_and_says_how_to_follow_it(job):
    run, output = job
    assert list((run.store.local.parent / "own cache").rglob("*.npy"))
    assert mentions(output, "ray job logs --follow", "ray job stop")


def test_an_adaptive_trial_takes_its_first_epoch_from_erm(job):
    run, output = job
    shared = [checkpoint for checkpoint in run.checkpoints() if checkpoint.shared_from]
    assert shared and all(c.dev_loss == run.checkpoint(f"t000-e{c.evaluation:02d}").dev_loss for c in shared)
    assert f"{len(shared)} shared with another trial" in output
    assert f"{len(shared)} shared with another trial" in (run.store.local / "report.html").read_text()
    assert not list(run.store.local.rglob("state.safetensors"))


@pytest.mark.slow
def test_on_one_slot_the_wall_time_ends_a_search_and_a_stopped_trial_makes_way(cluster, tiny, spec_path, tmp_path):
    doomed = [{"train.learning_rate": rate, "objective.mode": "balanced"} for rate in (1e-9, 2e-9)]
    settings = tiny(search__trials=4, search__include=doomed, search__early_stopping=True, train__epochs=8)
    command = ["search", spec_path, "--out", tmp_path / "run", *as_flags(settings), "--json"]
    command += ["--set=resources.max_concurrent_trials=1"]
    early = json.loads(succeeded(cluster.raysearch(*command, "--set=search.max_hours=0.0001")))
    assert (early["state"], early["done"]) == ("out of time", 0)
    result = json.loads(succeeded(cluster.raysearch(*command)))
    assert result["stopped"] == [{"trial": trial, "reason": "collapsed", "cause": None} for trial in (2, 3)]
    assert sum(result["epochs"].values()) == 32 and result["epochs"]["stopped"] >= 4


def test_a_replay_gives_a_trials_figures_again(job, cli, tmp_path):
    run, _ = job
    replayed = cli("train", "--replay", f"{run.location}:7", "--out", tmp_path / "again", "--json").json
    assert replayed["replay"] == {"trial": 7, "compared": 3, "largest_difference": 0}
    losses = [checkpoint.dev_loss for checkpoint in run.checkpoints_of(7)]
    assert [row["dev_loss"] for row in replayed["evaluations"]] == losses


def test_the_study_and_the_curves_are_there_for_other_tools(job):
    run, _ = job
    backend = optuna.storages.journal.JournalFileBackend(str(run.store.local / "optuna.journal"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 2 + ["FAIL"] * 2 + ["COMPLETE"] * 4
    assert study.trials[7].params == run.trial(7).settings
    record = (run.store.local / "tensorboard/t001/events.out.tfevents.000002").read_bytes()
    scalars = {value.tag: value.simple_value for value in Event.FromString(record[12:-4]).summary.value}
    assert scalars["wf1"] == pytest.approx(run.checkpoint("t001-e02").wf1)


def test_tunes_files_outlive_the_search_with_each_evaluations_figures_and_address(job):
    run, _ = job
    (path,) = run.store.local.glob("tune/t001-*/result.json")
    results = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(row["wf1"], row["avg_gap"]) for row in results] == [(c.wf1, c.avg_gap) for c in run.checkpoints_of(1)]
    assert all((Path(row["checkpoint_address"]) / "adapter/adapter_config.json").is_file() for row in results)
    assert path.with_name("progress.csv").is_file() and not list(run.store.local.rglob("*.pkl"))


def test_mlflow_gets_every_trial(job):
    run, output = job
    folder = run.store.local.parent
    curves = [
        [float(line.split()[1]) for line in path.read_text().splitlines()]
        for path in folder.glob("mlruns/*/*/metrics/dev_loss")
    ]
    assert len(curves) == 6 and [c.dev_loss for c in run.checkpoints_of(1)] in curves
    names = [path.read_text() for path in folder.glob("mlruns/*/*/tags/mlflow.runName")]
    assert sorted(names) == [f"t{trial.number:03d}" for trial in run.trials()]  # and no order for the probes
    assert "Warning:" not in output


@pytest.mark.slow
def test_wandb_gets_every_trial(cluster, tiny, spec_path, tmp_path):
    logger = {"wandb": {"project": "ser", "mode": "offline", "dir": str(tmp_path)}}
    flags = as_flags(tiny(search__trials=2, search__callbacks=logger, resources__max_concurrent_trials=1))
    (tmp_path / "env.yaml").write_text(json.dumps({"env_vars": OFFLINE}))
    output = succeeded(cluster.submit(spec_path, "--out=run", "--runtime-env=env.yaml", *flags, cwd=tmp_path))
    logs = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    loss = RunFolder.open(tmp_path / "run").checkpoint("t001-e03").dev_loss
    assert len(logs) == 2 and any(repr(loss).encode() in log for log in logs) and "Warning:" not in output


@pytest.fixture(scope="module")
def troubles(cluster, tmp_path_factory):
    settings = {"search.trials": 12, "train.epochs": 3, "train.warmup_steps": 50, "resources.hang_minutes": 0.05}
    settings["search.early_stopping"] = True
    run = FakeRun(tmp_path_factory.mktemp("troubles"), 160, settings).run
    return run, succeeded(cluster.run(sys.executable, "-m", troubled.__name__, cluster.address, run.location))


def test_only_repeated_deaths_at_one_place_fail_a_trial_and_the_others_go_on_from_their_checkpoint(troubles):
    run, _ = troubles
    ends = run.trial_ends()
    assert len(ends) == 12 and [number for number, end in ends.items() if end.cause] == [troubled.ALWAYS_DIES]
    assert mentions(ends[troubled.ALWAYS_DIES].cause, troubled.MAX_DEATHS, "died")
    for trial in (troubled.DIES_TWICE, troubled.LOSES_NODES, troubled.HANGS_ONCE):
        assert (ends[trial].reason, len(run.store.names(f"faults/{trial}"))) == ("epochs", troubled.FAULTS[trial])


def test_tune_stops_a_collapsed_trial_at_once_and_keeps_its_actors_through_every_fault(troubles):
    run, _ = troubles
    assert (run.trial_ends()[troubled.COLLAPSES].reason, len(run.checkpoints_of(troubled.COLLAPSES))) == (
        "collapsed",
        1,
    )
    assert len({checkpoint.worker for checkpoint in run.checkpoints()}) == 2


def test_a_logger_the_journal_and_tensorboard_each_warn_once_when_they_fail(troubles):
    warnings = sorted(line.split(" failed")[0] for line in troubles[1].splitlines() if line.startswith("Warning: "))
    assert warnings == [
        f"Warning: {name}" for name in ("FailingLogger", "Writing Optuna's journal", "Writing TensorBoard's curves")
    ]


@pytest.mark.thorough
def test_a_search_at_an_equal_class_mix_records_both_kinds_of_figure(cluster, tiny, spec_path, tmp_path):
    flags = as_flags(tiny(search__trials=2, train__epochs=1, search__class_mix="equal"))
    succeeded(cluster.raysearch("search", spec_path, "--out", tmp_path, *flags))
    for row in workflows.checkpoints(tmp_path):
        table = tmp_path / "checkpoints" / row["checkpoint"] / "predictions.parquet"
        expected = workflows.metrics(table, class_mix="equal")
        assert [row[key] for key in ("wf1", "gap", "observed")] == [expected[key] for key in ("wf1", "gap", "observed")]
        assert row["wf1"] != row["observed"]["wf1"]


def test_confirm_predicts_the_test_split_with_the_checkpoints_own_weights(job, manifest, tmp_path):
    moved = shutil.copytree(job[0].location, tmp_path / "moved")
    result = workflows.confirm(moved, max_gap=90, checkpoint="t000-e03")
    for row in (result["tested"][0], result["erm"]):
        direct = workflows.evaluate(moved, manifest, checkpoint=row["checkpoint"], split="test")
        assert (row["wf1"], row["avg_gap"]) == (direct["wf1"], direct["avg_gap"])
    assert result["tested"][0]["wf1"] != job[0].checkpoint("t000-e03").wf1


@pytest.mark.thorough
def test_confirm_trains_other_seeds_in_a_run_that_was_moved(job, cluster, tmp_path):
    moved = shutil.copytree(job[0].location, tmp_path / "moved")
    result = json.loads(
        succeeded(cluster.raysearch("confirm", moved, "--max-gap=60", "--checkpoint=t001-e01", "--seeds=2", "--json"))
    )
    seeds, again = result["seeds"], RunFolder.open(result["seeds"]["run"])
    assert [trial.settings for trial in again.trials()] == [s | {"train.seed": n} for n in (1, 2) for s in (ERM, PAPER)]
    assert (
        seeds["runs"][1]["chosen"]["checkpoint"] == max(again.checkpoints_of(3), key=lambda c: (c.wf1, -c.avg_gap)).name
    )
    assert seeds["chosen"]["wf1"]["mean"] == pytest.approx(sum(run["chosen"]["wf1"] for run in seeds["runs"]) / 2)
    workflows.report(moved)
    assert "Over 2 other seeds" in (moved / "report.html").read_text()


PLAIN_PEFT = """
import json, sys, wave
import numpy as np, torch
from peft import PeftModel
from transformers import AutoProcessor, Qwen2AudioForConditionalGeneration

folder, base, *clips = sys.argv[1:]
task = json.load(open(f"{folder}/raysearch.json"))
processor = AutoProcessor.from_pretrained(base)
model = PeftModel.from_pretrained(Qwen2AudioForConditionalGeneration.from_pretrained(base), folder).eval()
turn = {"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": task["question"]}]}
text = processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
scores = []
for clip in clips:
    samples = np.frombuffer(wave.open(clip).readframes(10**6), "<i2").astype("float32") / 32768
    with torch.no_grad():
        logits = model(**processor(text=text, audio=samples, sampling_rate=16000, return_tensors="pt")).logits
    scores.append(logits[0, -1, task["answer_token_ids"]].log_softmax(0).tolist())
assert "raysearch" not in sys.modules
print(json.dumps([dict(zip(task["labels"], row)) for row in scores]))
"""


@pytest.mark.slow
def test_an_adapter_from_two_zero_3_workers_loads_in_plain_peft_and_replays(
    cluster, tiny, spec_path, manifest, tmp_path
):
    layout = {"resources__workers_per_trial": 2, "resources__zero_stage": 3, "resources__micro_batch_size": 5}
    settings = tiny(
        "qwen2-audio",
        search__trials=2,
        train__epochs=2,
        train__learning_rate=0.003,
        model__train_projector=True,
        train__weight_average=0.8,
        **layout,
    )
    succeeded(cluster.submit(spec_path, "--out", tmp_path / "run", *as_flags(settings)))
    workflows.export(tmp_path / "run", tmp_path / "adapter", checkpoint="t001-e02")
    recorded = RunFolder.open(tmp_path / "run").dev_predictions("t001-e02").to_pylist()
    assert len({row["id"] for row in recorded}) == len(recorded) == 101
    command = [
        sys.executable,
        "-c",
        PLAIN_PEFT,
        tmp_path / "adapter",
        settings["model.name"],
        *(manifest.parent / row["id"] for row in recorded),
    ]
    scores = json.loads(succeeded(subprocess.run(command, text=True, capture_output=True, cwd=tmp_path)))
    assert [max(row, key=row.get) for row in scores] == [row["prediction"] for row in recorded]
    assert [-s[row["label"]] for s, row in zip(scores, recorded, strict=True)] == pytest.approx(
        [row["loss"] for row in recorded], abs=1e-4
    )
    again = workflows.replay(tmp_path / "run", 1, tmp_path / "again")["evaluations"][-1]
    assert again["dev_loss"] == pytest.approx(sum(row["loss"] for row in recorded) / 101, abs=1e-3)


@pytest.mark.thorough
def test_the_papers_spec_passes_its_preflight_and_runs(cluster, models, manifest, tmp_path):
    settings = {
        "model.name": models["qwen2-audio"]["model.name"],
        "data.manifest": str(manifest),
        "data.speech_only": False,
        "search.trials": 3,
        "train.epochs": 1,
    }
    command = ["search", ROOT / "search_spaces/paper.yaml", "--out", tmp_path / "run", *as_flags(settings), "--json"]
    proof = json.loads(succeeded(cluster.raysearch(*command, "--preflight")))
    assert (proof["trials_at_once"], proof["gpu_hours"]) == (2, 0)
    assert proof["worker_hours"] * 3600 == pytest.approx(
        3 * (2 * proof["seconds_per_step"] + proof["seconds_per_evaluation"])
    )
    result = json.loads(succeeded(cluster.raysearch(*command)))
    assert (result["state"], result["checkpoints"], result["failed"]) == ("finished", 3, [])


def test_a_request_that_cannot_fit_fails_with_the_sum(cluster, tiny, spec_path, tmp_path):
    done = cluster.raysearch(
        "search", spec_path, "--out", tmp_path / "run", *as_flags(tiny(resources__workers_per_trial=3))
    )
    assert done.returncode == 2
    assert mentions(done.stderr, "3 CPU", "2 CPU", "resources.workers_per_trial")


@pytest.mark.slow
def test_a_search_in_which_every_trial_fails_exits_with_the_first_cause_and_frees_the_cluster(
    cluster, tiny, spec_path, tmp_path
):
    flags = as_flags(tiny(search__trials=2, train__learning_rate=1e30, resources__max_concurrent_trials=1))
    done = cluster.raysearch("search", spec_path, "--out", tmp_path / "run", *flags)
    assert done.returncode == 1
    assert "All 2 trials failed. The first cause: The loss is not finite" in done.stderr
    assert "Traceback" not in done.stderr
    program = f"import ray; ray.init({cluster.address!r}); print(ray.available_resources()['CPU'])"
    assert succeeded(cluster.run(sys.executable, "-c", program)).split()[-1] == "2.0"


@pytest.mark.thorough
def test_an_objective_and_a_measure_from_outside_the_checkout_reach_a_jobs_workers(cluster, tiny, tmp_path):
    project = shutil.copytree(ROOT / "examples", tmp_path / "project")
    flags = as_flags(tiny(search__trials=4, resources__workers_per_trial=2))
    succeeded(cluster.submit("project/own.yaml", "--out=run", *flags, "--no-wait", cwd=tmp_path))
    shutil.rmtree(project)  # so the job has only what was uploaded
    succeeded(cluster.run(*RAYSEARCH, "status", "--follow", tmp_path / "run"))
    status, run = workflows.status(tmp_path / "run"), RunFolder.open(tmp_path / "run")
    assert (status["state"], status["failed"], status["scored_by"]) == ("finished", [], "uar")
    assert [checkpoint.mode for checkpoint in run.checkpoints()] == ["fixed"] * 3 + ["adaptive"] * 3 + [
        "focal:Focal"
    ] * 6
    assert run.trial(2).settings.keys() == {"objective.gamma", "objective.worst_share"}
    assert all(
        checkpoint.measure == "false_anger:false_anger" and checkpoint.gap is not None
        for checkpoint in run.checkpoints()
    )


@pytest.mark.thorough
def test_the_notebook_goes_from_a_frame_to_a_prediction(cluster, models, manifest, tmp_path):
    small = models["classifier"] | {"train.batch_size": 16, "data.speech_only": False}
    settings = [f"{key}={value}" for key, value in small.items()]
    notebook = [sys.executable, ROOT / "examples/notebook.py", manifest, tmp_path, *settings]
    output = succeeded(cluster.run("env", f"RAY_ADDRESS={cluster.address}", *notebook, cwd=tmp_path))
    assert "232 usable utterances" in output and "intervals.gap" in output and "train/0.wav anger" in output
    assert output.splitlines()[-1].startswith("{'anger': ")


@pytest.mark.slow
def test_after_a_sticky_error_the_next_trial_gets_new_workers(cluster, tiny, tmp_path):
    include = [{"objective.mode": "tests.search.sticky:Sticky", "objective.breaks": breaks} for breaks in (True, False)]
    flags = as_flags(tiny(search__trials=4, search__include=include, resources__max_concurrent_trials=1))
    status = json.loads(succeeded(cluster.raysearch("search", "cpu", "--out", tmp_path / "run", *flags, "--json")))
    assert [(end["trial"], "CUDA error" in end["cause"]) for end in status["failed"]] == [(2, True)]
    assert len(RunFolder(tmp_path / "run").checkpoints_of(3)) == 3


WITHOUT_TORCH = """
import sys
from raysearch.cli import main
try:
    main(sys.argv[1:])
finally:
    assert "torch" not in sys.modules
"""


@pytest.mark.thorough
@pytest.mark.parametrize("subject", ["a checkpoint", "a text model"])
def test_evaluate_on_a_cluster_gives_this_process_figures_and_loads_nothing_here(
    job, cluster, cli, models, manifest, subject
):
    model = job[0].location if subject == "a checkpoint" else f"text:{models['composed']['model.lm']}"
    command = ["evaluate", model, manifest, "--json"]
    done = cluster.run(sys.executable, "-c", WITHOUT_TORCH, *command, "--address", cluster.address)
    assert json.loads(succeeded(done)) == cli(*command).json


@pytest.mark.thorough
def test_the_refits_of_confirm_and_export_run_on_the_cluster(cluster, tiny, spec_path, tmp_path):
    flags = as_flags(tiny(data__folds=2, search__trials=2, train__epochs=2))
    succeeded(cluster.raysearch("search", spec_path, "--out", tmp_path / "run", *flags))
    shutil.rmtree(tmp_path / "run/refit", ignore_errors=True)
    here = shutil.copytree(tmp_path / "run", tmp_path / "here")
    confirm = ["confirm", tmp_path / "run", "--max-gap=90", "--checkpoint=t001-e01", "--json"]
    done = cluster.run("env", f"RAY_ADDRESS={cluster.address}", sys.executable, "-c", WITHOUT_TORCH, *confirm)
    assert json.loads(succeeded(done))["tested"] == workflows.confirm(here, max_gap=90, checkpoint="t001-e01")["tested"]
    export = ["export", tmp_path / "run", "--checkpoint=t001-e02", "--out", tmp_path / "model"]
    own_cache = tmp_path / "cache"  # which a refit in the caller's process would fill
    succeeded(cluster.run("env", f"RAYSEARCH_CACHE={own_cache}", *RAYSEARCH, *export, "--address", cluster.address))
    assert (tmp_path / "model/adapter_config.json").exists() and not list(own_cache.rglob("*.npy"))
