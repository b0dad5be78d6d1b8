"""The way forward: the ladder of claims, another model as the baseline, and several attributes."""

import re

import pytest
from sklearn.metrics import accuracy_score

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.results.results import Results
from raysearch.results.split_metrics import OTHER
from raysearch.results.wording import behind_text
from tests.support.corpus import write_csv
from tests.support.fake_runs import LABELS, FakeRun, fixed, with_train
from tests.support.messages import mentions

UNFAIR = (0.55, 0.85)


def searched(folder, on_test, **options):
    fake = FakeRun(folder, size=1920, settings={"search.select": "no_cost"} | options.pop("settings", {}), **options)
    fake.add_trial([UNFAIR])
    fake.add_trial([(0.82, 0.82)], fixed(0.3), on_test=on_test)
    return fake


@pytest.mark.parametrize(
    ("on_test", "rungs", "opening"),
    [
        ((0.82, 0.82), [True, True, True], "Confirmed for t001-e01"),
        ((0.67, 0.97), [True, True, False], "Shown for t001-e01 on the test split: the group behind (female) gains, w"),
        ((0.66, 0.66), [True, False, None], "Shown for t001-e01 on the test split: the group behind (female) gains;"),
        ((0.53, 0.55), [False, None, None], "The AVG gap is smaller than ERM's only because the better-served group"),
    ],
)
def test_the_ladder_stops_at_the_first_rung_that_fails(tmp_path, on_test, rungs, opening):
    searched(tmp_path, on_test)
    workflows.report(tmp_path)
    verdict = workflows.confirm(tmp_path)
    assert ([rung["passed"] for rung in verdict["ladder"]], verdict["confirmed"]) == (rungs, all(rungs))
    assert verdict["reason"].startswith(opening) and len(verdict["tested"][0]["bounds"]) == 3 - rungs.count(None)
    top = (tmp_path / "report.html").read_text().partition('id="answer"')[2].partition("<h2>")[0]
    assert "on the test split" in top and "on dev" not in top


def test_a_near_miss_says_how_many_more_speakers_of_which_group_it_would_take(tmp_path):
    searched(tmp_path, (0.575, 0.85))
    verdict = workflows.confirm(tmp_path)
    (bound,) = verdict["tested"][0]["bounds"]
    needed = 60 * ((bound["upper"] - bound["value"]) / bound["value"] * (1.645 + 0.842) / 1.645) ** 2
    assert verdict["more_speakers"] == {"female": pytest.approx(needed - 60, rel=0.01, abs=1)}
    assert mentions(verdict["reason"], "female", verdict["more_speakers"]["female"])


def thin_the_womens_hard_classes(utterances):
    utterances[:] = [
        utterance
        for n, utterance in enumerate(utterances)
        if utterance.gender == "male" or utterance.label in LABELS[:2] or n // 16 % 7 == 0
    ]


def test_where_every_split_is_skewed_an_equal_mix_chooses_the_model_that_lifts_the_thinned_group(tmp_path):
    runs = {}
    for mix in ("observed", "equal"):
        settings = {"search.select": "no_cost", "search.class_mix": mix, "search.gap": "mean_recall_gap"}
        fake = FakeRun(runs.setdefault(mix, tmp_path / mix), 4800, settings, thin_the_womens_hard_classes)
        fake.add_trial([([0.98, 0.98, 0.1, 0.1], [0.85, 0.85, 0.6, 0.6])])
        fake.add_trial([([0.83, 0.83, 0.6, 0.6], [0.83, 0.83, 0.6, 0.6])], fixed(0.3))
    erm = workflows.front(runs["observed"])["erm"]
    assert erm["harm"]["groups"]["female"]["wf1"] > erm["harm"]["groups"]["male"]["wf1"]
    assert (erm["harm"]["behind"], Results.open(runs["observed"]).chosen.name) == ("female", "t000-e01")
    searched_so, asked = workflows.select(runs["equal"]), workflows.select(runs["observed"], class_mix="equal")
    assert searched_so["checkpoint"] == asked["checkpoint"] == "t001-e01"
    for key in ("wf1", "score", "gap", "observed", "class_mix", "intervals", "rule"):
        assert searched_so[key] == asked[key]
    assert asked["observed"]["wf1"] == Results.open(runs["observed"]).row("t001-e01").wf1 != asked["wf1"]
    verdict = workflows.confirm(runs["observed"])
    assert verdict["confirmed"] and verdict["rule"]["class_mix"] == "equal"
    assert "equal" in verdict["claim"]


