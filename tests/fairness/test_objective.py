import numpy as np
import pytest
import torch

from raysearch.fairness import objective
from raysearch.fairness.cells import Cells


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
    weights = objective.minmaxgap_weights(cells.sums(values), cells.sums(), 3, power)
    np.testing.assert_allclose(weights.ravel()[cells.index], losses.grad)
    assert objective.loss_gap(cells.sums(values), cells.sums()) == pytest.approx(gap.item())


def test_lambda_0_and_a_batch_with_no_gap_are_the_mean_loss():
    cells, values = batch(0)
    assert (objective.minmaxgap_weights(cells.sums(values), cells.sums(), 0, 2) == 1 / 40).all()
    alone = Cells.of(["de", "en"], ["f", "m"])
    assert objective.loss_gap(alone.sums(values[:2]), alone.sums()) is None
    assert (objective.minmaxgap_weights(alone.sums(values[:2]), alone.sums(), 5, 1) == 1 / 2).all()


def test_balanced_gives_every_cell_the_same_total():
    counts = np.array([[1.0, 9, 2], [4, 0, 0]])
    totals = objective.share_weights(counts, np.zeros((2, 3))) * counts
    np.testing.assert_allclose(totals, np.array([[14 / 3, 14 / 3, 2], [14 / 3, 0, 0]]) / 16)


def test_group_dro_moves_weight_to_the_cell_with_the_larger_loss():
    counts, sums = np.array([[2.0, 6, 0]]), np.array([[6.0, 6, 0]])
    totals = objective.share_weights(counts, objective.dro_ascent(np.zeros((1, 3)), sums, counts, 0.5)) * counts
    np.testing.assert_allclose(totals[0, :2], np.exp([1.5, 0.5]) / np.exp([1.5, 0.5]).sum())


@pytest.mark.parametrize(("before", "gap", "after"), [(1, 0.3, 1.4), (0.1, 0.0, 0), (2.9, 1, 3), (1, None, 1)])
def test_the_multiplier_follows_the_gap_between_0_and_its_cap(before, gap, after):
    assert objective.next_lambda(before, gap, epsilon=0.1, step_size=2, cap=3) == pytest.approx(after)
