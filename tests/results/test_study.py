"""Which settings mattered, on runs whose effects are planted."""

import csv

import numpy as np
import pytest

from benchmarks import study as simulated
from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.config.plan import Plan
from raysearch.config.settings import ERM, PAPER
from raysearch.config.space import Range
from raysearch.config.sweeps import sweeps_of
from raysearch.errors import UserError
from raysearch.report.front_tables import fronts_by_mode
from raysearch.results.results import Results
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.trial_queue import TrialQueue
from tests.support.fake_runs import SEARCHED_PROBES, FakeRun, fixed, with_train

GRID = {"search.sampler": "grid", "objective.mode": "fixed", "objective.power": 2, "space.objective.lambda": [0, 1, 10]}
GRID |= {f"space.objective.{name}": None for name in ("epsilon", "lambda_max", "step_size")}


def rows_of(table):
    return list(csv.DictReader(table.csv().splitlines()))


def effects_of(fake):
    return {effect["setting"]: effect for effect in workflows.front(fake.run.location)["effects"]}


def swept_settings(plan):
    """Return the settings of every point of the plan's sweeps, each once."""
    points = [point for sweep in plan.sweeps for point in sweep.points]
    return list({plan.identity(point.settings): point.settings for point in points}.values())


def grid_run(folder, by_seed):
    """`by_seed` has, for each seed, the accuracy of ERM and of the lambdas 1 and 10."""
    fake = FakeRun(folder, settings=GRID | {"search.seeds": len(by_seed)})
    for seed, accuracies in enumerate(by_seed):
        for settings, accuracy in zip((ERM, fixed(1.0), fixed(10.0)), accuracies, strict=True):
            fake.add_trial([(accuracy, accuracy)], settings | ({"train.seed": seed} if seed else {}))
    return fake


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_a_planted_effect_is_named_first(design):
    measured = simulated.measure(design, runs=2)
    assert measured["named_first"] == 100 and measured["false_alarms"] < 10


def test_sweeps_of_probes_count_off_as_off_and_narrow_the_spec(tmp_path):
    space = {"objective.mode": ["fixed", "adaptive"], "objective.logit_adjustment": {"low": 0.5, "high": 2.5}}
    space |= {"objective.lambda": {"low": 0.1, "high": 1}, "objective.lambda_max": [1.0, 10.0]}
    fake = FakeRun(tmp_path / "run", 800, SEARCHED_PROBES | {"probes.space": space}, with_train)
    for settings in swept_settings(fake.run.probe_plan):
        fake.random = np.random.default_rng(0)  # so that only a setting can change an answer
        overshoot = abs(settings["objective.logit_adjustment"] - 1)
        fake.add_probe((0.8, 0.8 - 0.25 * overshoot), settings)

    (effect,) = effects_of(fake).values()  # the others changed no answer
    assert (effect["setting"], effect["beyond_noise"], effect["model"]) == ("objective.logit_adjustment", True, "probe")
    assert [level["value"] for level in effect["curve"]] == ["off", 0.5, 1, 1.5, 2, 2.5]
    low, high = effect["curve"][2]["changes"]["gap"]["interval"]
    assert low < effect["curve"][2]["gap"] - effect["curve"][0]["gap"] < high < -10

    workflows.study(fake.run.location, out=tmp_path / "next.yaml")
    narrower = load_spec(tmp_path / "next.yaml")
    assert narrower.probes.space["objective.logit_adjustment"] == {"low": 0.5, "high": 1.5, "log": False}
    assert narrower.with_settings({"probes.space": fake.spec.probes.space}) == fake.spec
    workflows.report(fake.run.location)
    assert (tmp_path / "run/next.yaml").read_text() == (tmp_path / "next.yaml").read_text()


def test_the_next_spec_keeps_values_that_did_best_only_together(tmp_path):
    space = {"objective.logit_adjustment": {"low": 0.5, "high": 2.5}, "objective.reweigh": [False, True]}
    space |= SEARCHED_PROBES["probes.space"]
    fake = FakeRun(tmp_path / "run", 800, SEARCHED_PROBES | {"probes.space": space}, with_train)
    for settings in swept_settings(fake.run.probe_plan):
        fake.random = np.random.default_rng(0)
        harm = 0.25 * abs(settings["objective.logit_adjustment"] - 1) + 0.2 * settings["objective.reweigh"]
        fake.add_probe((0.8, 0.8 - harm), settings)

    def next_space():
        workflows.study(fake.run.location, out=tmp_path / "next.yaml")
        space = load_spec(tmp_path / "next.yaml").probes.space
        return space["objective.logit_adjustment"]["high"], space["objective.reweigh"]

    assert next_space() == (1.5, [False])
    fake.add_probe((0.95, 0.95), ERM | {"objective.logit_adjustment": 2.2, "objective.reweigh": True})
    assert next_space() == (2.2, [False, True])


