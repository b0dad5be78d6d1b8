"""`confirm` says no more than the test split shows, and what it refuses does not become the run's choice."""

import pytest

from raysearch import workflows
from raysearch.errors import UserError
from raysearch.fairness.metrics import COMPARABLE
from raysearch.results.results import Results
from tests.support.fake_runs import FakeRun, fixed
from tests.support.messages import mentions


def report(run):
    workflows.report(run.location)
    return " ".join((run.store.local / "report.html").read_text().split())


def test_the_limits_are_one_claim_that_fails_with_any_part(run):
    limits = {"max_gap": 8, "max_wf1_drop": 12, "max_recall_gap": 25, "max_group_drop": 25}
    whole = workflows.confirm(run.location, **limits)
    bounds = whole["tested"][0]["bounds"]
    assert (whole["checkpoint"], [b["figure"] for b in bounds]) == (
        "t002-e02",
        ["gap", "wf1_drop", "recall_gap", "group_drop"],
    )
    assert bounds[3]["value"] == pytest.approx(-whole["harm"]["groups"]["male"]["change"]["difference"])
    for name, bound in zip(limits, bounds, strict=True):
        tighter = limits | {name: (bound["value"] + bound["upper"]) / 2}
        assert not workflows.confirm(run.location, checkpoint="t002-e02", **tighter)["tested"][0]["passed"], name


def test_a_limit_on_any_groups_loss_also_steers_the_choice(run):
    assert workflows.select(run.location, max_group_drop=12)["checkpoint"] == "t001-e02"
    assert workflows.select(run.location, max_group_drop=25)["checkpoint"] == "t002-e02"


def test_with_no_flag_it_tests_what_select_chose_by_its_rule_and_states_the_cost(run):
    chosen = workflows.select(run.location, max_gap=17, max_recall_gap=40)
    verdict = workflows.confirm(run.location)
    assert (verdict["candidates"], verdict["rule"]) == ([chosen["checkpoint"]], chosen["rule"])
    assert verdict["claim"] == "the AVG gap is at most 17, and no class's recall gap is above 40"
    cost = verdict["tested"][0]["wf1"] - verdict["erm"]["wf1"]
    assert f"Against ERM, W-F1 changes by {cost:+.1f}" in verdict["reason"]
    assert run.selection().reason == chosen["reason"]


def test_a_failed_claim_leaves_the_choice_alone_also_in_a_run_that_recorded_it(run):
    workflows.select(run.location, max_wf1_drop=60)
    assert not workflows.confirm(run.location, max_gap=1, checkpoint="t001-e02")["confirmed"]
    assert Results(run).chosen.name == "t002-e02"
    as_released = {"checkpoint": "t000-e01", "reason": "It was named for the claim that the AVG gap is at most 1."}
    run.store.write_json("selection.json", as_released)
    assert Results(run).chosen.name != "t000-e01"


def test_a_collapsed_model_is_never_confirmed(run):
    verdict = workflows.confirm(run.location, max_gap=50, checkpoint="t003-e02")
    assert (verdict["confirmed"], "has collapsed" in verdict["reason"], run.test.uses()) == (False, True, [])


def test_the_report_does_not_say_that_a_named_checkpoint_was_chosen_on_dev(run):
    assert "because the checkpoint was chosen on them" in report(run)
    workflows.confirm(run.location, max_gap=50, checkpoint="t002-e03")
    assert "It was named" in report(run) and "was chosen" not in report(run)
    assert "one-sided" in report(run)


@pytest.mark.parametrize(
    ("copies", "confirmed", "void_kind"), [(4, True, None), (1200, False, "shared_speakers"), (2400, False, None)]
)
def test_audio_that_dev_has_too_does_not_count_and_gives_its_speakers_away(tmp_path, copies, confirmed, void_kind):
    step = 4 if copies == 4 else 1  # a speaker has four clips in a row, so this takes one from each of four

    def leak(utterances):
        for number in range(0, copies * step, step):
            utterances[number].digest = utterances[2400 + number].digest = f"audio {number}"

    fake = FakeRun(tmp_path, edit=leak)
    fake.run.test.record_copies({})  # these clips have no audio to read
    chances = [1] * copies + [0.6] * (2400 - copies)
    fake.add_trial([(0.7, 0.7)], on_test=(chances, chances))
    verdict = workflows.confirm(tmp_path, max_gap=20)
    assert (verdict["left_out"], verdict["confirmed"], verdict["void_kind"]) == (copies, confirmed, void_kind)
    assert mentions(verdict["reason"], copies)
    if copies < 2400:
        assert verdict["tested"][0]["acc"] == pytest.approx(60, abs=4)


def test_nothing_is_claimed_for_a_language_with_one_gender(tmp_path):
    def men_only(utterances):
        for utterance in utterances:
            utterance.gender = "male" if utterance.language == "=en" else utterance.gender

    FakeRun(tmp_path, edit=men_only).add_trial([(0.7, 0.7)])
    every = workflows.confirm(tmp_path, max_gap=50, worst_language=True)
    assert (every["confirmed"], every["test_uses"], mentions(every["reason"], "=en", COMPARABLE)) == (False, 0, True)
    overall = workflows.confirm(tmp_path, max_gap=50)
    (caveat,) = [text for text in overall["caveats"] if "=en" in text]
    assert caveat in overall["reason"]
    assert "=en" in workflows.select(tmp_path, max_gap=50, worst_language=True)["reason"]


def test_two_groups_with_one_emotion_are_not_called_missing(tmp_path):
    def joy_only(utterances):
        for utterance in utterances:
            utterance.label = "joy" if utterance.split == "test" else utterance.label

    fake = FakeRun(tmp_path, edit=joy_only)
    fake.add_trial([(0.7, 0.7)])
    with pytest.raises(UserError, match=COMPARABLE):
        workflows.confirm(tmp_path, max_gap=50)
    with pytest.raises(UserError, match=COMPARABLE):
        workflows.compare(tmp_path, tmp_path, split="test")
    assert COMPARABLE in report(fake.run) and fake.run.test.uses() == []


def test_a_claim_on_the_worst_language_prints_and_tests_that_gap(tmp_path, cli):
    fake = FakeRun(tmp_path)
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.75, 0.75)], fixed(0.3), on_test=([0.75] * 8 + [0.55] * 8, [0.75] * 8 + [0.9] * 8))
    assert workflows.confirm(tmp_path, max_wf1_drop=10)["confirmed"]
    worst = workflows.confirm(tmp_path, max_wf1_drop=10, worst_language=True)
    assert (worst["tested"][0]["passed"], worst["rule"]["worst_language"]) == (False, True)
    assert "worst-language" in worst["claim"]
    shown = cli("confirm", tmp_path, "--max-gap=50", "--worst-language", "--checkpoint=t001-e01").out
    assert "Worst language" in shown and f"{worst['tested'][0]['worst_language_gap']:.1f} (" in shown
