"""A search of probes, from the spec to the export. It needs no Ray."""

import json
import shutil
from collections import Counter

import pytest

import raysearch
from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.sections import Data
from raysearch.corpus.folds import cross_validation_folds
from raysearch.corpus.splits import with_splits
from raysearch.corpus.utterances import Utterance, cross_validated, in_split
from raysearch.errors import UserError
from raysearch.results.confirmable import cells_lacking_speakers
from raysearch.runs.folder import RunFolder
from tests.support.corpus import ROOT, read_csv


@pytest.fixture(scope="module")
def settings(tiny):
    return tiny() | {"model.backbone": "probe", "probes.trials": 90, "search.min_wf1": 0}


@pytest.fixture(scope="module")
def searched(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes") / "run"
    return workflows.search("recommended-cpu", folder, settings), RunFolder.open(folder)


def test_the_recommended_spec_has_over_200_settings_and_erm_under_every_tuning():
    plan = ProbePlan(load_spec("recommended-cpu"))
    roles = Counter(map(plan.role_of, plan.listed))
    assert plan.budget >= 200 and roles == {"plain_head": 28, "head": 28, "paper": 1}  # 4 without copies


def test_optuna_explores_the_objective_and_the_tuning(searched):
    result, run = searched
    assert (result["state"], result["probes"], result["trials"], result["judged_on"]) == ("finished", 90, 0, "folds")
    trials = [record.trial for record in run.probes.records()]
    assert len({trial.number for trial in trials}) == len({run.probe_plan.identity(t.settings) for t in trials}) == 90
    sampled = [trial.settings for trial in trials if trial.role is None]
    for key in run.info.spec.probes.space:
        assert len({settings[key] for settings in sampled if key in settings}) > 1, key
    assert len(workflows.checkpoints(run.location)) == 90
    best_erm = max(probe.score for probe in run.probes.checkpoints() if run.trial(probe.trial).role == "plain_head")
    assert result["erm"]["score"] == best_erm


def test_dev_is_the_first_fold_and_no_speaker_is_in_two(searched):
    utterances, data = searched[1].utterances, searched[1].info.spec.data
    pairs = list(zip(cross_validated(utterances), cross_validation_folds(utterances, data), strict=True))
    assert [utterance for utterance, fold in pairs if fold == 1] == in_split(utterances, "dev")
    assert [utterance for utterance, fold in pairs if fold > 1] == in_split(utterances, "train")
    assert len({(u.speaker, fold) for u, fold in pairs}) == len({u.speaker for u, _ in pairs})


def test_a_killed_search_goes_on_to_the_same_probes_and_can_be_extended(searched, settings, tmp_path):
    def interrupt(task, done, total):
        if task == "Fitting probes" and done > 60:
            raise KeyboardInterrupt

    def figures(run):
        return [(r.trial.settings, r.checkpoint.score, r.checkpoint.gap) for r in RunFolder.open(run).probes.records()]

    with pytest.raises(KeyboardInterrupt):
        workflows.search("recommended-cpu", tmp_path, settings, on_progress=interrupt)
    status = workflows.status(tmp_path)
    assert status["state"] == "interrupted" and 0 < status["probes"] < 90
    workflows.search("recommended-cpu", tmp_path, settings)
    assert figures(tmp_path) == figures(searched[1].location)
    assert workflows.search("recommended-cpu", tmp_path, settings | {"probes.trials": 95})["probes"] == 95


def test_any_probe_is_refitted_on_train_and_dev_and_dev_is_then_not_called_unseen(searched, manifest, tmp_path):
    run = RunFolder.open(shutil.copytree(searched[1].location, tmp_path / "run"))
    probe = next(probe for probe in run.probes.checkpoints() if not run.has_adapter(probe.name))
    workflows.export(run.location, tmp_path / "model", checkpoint=probe.name)
    assert json.loads((tmp_path / "model/raysearch.json").read_text())["trained_on_dev"]
    for model, options in ((tmp_path / "model", {}), (run.location, {"checkpoint": probe.name})):
        on_dev = workflows.evaluate(model, manifest, split="dev", out=tmp_path / "dev.csv", **options)
        assert any("refitted" in note for note in on_dev["notes"])
    refitted = [float(row["loss"]) for row in read_csv(tmp_path / "dev.csv")]
    assert sum(refitted) < sum(run.dev_predictions(probe.name)["loss"].to_pylist())


@pytest.mark.parametrize(("name", "key"), [("head", "head"), ("head-plain", "plain_head"), ("erm", "erm")])
def test_roles_work_as_names(searched, name, key):
    result, run = searched
    assert raysearch.load(run.location, checkpoint=name).checkpoint == result[key]["checkpoint"]
    assert workflows.compare(f"{run.location}:{name}", run.location)["first"]["checkpoint"] == result[key]["checkpoint"]


def test_a_probe_replays(searched, tmp_path):
    run = searched[1]
    adaptive = next(probe for probe in run.probes.checkpoints()[::-1] if probe.mode == "adaptive" and probe.lambda_)
    again = workflows.replay(run.location, adaptive.trial, tmp_path)
    assert again["replay"] == {"trial": adaptive.trial, "compared": 1, "largest_difference": pytest.approx(0, abs=0.01)}
    assert again["evaluations"][0]["lambda"] == pytest.approx(adaptive.lambda_, rel=1e-3)


def test_a_users_objective_is_searched_as_probes(tiny, tmp_path):
    changes = tiny() | {"model.backbone": "probe", "search.trials": 12, "search.min_wf1": 0}
    workflows.search(ROOT / "examples/own.yaml", tmp_path, changes)
    probes = [probe for probe in RunFolder.open(tmp_path).probes.checkpoints() if probe.mode == "focal:Focal"]
    assert len({probe.dev_loss for probe in probes}) == 5


def test_a_key_that_is_set_is_not_searched_among_the_probes_either():
    space = load_spec("recommended-cpu", ["model.probe.decay=0.3", "probes.space.objective.power=null"]).probes.space
    assert "objective.epsilon" in space and not {"model.probe.decay", "objective.power"} & space.keys()


@pytest.mark.parametrize(
    "setting",
    ["probes.space.train.epochs=[1, 2]", "probes.space.model.probe.decay={low: 1, high: 2}", "probes.space=3"],
)
def test_a_space_that_probes_cannot_search_is_refused(setting):
    with pytest.raises(UserError, match=r"probes\.space"):
        load_spec("recommended-cpu", [setting])


def test_a_dry_run_counts_the_probes_and_their_memory(tiny):
    for backbone in ("probe", "composed"):
        plan = workflows.plan("recommended-cpu", tiny() | {"model.backbone": backbone})
        assert plan["probes"] == 210 and plan["memory_per_worker"]["total"] >= plan["probe_memory"] > 0


@pytest.mark.parametrize(("speakers", "is_enough"), [(34, True), (26, True), (16, False)])
def test_a_drawn_test_split_gets_what_confirm_needs_where_the_corpus_allows(speakers, is_enough):
    listed = [
        Utterance(f"{speaker}-{clip}", "", "joy", ("female", "male")[speaker % 2], speaker=f"s{speaker}")
        for speaker in range(speakers)
        for clip in range(40 + speaker % 5)
    ]
    utterances = with_splits(listed, Data())
    assert (cells_lacking_speakers(utterances, Data()) == []) == is_enough
    assert len(cross_validated(utterances)) > len(in_split(utterances, "test"))
    assert len({(u.speaker, u.split) for u in utterances}) == speakers
