"""A run that has only its probes: the first answer, and what `confirm`, `export` and `load` make of it."""

import numpy as np
import pytest

import raysearch
from raysearch import workflows
from raysearch.corpus.utterances import dev_utterances
from raysearch.results.results import Results
from tests.support.probe_runs import only_probes


@pytest.mark.parametrize("backbone", ["composed", "classifier", pytest.param("wav2vec2", marks=pytest.mark.thorough)])
def test_a_search_that_stops_at_its_first_answer_is_confirmed_exported_and_loaded(tiny, backbone, cli, tmp_path):
    run, (said,) = only_probes(tiny(backbone, model__encoder_layers="all"), tmp_path / "run")
    results = Results(run)
    head = results.row("head")
    assert f"{head.wf1:.1f}" in said and "raysearch export" in said
    assert head.wf1 > 50
    assert (run.trials(), run.checkpoints()) == ([], [])
    assert head.name in cli("front", run.location).out
    assert workflows.select(run.location)["weights"] == "refit"
    verdict = workflows.confirm(run.location, max_gap=99, checkpoint="head")
    assert (verdict["confirmed"], verdict["erm"]["checkpoint"]) == (True, results.row("head-plain").name)
    exported = workflows.export(run.location, tmp_path / "model")
    assert (exported["checkpoint"], exported["merged"]) == (head.name, True)
    assert head.name in (tmp_path / workflows.report(run.location)).read_text()

    without_lm = {"model.lm": str(tmp_path / "no such model")}
    test = [utterance.audio for utterance in run.utterances if utterance.split == "test"]
    answers = raysearch.load(tmp_path / "model", overrides=without_lm).predict(test)
    recorded = [
        {label: row[f"probability_{label}"] for label in run.info.labels}
        for row in run.test.predictions(head.name).to_pylist()
    ]
    assert [row["probabilities"] for row in answers] == [pytest.approx(row, abs=1e-4) for row in recorded]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_beside_a_speech_llm_a_probe_is_a_reference_that_only_its_name_takes(tiny, dtype, manifest, tmp_path):
    run, (said,) = only_probes(tiny("qwen2-audio", model__dtype=dtype, model__linear_head="start"), tmp_path / "run")
    front = workflows.front(run.location)
    assert front["front"] == []
    assert front["head"]["wf1"] > 50 and "--checkpoint head" in said
    assert not workflows.export(run.location, tmp_path / "model", checkpoint="head")["merged"]
    verdict = workflows.confirm(run.location, max_gap=99, checkpoint="head")
    on_test = workflows.evaluate(tmp_path / "model", manifest, split="test")
    assert on_test["wf1"] == pytest.approx(verdict["tested"][0]["wf1"])


@pytest.mark.parametrize("folds", [None, 3])
def test_a_probes_figures_are_out_of_fold_and_its_weights_are_a_refit(tiny, tmp_path, folds):
    run, _ = only_probes(tiny(data__folds=folds, model__encoder_layers="all"), tmp_path / "run")
    head = Results(run).row("head")
    table = run.dev_predictions(head.name)
    judged = dev_utterances(run.utterances)
    assert table["id"].to_pylist() == [utterance.id for utterance in judged]
    answers = raysearch.load(run.location, checkpoint="head").predict([utterance.audio for utterance in judged])
    losses = [-np.log(row["probabilities"][utterance.label]) for row, utterance in zip(answers, judged, strict=True)]
    assert head.wf1 > 50
    assert np.mean(losses) < np.mean(table["loss"].to_numpy()) - 0.01


def test_a_probe_without_weights_is_refitted_when_it_is_first_used(tiny, tmp_path):
    run, _ = only_probes(tiny(), tmp_path / "run")
    unkept = next(probe for probe in run.probes.checkpoints() if not run.has_adapter(probe.name))
    assert workflows.export(run.location, tmp_path / "model", checkpoint=unkept.name)["checkpoint"] == unkept.name
    assert run.has_adapter(unkept.name)
