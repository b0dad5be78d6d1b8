"""Groups are compared at the same class shares, by a measure that keeps its meaning, and only if they can be."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, recall_score

from raysearch import workflows
from raysearch.fairness.cells import Cells
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.metrics import Outcomes
from raysearch.fairness.resampling import Resampler
from tests.support.corpus import write_csv

RECALLS = np.array([0.95, 0.9, 0.5, 0.4])


def table(sizes, recalls=None, speakers=10, seed=0):
    """`sizes` has each group's rows of each class. Its recalls are met as nearly as the rows allow."""
    random, rows = np.random.default_rng(seed), []
    for group, counts in sizes.items():
        for label, count in enumerate(counts):
            right = random.permutation(count) < round(count * (recalls or {}).get(group, RECALLS)[label])
            answers = np.where(right, label, (label + random.integers(1, 4, count)) % 4)
            rows += [
                ("abcd"[label], "abcd"[answer], group, f"{group}{n % speakers}") for n, answer in enumerate(answers)
            ]
    return pd.DataFrame(rows, columns=["label", "prediction", "gender", "speaker"])


def weights_of(frame):
    counts = pd.crosstab(frame.gender, frame.label)
    weights = (counts.max() / counts.max().sum()) / counts.div(counts.sum(axis=1), axis=0)
    return np.array([weights.loc[group, label] for group, label in zip(frame.gender, frame.label, strict=True)])


THINNED = table({"female": [200] * 4, "male": [240, 200, 20, 20]}, {"male": [0.95, 0.9, 0.2, 0.2]})


def test_the_figures_are_scikit_learns_under_sample_weights():
    found, frame = workflows.metrics(THINNED, class_mix="equal"), THINNED.assign(weight=weights_of(THINNED))
    oracles = {
        "wf1": lambda *pair, **weights: f1_score(*pair, average="weighted", **weights),
        "macro_f1": lambda *pair, **weights: f1_score(*pair, average="macro", **weights),
        "uar": lambda *pair, **weights: recall_score(*pair, average="macro", **weights),
        "acc": accuracy_score,
    }
    for name, oracle in oracles.items():
        assert found[name] == pytest.approx(100 * oracle(frame.label, frame.prediction, sample_weight=frame.weight))
    for group, members in frame.groupby("gender"):
        figures, weighed = found["languages"]["all"]["groups"][group], {"sample_weight": members.weight}
        others = [(members.label != label) * members.weight for label in "abcd"]
        false = [np.average(members.prediction == label, weights=w) for label, w in zip("abcd", others, strict=True)]
        expected = [100 * oracles[name](members.label, members.prediction, **weighed) for name in ("wf1", "acc", "uar")]
        assert [figures[name] for name in ("wf1", "acc", "tpr")] == pytest.approx(expected)
        assert (figures["fpr"], figures["count"]) == (pytest.approx(100 * np.mean(false)), len(members))


def test_the_group_with_easy_rows_left_is_still_named_as_behind(cli, tmp_path):
    observed, equal = (workflows.metrics(THINNED, class_mix=mix) for mix in ("observed", "equal"))
    groups = observed["languages"]["all"]["groups"]
    assert groups["male"]["wf1"] > groups["female"]["wf1"] + 10
    assert observed["behind"] == equal["behind"] == "male"
    assert equal["observed"] == {"wf1": observed["wf1"], "avg_gap": observed["avg_gap"]}
    assert equal["mean_recall_gap"] == pytest.approx(observed["mean_recall_gap"]) == 12.5
    shown = cli("metrics", write_csv(tmp_path / "p.csv", THINNED.to_dict("records")), "--class-mix=Equal").out
    assert f"As observed, W-F1 is {observed['wf1']:.1f}" in shown and "the group behind is male" in shown
    assert "'equal'?" in cli("metrics", tmp_path / "p.csv", "--class-mix=equl").err


def test_intervals_and_the_noise_floor_follow_the_weights():
    blind = table({"female": [200] * 4, "male": [240, 200, 20, 20]})
    observed, equal = (workflows.metrics(blind, class_mix=mix, intervals=True) for mix in ("observed", "equal"))
    assert observed["noise_floor"]["p_value"] < 0.01 and equal["noise_floor"]["p_value"] > 0.2
    assert observed["intervals"]["avg_gap"][0] > 0 == equal["intervals"]["avg_gap"][0]
    men = [np.ptp(result["intervals"]["languages"]["all"]["groups"]["male"]["acc"]) for result in (observed, equal)]
    assert men[1] > 2 * men[0]


