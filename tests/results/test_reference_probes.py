"""How the probes that stand beside the trials bear on the choice, and on what a claim is compared with."""

import pytest

from raysearch import workflows
from tests.support.fake_runs import FakeRun, fixed

UNFAIR, FAIR = (0.6, 0.84), (0.78, 0.78)
PLAIN_HEAD, HEAD = "p10000", "p10001"


def searched(folder, erm, trial, heads=(UNFAIR, FAIR), **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    fake = FakeRun(folder, settings={"search.select": "no_cost", "model.probe.decay": 0.1} | overrides)
    fake.add_heads(*heads)
    fake.add_trial([erm])
    fake.add_trial([trial], fixed(0.3))
    return fake.run.location


@pytest.mark.parametrize(("trial", "chosen"), [((0.772, 0.772), HEAD), ((0.88, 0.88), "t001-e01")])
def test_a_trial_replaces_the_head_only_if_it_is_clearly_better(tmp_path, trial, chosen):
    run = searched(tmp_path, UNFAIR, trial, model__linear_head="start")
    found, front = workflows.select(run), workflows.front(run)
    assert found["checkpoint"] == chosen and front["front"][0]["checkpoint"] == "t001-e01"
    assert found["why"] == ("simplest" if chosen == HEAD else "beyond_noise")
    assert found["versus_head"]["score"]["difference"] == pytest.approx(found["wf1"] - front["head"]["wf1"])


def test_the_report_says_in_whole_words_that_the_head_was_chosen(tmp_path):
    run = searched(tmp_path, UNFAIR, UNFAIR, model__linear_head="start")
    workflows.report(run)
    page = (tmp_path / "report.html").read_text()
    assert "It is the simplest model with a smaller AVG gap" in page and "It is a linear probe" in page


def test_a_head_is_compared_with_the_plain_head_and_a_trial_from_scratch_with_its_own_erm(tmp_path):
    run = searched(tmp_path, (0.4, 0.6), (0.55, 0.55), heads=((0.7, 0.94), (0.7, 0.7)))
    assert workflows.front(run)["erm"]["checkpoint"] == "t000-e01"
    assert workflows.select(run, save=False)["checkpoint"] == PLAIN_HEAD  # the fair head costs 12 points against it
    verdicts = [workflows.confirm(run, max_wf1_drop=0, checkpoint=name) for name in ("head", "t001-e01")]
    assert [(verdict["erm"]["checkpoint"], verdict["tested"][0]["passed"]) for verdict in verdicts] == [
        (PLAIN_HEAD, False),
        ("t000-e01", True),
    ]


def test_a_trial_is_never_compared_with_a_probe_that_was_refitted_on_dev_too(tmp_path):
    run = searched(tmp_path, (0.4, 0.6), (0.55, 0.55), model__linear_head="start")
    assert workflows.front(run)["erm"]["checkpoint"] == PLAIN_HEAD
    assert workflows.confirm(run, max_wf1_drop=0, checkpoint="t001-e01")["erm"]["checkpoint"] == "t000-e01"


def test_nothing_is_claimed_against_the_plain_probe_until_every_decay_has_been_tried(tmp_path):
    run = searched(tmp_path, UNFAIR, UNFAIR, model__probe__decay=None)
    verdict = workflows.confirm(run, max_wf1_drop=0, checkpoint="head")
    assert (verdict["confirmed"], verdict["tested"]) == (False, [])


@pytest.mark.parametrize(
    ("corrected", "chosen"), [((0.8, 0.8), (HEAD, "simplest")), ((0.71, 0.71), (PLAIN_HEAD, "within_noise"))]
)
def test_where_erms_gap_is_noise_only_a_clearly_more_accurate_head_replaces_it(tmp_path, corrected, chosen):
    run = searched(tmp_path, (0.5, 0.5), (0.5, 0.5), heads=((0.69, 0.715), corrected), model__linear_head="start")
    found = workflows.select(run)
    assert (found["checkpoint"], found["why"]) == chosen


def test_beside_a_speech_llm_the_user_is_told_of_a_head_that_beats_the_choice(tmp_path):
    found = workflows.select(searched(tmp_path, (0.4, 0.6), (0.53, 0.61), model__backbone="qwen2-audio"))
    assert found["checkpoint"] == "t001-e01" and "--checkpoint head" in found["reason"]
