"""The folds of a cross-validated run. Each is a run of its own inside it, with the same trials and other splits."""

import functools
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raysearch.config.plan import Plan
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.folds import REFIT, fold_numbers, splits_for_fold
from raysearch.corpus.utterances import Utterance, dev_utterances
from raysearch.runs import upgrade
from raysearch.runs.figures import DevScorer
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, RunInfo, Trial

_NO_EARLY_STOP = {"train.patience": None}  # or the folds would end at different epochs


class FoldRun(RunFolder):
    """One fold's run. Its records hold the figures that steered the objective.

    Its predictions for the utterances that it left out are stored beside them.
    """

    def __init__(self, whole: RunFolder, fold: int) -> None:
        super().__init__(whole.store.inner_location("refit" if fold == REFIT else f"folds/f{fold:02d}"))
        self._whole = whole
        self.fold = fold

    @functools.cached_property
    def info(self) -> RunInfo:
        info = self._whole.info
        changes: dict[str, object] = dict(_NO_EARLY_STOP)
        if self.fold == REFIT:
            changes["search.share"] = False
        return info.model_copy(update={"spec": info.spec.with_settings(changes)})

    @functools.cached_property
    def utterances(self) -> list[Utterance]:
        upgrade.require_trainable(self._whole.info.mixed_groups)
        return splits_for_fold(self._whole.utterances, self.fold, self.info.spec.data)

    @property
    def plan(self) -> Plan:
        return replace(self._whole.plan, spec=self.info.spec)

    @property
    def tuning(self) -> Settings:
        return self._whole.tuning

    def trial(self, number: int) -> Trial:
        return self._whole.trial(number)

    def trials(self) -> list[Trial]:
        return self._whole.trials()

    def spec_of(self, trial: Trial) -> Spec:
        return super().spec_of(trial).with_settings(_NO_EARLY_STOP)


def folds_of(run: RunFolder) -> list[FoldRun]:
    """Return the run's folds, or an empty list if it is not cross-validated."""
    return [FoldRun(run, fold) for fold in fold_numbers(run.utterances)]


def pooled(run: RunFolder, folds: Sequence[FoldRun], name: str) -> tuple[Checkpoint, pa.Table]:
    """Pool the folds' checkpoints of this name. Return one record, and the predictions out of fold."""
    numbers = {fold.fold for fold in folds}
    spec = run.info.spec
    utterances = [utterance for utterance in dev_utterances(run.utterances) if utterance.fold in numbers]
    table = pa.concat_tables((fold.fold_predictions(name) for fold in folds), promote_options="default")
    row_of = {utterance_id: row for row, utterance_id in enumerate(table["id"].to_pylist())}
    table = table.take([row_of[utterance.id] for utterance in utterances])
    parts = [fold.checkpoint(name) for fold in folds]
    losses = table["loss"].to_numpy().astype(np.float64)
    changes = DevScorer(utterances, run.info.labels, spec).figures_of_answers(table["prediction"].to_pylist(), losses)
    changes |= {key: statistics.fmean(getattr(part, key) for part in parts) for key in ("lambda_", "train_loss")}
    changes |= {key: sum(getattr(part, key) for part in parts) for key in ("seconds", "dev_seconds")}
    changes |= {
        "plain": all(part.plain for part in parts),
        "shared_from": parts[0].shared_from if all(part.shared_from for part in parts) else None,
        "weights": "refit",
        "worker": None,
        "recorded": time.time(),
    }
    return parts[0].model_copy(update=changes), table
