"""`search`: many trials in parallel, and their front."""

from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.config.unused_keys import require_acting
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import run_folder_at, started_run
from raysearch.launch.stages import fit_probes, run_fine_tuned_trials, say_plan_notes
from raysearch.optional_dependencies import SEARCH_MODULES, require_train_extra
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.results import Results
from raysearch.results.words import modality_text, swap_text
from raysearch.runs.lease import publishing
from raysearch.scoring.conditions import record_conditions
from raysearch.search.runtime.address import cluster_address
from raysearch.workflows.audit import audit_words_of_choice


def search(
    spec: SpecSource,
    out: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Run a search, or resume the one that `out` holds, and write its report.

    Args:
        spec: A spec file, the name of a shipped spec, or a dictionary.
        out: The run folder, as a path or an address such as `s3://bucket/run`.
        overrides: Settings that replace the spec's, as a dictionary or as `KEY=VALUE` strings.
        address: The Ray cluster to join, or "local" to start one on this machine. The default is `RAY_ADDRESS` if
            that is set, and otherwise "local".
        say: Called with each message for the user.
        on_progress: Called with a task's name, how much of it is done, and its total.
        on_status: Called with what `status` returns, as the fine-tuned trials make progress.

    Returns:
        What `status` and `front` return, with the run's `choice`, sentences on its use of `words`, and the place
            of its `report`.

    Raises:
        UserError: If the spec or the data is faulty, or `out` holds a run with other settings.
        StorageError: If the run folder cannot be read or written. What was finished is kept.
        TrainingError: If all trials failed, or no node is left that can run one.
    """
    loaded_spec = spec_from(spec, overrides)
    require_train_extra(*SEARCH_MODULES)
    if not run_folder_at(out).exists():
        require_acting(loaded_spec)

    with started_run(out, loaded_spec, "search", say, on_progress) as run:  # a new run, or a resumed one
        on_progress = publishing(run.store, on_progress)
        say_plan_notes(run, say)
        fit_probes(run, address, say, on_progress)
        run_fine_tuned_trials(run, address, say, on_progress, on_status)

    from raysearch.report.page import write_report  # matplotlib is slow to import

    results = Results(run)
    chosen = results.chosen  # this is where a checkpoint is chosen
    # A model that learnt from altered copies is meant for real calls, so it is scored under their conditions.
    if chosen and run.spec_of(run.trial(chosen.trial)).train.copies:
        record_conditions(run, chosen.name, address, on_progress)
    _audit_words(results, address, say, on_progress)
    outcome = results.status.as_json() | results.summary.as_json() | results.study.as_json()
    outcome["choice"] = results.choice.as_json()
    outcome["words"] = [text for text in (modality_text(run), swap_text(run, results.choice.checkpoint)) if text]
    outcome["report"] = write_report(results)
    return outcome


def _audit_words(results: Results, address: str | None, say: Say, on_progress: OnProgress) -> None:
    """If the choice reads words with a probe, measure how much gendered words sway it."""
    run = results.run
    chosen = results.chosen
    if chosen is None or not run.spec_of(run.trial(chosen.trial)).model.reads_words or swap_text(run, chosen.name):
        return
    if cluster_address(address) == "local":
        audit_words_of_choice(run, chosen.name, on_progress)
    else:  # the driver of a cluster loads no model
        say(f"Note: the choice reads words. `raysearch audit swap {run.location}` shows if gendered words sway it.")
