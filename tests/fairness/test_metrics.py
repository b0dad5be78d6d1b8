import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, f1_score, recall_score

from raysearch.fairness.calibration import calibration
from raysearch.fairness.cells import Cells
from raysearch.fairness.metrics import Outcomes, guessing_wf1, summarise
from tests.support.corpus import SHARED, needs_shared


def metrics(labels, predictions, groups, languages=None):
    return summarise(Outcomes.of(Cells.of(languages or ["en"] * len(labels), groups), labels, predictions)).as_json()


@needs_shared
def test_the_worked_case(cli):
    found = cli("metrics", SHARED / "metrics/predictions.csv", "--json").json
    expected = json.loads((SHARED / "metrics/expected.json").read_text())
    for name, figures in expected.pop("languages").items():
        assert {key: found["languages"][name][key] for key in figures} == pytest.approx(figures, abs=1e-9)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_every_figure_equals_scikit_learn(seed, size):
    random, names = np.random.default_rng(seed), list("wxyz"[:size])
    y, group = random.choice(list("abcd"), 150, p=[0.5, 0.3, 0.17, 0.03]), random.choice([*names, ""], 150)
    guess = np.where(random.random(150) < 0.5, y, random.choice(list("abc?"), 150))
    shared = sorted(set.intersection(*(set(y[group == name]) for name in names)))

    def rates_of(rows):
        fpr = np.mean([np.mean(guess[rows & (y != label)] == label) for label in shared])
        tpr = recall_score(y[rows], guess[rows], labels=shared, average="macro")
        return tpr, fpr, f1_score(y[rows], guess[rows], average="weighted"), accuracy_score(y[rows], guess[rows])

    gaps = 100 * np.ptp([rates_of(group == name) for name in names], axis=0)
    found = metrics(y.tolist(), guess.tolist(), group.tolist())
    assert [found[key] for key in ("tpr_gap", "fpr_gap", "wf1_gap", "acc_gap")] == pytest.approx(gaps)
    assert found["avg_gap"] == pytest.approx(gaps.mean())
    assert found["wf1"] == pytest.approx(100 * f1_score(y, guess, average="weighted"))
    assert found["uar"] == pytest.approx(100 * recall_score(y, guess, labels=sorted(set(y)), average="macro"))
    assert found["macro_f1"] == pytest.approx(100 * f1_score(y, guess, labels=sorted(set(y)), average="macro"))


def test_calibration_equals_scikit_learns_curve_and_chance_equals_a_simulation():
    random = np.random.default_rng(0)
    confidence = random.uniform(0.3, 1, 800)
    is_right = random.random(800) < confidence - 0.1
    found = calibration(confidence, is_right)
    accuracy, mean = calibration_curve(is_right, confidence, n_bins=8, strategy="quantile")
    np.testing.assert_allclose(found.bins, 100 * np.column_stack([mean, accuracy]))
    assert found.error == pytest.approx(100 * np.abs(accuracy - mean).mean())
    calibrated = [calibration(confidence, random.random(800) < confidence).error for _ in range(400)]
    assert found.error_if_calibrated == pytest.approx(np.mean(calibrated), rel=0.05)


@pytest.mark.parametrize("group", ["female", ""])
def test_a_missing_group_gives_an_undefined_gap_and_the_counts(group):
    found = metrics(["a", "b"], ["a", "a"], [group, group])
    assert (found["avg_gap"], found["worst_language"], found["worst_recall_gap"]) == (None, None, None)
    assert found["acc"] == 50
    assert found["languages"]["en"]["unknown_group"] == (0 if group else 2)


def test_recall_gaps_show_the_harm_that_the_means_hide():
    found = metrics(list("aabbaabb"), list("aabaabbb"), ["f"] * 4 + ["m"] * 4)
    assert (found["avg_gap"], found["worst_recall_gap"]) == (0, 50)


def test_guessing_is_the_better_of_the_commonest_class_and_the_class_shares():
    for labels in (["a"] * 8 + ["b"] * 2, list("abcd") * 5):
        shares = np.unique(labels, return_counts=True)[1] / len(labels)
        commonest = f1_score(labels, ["a"] * len(labels), average="weighted")
        cells = Cells.of(["en"] * len(labels), [""] * len(labels))
        assert guessing_wf1(cells, labels) == pytest.approx(100 * max(commonest, shares @ shares))


def test_the_parity_measures_with_a_class_that_one_group_lacks():
    # Recall of a: 1, 1/2, 0. Recall of b: 1/2 and 1, and z has none.
    found = metrics(list("aabbaabbaa"), list("aabaabbbbb"), list("xxxxyyyyzz"))
    assert found["statistical_parity"] == pytest.approx(100 * (0.5 + 0.75 + 0.25) / 3)
    assert found["equal_opportunity"] == pytest.approx(100 * ((0.5 + 1 + 0.5) / 3 + 0.5) / 2)
    assert found["overall_accuracy_equality"] == pytest.approx(100 * (0 + 1.5 + 1.5) / 3)
