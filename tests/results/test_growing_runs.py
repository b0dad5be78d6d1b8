"""The front and the choice, where gaps are large and where a search goes on."""

import pytest

from raysearch import workflows
from raysearch.config.settings import ERM, PAPER
from raysearch.report.front_tables import front_table
from raysearch.results.choice import current_choice
from raysearch.results.front import Front
from raysearch.results.results import Results
from tests.support.fake_runs import FakeRun, fixed


@pytest.fixture
def fake(tmp_path):
    fake = FakeRun(tmp_path / "run", settings={"search.select": "no_cost"})
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.74, 0.84)])
    return fake


def test_the_hypervolume_sees_progress_where_every_gap_is_above_25(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.4, 0.98)])
    alone = Front.of_run(fake.run)
    fake.add_trial([(0.48, 0.92)])
    front = Front.of_run(fake.run)
    assert min(row.gap for row in front.rows) > 25
    assert 0 < alone.hypervolume < front.hypervolume and front.area(front.rows[1]) > front.area(front.rows[0]) > 0
    (tmp_path / "table.csv").write_text("checkpoint,wf1,avg_gap\na,60,40\n")
    assert workflows.front(tmp_path / "table.csv")["hypervolume"] == 600


def test_the_hypervolume_counts_from_25_where_erm_is_inside_that(run):
    assert Front.of_run(run).reference_gap == 25


def test_a_model_that_two_trials_hold_is_printed_once(fake, cli):
    run = fake.run
    for trial in (2, 3):
        run.add_trial(run.info.new_trial(trial, fixed(trial)))
        copy = {"trial": trial, "stretch": "same", "shared_from": "t001-e01", "wf1": 99.0}
        run.add_shared_checkpoint(run.checkpoint("t001-e01").model_copy(update=copy))
    printed = cli("front", run.location).out
    assert "t002-e01" in printed and "t003-e01" not in printed
    assert [row[0] for row in front_table(Results(run)).rows if row[-1] == "yes"] == ["t002-e01"]


def test_a_reference_that_is_the_same_model_as_another_has_no_row_of_its_own(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.5, 0.9)])
    run = fake.run
    for trial, settings in ((1, ERM | {"train.seed": 1}), (2, PAPER)):
        run.add_trial(run.info.new_trial(trial, settings))
        copy = {"trial": trial, "stretch": "same", "shared_from": "t000-e01", "wf1": 99.0}
        run.add_shared_checkpoint(run.checkpoint("t000-e01").model_copy(update=copy))
    names = [row[0] for row in front_table(Results(run)).rows]
    assert "t001-e01" in names and "t002-e01" not in names


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({}, "t002-e01"), ({"max_wf1_drop": 0}, "t002-e02"), ({"max_gap": 30, "gap": "equal_opportunity"}, "t002-e01")],
)
def test_a_rule_chooses_again_when_the_search_has_been_extended(fake, limits, expected):
    before = workflows.select(fake.run.location, **limits)
    assert current_choice(fake.run).checkpoint == before["checkpoint"] == "t001-e01"
    fake.add_trial([(0.9, 0.99), (0.82, 0.82)], fixed(0.3))
    again = current_choice(fake.run)
    assert (again.checkpoint, again.rule) == (expected, before["rule"])


@pytest.mark.parametrize("named", [None, "t001-e01"])
def test_a_confirmed_or_named_choice_stays_and_says_that_it_has_left_the_front(fake, named):
    workflows.select(fake.run.location, max_gap=15)
    assert workflows.confirm(fake.run.location, checkpoint=named)["confirmed"]
    stored = fake.run.selection()
    assert current_choice(fake.run) == stored
    fake.add_trial([(0.9, 0.9)], fixed(0.3))
    choice = current_choice(fake.run)
    assert (choice.checkpoint, choice.how) == ("t001-e01", stored.how)
    assert choice.reason.startswith(stored.reason) and "front" in choice.reason.removeprefix(stored.reason)