def test_one_lucky_row_of_a_rare_class_widens_the_interval():
    frame = table({"female": [200] * 4, "male": [200, 200, 200, 3]}, {"female": [1] * 4, "male": [1] * 4})
    found = workflows.metrics(frame, class_mix="equal", intervals=True)
    assert found["intervals"]["languages"]["all"]["groups"]["male"]["acc"][0] < 95


def test_a_class_that_a_group_lacks_is_named_and_counts_for_the_score_alone():
    frame = table({"female": [200] * 4, "male": [100, 100, 100, 0], "other": [100] * 4}, {"other": [*RECALLS[:3], 0.1]})
    observed, equal = (workflows.metrics(frame, class_mix=mix) for mix in ("observed", "equal"))
    assert (equal["unweighed"], equal["acc_gap"]) == (["d for male"], pytest.approx(0, abs=1e-6))
    assert equal["acc"] == pytest.approx(observed["acc"]) and observed["acc_gap"] > 10
    assert equal["languages"]["all"]["recall_gaps"]["d"] == pytest.approx(30)


def test_the_mean_recall_gap_does_not_shrink_as_groups_are_added():
    worse = {"g0": RECALLS - 0.3}
    two, six = (workflows.metrics(table({f"g{n}": [100] * 4 for n in range(size)}, worse)) for size in (2, 6))
    assert (two["mean_recall_gap"], six["mean_recall_gap"], two["equal_opportunity"]) == pytest.approx((30, 30, 30))
    assert six["equal_opportunity"] == pytest.approx(10)


@pytest.mark.parametrize("mix", ["observed", "equal"])
def test_a_group_too_small_to_measure_decides_no_gap(mix):
    sizes = {"female": [200] * 4, "male": [200] * 4}
    clean, more = (
        workflows.metrics(table(group_sizes, {"male": RECALLS - 0.1, "diverse": [0] * 4}), class_mix=mix)
        for group_sizes in (sizes, sizes | {"diverse": [12, 12, 0, 0]})
    )
    assert [more[key] for key in ("avg_gap", "mean_recall_gap")] == pytest.approx([clean["avg_gap"], 10])
    assert (more["too_small"], more["behind"], more["acc"] < clean["acc"]) == (["diverse (24)"], "male", True)


@pytest.mark.parametrize("measure", ["avg_gap", "mean_recall_gap", "worst_recall_gap"])
def test_no_interval_passes_its_range(measure):
    frame = table({"female": [2] * 4, "male": [1] * 4}, {"male": [0, 0, 1, 0]})
    found = workflows.metrics(frame, gap=measure, intervals=True)["intervals"]
    ends = [*found["gap"], *np.ravel(list(found["languages"]["all"]["recall_gaps"].values()))]
    assert (min(ends), max(ends)) == (0, 100)


@pytest.mark.parametrize(("size", "words"), [(10, "too little data to say"), (4000, "shown to be small")])
def test_a_gap_within_noise_is_small_or_only_badly_measured(cli, tmp_path, size, words):
    path = write_csv(tmp_path / "p.csv", table({"female": [size] * 4, "male": [size] * 4}).to_dict("records"))
    last = cli("metrics", path, "--intervals", "--gap=mean_recall_gap").out.splitlines()[-1]
    assert words in last and "the mean recall gap is" in last


def test_each_attribute_is_measured_by_itself(cli, tmp_path):
    frame = THINNED.assign(age=[20 + 5 * int(name[-1]) for name in THINNED.speaker])
    found = workflows.metrics(frame, each=["gender", "age:40"])
    for name, by_attribute in found["each"].items():
        assert by_attribute.items() <= workflows.metrics(frame, group=[name]).items()
    assert list(found["each"]["age:40"]["languages"]["all"]["groups"]) == ["age below 40", "age from 40 up"]
    done = cli("metrics", write_csv(tmp_path / "p.csv", frame.to_dict("records")), "--each=gender", "--each=age")
    assert done.out.count("Each group") == 2 and "age is cut into bands" in done.err


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_classes_take_about_as_much_memory_as_they_do_as_observed():
    random = np.random.default_rng(0)
    cells = Cells.of(random.choice(list("abcde"), 4000), random.choice(["female", "male"], 4000))
    labels, answers = random.integers(60, size=(2, 4000)).astype(str).tolist()

    def estimate(class_mix):
        outcomes = Outcomes.of(cells, labels, answers, class_mix)
        resampler = Resampler(outcomes.cells, outcomes.label, [""] * 4000, [""] * 4000, resamples=400)
        assert Estimate(outcomes, resampler).noise_floor()

    assert peak_bytes(lambda: estimate("equal")) < 3 * peak_bytes(lambda: estimate("observed"))
