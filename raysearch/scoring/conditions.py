"""Scores a model under the standard recording conditions."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from raysearch.config.spec import Spec
from raysearch.corpus.altered import STANDARD_CONDITIONS, under_standard_condition
from raysearch.corpus.answers import probabilities_in
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.fairness.calibration import overall_calibration
from raysearch.progress import OnProgress
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs.conditions import AS_RECORDED, ConditionTable, UnderCondition
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import names_a_probe
from raysearch.scoring.model_host import Scoring, model_host

SAMPLE_CLIPS = 160  # of dev, for the report and the card

Predict = Callable[[Sequence[Utterance]], pa.Table]


def condition_table(
    predict: Predict, utterances: Sequence[Utterance], spec: Spec, view: View = AS_SEARCHED
) -> ConditionTable:
    """Score the utterances as they were recorded and under each standard condition. `predict` is called once."""
    names = [AS_RECORDED, *STANDARD_CONDITIONS]
    altered = [clip for name in STANDARD_CONDITIONS for clip in under_standard_condition(utterances, name)]
    answers = predict([*utterances, *altered])
    tables = {name: answers.slice(place * len(utterances), len(utterances)) for place, name in enumerate(names)}
    metrics = SplitMetrics(utterances, spec, tables.__getitem__, view)
    recorded = metrics.estimate(AS_RECORDED)

    rows = []
    for name, table in tables.items():
        estimate = metrics.estimate(name)
        figures = metrics.figures(name)
        is_altered = name != AS_RECORDED
        calibration = overall_calibration(estimate.outcomes, probabilities_in(table))
        changed = np.not_equal(table["prediction"].to_pylist(), tables[AS_RECORDED]["prediction"].to_pylist())
        rows.append(
            UnderCondition(
                condition=name,
                score=figures.score,
                gap=figures.gap,
                score_change=estimate.change_from(recorded, "score") if is_altered else None,
                gap_change=estimate.change_from(recorded, "gap") if is_altered else None,
                groups=metrics.harm(name, AS_RECORDED if is_altered else None).groups,
                changed_answers=100 * changed.mean(),
                calibration_error=calibration.error if calibration else None,
            )
        )
    return ConditionTable(
        clips=len(utterances), scored_by=metrics.score, measure=metrics.measure, class_mix=metrics.class_mix, rows=rows
    )


def record_conditions(run: RunFolder, checkpoint: str, address: str | None, on_progress: OnProgress) -> None:
    """Store a checkpoint's table of conditions, from a sample of dev, if the run has weights that did not learn dev.

    A probe's own weights are a refit that did, so its fit without the first fold stands in for them.
    """
    if run.conditions(checkpoint):
        return
    if names_a_probe(checkpoint):
        adapter = run.probes.first_fold_weights(checkpoint)
    else:
        adapter = run.adapter(checkpoint) if run.has_adapter(checkpoint) and not run.has_folds else None
    if adapter is None:
        return
    first_fold = [utterance for utterance in run.utterances if utterance.fold == 1] or in_split(run.utterances, "dev")
    sample = random.Random(0).sample(first_fold, min(len(first_fold), SAMPLE_CLIPS))
    spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
    with model_host(address, on_progress) as host:

        def predict(utterances: Sequence[Utterance]) -> pa.Table:
            return host.call(spec, Scoring.predictions, spec, run.info.labels, utterances, adapter)

        # In so small a sample, weighing to an equal class mix would let a few clips decide.
        table = condition_table(predict, sample, spec, View(class_mix="observed"))
    run.write_conditions(checkpoint, table)
