import numpy as np
import pytest
import torch

from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.fairness.cells import Cells
from raysearch.fairness.loss_gap import loss_gap
from raysearch.objectives import OBJECTIVES, objective_for


def objective(mode, **settings):
    return objective_for(Spec().model_dump()["objective"] | {"mode": mode} | settings)


def fixed(value, power):
    return objective("fixed", **{"lambda": value, "power": power})


def batch(seed, groups="fm"):
    """One language has a single group, and some rows have none."""
    random = np.random.default_rng(seed)
    languages = [*random.choice(["de", "en"], 37), "ja", "ja", "ja"]
    return Cells.of(languages, [*random.choice([*groups, ""], 37), "f", "f", ""]), random.exponential(size=40)


def cell_means(cells, losses):
    masks = [[(cells.language == row) & (cells.group == g) for g in range(len(cells.groups))] for row in range(3)]
    return [[losses[mask].mean() for mask in language if mask.any()] for language in masks]


@pytest.mark.parametrize("groups", ["fm", "fmxy"])
@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_weights_are_the_gradient_of_the_plain_formula(seed, power, groups):
    cells, values = batch(seed, groups)
    losses = torch.tensor(values, requires_grad=True)
    gap = max(max(means) - min(means) for means in cell_means(cells, losses) if len(means) > 1)
    (losses.mean() + 3 * gap**power).backward()
    weights = fixed(3, power).weights(cells.sums(values), cells.sums())
    np.testing.assert_allclose(weights.ravel()[cells.index], losses.grad)
    assert loss_gap(cells.sums(values), cells.sums()) == pytest.approx(gap.item())


def test_lambda_0_and_a_batch_with_no_gap_are_the_mean_loss():
    cells, values = batch(0)
    assert (fixed(0, 2).weights(cells.sums(values), cells.sums()) == 1 / 40).all()
    alone = Cells.of(["de", "en"], ["f", "m"])
    assert loss_gap(alone.sums(values[:2]), alone.sums()) is None
    assert (fixed(5, 1).weights(alone.sums(values[:2]), alone.sums()) == 1 / 2).all()


def test_balanced_gives_every_cell_the_same_total():
    counts = np.array([[1.0, 9, 2], [4, 0, 0]])
    totals = objective("balanced").weights(np.zeros((2, 3)), counts) * counts
    np.testing.assert_allclose(totals, np.array([[14 / 3, 14 / 3, 2], [14 / 3, 0, 0]]) / 16)


def test_group_dro_moves_weight_to_the_cell_with_the_larger_loss():
    counts, sums = np.array([[2.0, 6, 0]]), np.array([[6.0, 6, 0]])
    totals = objective("group_dro", dro_step_size=0.5).weights(sums, counts) * counts
    np.testing.assert_allclose(totals[0, :2], np.exp([1.5, 0.5]) / np.exp([1.5, 0.5]).sum())


@pytest.mark.parametrize(("before", "gap", "after"), [(1, 0.3, 1.4), (0.1, 0.0, 0), (2.9, 1, 3), (1, None, 1)])
def test_the_multiplier_follows_the_gap_between_0_and_its_cap(run, before, gap, after):
    adaptive = objective("adaptive", epsilon=0.1, step_size=2, lambda_max=3)
    adaptive.lambda_ = before
    adaptive.update(run.checkpoint("t000-e01").model_copy(update={"loss_gap": gap}))
    assert adaptive.lambda_ == pytest.approx(after)


@pytest.mark.parametrize("mode", OBJECTIVES)
def test_every_objective_is_the_mean_loss_exactly_when_its_key_is_empty_and_says_if_it_needs_losses(mode):
    (cells, values), tested = batch(0), objective(mode)
    weights = tested.weights(cells.sums(values), cells.sums())
    assert (weights == 1 / 40).all() == (tested.sharing_key() == [])
    assert (weights != objective(mode).weights(np.zeros(cells.shape), cells.sums())).any() == tested.needs_losses


def test_an_unknown_mode_is_refused_and_never_trains_as_erm():
    with pytest.raises(UserError, match=r"'fixd'.*'fixed'"):
        objective("fixd")
    with pytest.raises(UserError, match=r"objective\.mode: .*'fixd'.*'fixed'"):
        Spec().with_settings({"objective.mode": "fixd"})
