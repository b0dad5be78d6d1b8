import pytest

from raysearch.config.loading import load_spec
from raysearch.runs.records import Trial
from raysearch.search.policy.search_state import SearchState
from raysearch.search.policy.stopping import Stopper
from tests.support.fake_runs import FakeRun

STOPPING = {"search.early_stopping": True}
ERM = [(40, 9), (55, 9), (62, 9), (66, 9), (68, 9), (68, 9)]
FIELD = [ERM, [(wf1 - 2, 7) for wf1, _ in ERM], [(wf1 - 4, 5) for wf1, _ in ERM], [(wf1 - 1, 8) for wf1, _ in ERM]]


@pytest.fixture
def fate(run, tmp_path):
    """Of the last curve: why it is stopped and at which epoch, or None."""

    def of(curves, shared=0, last=(), losses=(1,) * 6, stopping=STOPPING, **settings):
        settings |= stopping
        search_state = SearchState.of_run(FakeRun(tmp_path / "other", size=32, settings=settings).run)
        stopper = Stopper(search_state)
        for number, curve in enumerate(curves):
            role = {0: "erm", 1: "paper"}.get(number)
            trial_settings = dict(last) if number == len(curves) - 1 else {}
            search_state.add_trial(
                Trial(number=number, settings=trial_settings, resources=search_state.info.spec.resources, role=role)
            )
            for epoch, (wf1, gap) in enumerate(curve, 1):
                place = {
                    "trial": number,
                    "evaluation": epoch,
                    "epoch": epoch,
                    "dev_loss": losses[epoch - 1],
                    "stretch": f"{number * (epoch > shared)} {epoch}",
                }
                search_state.add_checkpoint(
                    run.checkpoint("t000-e01").model_copy(update=place | {"wf1": wf1, "gap": gap})
                )
                if number == len(curves) - 1 and (verdict := stopper.verdict(number)):
                    return verdict, epoch
        return None

    return of


def test_it_keeps_both_the_most_accurate_trial_and_the_one_with_the_smallest_gap(fate):
    assert fate([*FIELD, [(wf1 + 1, 24) for wf1, _ in ERM]]) is None
    assert fate([*FIELD, [(wf1 - 6, 1) for wf1, _ in ERM]]) is None


def test_it_stops_a_trial_that_is_behind_by_more_than_noise(fate):
    assert fate([*FIELD, [(wf1 - 6, 16) for wf1, _ in ERM]]) == ("dominated", 1)
    assert fate([*FIELD, [(wf1 - 2, 10) for wf1, _ in ERM]]) is None


def test_it_stops_a_collapsed_trial_although_it_has_no_gap_but_not_while_erm_is_no_better(fate):
    assert fate([*FIELD, [(25, 0)] * 6]) == ("collapsed", 1)
    assert fate([[(25, 0), *ERM[1:]], ERM, [(25, 0)] * 6]) == ("collapsed", 2)


def test_a_slow_starter_is_no_collapse_until_it_has_stopped_learning(fate):
    slow, falling = {"train.learning_rate": 1e-4}, [1.4, 1.3, 1.1, 1.0, 0.9, 0.8]
    late = [(25, 20), (27, 20), (45, 18), (60, 9), (69, 4), (70, 3)]
    assert fate([*FIELD, late], last=slow, losses=falling) is None
    assert fate([*FIELD, late], losses=falling) == ("collapsed", 1)
    assert fate([*FIELD, [(25, 0)] * 6], last=slow, losses=[1.4, 1.3, 1.2999, 1.2998, 1.2997, 1.2996]) == (
        "collapsed",
        3,
    )


def test_grace_counts_from_where_a_trial_leaves_erm(fate):
    late = [*ERM[:2], (30, 1), (30, 1), (66, 2), (67, 2)]
    assert fate([*FIELD, late], shared=2) == ("collapsed", 3)
    assert fate([*FIELD, late], shared=2, **{"train.epochs": 18}) is None


def test_references_always_run_to_their_end_and_listed_trials_need_not(fate):
    flat, listed = [(25, 0)] * 6, {"search.include": [{"objective.mode": "balanced"}]}
    assert fate([ERM, flat]) is None
    assert fate([ERM, ERM, flat], **listed) == ("collapsed", 1)


@pytest.mark.parametrize("stopping", [{}, {"search.early_stopping": None}, {"search.early_stopping": False}])
def test_unless_it_is_asked_for_a_slow_starter_at_erms_pace_runs_to_its_end(fate, stopping):
    late = [(23, 2), (27, 20), (45, 18), (60, 9), (69, 4), (70, 3)]
    assert fate([*FIELD, late]) == ("collapsed", 1)
    assert fate([*FIELD, late], stopping=stopping) is None


@pytest.mark.parametrize("name", ["cpu", "cpu-ablation", "recommended-cpu", "recommended", "paper", "ablation"])
def test_no_shipped_spec_stops_trials_early(name):
    assert load_spec(name).search.early_stopping is False
