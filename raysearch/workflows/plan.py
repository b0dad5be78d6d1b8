"""`search --dry-run`: what a search will take, before it is paid for."""

import math
import os
from dataclasses import asdict
from typing import Any

from raysearch.analysis.evidence import confirmable_limit
from raysearch.config.idle import require_acting
from raysearch.config.loading import Overrides
from raysearch.config.plan import Plan
from raysearch.config.spec import Spec
from raysearch.data.batches import Layout
from raysearch.data.even_shares import has_even_shares
from raysearch.data.folds import splits_for_fold
from raysearch.data.utterances import Utterance, in_split
from raysearch.errors import UserError
from raysearch.progress import OnProgress, ignore
from raysearch.search.policy.capacity import Node, concurrent_trials, worker_needs
from raysearch.workflows.inputs import SpecSource, spec_from
from raysearch.workflows.run_setup import checked_corpus, require_train_extra, with_its_head


def steps_and_evaluations(spec: Spec, utterances: list[Utterance]) -> tuple[int, int]:
    """The most steps and evaluations that a trial can take, in all of its folds together."""
    folds = sorted({utterance.fold for utterance in utterances} - {0})
    steps = evaluations = 0
    for own in (splits_for_fold(utterances, fold, spec.data) for fold in folds) if folds else [utterances]:
        epoch = math.ceil(len(in_split(own, "train")) / spec.train.batch_size)
        steps += spec.train.epochs * epoch
        evaluations += math.ceil(spec.train.epochs * epoch / (spec.train.eval_every or epoch))
    return steps, evaluations


def _nodes(spec: Spec, address: str | None) -> list[Node]:
    import torch

    if (address or os.environ.get("RAY_ADDRESS") or "local") == "local":
        return [{"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}]
    require_train_extra("ray")
    from raysearch.search.runtime.connection import live_nodes, ray_cluster

    with ray_cluster(address, spec.resources):
        return list(live_nodes())


def plan(
    spec: SpecSource,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Sizes are in bytes, and are those of the spec's own settings; searched keys may change them."""
    loaded = with_its_head(spec_from(spec, overrides))
    require_acting(loaded)
    require_train_extra()
    corpus, _ = checked_corpus(loaded, "search", on_progress)
    from raysearch.training.footprint import footprint

    planned = Plan(loaded, is_even=has_even_shares(corpus.utterances, loaded.data))
    needs, trials, nodes = footprint(loaded, corpus.utterances), planned.budget, _nodes(loaded, address)
    steps, evaluations = steps_and_evaluations(loaded, corpus.utterances)
    notes = [problem.message for problem in corpus.problems] + planned.notes()
    try:
        folds = max(utterance.fold for utterance in corpus.utterances)
        at_once = min(concurrent_trials(nodes, loaded.resources), trials * max(folds, 1))
    except UserError as error:  # a plan is often made on a smaller machine than the search will have
        at_once, notes = 0, [*notes, str(error)]
    # In adapters, if none is dropped: each one, the states of ERM and of a trunk, and two states per running trial.
    kept = (trials + (7 if loaded.trunk_epochs else 3)) * evaluations
    kept += (8 if loaded.train.weight_average else 6) * max(at_once, 1)
    return asdict(needs) | {
        "trials": trials,
        "trials_at_once": at_once,
        "gpus_per_worker": worker_needs(nodes, loaded.resources)["GPU"],
        **asdict(Layout.of(loaded.train.batch_size, loaded.resources)),
        "steps_per_trial": steps,
        "evaluations_per_trial": evaluations,
        "run_folder_bytes": needs.checkpoint_bytes * kept,
        "smallest_confirmable_gap": confirmable_limit(corpus.utterances, loaded.data, loaded.search.gap),
        "notes": notes,
    }
