"""What a mean would hide is said, and said first."""

import csv

import numpy as np
import pytest
from sklearn.metrics import f1_score, recall_score

from raysearch import workflows
from raysearch.config.settings import PAPER
from raysearch.report.front_tables import comparison_table
from raysearch.report.setting_tables import ablation_table, paper_table
from raysearch.results.front import Front
from raysearch.results.results import Results
from raysearch.search.policy.retention import Retention
from tests.support.fake_runs import LABELS, FakeRun, fixed

STEREOTYPED = ([0.95, 0.45, 0.9, 0.5], [0.45, 0.95, 0.5, 0.9])  # as accurate for both, on other classes


def by_scikit_learn(fake, checkpoint, figure):
    """[languages, groups]"""
    predictions = np.array(fake.run.dev_predictions(checkpoint)["prediction"].to_pylist())
    labels, cells = np.array(fake.labels), fake.cells
    masks = [[(cells.language == row) & (cells.group == group) for group in (0, 1)] for row in (0, 1)]
    return 100 * np.array([[figure(labels[mask], predictions[mask]) for mask in pair] for pair in masks])


def wf1(labels, predictions):
    return f1_score(labels, predictions, average="weighted")


def test_each_groups_figure_its_change_and_the_largest_recall_gap_are_scikit_learns(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([([0.8, 0.8, 0.45, 0.8], 0.8)], fixed(0.3))
    harm = workflows.select(tmp_path, max_wf1_drop=20)["harm"]
    erm, chosen_wf1 = (by_scikit_learn(fake, name, wf1).mean(axis=0) for name in ("t000-e01", "t001-e01"))
    assert [group["wf1"] for group in harm["groups"].values()] == pytest.approx(chosen_wf1)
    assert [group["change"]["difference"] for group in harm["groups"].values()] == pytest.approx(chosen_wf1 - erm)
    recalls = by_scikit_learn(fake, "t001-e01", lambda *pair: recall_score(*pair, labels=["joy"], average="macro"))
    largest = harm["recall_gap"]
    assert (harm["behind"], largest["label"], largest["behind"]) == ("female", "joy", "female")
    assert largest["gap"] == pytest.approx(np.ptp(recalls, axis=1).max())


@pytest.mark.parametrize(
    ("erm", "chosen", "words"),
    [
        ((0.5, 0.9), STEREOTYPED, "points lower for"),
        ((0.65, 0.9), (0.65, 0.65), "only because the better-served group got worse"),
        ((0.6, 0.9), (0.76, 0.76), None),
    ],
)
def test_a_hidden_recall_gap_and_levelling_down_come_first_everywhere(tmp_path, cli, erm, chosen, words):
    fake = FakeRun(tmp_path)
    fake.add_trial([erm])
    fake.add_trial([chosen], fixed(0.3))
    commands = (["front"], ["select", "--max-wf1-drop=30"], ["confirm"])
    for output in (cli(name, tmp_path, *flags).out for name, *flags in commands):
        first = output.splitlines()[0]
        assert first.startswith("Caution") and words in first if words else "Caution" not in output
        assert "female" in output and "argest recall gap" in output
    workflows.report(tmp_path)
    before_the_choice = (tmp_path / "report.html").read_text().partition('id="answer"')[2].partition('class="lead"')[0]
    assert words in before_the_choice if words else "Caution" not in before_the_choice


def test_another_gap_needs_no_new_search_and_its_choice_has_kept_its_weights(tmp_path, cli):
    fakes = [FakeRun(tmp_path / name, settings={"search.gap": name}) for name in ("avg_gap", "equal_opportunity")]
    for fake in fakes:
        fake.add_trial([STEREOTYPED])
        fake.add_trial([(0.3, 0.5)])
        fake.add_trial([(0.6, 0.69), (0.3, 0.5)], fixed(0.3))
    run, searched = (fake.run for fake in fakes)
    assert workflows.front(run.location, gap="Equal-Opportunity") == workflows.front(searched.location) | {
        key: workflows.front(run.location, gap="equal_opportunity")[key] for key in ("front", "erm", "paper")
    }
    assert workflows.select(run.location, max_wf1_drop=10)["checkpoint"] == "t000-e01"
    chosen = workflows.select(run.location, max_wf1_drop=10, gap="equal_opportunity")
    assert (chosen["checkpoint"], chosen["gap"]) == ("t002-e01", pytest.approx(searched.checkpoint("t002-e01").gap))
    verdict = workflows.confirm(run.location)
    assert verdict["confirmed"] and verdict["rule"]["measure"] == "equal_opportunity"
    assert "gap_minus_erm" in [bound["figure"] for bound in verdict["tested"][0]["bounds"]]
    assert "equal-opportunity" in verdict["claim"]
    assert "'equal_opportunity'?" in cli("front", run.location, "--gap=equal_oportunity").err
    for path in [*run.store.local.rglob("test-predictions.parquet"), run.store.local / "selection.json"]:
        path.unlink()
    Retention(run).drop_spare_weights()
    assert (run.has_adapter("t002-e01"), run.has_adapter("t002-e02")) == (True, False)


@pytest.mark.parametrize(
    ("erm", "expected", "words"),
    [
        ((0.6, 0.9), "t002-e01", "worse than ERM in neither"),
        ((0.78, 0.78), "t000-e01", "within noise"),
        ((0.8, 0.99), "t000-e01", "closes only by levelling down"),
    ],
)
def test_no_cost_leaves_erm_only_for_a_real_gap_and_a_checkpoint_that_is_worse_in_neither(
    tmp_path, erm, expected, words
):
    fake = FakeRun(tmp_path, settings={"search.select": "no_cost"})
    fake.add_trial([erm])
    fake.add_trial([(0.65, 0.65)])
    fake.add_trial([(0.8, 0.82)], fixed(0.3))
    chosen = workflows.select(tmp_path)
    assert (chosen["checkpoint"], words in chosen["reason"]) == (expected, True)
    verdict = workflows.confirm(tmp_path)
    assert (verdict["confirmed"], verdict["test_uses"]) == ((True, 1) if expected == "t002-e01" else (False, 0))


def rows_of(table):
    return list(csv.DictReader(table.csv().splitlines()))


def test_the_papers_table_has_counts_intervals_groups_and_signed_gaps(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.6, 0.9)])
    first, _, mean = (row for row in rows_of(paper_table(Results(fake.run))) if row["Model"].startswith("ERM"))
    groups = by_scikit_learn(fake, "t000-e01", wf1)
    assert [mean[key] for key in ("Utterances", "Speakers", "female: Utterances")] == ["2400", "120", "1200"]
    assert (first["Utterances"], float(first["male: W-F1"])) == ("1200", pytest.approx(groups[0, 1]))
    assert float(mean["W-F1, female minus male"]) == pytest.approx(-float(mean["W-F1 gap"]))
    low, high = map(float, mean["AVG gap, 95%"].split(" to "))
    assert low < float(mean["AVG gap"]) < high


