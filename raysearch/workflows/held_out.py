"""A run's test split: predictions on it are made once per checkpoint, and only when they are asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from raysearch.analysis.evidence import Evidence, require_test_split
from raysearch.config.sections import Model
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.workflows.refit import adapter_of
from raysearch.workflows.run_setup import require_train_extra

if TYPE_CHECKING:
    from raysearch.model.examples import Examples
    from raysearch.training.inference import Scorer


def evidence_of_test(
    run: RunFolder, on_progress: OnProgress, on_reading: Callable[[], object] = ignore, measure: str | None = None
) -> Evidence:
    """`on_reading` is called once predictions are at hand, and before they are stored or looked at."""
    utterances = require_test_split(run)
    loaded: dict[Model, tuple[Scorer, Examples]] = {}

    def predictions(checkpoint: str) -> pa.Table:
        if (stored := run.test_predictions(checkpoint)) is not None:
            on_reading()
            return stored
        adapter = adapter_of(run, checkpoint, on_progress)
        require_train_extra()
        from raysearch.training.evaluation import predictions_table
        from raysearch.training.inference import Scorer

        spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
        if spec.model not in loaded:
            loaded.clear()
            scorer = Scorer(spec, run.info.labels, on_progress)
            loaded[spec.model] = scorer, scorer.examples(utterances)
        scorer, examples = loaded[spec.model]
        table = predictions_table(examples, scorer.scores(examples, adapter))
        on_reading()
        run.add_test_predictions(checkpoint, table)
        return table

    return Evidence.of_stored_test(run, predictions, measure)