def test_the_next_spec_keeps_null_where_that_did_best(tmp_path):
    fake = FakeRun(tmp_path / "run", 800, {"space.train.weight_average": [None, 0.9, 0.99]})
    for lambda_ in (0.1, 0.2, 0.3, 0.4):
        for value, accuracy in ((None, 0.8), (0.9, 0.81), (0.99, 0.4)):
            fake.random = np.random.default_rng(0)
            fake.add_trial([(accuracy, accuracy)], fixed(lambda_) | {"train.weight_average": value})
    workflows.study(fake.run.location, out=tmp_path / "next.yaml")
    assert load_spec(tmp_path / "next.yaml").space["train.weight_average"] == [None, 0.9]


def test_the_next_spec_narrows_whole_numbers_to_whole_numbers(tmp_path):
    fake = FakeRun(tmp_path / "run", 800, {"space.model.lora.r": {"low": 1, "high": 12}})
    for rank in range(1, 13):  # each bin has four, so its median is no whole number
        accuracy = 0.9 - 0.03 * rank
        fake.add_trial([(accuracy, accuracy)], ERM | {"model.lora.r": rank})
    workflows.study(fake.run.location, out=tmp_path / "next.yaml")
    assert load_spec(tmp_path / "next.yaml").space["model.lora.r"] == Range(low=1, high=6)


def test_a_setting_whose_gap_is_undefined_is_not_taken_for_the_fairest(tmp_path):
    fake = grid_run(tmp_path, [(0.8, 0.7, 0.6)])
    undefined = fake.run.checkpoint("t002-e01").model_copy(update={"gap": None, "avg_gap": None})
    fake.run.add_checkpoint(undefined, {}, fake.run.dev_predictions(undefined.name), None)
    assert [level["value"] for level in effects_of(fake)["objective.lambda"]["curve"]] == ["off", 1]


def test_a_difference_within_the_spread_of_the_seeds_is_not_beyond_noise(tmp_path):
    fake = grid_run(tmp_path, [(0.8, 0.81, 0.3), (0.5, 0.79, 0.3), (0.84, 0.8, 0.3)])
    _, small, large = effects_of(fake)["objective.lambda"]["curve"]
    assert small["changes"]["score"]["difference"] > 7  # by the clips alone, that would be a clear gain
    assert (small["beyond_noise"], "score" in small["within_seeds"], large["beyond_noise"]) == ([], True, ["score"])

    erm, one, _ = rows_of(workflows.table(tmp_path, "ablation"))
    scores = [fake.run.checkpoint(f"t00{trial}-e01").wf1 for trial in (0, 3, 6)]
    assert (erm["Seeds"], float(erm["W-F1"])) == ("3", pytest.approx(np.mean(scores)))
    assert float(erm["W-F1, SD"]) == pytest.approx(np.std(scores, ddof=1))
    assert "seeds' spread" in one["Note"]
    in_the_paper = rows_of(workflows.table(tmp_path, "paper"))
    assert [float(row["W-F1"]) for row in in_the_paper if row["Language"] == "Mean"] == [pytest.approx(np.mean(scores))]


def test_one_seed_tells_nothing_and_the_next_spec_has_three(tmp_path):
    fake = grid_run(tmp_path / "run", [(0.8, 0.7, 0.6)])
    effect = effects_of(fake)["objective.lambda"]
    assert (effect["beyond_noise"], effect["verdict"]) == (False, "cannot_tell")
    workflows.study(fake.run.location, out=tmp_path / "next.yaml")
    assert load_spec(tmp_path / "next.yaml") == fake.spec.with_settings({"search.seeds": 3})


def test_a_next_spec_is_replaced_only_while_nobody_has_edited_it(tmp_path):
    run = grid_run(tmp_path / "run", [(0.8, 0.7, 0.6)]).run.location
    path = tmp_path / "run/next.yaml"
    workflows.study(grid_run(tmp_path / "other", [(0.8, 0.7, 0.6)] * 2).run.location, out=path)
    of_the_other_run = path.read_text()
    workflows.report(run)
    assert of_the_other_run != path.read_text() == workflows.study(run, out=path)["next_spec"]

    edited = path.read_text().replace("seeds: 3", "seeds: 5")
    path.write_text(edited)
    workflows.report(run)
    with pytest.raises(UserError):
        workflows.study(run, out=path)
    assert path.read_text() == edited