def production(fake, path, rows, women, men):
    answers = fake.answers(rows, women, men)
    table = [
        {"audio": utterance.audio[1:], "prediction": answer} for utterance, answer in zip(rows, answers, strict=True)
    ]
    return write_csv(path, table[::-1]), answers


def test_another_models_answers_are_paired_and_can_be_the_baseline(tmp_path, cli):
    fake = searched(run := tmp_path / "run", (0.82, 0.82))
    both, answers = production(fake, tmp_path / "both.csv", fake.dev + fake.test, 0.85, 0.5)
    found = workflows.compare(run, both)
    assert found["second"]["acc"] == pytest.approx(100 * accuracy_score(fake.labels, answers[:1920]))
    assert found["difference"]["acc"]["difference"] == pytest.approx(found["first"]["acc"] - found["second"]["acc"])
    only_test = production(fake, tmp_path / "test.csv", fake.test, 0.9, 0.9)[0]
    refused = cli("compare", run, only_test)
    assert refused.is_refusal_of("1920 of the 1920 dev")
    with pytest.raises(UserError, match=r"\b1 .* 1920 test"):
        workflows.confirm(run, against=production(fake, tmp_path / "short.csv", fake.test[1:], 0.5, 0.5)[0])
    verdict = workflows.confirm(run, against=both)
    assert verdict["confirmed"] and verdict["versus_other"]
    first_bound = verdict["tested"][0]["bounds"][0]
    assert (first_bound["figure"], first_bound["group"]) == ("behind_drop", "male")
    assert "(male)" in verdict["claim"] and OTHER in verdict["claim"]
    assert verdict["other"]["acc"] < 72 and workflows.confirm(run, against=both) == verdict
    assert "Cannot" not in (shown := cli("confirm", run, "--against", only_test).out) and "do not support" in shown


def test_several_attributes_are_judged_each_by_itself(tmp_path, cli):
    def ages(utterances):
        for number, utterance in enumerate(utterances):
            utterance.transcript = "old" if number // 16 % 2 else "young"

    old_worse = [0.97] * 16 + [0.7] * 16
    fake = FakeRun(tmp_path, edit=ages)
    fake.add_trial([UNFAIR])
    fake.add_trial([(old_worse, old_worse)], fixed(0.3))
    fake.add_trial([(0.76, 0.76)], fixed(0.5))
    each = ["gender", "transcript"]
    assert workflows.select(tmp_path, max_gap=8, save=False)["checkpoint"] == "t001-e01"
    chosen = workflows.select(tmp_path, max_gap=8, each=each, save=False)
    assert (chosen["checkpoint"], chosen["gap"]) == (
        "t002-e01",
        max(judged["gap"] for judged in chosen["each"].values()),
    )
    verdict = workflows.confirm(tmp_path, max_gap=12, each=each, checkpoint="t001-e01")
    holds = [(bound["attribute"], bound["upper"] <= 12) for bound in verdict["tested"][0]["bounds"]]
    assert (holds, verdict["confirmed"]) == ([("gender", True), ("transcript", False)], False)
    assert "By transcript, the AVG gap is" in cli("select", tmp_path, "--each=gender", "--each=transcript").out
    page = (tmp_path / workflows.report(tmp_path, each=["transcript"])).read_text()
    assert page.count("W-F1 by transcript") == 2 and page.count("W-F1 by gender") == 1


