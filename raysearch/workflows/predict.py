"""`predict`: labels for audio, from a model that is loaded once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.corpus.tables.writing import OutTable
from raysearch.gc_control import gc_paused
from raysearch.launch.inputs import SpecSource
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.model_loading import open_model
from raysearch.scoring.predictor import Predictor, as_columns


def load(
    model: SpecSource,
    *,
    each_channel: bool = False,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> Predictor:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone.

    With `each_channel`, the model labels every channel of a recording by itself, as the two sides of a call need.
    """
    opened = open_model(model, checkpoint, overrides, trust_code)
    with gc_paused():  # most of the time goes on imports
        return Predictor(opened, on_progress, each_channel)


def predict(
    model: SpecSource,
    audio: Any,
    transcripts: str | Sequence[str] = (),
    *,
    rate: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    each_channel: bool = False,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> list[dict[str, Any]]:
    """`load`, and its `predict`. `out` gets the results as a table."""
    table = None if out is None else OutTable(out, overwrite)
    loaded = load(model, checkpoint=checkpoint, overrides=overrides, trust_code=trust_code, on_progress=on_progress)
    results = loaded.predict(audio, transcripts, rate=rate, each_channel=each_channel)
    if table:
        table.write(as_columns(results, loaded.labels))
    return results