def test_sampled_trials_are_ranked_by_importance_and_a_stopped_one_is_no_result(tmp_path):
    fake = FakeRun(tmp_path, size=800)
    fake.add_trial([(0.6, 0.9)])
    for index, value in enumerate(np.linspace(0.1, 1, 12).tolist()):
        fake.add_trial([(0.6, 0.9 - 0.3 * value)], fixed(value) | {"objective.power": 1.0 + index % 2})
    fake.add_trial([(0.3, 0.3)], fixed(2.0), ended=False)
    fake.run.end_trial(13, TrialEnd(reason="dominated"))

    effects = effects_of(fake)
    first = next(iter(effects.values()))
    assert (first["setting"], first["beyond_noise"], first["method"]) == ("objective.lambda", True, "sampled")
    assert first["importance"] == max(effect["importance"] for effect in effects.values())
    assert (first["curve"][0]["value"], first["curve"][-1]["covers"][1]) == ("off", 1)
    assert not effects["objective.power"]["beyond_noise"] and "objective.epsilon" not in effects
    stopped = rows_of(workflows.table(tmp_path, "ablation"))[-1]
    assert (stopped["Checkpoint"], stopped["W-F1"]) == ("t013-e01", "")
    assert 13 not in fronts_by_mode(Results(fake.run))["fixed"].by_trial()


def test_a_correction_without_a_penalty_is_not_credited_to_the_fixed_mode(tmp_path):
    fake = FakeRun(tmp_path, size=160)
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.8, 0.8)], ERM | {"objective.logit_adjustment": 1.0})
    assert "fixed" not in fronts_by_mode(Results(fake.run))


def test_probes_and_fine_tuned_models_each_have_their_own_erm(tmp_path):
    fake = FakeRun(tmp_path, settings={"model.probe.decay": 0.1})
    fake.add_heads(plain=(0.7, 0.9), corrected=(0.85, 0.85))
    fake.add_trial([(0.55, 0.75)])
    fake.add_trial([(0.55, 0.75), (0.65, 0.66)], PAPER)
    rows = [row for row in rows_of(workflows.table(tmp_path, "paper")) if row["Language"] == "Mean"]
    assert [(row["Kind"], row["Checkpoint"]) for row in rows] == [
        ("probe", "p10000"),
        ("probe", "p10001"),
        ("fine-tuned", "t000-e01"),
        ("fine-tuned", "t001-e02"),
    ]
    erms = [float(row["ERM's W-F1"]) for row in rows_of(workflows.table([tmp_path]))]
    assert erms == [fake.run.checkpoint(name).wf1 for name in ("p10000", "t000-e01")]
    assert Results(fake.run).compared["ERM"].name == "p10000"


def test_a_point_that_costs_accuracy_and_buys_no_gap_is_not_offered(tmp_path):
    fake = FakeRun(tmp_path, settings={"search.min_wf1": 40})
    fake.add_trial([(0.7, 0.98)])
    fake.add_trial([(0.77, 0.8)], fixed(0.3))
    for value in (1.0, 2.0, 3.0):
        fake.add_trial([(0.55, 0.55)], fixed(value))
    front = workflows.front(tmp_path)["front"]
    assert len(front) > 2 and [row["checkpoint"] for row in front if row["offered"]] == ["t000-e01", "t001-e01"]
    assert workflows.select(tmp_path, max_wf1_drop=50)["checkpoint"] == "t001-e01"
    assert [row["Checkpoint"] for row in rows_of(workflows.table(tmp_path))] == ["t000-e01", "t001-e01"]


@pytest.mark.parametrize("name", ["ablation", "cpu-ablation"])
def test_an_ablation_has_three_seeds_and_holds_a_sweep_of_each_key(name):
    plan = Plan(load_spec(name))
    assert plan.budget == len(plan.known_trials) == 3 * len(plan.listed)
    sweeps = sweeps_of(plan.spec, plan.identity)
    assert [sweep.key for sweep in sweeps] == list(plan.spec.space)
    swept = {plan.identity(point.settings) for sweep in sweeps for point in sweep.points}
    assert swept <= set(map(plan.identity, plan.listed))


def test_sampled_settings_are_repeated_with_their_roles_also_when_the_search_is_extended(tmp_path):
    run = FakeRun(tmp_path, 160, {"search.trials": 3, "search.seeds": 2}).run
    for changes, count in (({}, 6), ({"search.trials": 4, "search.seeds": 3}, 12)):
        run.write_info(run.info.model_copy(update={"spec": run.info.spec.with_settings(changes)}))
        queue = TrialQueue(run, [])
        while order := queue.next_order():
            queue.end(order.trial, TrialEnd(reason="epochs"))
        assert len({run.plan.identity(trial.settings) for trial in run.trials()}) == len(run.trials()) == count
    assert sorted(run.spec_of(trial).train.seed for trial in run.trials()) == [0] * 4 + [1] * 4 + [2] * 4
    assert sorted(trial.role for trial in run.trials() if trial.role) == ["erm"] * 3 + ["paper"] * 3


def test_seeds_cannot_be_repeated_and_searched_at_once():
    with pytest.raises(UserError, match=r"train\.seed"):
        load_spec("cpu-ablation", ["space.train.seed=[1, 2]"])
