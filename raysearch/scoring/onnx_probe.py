"""An exported speech probe on ONNX Runtime. It needs neither torch nor transformers."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysearch.config.sections import Data
from raysearch.corpus.answers import answers_table
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import Windows
from raysearch.features.decoded import read_clip
from raysearch.hearing.corpus_windows import with_windows
from raysearch.onnx_runtime import onnx_session
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress
from raysearch.runs.exported import ONNX_DETECTOR, ONNX_MODEL


class OnnxProbe:
    def __init__(self, export: Path) -> None:
        self._session = onnx_session(export / ONNX_MODEL)
        self.detector = export / ONNX_DETECTOR

    def _score(self, samples: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"samples": np.asarray(samples, dtype=np.float32)})[0]

    def scores_of_samples(self, clips: Iterable[np.ndarray], transcripts: Sequence[str] = ()) -> np.ndarray:
        """Return the log-probabilities [clips, labels]. A speech probe reads no transcripts."""
        return np.array(list(in_threads(self._score, clips)), dtype=np.float64)

    def predictions(
        self, data: Data, labels: Sequence[str], utterances: Sequence[Utterance], on_progress: OnProgress
    ) -> pa.Table:
        """Return the table of predictions for checked utterances, which are heard in the same windows as anywhere."""
        windows = Windows.of(with_windows(utterances, data, on_progress, self.detector))
        scores = np.zeros((len(windows.clips), len(labels)))
        for row, clip_scores in enumerate(in_threads(lambda clip: self._score(read_clip(clip)), windows.clips)):
            scores[row] = clip_scores
            on_progress("Predicting", row + 1, len(scores))
        return answers_table(utterances, labels, windows.joined(scores))
