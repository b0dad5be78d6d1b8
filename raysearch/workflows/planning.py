"""`search --dry-run` and `--preflight`: what a search will take, before it is paid for."""

import math
import os
import random
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from raysearch.analysis.evidence import confirmable_limit
from raysearch.config.loading import Overrides, load_spec
from raysearch.config.plan import trial_budget
from raysearch.config.spec import Spec
from raysearch.data.batches import Layout
from raysearch.data.parallel import OnProgress, no_progress
from raysearch.data.utterances import Utterance, in_split
from raysearch.errors import TrainingError, UserError
from raysearch.search.capacity import Node, concurrent_trials, worker_needs
from raysearch.workflows.searching import SEARCH_MODULES, finish_search, no_status
from raysearch.workflows.starting import (
    Say,
    checked_corpus,
    prepared,
    require_train_extra,
    run_folder_at,
    say_nothing,
)

PREFLIGHT_STEPS = 3  # before the reload, and again after it


def _schedule(spec: Spec, utterances: list[Utterance]) -> tuple[int, int]:
    """The most steps and evaluations that a trial can take."""
    epoch = math.ceil(len(in_split(utterances, "train")) / spec.train.batch_size)
    steps = spec.train.epochs * epoch
    return steps, math.ceil(steps / (spec.train.eval_every or epoch))


def _nodes(spec: Spec, address: str | None) -> list[Node]:
    import torch

    if (address or os.environ.get("RAY_ADDRESS") or "local") == "local":
        return [{"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}]
    require_train_extra("ray")
    from raysearch.search.connection import live_nodes, ray_cluster

    with ray_cluster(address, spec.resources):
        return list(live_nodes())


def plan(
    spec: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    on_progress: OnProgress = no_progress,
) -> dict[str, Any]:
    """Sizes are in bytes, and are those of the spec's own settings; searched keys may change them."""
    loaded = load_spec(spec, overrides)
    require_train_extra()
    corpus, _ = checked_corpus(loaded, "search", on_progress)
    from raysearch.training.footprint import footprint

    needs, trials, nodes = footprint(loaded, corpus.utterances), trial_budget(loaded), _nodes(loaded, address)
    steps, evaluations = _schedule(loaded, corpus.utterances)
    notes = [problem.message for problem in corpus.problems]
    try:
        at_once = min(concurrent_trials(nodes, loaded.resources), trials)
    except UserError as error:  # a plan is often made on a smaller machine than the search will have
        at_once, notes = 0, [*notes, str(error)]
    return needs | {
        "trials": trials,
        "trials_at_once": at_once,
        "gpus_per_worker": worker_needs(nodes, loaded.resources)["GPU"],
        **asdict(Layout.of(loaded.train.batch_size, loaded.resources)),
        "steps_per_trial": steps,
        "evaluations_per_trial": evaluations,
        # Before any pruning: every adapter, two training states per running trial, and ERM's as starting points.
        "run_folder_bytes": needs["checkpoint_bytes"] * ((trials + 3) * evaluations + 6 * max(at_once, 1)),
        "smallest_confirmable_gap": confirmable_limit(corpus.utterances, loaded.data, loaded.search.gap),
        "notes": notes,
    }


def _sample(utterances: list[Utterance], size: int) -> list[Utterance]:
    """With the longest clip and the longest transcript, so that memory runs out now if it ever will."""
    extremes = [max(utterances, key=lambda u: u.seconds), max(utterances, key=lambda u: len(u.transcript))]
    drawn = random.Random(0).sample(utterances, min(size, len(utterances)))
    return list({utterance.id: utterance for utterance in extremes + drawn}.values())[:size]


def preflight(
    spec: str | Path,
    out: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    say: Say = say_nothing,
    on_progress: OnProgress = no_progress,
) -> dict[str, Any]:
    """Stage the weights, then train, save, reload and train again in the real layout, once per trial slot.

    The projection is an upper bound on training: every trial is taken to run all its epochs with the penalty on.
    """
    loaded = load_spec(spec, overrides)
    require_train_extra(*SEARCH_MODULES)
    from raysearch.search.chatter import output_to
    from raysearch.search.connection import live_nodes, ray_cluster

    parent = run_folder_at(out)
    if not parent.exists():
        parent.require_unused()
    info, corpus = prepared(loaded, "search", say, on_progress)
    batch, run = loaded.train.batch_size, parent.preflight_run()
    dev = in_split(corpus.utterances, "dev")
    few_dev = _sample(dev, batch)
    few = replace(corpus, utterances=_sample(in_split(corpus.utterances, "train"), PREFLIGHT_STEPS * batch) + few_dev)
    run.create(info, few)
    with run.log_file() as log, output_to(log), ray_cluster(address, loaded.resources):
        trials = trial_budget(loaded)
        slots = min(concurrent_trials(live_nodes(), loaded.resources), trials)
        gpus = worker_needs(live_nodes(), loaded.resources)["GPU"]
        trial = {
            "objective.mode": "fixed",
            "objective.lambda": 0.1,
            "train.epochs": 2,
            "train.eval_every": None,
        }
        short = loaded.with_settings({"space": {}, "search.include": [trial] * slots, "search.callbacks": {}})
        run.write_info(info.model_copy(update={"kind": "preflight", "spec": short}))
        finish_search(run, address, say, on_progress, no_status)
    if causes := [end.cause for end in run.trial_ends().values() if end.cause]:
        raise TrainingError(f"The preflight failed: {causes[0]}\nLog: {run.log_address}")
    warm = [checkpoint for checkpoint in run.checkpoints() if checkpoint.evaluation == 2]
    step = max((checkpoint.seconds - checkpoint.dev_seconds) / (checkpoint.step / 2) for checkpoint in warm)
    evaluation = max(checkpoint.dev_seconds for checkpoint in warm) * len(dev) / len(few_dev)
    steps, evaluations = _schedule(loaded, corpus.utterances)
    trial_hours = (steps * step + evaluations * evaluation) / 3600
    worker_hours = trials * trial_hours * loaded.resources.workers_per_trial
    return {
        "run": run.location,
        "trials": trials,
        "trials_at_once": slots,
        "seconds_per_step": step,
        "seconds_per_evaluation": evaluation,
        "worker_hours": worker_hours,
        "gpu_hours": worker_hours * gpus,
        "wall_hours": math.ceil(trials / slots) * trial_hours,
    }
