import pytest

from raysearch import workflows
from raysearch.config.settings import ERM
from raysearch.results.front import Front
from raysearch.results.rule import Rule, choose
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.study.sentences import objective_notes
from raysearch.results.wording import GAP_NAMES
from raysearch.search.policy.sampler import build_study
from raysearch.search.policy.search_state import SearchState
from tests.support.fake_runs import FakeRun, fixed


def names(rows):
    return [row["checkpoint"] for row in rows]


def test_the_front_of_a_table_keeps_ties_and_sets_aside_the_undefined_and_the_collapsed(cli, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("checkpoint,wf1,avg_gap\na,60,5\ntie,60,5\nb,50,2\nworse,50,3\nnan,nan,0\nnone,99,\nflat,20,0\n")
    result = cli("front", table, "--min-wf1", 30, "--json").json
    assert (names(result["front"]), result["collapsed"]) == (["a", "tie", "b"], ["flat"])
    assert result["hypervolume"] == 60 * 20 + 50 * 3
    assert "flat" in cli("front", table).out


def test_the_front_of_a_run_is_over_every_epoch_and_carries_its_uncertainty(run, cli):
    result = cli("front", run.location, "--json").json
    assert names(result["front"]) == ["t000-e02", "t001-e02", "t002-e02"]
    assert result["collapsed"] == ["t003-e01", "t003-e02"]
    assert result["min_wf1"] == pytest.approx((25 + result["erm"]["wf1"]) / 2)
    fair = result["front"][2]
    assert fair["intervals"]["avg_gap"][0] == 0
    assert fair["versus_erm"]["avg_gap"]["interval"][1] < 0
    assert result["erm"]["noise_floor"]["p_value"] < 0.01 < fair["noise_floor"]["p_value"]
    assert result["front_shares"]["t002-e02"] > 0.95 > 0.05 > result["front_shares"]["t000-e01"]
    assert f"p = {result['erm']['noise_floor']['p_value']:.3f}" in cli("front", run.location).out


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (["--max-gap", 12], "t001-e02"),
        (["--max-gap", 50], "t000-e02"),
        (["--max-wf1-drop", 1], "t000-e02"),
        (["--max-wf1-drop", 60], "t002-e02"),
        (["--max-gap", 50, "--max-recall-gap", 14], "t002-e02"),
    ],
)
def test_select_follows_its_rule(run, cli, limits, expected):
    result = cli("select", run.location, *limits, "--json").json
    assert result["checkpoint"] == run.selection().checkpoint == expected
    assert result["reason"].startswith(expected)


def test_a_limit_on_the_worst_language_is_stricter_and_a_miss_names_the_closest(run, cli):
    paper = run.checkpoint("t001-e02")
    between = (paper.avg_gap + paper.worst_language_gap) / 2
    assert workflows.select(run.location, max_gap=between)["checkpoint"] == "t001-e02"
    assert workflows.select(run.location, max_gap=between, worst_language=True)["checkpoint"] == "t002-e02"
    missed = workflows.select(run.location, max_gap=0.01)
    assert (missed["checkpoint"], missed["why"], missed["closest"]["checkpoint"]) == (None, None, "t002-e02")
    assert "t002-e02" in cli("select", run.location, "--max-gap", 0.01).out


def test_the_knee(run):
    points = {"a": (70, 20), "b": (69, 8), "c": (60, 5), "d": (50, 4)}
    rows = [
        Front.of_run(run).rows[0].model_copy(update={"worker": name, "wf1": wf1, "gap": gap})
        for name, (wf1, gap) in points.items()
    ]
    assert choose(rows, None, Rule())[0].worker == "b"


def test_confirm_tests_in_order_takes_the_best_that_passes_and_calls_another_claim_exploratory(run, cli):
    result = cli("confirm", run.location, "--max-gap", 17, "--json").json
    assert (result["verdict"], result["checkpoint"], result["warning"]) == ("confirmed", "t001-e02", None)
    assert names(result["tested"]) == ["t002-e02", "t001-e02"]
    again = cli("confirm", run.location, "--max-wf1-drop", 12)
    verdict = workflows.confirm(run.location, max_wf1_drop=12)  # the same claim, so the stored verdict
    assert (verdict["exploratory"], verdict["confirmed"], verdict["test_uses"]) == (True, False, 2)
    assert again.out.startswith("Exploratory") and "Confirmed" not in again.out
    assert " 1 time" in verdict["warning"] and verdict["warning"] in again.out
    assert len(run.test.uses()) == 2


