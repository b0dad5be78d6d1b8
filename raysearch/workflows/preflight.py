"""`search --preflight`: a few real steps that prove the cluster, and what the search will cost."""

import math
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.config.plan import Plan
from raysearch.config.unused_keys import require_acting
from raysearch.corpus.label_skew import has_even_shares
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.corpus.windows import clips_of
from raysearch.errors import TrainingError, UserError
from raysearch.launch.costs import steps_and_evaluations
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import prepare_new_run, run_folder_at, with_run_defaults
from raysearch.launch.stages import run_stages
from raysearch.optional_dependencies import SEARCH_MODULES, require_train_extra
from raysearch.progress import OnProgress, Say, ignore

PREFLIGHT_STEPS = 3  # before the reload, and again after it


def _sample(utterances: list[Utterance], size: int) -> list[Utterance]:
    """Draw utterances, with the longest clip and transcript among them, so that memory runs out now if it ever will."""
    utterances = [utterance for utterance in utterances if utterance.windows]
    longest = max(utterances, key=lambda utterance: max(clip.seconds for clip in clips_of(utterance)))
    extremes = [longest, max(utterances, key=lambda utterance: len(utterance.transcript))]
    drawn = random.Random(0).sample(utterances, min(size, len(utterances)))
    return list({utterance.id: utterance for utterance in extremes + drawn}.values())[:size]


def preflight(
    spec: SpecSource,
    out: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Prove the cluster with a few real steps, and project what the search will cost.

    It stages the weights. Then, once for each trial that fits at a time, it trains, saves, reloads and trains again.

    Args:
        spec: A YAML file, the name of a shipped spec, or a dictionary.
        out: The search's run folder. The preflight's own run goes inside it.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        address: A Ray cluster to join. The default is the job's cluster, or else a new local one.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The measured `seconds_per_step` and `seconds_per_evaluation`, and the projected `worker_hours`, `gpu_hours`
            and `wall_hours`. These are upper bounds on training, since every trial is taken to run all its epochs
            with the penalty on.

    Raises:
        UserError: The spec or its corpus cannot be used, or the search fine-tunes nothing.
        TrainingError: One of the short trials failed.
    """
    loaded = with_run_defaults(spec_from(spec, overrides))
    if loaded.model.backbone == "probe":
        raise UserError(
            "A search of probes alone fine-tunes nothing, so --preflight has no step to prove. Leave it out."
        )
    require_train_extra(*SEARCH_MODULES)
    from raysearch.search.runtime.connection import ray_cluster
    from raysearch.search.runtime.output_capture import output_to

    parent = run_folder_at(out)
    if not parent.exists():
        parent.require_unused()
        require_acting(loaded)
    info, corpus = prepare_new_run(loaded, "search", say, on_progress)
    batch = loaded.train.batch_size
    run = parent.preflight_run()
    dev = in_split(corpus.utterances, "dev")
    few_dev = _sample(dev, batch)
    few_train = _sample(in_split(corpus.utterances, "train"), PREFLIGHT_STEPS * batch)
    without_folds = [replace(utterance, fold=0) for utterance in few_train + few_dev]
    run.create(info, replace(corpus, utterances=without_folds))
    with run.derived.log_file() as log, output_to(log), ray_cluster(address, loaded.resources):
        from raysearch.search.runtime.capacity import (  # imports Ray, which must first see its settings
            settled,
            slots_now,
        )

        trials = Plan(loaded, is_even=has_even_shares(corpus.utterances, loaded.data)).budget
        slots = min(slots_now(loaded.resources) or 1, trials)
        trial = {
            "objective.mode": "fixed",
            "objective.lambda": 0.1,
            "train.epochs": 2,
            "train.eval_every": None,
        }
        short = info.spec.with_settings({"space": {}, "search.include": [trial] * slots, "search.callbacks": {}})
        run.write_info(info.model_copy(update={"kind": "preflight", "spec": short}))
        run_stages(run, address, say, on_progress, ignore)
        gpus = settled(loaded.resources).gpus_per_worker or 0
    if causes := [end.cause for end in run.trial_ends().values() if end.cause]:
        raise TrainingError(f"The preflight failed: {causes[0]}\nLog: {run.derived.log_address}")
    warm = [checkpoint for checkpoint in run.checkpoints() if checkpoint.evaluation == 2]
    step_seconds = max((checkpoint.seconds - checkpoint.dev_seconds) / (checkpoint.step / 2) for checkpoint in warm)
    evaluation_seconds = max(checkpoint.dev_seconds for checkpoint in warm) * len(dev) / len(few_dev)
    steps, evaluations = steps_and_evaluations(loaded, corpus.utterances)
    trial_hours = (steps * step_seconds + evaluations * evaluation_seconds) / 3600
    worker_hours = trials * trial_hours * loaded.resources.workers_per_trial
    return {
        "run": run.location,
        "trials": trials,
        "trials_at_once": slots,
        "seconds_per_step": step_seconds,
        "seconds_per_evaluation": evaluation_seconds,
        "worker_hours": worker_hours,
        "gpu_hours": worker_hours * gpus,
        "wall_hours": math.ceil(trials / slots) * trial_hours,
    }
