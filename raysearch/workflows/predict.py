"""`predict`: labels for audio, from a model that is loaded once."""

from collections.abc import Sequence
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.launch.inputs import SpecSource
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.opening import open_model
from raysearch.scoring.predictor import Predictor


def load(
    model: SpecSource,
    *,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> Predictor:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone."""
    return Predictor(open_model(model, checkpoint, overrides, trust_code), on_progress)


def predict(
    model: SpecSource,
    audio: Any,
    transcripts: str | Sequence[str] = (),
    *,
    rate: int | None = None,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> list[dict[str, Any]]:
    """`load`, and its `predict`."""
    loaded = Predictor(open_model(model, checkpoint, overrides, trust_code), on_progress)
    return loaded.predict(audio, transcripts, rate=rate)
