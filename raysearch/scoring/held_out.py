"""A run's test split: predictions on it are made once per checkpoint, and only when they are asked for."""

from collections.abc import Callable

import pyarrow as pa

from raysearch.progress import OnProgress, ignore
from raysearch.results.evidence import Evidence, require_test_split
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_host import ModelHost, Scoring
from raysearch.scoring.refit import adapter_of


def evidence_of_test(
    run: RunFolder,
    on_progress: OnProgress,
    on_reading: Callable[[], object] = ignore,
    measure: str | None = None,
    host: ModelHost | None = None,
) -> Evidence:
    """`on_reading` is called once predictions are at hand, and before they are stored or looked at.

    Without a `host`, they are made in this process.
    """
    utterances, scoring_host = require_test_split(run), host or ModelHost(None, on_progress)

    def predictions(checkpoint: str) -> pa.Table:
        if (stored := run.test.predictions(checkpoint)) is not None:
            on_reading()
            return stored
        adapter = adapter_of(run, checkpoint, on_progress)
        spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
        table = scoring_host.call(spec, Scoring.predictions, spec, run.info.labels, utterances, adapter)
        on_reading()
        run.test.add_predictions(checkpoint, table)
        return table

    return Evidence.of_stored_test(run, predictions, measure)
