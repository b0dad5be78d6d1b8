"""Branches go on from one trunk, and end as if each had trained it alone."""

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun, folds_of
from raysearch.runs.probes import SecondStage
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.cross_validation import CrossValidation
from raysearch.search.policy.retention import Retention
from raysearch.search.policy.trial_queue import TrialQueue
from raysearch.training.engine import TorchEngine
from raysearch.training.runner import TrialRunner
from raysearch.training.session import Session
from raysearch.training.trainer_state import TrainerState
from tests.support.fake_runs import FakeRun
from tests.support.ranks import on_ranks
from tests.support.sessions import spec_with
from tests.training.test_sharing import figures

BRANCHING = {"objective.branch_at": 0.67, "objective.logit_adjustment": 1, "train.weight_average": 0.8}
BRANCHES = [
    {"objective.mode": "adaptive", "objective.epsilon": 0.0},
    {"objective.mode": "fixed", "objective.lambda": 0.5},
    {"objective.mode": "group_dro", "objective.dro_step_size": 0.5},
]
LISTED = BRANCHING | {"search.include": BRANCHES, "search.trials": 5, "search.prune": False}


def created(folder, settings):
    run = RunFolder(folder)
    run.create(*prepare_new_run(spec_with(settings), "search", print, ignore))
    run.probes.write_second_stage(SecondStage())  # or the queue would order probes first
    return run


def work_through(run, on_progress=ignore):
    """As if there were slots for all: every order that the trial queue gives is taken before any is trained."""
    trial_queue = (CrossValidation if run.has_folds else TrialQueue)(run, run.unfinished_trials())
    session, rounds = Session(run.utterances, run.info.labels, TorchEngine), []
    while orders := list(iter(trial_queue.next_order, None)):
        rounds.append([order.name for order in orders])
        for order in orders:
            runner = TrialRunner(session, run if order.fold is None else FoldRun(run, order.fold), on_progress)
            runner.train(order.trial, order.after, lambda made, fold=order.fold: trial_queue.goes_on_after(made, fold))
            Retention(run).drop_spare_weights()
    return rounds


def assert_same(run, other):
    assert figures(run.checkpoints()) == figures(other.checkpoints())
    assert all(run.adapter(checkpoint.name) == other.adapter(checkpoint.name) for checkpoint in run.checkpoints())


def trained(run, trial):
    return [checkpoint.evaluation for checkpoint in run.checkpoints_of(trial) if not checkpoint.shared_from]


@pytest.fixture(scope="module")
def branched(tiny, tmp_path_factory):
    run = created(tmp_path_factory.mktemp("branched"), tiny("qwen2-audio") | LISTED)
    return run, work_through(run)


def test_the_trunk_is_trained_once_with_the_corrections_and_the_references_are_whole(branched):
    run, rounds = branched
    assert rounds == [["t000", "t001", "t002"], ["t003", "t004"]]
    assert [trained(run, trial) for trial in range(5)] == [[1, 2, 3], [2, 3], [1, 2, 3], [3], [3]]
    assert [c.name for c in run.checkpoints() if c.in_trunk] == [f"t00{t}-e0{e}" for t in (2, 3, 4) for e in (1, 2)]
    assert not run.checkpoint("t002-e01").plain and run.checkpoint("t001-e02").lambda_ > 0
    assert [checkpoint.lambda_ for checkpoint in run.checkpoints_of(2)] == [0, 0, run.checkpoint("t002-e02").loss_gap]
    assert len({run.checkpoint(f"t00{trial}-e03").dev_loss for trial in range(5)}) == 5
    assert not list(run.store.local.rglob("state.safetensors"))


def test_a_branch_stands_for_its_own_epochs_and_the_trunk_is_on_the_front_once(branched):
    front = Front.of_run(branched[0], min_wf1=0)
    assert [front.trial_points()[trial].evaluation for trial in (2, 3, 4)] == [3, 3, 3]
    assert [row.name for row in front.eligible if row.in_trunk] == ["t002-e01", "t002-e02"]


def test_a_replay_trains_the_trunk_itself_and_gives_the_same_weights(branched, tmp_path):
    workflows.replay(branched[0].location, 4, tmp_path)
    assert RunFolder.open(tmp_path).adapter("t000-e03") == branched[0].adapter("t004-e03")


