"""Probes that all folds judge: the choice among them, and the fine-tuned trials as a second stage."""

import json
import shutil

import pytest

from raysearch import workflows
from raysearch.config.probe_plan import CORRECTED, PLAIN
from raysearch.corpus.utterances import cross_validated
from raysearch.report import plots
from raysearch.report.answer import answer_of
from raysearch.results.results import Results
from raysearch.runs.folder import RunFolder
from tests.support.fake_runs import ADAPTER, SEARCHED_PROBES, FakeRun, fixed, with_train

UNFAIR = (0.6, 0.8)
FAIR = (0.76, 0.76)
BETTER = (0.92, 0.92)
PLAIN_HEAD = "p10000"
HEAD = "p10001"
TRIAL = "t001-e01"


def new_run(folder, settings=()):
    """ERM's probe has a gap, and the corrected one closes it. The run has all of the probes that its plan lists."""
    fake = FakeRun(folder, 480, SEARCHED_PROBES | {"model.probe.decay": 0.1} | dict(settings), with_train)
    fake.add_heads(UNFAIR, FAIR)
    fake.add_probe(UNFAIR, fake.run.probe_plan.listed[2])
    return fake


def add_trials(fake, accuracies):
    fake.add_trial([UNFAIR])
    fake.add_trial([accuracies], fixed(0.3))


def test_of_many_probes_that_differ_by_luck_the_corrected_one_is_kept(tmp_path):
    fake = new_run(tmp_path)
    for number in range(1, 41):
        fake.add_probe(FAIR, fixed(number / 100))
    results = Results(fake.run)
    head = results.row("head")
    assert any(row.score > head.score and row.gap < head.gap for row in results.front.rows)
    assert (results.choice.checkpoint, results.choice.why) == (HEAD, "simplest")


def test_a_probe_that_is_clearly_better_replaces_the_corrected_one(tmp_path):
    fake = new_run(tmp_path)
    fake.add_probe(FAIR, fixed(0.1))
    better = fake.add_probe(BETTER, fixed(0.2))
    choice = Results(fake.run).choice
    assert (choice.checkpoint, choice.why) == (better, "beyond_noise")


@pytest.mark.parametrize("settings", [SEARCHED_PROBES, SEARCHED_PROBES | {"probes.space": {}}], ids=["folds", "dev"])
def test_a_probe_with_the_figures_of_erm_is_never_called_fairer(tmp_path, settings):
    fake = FakeRun(tmp_path, 480, settings, with_train)
    out_of_fold = fake.answers(cross_validated(fake.run.utterances), *UNFAIR)
    on_test = fake.answers(fake.test, *UNFAIR)
    for probe in (PLAIN, CORRECTED, fixed(0.1)):
        fake.add_probe_with(out_of_fold, on_test, probe)
    found = workflows.select(tmp_path)
    assert (found["checkpoint"], found["why"]) == (PLAIN_HEAD, "erm_is_best")

    fake.run.write_selection(fake.run.selection().model_copy(update={"checkpoint": HEAD, "how": "named"}))
    sentence = answer_of(Results(fake.run)).sentence
    assert HEAD in sentence
    assert "smaller" not in sentence and "larger" not in sentence


@pytest.mark.parametrize(("accuracies", "chosen"), [((0.79, 0.79), HEAD), (BETTER, TRIAL)])
def test_a_fine_tuned_checkpoint_replaces_the_probes_choice_only_beyond_noise_on_dev(tmp_path, accuracies, chosen):
    fake = new_run(tmp_path)
    add_trials(fake, accuracies)
    on_dev = Results(fake.run, stage="trials")
    assert on_dev.row(TRIAL).score > on_dev.row("head").score
    assert workflows.select(tmp_path)["checkpoint"] == chosen


@pytest.fixture(scope="module", params=[HEAD, TRIAL])
def stored(request, tmp_path_factory):
    fake = new_run(tmp_path_factory.mktemp("stages") / "run")
    add_trials(fake, BETTER if request.param == TRIAL else FAIR)
    return fake.run.location, request.param


@pytest.fixture
def two_stages(stored, tmp_path):
    """A run with both stages, and the name of its choice, which is of one or the other."""
    location, chosen = stored
    return shutil.copytree(location, tmp_path / "run"), chosen