def test_a_gap_that_was_small_on_dev_alone_is_not_confirmed(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.7, 0.9)])
    fake.add_trial([(0.77, 0.77)], on_test=(0.66, 0.88))
    for claim in ({"max_gap": 6}, {"max_wf1_drop": 10}, {"max_gap": 6, "worst_language": True}):
        result = workflows.confirm(tmp_path, **claim)
        assert (result["tested"][0]["passed"], result["checkpoint"], result["subject"]) == (False, None, "t001-e01")


def test_a_refusal_says_how_much_data_it_would_take_and_a_hopeless_claim_spares_the_test_split(run):
    hopeless = workflows.confirm(run.location, max_gap=0.01)
    assert (hopeless["confirmed"], hopeless["tested"], hopeless["test_uses"]) == (False, [], 0)
    assert run.test.uses() == []
    bound = workflows.confirm(run.location, max_gap=50, checkpoint="t002-e02")["tested"][0]["bounds"][0]
    result = workflows.confirm(run.location, max_gap=(bound["value"] + bound["upper"]) / 2, checkpoint="t002-e02")
    assert result["data_factor"] == pytest.approx(4)
    assert " 4.0 times" in result["reason"]


def test_an_epsilon_and_a_lambda_max_that_never_acted_are_named(tmp_path):
    fake = FakeRun(tmp_path, size=160)
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.6, 0.9)] * 2)
    front = Front.of_run(fake.run)
    assert ["never" in note for note in objective_notes(front, fake.spec)] == [True, True]


@pytest.mark.parametrize("measure", ["statistical_parity", "equal_opportunity", "overall_accuracy_equality"])
def test_another_measure_can_be_the_second_objective(tmp_path, cli, measure):
    fake = FakeRun(tmp_path, settings={"search.gap": measure})
    fake.add_trial([(0.6, 0.95)])
    fake.add_trial([(0.7, 0.7), (0.5, 0.9)])
    result = workflows.front(tmp_path)
    for row in result["front"]:
        figures = SplitMetrics.of_dev(fake.run).estimate(row["checkpoint"])
        assert row["gap"] == pytest.approx(figures.gap(measure).value) != row["avg_gap"]
        assert row["intervals"]["gap"][0] <= row["gap"] <= row["intervals"]["gap"][1]
    assert build_study(SearchState.of_run(fake.run), [0]).trials[0].values == [
        result["erm"]["wf1"],
        result["erm"]["gap"],
    ]
    best = result["front"][-1]
    assert workflows.select(tmp_path, max_gap=best["gap"])["checkpoint"] == best["checkpoint"]
    assert workflows.confirm(tmp_path, max_gap=60)["tested"][0]["bounds"][0]["value"] == pytest.approx(
        SplitMetrics.of_stored_test(fake.run).figures(workflows.confirm(tmp_path, max_gap=60)["candidates"][0]).gap
    )
    workflows.report(tmp_path)
    assert GAP_NAMES[measure] in (tmp_path / "report.html").read_text()
    assert GAP_NAMES[measure] in cli("front", tmp_path).out


def test_a_command_returns_the_same_keys_whatever_its_verdict(run):
    found, nothing = (workflows.select(run.location, max_gap=limit) for limit in (50, 0))
    assert (found.keys(), nothing["checkpoint"]) == (nothing.keys(), None) and found["checkpoint"]
    claims = ({"max_gap": 50}, {"max_gap": 0}, {"max_gap": 0, "checkpoint": "t002-e02"})
    verdicts = [workflows.confirm(run.location, **claim) for claim in claims]
    assert [(v["confirmed"], bool(v["tested"])) for v in verdicts] == [(True, True), (False, False), (False, True)]
    assert verdicts[0].keys() == verdicts[1].keys() == verdicts[2].keys()


def test_erm_is_a_role_and_not_the_first_trial(tmp_path):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.9, 0.9)], fixed(0.3))
    fake.add_trial([(0.6, 0.8)], ERM)
    assert (
        workflows.front(tmp_path)["erm"]["checkpoint"]
        == SearchState.of_run(fake.run).front([]).rows[0].name
        == "t001-e01"
    )