@pytest.mark.thorough
def test_a_search_that_is_cut_short_in_the_trunk_and_in_a_branch_ends_the_same(branched, tiny, tmp_path):
    created(tmp_path, tiny("qwen2-audio", resources__checkpoint_minutes=1e-9) | LISTED)
    steps = []

    def on_progress(task, done, total):
        steps.extend([done] * (task == "Training"))
        if task == "Training" and len(steps) in (32, 44):  # the references take 25 steps, and an epoch has five
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            work_through(RunFolder.open(tmp_path), on_progress)
    work_through(run := RunFolder.open(tmp_path))
    assert (steps[31], steps[43]) == (7, 13)
    assert_same(run, branched[0])


@pytest.mark.thorough
def test_each_fold_has_one_trunk_and_equals_its_replay(tiny, tmp_path):
    run = created(tmp_path / "run", tiny(data__folds=2) | LISTED)
    assert work_through(run)[1] == ["t003-f01", "t003-f02", "t004-f01", "t004-f02"]
    assert [trained(fold, 3) for fold in folds_of(run)] == [[3], [3]]
    again = workflows.replay(run.location, 3, tmp_path / "again", fold=2)["evaluations"]
    assert [row["dev_loss"] for row in again] == [
        checkpoint.dev_loss for checkpoint in FoldRun(run, 2).checkpoints_of(3)
    ]


@pytest.mark.thorough
def test_under_every_zero_stage_branches_on_two_ranks_equal_those_that_train_their_own_trunk(tiny, tmp_path):
    settings = tiny("qwen2-audio", resources__workers_per_trial=2) | LISTED
    folders = {
        tmp_path / f"{stage}-{share}": settings | {"resources.zero_stage": stage, "search.share": share}
        for stage in range(4)
        for share in (True, False)
    }
    on_ranks(2, "tests.training.branches:train_branches", folders, tmp_path)
    runs = [RunFolder.open(folder) for folder in folders]
    for shared, alone in zip(runs[::2], runs[1::2], strict=True):
        assert (trained(shared, 4), trained(alone, 4)) == ([3], [1, 2, 3])
        assert_same(shared, alone)


def test_a_trunk_that_runs_out_of_patience_branches_there_and_the_branch_gets_its_epochs(run):
    def course(scores):
        position, found = TrainerState(spec_with(BRANCHING | {"train.epochs": 12, "train.patience": 2})), []
        while not position.stop(12):
            epoch = len(found) + 1
            found.append(position.in_trunk)
            place = {"epoch": epoch, "step": epoch, "wf1": scores[epoch - 1]}
            position.record_evaluation(run.checkpoint("t000-e01").model_copy(update=place))
        return found.count(True), found.count(False), position.stop(12)

    assert course(range(12)) == (8, 4, "epochs")
    assert course([5, 4, 4, *range(6, 15)]) == (3, 4, "epochs")
    assert course([5] * 12) == (3, 2, "patience")


def test_branches_start_when_the_trunk_is_there_or_its_trial_has_failed(run, tmp_path):
    new = FakeRun(tmp_path / "new", size=32, settings=BRANCHING).run
    trial_queue = TrialQueue(new, [])

    def begun():
        return [order.trial for order in iter(trial_queue.next_order, None)]

    assert begun() == [0, 1, 2] and len(new.trials()) == 4
    trial_queue.end(2, TrialEnd(reason="failed", cause="Its workers died."))
    assert begun() == [3]
    for epoch in range(1, 5):
        assert begun() == []
        place = {"trial": 3, "evaluation": epoch, "epoch": epoch, "in_trunk": True}
        trial_queue.goes_on_after(run.checkpoint("t000-e01").model_copy(update=place))
    assert begun() == list(range(4, 12))


def test_the_recommended_search_has_one_trunk_of_two_thirds():
    spec = load_spec("recommended")
    keys = {key for entry in (spec.space, *spec.search.include) for key in entry}
    assert (spec.trunk_epochs, spec.train.epochs) == (13, 20) and spec.trunk_objective().in_force()
    assert all(
        key.startswith("objective.") and not spec.trunk_objective().uses(key[10:])
        for key in keys - {"objective.lambda"}
    )
