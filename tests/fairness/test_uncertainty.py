import itertools
import json
import tracemalloc

import numpy as np
import pytest

from raysearch import workflows
from raysearch.corpus.predictions import read_predictions
from raysearch.errors import UserError
from raysearch.fairness import claims
from raysearch.fairness.bounds import Gap
from raysearch.fairness.cells import Cells
from raysearch.fairness.intervals import Estimate, smallest_confirmable_gap
from raysearch.fairness.metrics import FIGURES, Outcomes
from raysearch.fairness.resampling import Resampler


def estimate(lead, size=2000, speakers=0, seed=0, groups="fm", speaker_effect=0.0):
    random = np.random.default_rng(seed)
    rows = np.arange(size)
    group, label = rows % len(groups), rows // 12 % 4
    speaker = rows % (speakers * len(groups)) if speakers else rows * 0
    chance = 0.6 + lead * (group == 0) + random.normal(0, speaker_effect, size)[speaker]
    guess = np.where(random.random(size) < chance, label, (label + random.integers(1, 4, size)) % 4)
    cells = Cells(["de", "en"], list(groups), (rows >= size // 2).astype(int), group)
    resampler = Resampler(cells, label, [f"s{s}" if speakers else "" for s in speaker], [""] * size, 400)
    return Estimate(Outcomes(cells, list("abcd"), label, guess), resampler)


@pytest.mark.parametrize("seed", range(8))
def test_the_upper_bound_equals_trying_every_sign(seed):
    gap = estimate(0.02 * seed, size=400, seed=seed).gap()
    d, noise = gap.rates[:, 0] - gap.rates[:, 1], gap.noise[..., 0] - gap.noise[..., 1]
    signs = np.array(list(itertools.product((-1, 1), repeat=8))) / 8
    assert gap.upper(1.96) == pytest.approx((signs @ d + 1.96 * (noise @ signs.T).std(axis=0)).max())


def test_with_one_clear_difference_the_bounds_are_the_normal_interval():
    noise = np.random.default_rng(0).normal(0, np.sqrt(0.5), (20_000, 1, 2))
    gap = Gap(np.array([[60.0, 50.0]]), noise)
    assert (gap.lower(0.95, 1), gap.upper(1.96)) == pytest.approx((10 - 1.96, 10 + 1.96), abs=0.05)


@pytest.mark.parametrize("groups", ["fm", "fmx"])
def test_a_blind_model_has_0_in_its_interval_and_a_biased_one_does_not(groups):
    blind, biased = estimate(0, groups=groups), estimate(0.2, groups=groups)
    assert blind.interval("avg_gap")[0] == 0 < biased.interval("avg_gap")[0]
    assert biased.noise_floor().p_value < 0.01 < blind.noise_floor().p_value
    assert biased.minus(blind)["avg_gap"].interval[0] > 0
    assert all(low <= biased.draws(name)[0] <= high for name in FIGURES for low, high in [biased.interval(name)])


def test_the_interval_of_accuracy_is_the_binomial_one():
    low, high = estimate(0).interval("acc")
    assert high - low == pytest.approx(2 * 196 * np.sqrt(0.6 * 0.4 / 2000), rel=0.1)


@pytest.mark.filterwarnings("error")
def test_a_rate_that_no_resample_defines_may_be_anything():
    cells = Cells.of(["en"] * 4, list("ffmm"))
    outcomes = Outcomes(cells, ["a", "b"], np.array([0, 1, 0, 1]), np.zeros(4, int))
    intervals = Estimate(outcomes, Resampler(cells, outcomes.label, [""] * 4, [""] * 4)).language_intervals()
    assert intervals["en"]["groups"]["f"]["fpr"] == [0, 100]
    json.dumps(intervals, allow_nan=False)  # as an export stores them


def test_speakers_are_resampled_only_when_each_cell_has_five_and_then_their_differences_count():
    few, many = estimate(0, speakers=4, speaker_effect=0.15), estimate(0, speakers=5, speaker_effect=0.15)
    assert few.resampler.describe().note and not many.resampler.describe().note
    assert many.resampler.describe().unit == "speaker"
    assert np.ptp(many.interval("acc")) > 2 * np.ptp(few.interval("acc"))
    assert many.noise_floor().mean > 1.5 * few.noise_floor().mean


def test_translations_of_a_line_move_together_and_no_resample_lacks_a_group():
    cells = Cells.of(["de", "en"] * 21, ["f"] * 2 + ["m"] * 40)
    outcomes = Outcomes(cells, ["a"], np.zeros(42, int), np.array([0, 0, *[0, 0, 1, 1] * 10]))
    resampler = Resampler(cells, outcomes.label, [""] * 42, [f"line {row // 2}" for row in range(42)])
    counts = resampler.bootstrap(outcomes)
    assert np.array_equal(counts[:, :, 0], counts[:, :, 1])
    assert counts[:, 2].std(axis=0).max() > 1
    assert (counts[:, 0, :, 0, 0] == 1).all()


def test_a_model_does_not_differ_from_itself_and_is_not_fairer_than_itself():
    model = estimate(0.1)
    assert all(entry.interval == [0, 0] for entry in model.minus(model).values())
    assert not claims.smaller_than(model, [model.gap()], model.gap(), model.gap().signs).holds


def test_a_model_that_made_no_error_on_a_few_utterances_is_not_confirmed_as_gapless():
    cells, labels = Cells.of(["en"] * 40, ["f", "m"] * 20), list("aabb") * 10
    outcomes = Outcomes.of(cells, labels, labels)
    perfect = Estimate(outcomes, Resampler(cells, outcomes.label, [""] * 40, [""] * 40))
    assert not claims.gap_at_most(perfect, 10).holds
    assert perfect.intervals()["worst_language_gap"] == [0, 15]
    assert perfect.interval("acc") == [92.5, 100]


def test_testing_stops_at_the_first_failure():
    tested = claims.until_one_fails(
        [1, 2, 9, 1], lambda upper: [claims.Bound(figure="gap", value=0, upper=upper, limit=5)]
    )
    assert [upper for upper, _ in tested] == [1, 2, 9]
    assert claims.Bound(figure="gap", value=3, upper=7, limit=5).data_factor == 4


def test_four_times_the_data_halves_the_limit_that_can_be_confirmed():
    def limit(size):
        cells = Cells.of(["en"] * size, ["f", "m"] * (size // 2))
        return smallest_confirmable_gap(cells, list("aabbccdd") * (size // 8), [""] * size, [""] * size)

    assert limit(800) / limit(3200) == pytest.approx(2, rel=0.3)


def test_many_groups_take_little_memory_and_too_many_are_refused_at_once(tmp_path):
    def table(groups):
        columns = np.random.default_rng(0).integers([30, 30, groups, 10], size=(30_000, 4))
        rows = (f"l{label},l{answer},g{group},s{language}" for label, answer, group, language in columns)
        (tmp_path / "p.csv").write_text("\n".join(["label,prediction,gender,language", *rows]))
        return tmp_path / "p.csv"

    with pytest.raises(UserError, match="20,000"):
        workflows.metrics(table(100), intervals=True)
    found = read_predictions(table(40), ["gender"], ["language"])
    tracemalloc.start()
    estimate = Estimate(
        found.outcomes, Resampler(found.outcomes.cells, found.outcomes.label, found.speakers, found.lines)
    )
    (low, high), floor = estimate.interval("equal_opportunity"), estimate.noise_floor("equal_opportunity")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**30 and low <= floor.mean <= high
