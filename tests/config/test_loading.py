import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch.config.loading import load_spec
from raysearch.config.plan import Plan
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.settings import ERM, PAPER
from raysearch.config.space import Range
from raysearch.config.spec import KEYS
from raysearch.errors import UserError
from tests.support.corpus import ROOT


@pytest.fixture
def load(tmp_path):
    def of(text, *overrides, encoding="utf-8"):
        (tmp_path / "spec.yaml").write_bytes(text.encode(encoding))
        return load_spec(tmp_path / "spec.yaml", overrides)

    return of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_spec_as_people_type_it(load, encoding):
    text = (
        "# für alle\r\nTrain:\r\n  Learning Rate: 5e-5\r\n  epochs: 010\r\nobjective: {MODE: ' Fixed '}\r\nmodel:\r\n"
    )
    spec = load(text + "data.labels: [03, no, 1]\r\n", encoding=encoding)
    assert (spec.train.learning_rate, spec.train.epochs, spec.objective.mode) == (5e-5, 10, "fixed")
    assert spec.data.labels == ["03", "no", "1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "'train.epochs'?"),
        ("train: {lambda: 3}", "'objective.lambda'?"),
        ("trian: {epochs: 3}", "'train'?"),
        ("train:\n  epochs: 1\n  epochs: 2", 'line 3: found duplicate key "epochs"'),
        ("train: {epochs: 1}\ntrain.epochs: 2", "train.epochs is set twice"),
        ("train: 3", "train is a section"),
        ("train:\n\tepochs: 1", "spaces"),
        ("objective: {power: 0.5}", "objective.power is 0.5"),
        ("objective:\n  epsilon: 0,02", "objective.epsilon is '0,02'"),
        ("objective: {lambda: .nan}", "objective.lambda is"),
        ("train: {epochs: true}", "train.epochs: found true"),
        ("space: {resources.zero_stage: [1, 2]}", "cannot differ between trials"),
        ("space: {objective.lambda: {low: 0, high: 1, log: true}}", "a log range must start above 0"),
        ("space: {objective.power: {low: 0.5, high: 2}}", "space.objective.power: objective.power is 0.5"),
        ("space: {objective.mode: [fixed, adaptve]}", "'adaptve'"),
        ("space: {objective.mode: {low: 1, high: 2}}", "takes a list of choices"),
        ("space: {objective.lambda: {low: 1, hihg: 2}}", "'high'?"),
        ("search: {sampler: grid}\nspace: {objective.lambda: {low: 1, high: 2}}", "List its values"),
        ("resources: {zero_stage: 0, offload_optimizer: true}", "needs resources.zero_stage 1, 2 or 3"),
        ("resources: {deepspeed: {train_batch_size: 8}}", "train.batch_size"),
        ("version: 2", "reads version 1"),
        ("- a list", "mapping"),
        ("train: !!python/object/apply:os.getcwd []", "YAML"),
        ("a: " + "[" * 5000, "20 levels"),
        ("a: &a [*a]", "aliases"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 5}]\n" for n in range(9)), "aliases"),
        ("#" * 2**21, "has 2,097,152 bytes; the limit is 1,048,576"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError) as error:
        load(text)
    assert message in str(error.value)


def test_set_overrides_pins_a_searched_key_and_reaches_into_free_sections(load):
    text = "space:\n  objective:\n    mode: [fixed, adaptive]\n    power: [1, 2]\n    lambda: [1, 2]"
    spec = load(
        text,
        "objective.mode=fixed",
        "space.objective.power=null",
        "space.train.learning_rate={low: 1e-4, high: 1e-2, log: true}",
        "resources.deepspeed.zero_optimization.reduce_bucket_size=5",
        "model.prompt=Feeling: # one word",
    )
    assert spec.space == {"objective.lambda": [1, 2], "train.learning_rate": Range(low=1e-4, high=1e-2, log=True)}
    assert spec.resources.deepspeed == {"zero_optimization": {"reduce_bucket_size": 5}}
    assert (spec.objective.mode, spec.model.prompt) == ("fixed", "Feeling: # one word")
    with pytest.raises(UserError, match="KEY=VALUE"):
        load(text, "train.epochs")