@pytest.mark.parametrize(("on_train", "chosen"), [((0.78, 0.8), "p10001"), ((0.4, 0.8), "p10000")])
def test_the_training_speakers_help_to_decide_between_the_reference_probes(tmp_path, on_train, chosen):
    fake = FakeRun(tmp_path, 960, {"search.select": "no_cost", "model.linear_head": "start"}, with_train)
    fake.add_heads((0.74, 0.74), (0.75, 0.75), on_train=((0.5, 0.8), on_train))
    fake.add_trial([(0.5, 0.5)])
    assert workflows.select(tmp_path)["checkpoint"] == chosen


@pytest.mark.parametrize("on_test", [(0.73, 0.67), (0.85, 0.55)])
def test_the_claim_is_about_the_group_behind_on_dev_and_the_test_split_names_its_own(tmp_path, on_test):
    fake = FakeRun(tmp_path, size=960)
    fake.add_trial([UNFAIR], on_test=on_test)
    fake.add_trial([(0.82, 0.82)], fixed(0.3))
    verdict = workflows.confirm(tmp_path, checkpoint="t001-e01")
    harm = verdict["erm"]["harm"]
    assert harm["groups"]["male"]["wf1"] < harm["groups"]["female"]["wf1"]
    assert harm["behind"] == "male"
    assert "(female)" in verdict["claim"]


@pytest.mark.parametrize(("class_mix", "named"), [("observed", []), ("equal", ["female"])])
def test_no_table_names_as_behind_a_group_whose_figure_there_is_higher(tmp_path, cli, class_mix, named):
    """Women have few clips of the classes that ERM gets wrong for them, so as observed their figure is higher."""
    fake = FakeRun(tmp_path, 2400, {"search.class_mix": class_mix}, thin_the_womens_hard_classes)
    fake.add_trial([([0.98, 0.98, 0.1, 0.1], [0.85, 0.85, 0.6, 0.6])])
    harm = Results(fake.run).summary.erm.harm
    assert harm.behind == "female"
    assert (harm.groups["female"].wf1 > harm.groups["male"].wf1) == (class_mix == "observed")

    printed = cli("front", tmp_path).out
    assert re.findall(r"t000-e01\W+[\d.]+ \S+\W+[\d.]+ \S+\W+(female|male)\b", printed) == named
    assert (behind_text(harm) in printed) == (not named)
    page = (tmp_path / workflows.report(tmp_path)).read_text()
    assert re.findall(r"(\w+)<small>behind</small>", page) == named
    assert named or behind_text(harm) in page


def test_a_smaller_gap_that_costs_the_group_behind_is_not_chosen_and_is_said_first(tmp_path):
    fake = FakeRun(tmp_path, 4800, {"search.select": "no_cost", "search.gap": "mean_recall_gap"})
    fake.add_trial([([0.95, 0.3, 0.95, 0.3], [0.4, 0.95, 0.4, 0.95])])
    fake.add_trial([(0.52, 0.84)], fixed(0.3))
    erm, other = Results(fake.run).front.rows
    assert other.score > erm.score and other.gap < erm.gap
    selected = workflows.select(tmp_path)
    assert (selected["checkpoint"], selected["why"]) == ("t000-e01", "erm_is_best")
    assert "levelling down" in selected["reason"]
    untested = workflows.confirm(tmp_path)
    assert untested["tested"] == [] and selected["reason"] in untested["reason"]
    reason = workflows.confirm(tmp_path, checkpoint=other.name)["reason"]
    assert reason.startswith("The mean recall gap closes only by levelling down: the group behind (female)")
    workflows.select(tmp_path, max_wf1_drop=0)
    assert "t000-e01 is ERM itself." in workflows.confirm(tmp_path, checkpoint=erm.name)["reason"]
