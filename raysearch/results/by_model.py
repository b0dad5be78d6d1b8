"""A run's probes and its fine-tuned models, kept apart, so that a change of model cannot pass for a method's gain."""

from dataclasses import dataclass, replace

from raysearch.results.front import Front, ModelKind
from raysearch.results.split_metrics import SplitMetrics, judged_front
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs.folder import RunFolder


@dataclass(frozen=True)
class JudgedFront:
    front: Front
    split: SplitMetrics  # the utterances that it is judged on


def fronts_by_model(run: RunFolder, view: View = AS_SEARCHED) -> dict[ModelKind, JudgedFront]:
    """Return a front for each kind of model that the run has. Each has its own ERM, and its own collapse line."""
    fronts: dict[ModelKind, JudgedFront] = {}
    if run.probes.checkpoints():
        fronts["probe"] = JudgedFront(*judged_front(run, view, stage="probes"))
    if run.checkpoints():
        mixed, dev = judged_front(run, view, stage="trials")
        fine_tuned = Front.of_rows([row for row in mixed.rows if not row.is_probe], run.info, view=dev.view)
        fronts["fine_tuned"] = JudgedFront(replace(fine_tuned, from_head=False), dev)
    return fronts