def test_a_trial_that_collapsed_gets_no_credit_for_the_epoch_that_it_shared_with_erm(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.7, 0.8), (0.8, 0.9)])
    fake.add_trial([(0.7, 0.8), (0.25, 0.25)], PAPER)
    row = rows_of(ablation_table(Results(fake.run)))[1]
    assert (row["Checkpoint"], row["Note"], row["female: Speakers"]) == ("t001-e02", "collapsed", "60")
    front = Front.of_run(fake.run)
    assert front.reference("paper", only_after_objective_acts=True).name == front.trial_points()[1].name == "t001-e02"


def test_runs_are_compared_under_one_collapse_line(tmp_path):
    fronts = {}
    for name, erm in (("weak", 0.5), ("strong", 0.95)):
        fake = FakeRun(tmp_path / name)
        fake.add_trial([(erm, erm)])
        fake.add_trial([(0.45, 0.45)])
        fronts[name] = Front.of_run(fake.run)
    assert [len(front.collapsed) for front in fronts.values()] == [0, 1]
    assert [(row["Collapsed"], float(row["Collapse line"])) for row in rows_of(comparison_table(fronts))] == [
        (count, fronts["strong"].min_wf1) for count in ("2", "1")
    ]


def test_any_two_checkpoints_are_compared_in_pairs(run, tmp_path, cli):
    inside = cli("compare", f"{run.location}:t002-e02", f"{run.location}:erm", "--json").json
    assert inside["difference"] == workflows.select(run.location, max_wf1_drop=60)["versus_erm"]

    def reverse(utterances):
        utterances.reverse()

    other = FakeRun(tmp_path / "other", edit=reverse).run
    other.add_trial(run.trial(0))
    other.add_checkpoint(run.checkpoint("t000-e02"), {}, run.dev_predictions("t000-e02")[::-1], None)
    across = workflows.compare(run.location, f"{other.location}:t000-e02")
    assert (across["difference"], across["harm"]) == (inside["difference"], inside["harm"])
    assert "First minus second" in cli("compare", run.location, f"{run.location}:paper", "--split=test").out
    assert [use.command for use in run.test.uses()] == ["compare"]

    def relabel(utterances):
        utterances[0].label = LABELS[1]

    FakeRun(tmp_path / "relabelled", edit=relabel).add_trial([(0.7, 0.7)])
    assert cli("compare", run.location, tmp_path / "relabelled").is_refusal_of(tmp_path / "relabelled", "evaluate")