def test_the_choice_is_judged_and_confirmed_against_the_erm_of_its_own_stage(two_stages, cli):
    run, chosen = two_stages
    erm, judged_on = {HEAD: (PLAIN_HEAD, "folds"), TRIAL: ("t000-e01", "dev")}[chosen]
    found = workflows.select(run)
    assert (found["checkpoint"], found["erm"]["checkpoint"], found["judged_on"]) == (chosen, erm, judged_on)
    assert found["versus_erm"]["score"]["difference"] == pytest.approx(found["score"] - found["erm"]["score"])
    verdict = workflows.confirm(run)
    assert (verdict["subject"], verdict["erm"]["checkpoint"]) == (chosen, erm)
    assert verdict["ladder"][0]["passed"]
    for command in ("status", "front", "select", "confirm"):
        done = cli(command, run)
        assert done.code == 0 and chosen in done.out


def test_a_checkpoint_of_the_other_stage_is_confirmed_by_name(two_stages):
    run, chosen = two_stages
    other, erm = {HEAD: (TRIAL, "t000-e01"), TRIAL: (HEAD, PLAIN_HEAD)}[chosen]
    verdict = workflows.confirm(run, max_wf1_drop=10, checkpoint=other)
    assert (verdict["checkpoint"], verdict["erm"]["checkpoint"], verdict["confirmed"]) == (other, erm, True)
    assert Results.open(run).chosen.name == other


def test_the_stages_are_compared_on_dev_and_on_test(two_stages):
    run, chosen = two_stages
    on_dev = Results(RunFolder.open(run), stage="trials")
    found = workflows.compare(f"{run}:{TRIAL}", f"{run}:head")
    assert found["second"]["checkpoint"] == HEAD
    assert found["difference"]["score"]["difference"] == pytest.approx(on_dev.row(TRIAL).score - on_dev.row(HEAD).score)
    found = workflows.compare(run, f"{run}:{PLAIN_HEAD}", split="test")
    assert (found["first"]["checkpoint"], found["second"]["checkpoint"]) == (chosen, PLAIN_HEAD)


def test_a_front_over_several_runs_has_both_stages_on_dev(two_stages, tmp_path):
    run, chosen = two_stages
    other = new_run(tmp_path / "other")
    best = other.add_probe((0.99, 0.99), fixed(0.2))
    found = workflows.front([run, other.run.location])
    assert found["front"][0]["checkpoint"] == f"{other.run.location}:{best}"
    assert {row["judged_on"] for row in (*found["front"], found["erm"], found["head"])} == {"dev"}

    weak = FakeRun(tmp_path / "weak", 480, edit=with_train)
    weak.add_trial([(0.3, 0.6)])
    found = workflows.front([run, weak.run.location])
    assert f"{run}:{chosen}" in [row["checkpoint"] for row in (*found["front"], found["head"])]


def test_the_tables_the_plots_and_the_report_show_both_stages(two_stages):
    run, chosen = two_stages
    assert chosen in workflows.table(run, "front").csv()
    assert chosen in workflows.table(run, "paper").csv()
    ablation = workflows.table(run, "ablation").csv()
    assert HEAD in ablation and TRIAL in ablation
    for kind in plots.PLOTS_OF_A_RUN.keys() - {"effects"}:
        assert workflows.plot(run, kind).axes
    page = (run / workflows.report(run)).read_text()
    assert HEAD in page and TRIAL in page


@pytest.mark.parametrize(("checkpoint", "judged_on"), [(HEAD, "folds"), (TRIAL, "dev")])
def test_an_export_has_the_figures_of_its_own_stage(tmp_path, models, monkeypatch, checkpoint, judged_on):
    monkeypatch.setitem(ADAPTER, "adapter_config.json", b'{"base_model_name_or_path": "a/model"}')
    monkeypatch.setattr("raysearch.model.merging.save_merged", lambda *arguments: None)  # the weights are empty
    fake = new_run(tmp_path / "run", models["composed"])
    add_trials(fake, FAIR)
    assert fake.run.checkpoint(checkpoint).judged_on == judged_on
    exported = workflows.export(fake.run.location, tmp_path / "model", checkpoint=checkpoint)
    info = json.loads((tmp_path / "model/raysearch.json").read_text())
    assert (exported["checkpoint"], info["trained_on_dev"]) == (checkpoint, checkpoint == HEAD)
    assert info["dev"]["wf1"] == pytest.approx(fake.run.checkpoint(checkpoint).wf1)