def test_paths_count_from_the_spec_and_those_of_set_from_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert load("data: {manifest: a.csv}").data.manifest == [str(tmp_path / "a.csv")]
    assert load("data:", "data.manifest=my b.csv").data.manifest == [str(tmp_path / "here" / "my b.csv")]


WITHOUT_TRIALS = ("baselines", "large-probe")
WITH_TRIALS = [path for path in sorted((ROOT / "search_spaces").glob("*.yaml")) if path.stem not in WITHOUT_TRIALS]


@pytest.mark.parametrize("path", WITH_TRIALS, ids=lambda path: path.name)
def test_shipped_specs_begin_with_the_references_and_survive_being_saved(path, load):
    spec = load_spec(path, ["objective.epsilon=1e-7"])
    erm, paper = (spec.with_settings(listed) for listed in Plan(spec).listed[:2])
    for trial_spec, wanted in ((erm, ERM), (paper, PAPER)):
        assert (
            wanted.items() <= trial_spec.values().items()
            and not trial_spec.new_objective().in_force()
            and not trial_spec.trunk_epochs
        )
    assert load(spec.model_dump_json(indent=1)) == spec


@pytest.mark.parametrize("name", ["recommended-cpu", "large-probe"])
def test_a_shipped_search_of_probes_has_room_for_its_references_its_sweeps_and_the_sampler(name):
    plan = ProbePlan(load_spec(name))
    assert {"plain_head", "head", "paper"} <= {plan.role_of(settings) for settings in plan.listed}
    swept = [point.settings for sweep in plan.sweeps for point in sweep.points]
    assert len({plan.identity(settings) for settings in [*plan.listed, *swept]}) <= plan.budget - 100


def test_the_ablation_holds_each_distinct_trial_once():
    spec = load_spec(ROOT / "search_spaces/ablation.yaml")
    trials = [spec.with_settings(settings).effective() for settings in Plan(spec).listed]
    found = [(t["model.modality"], t.get("objective.lambda", "adaptive"), t.get("objective.power")) for t in trials]
    objectives = [(0, None)] + [(value, power) for value in (1, 5, 10, "adaptive") for power in (1, 2)]
    assert set(found) == {(modality, *pair) for modality in ("unimodal", "multimodal") for pair in objectives}
    assert len(found) == 18 and Plan(spec).budget == 18 * spec.search.seeds == 54


VALUES = st.sampled_from(
    ["1", "-1", "0.5", "x", "null", "true", "[]", "[1, x]", "[[1]]", "{}", "{a: 1}", "{low: 1, high: 2}"]
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["", "space."]), st.sampled_from(sorted(KEYS)), VALUES | st.text(max_size=12))
def test_any_value_for_any_key_is_read_or_refused_and_never_crashes(spec_path, prefix, key, value):
    with contextlib.suppress(UserError):
        spec = load_spec(spec_path, [f"{prefix}{key}={value}"])
        assert spec.with_settings({}) == spec


def test_only_the_recommended_specs_go_beyond_the_paper():
    for name in ("cpu", "paper", "recommended-cpu", "recommended"):
        spec = load_spec(ROOT / f"search_spaces/{name}.yaml")
        beyond = [
            "objective.logit_adjustment" in spec.space or spec.objective.logit_adjustment,
            spec.train.weight_average,
        ]
        assert list(map(bool, beyond)) == [name.startswith("recommended")] * 2
        assert name.startswith("recommended") or not spec.objective.branch_at


def test_off_and_all_mean_what_they_say():
    spec = load_spec({}, ["data.folds=off", "data.labels=all", "train.weight_average=off", "model.lora.targets=all"])
    assert spec == load_spec({})


@pytest.mark.parametrize("span", ["{min: 1e-5, max: 1e-3}", "{from: 1e-5, to: 1e-3}"])
def test_a_range_in_other_words_is_told_low_and_high(span):
    with pytest.raises(UserError, match=r"space\.train\.learning_rate: .*low: 1, high: 2"):
        load_spec({}, [f"space.train.learning_rate={span}"])
