"""`search --dry-run`: what a search will take, before it is paid for."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.config.plan import Plan
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.unused_keys import require_acting
from raysearch.corpus.folds import fold_numbers
from raysearch.corpus.label_skew import has_even_shares
from raysearch.errors import UserError
from raysearch.launch.costs import nodes_at, steps_and_evaluations
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import (
    check_resumable,
    checked_corpus,
    cut_into_windows,
    run_folder_at,
    with_run_defaults,
)
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress, ignore
from raysearch.results.confirmable import confirmable_limit
from raysearch.runs.lease import wait_until_free
from raysearch.search.policy.capacity import concurrent_trials, worker_needs


def plan(
    spec: SpecSource,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Work out what a search will take, without loading any weights.

    Args:
        spec: A YAML file, the name of a shipped spec, or a dictionary.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        out: The run folder that the search would write or resume. It is checked, and not changed.
        address: The Ray cluster to plan for. The default is the job's cluster, or else this machine.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The numbers of `trials` and `probes`, the `trials_at_once`, each trial's steps and evaluations, the memory
            and disk needed, the `smallest_confirmable_gap`, and `notes`. Sizes are in bytes. They are those of the
            spec's own settings, and searched keys may change them. A step is planned for this machine's memory, and
            `least_memory_per_worker` is what a smaller machine needs.

    Raises:
        UserError: The spec or its corpus cannot be used, the search could not write or resume `out`, or the `train`
            extra is not installed.
    """
    loaded = spec_from(spec, overrides)
    require_train_extra()
    run = None if out is None else run_folder_at(out)
    if run and run.exists():
        loaded, _ = check_resumable(run, loaded, "search")
        wait_until_free(run.store)
    else:
        loaded = with_run_defaults(loaded)
        require_acting(loaded)
        if run:
            run.require_unused()
    corpus, _ = checked_corpus(loaded, "search", on_progress)
    from raysearch.model.backbones import backbone_for
    from raysearch.training.footprint import footprint

    loaded, corpus = cut_into_windows(loaded, corpus, lambda model: backbone_for(model).window_seconds, on_progress)
    planned = Plan(loaded, is_even=has_even_shares(corpus.utterances, loaded.data))
    probes = ProbePlan(loaded)
    needs = footprint(loaded, corpus.utterances, probes)
    trials = planned.budget
    nodes = nodes_at(loaded, address)
    steps, evaluations = steps_and_evaluations(loaded, corpus.utterances)
    search = loaded.search
    notes = [problem.message for problem in corpus.problems] + planned.notes()
    try:
        slots = concurrent_trials(nodes, loaded.resources)
        folds = max(len(fold_numbers(corpus.utterances)), 1)
        at_once = min(slots, trials * folds)
    except UserError as error:  # a plan is often made on a smaller machine than the search will have
        at_once = 0
        notes.append(str(error))
    # The run folder's size, in multiples of one adapter, if nothing is pruned. At each evaluation it keeps every
    # trial's adapter, and the training states of ERM and of a trunk. Each running trial keeps two more states.
    adapters_kept = (trials + (7 if loaded.trunk_epochs else 3)) * evaluations
    adapters_kept += (8 if loaded.train.weight_average else 6) * max(at_once, 1)
    sizes = asdict(needs)
    layout = sizes.pop("layout")
    return sizes | {
        "trials": trials,
        "probes": probes.budget,
        "trials_at_once": at_once,
        "gpus_per_worker": worker_needs(nodes, loaded.resources)["GPU"],
        **layout,
        "steps_per_trial": steps,
        "evaluations_per_trial": evaluations,
        "run_folder_bytes": needs.checkpoint_bytes * adapters_kept,
        "smallest_confirmable_gap": confirmable_limit(corpus.utterances, loaded.data, search.gap, search.class_mix),
        "measure": search.gap,
        "notes": notes,
    }
