"""`search`: many trials in parallel, and their front."""

from pathlib import Path
from typing import Any

from raysearch.config.idle import require_acting
from raysearch.config.loading import Overrides
from raysearch.extras import SEARCH_MODULES, require_train_extra
from raysearch.launch.finishing import finish_search
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import run_folder_at, started_run
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.choice import standing_choice
from raysearch.results.front import Front
from raysearch.results.status import run_status
from raysearch.workflows.front import front
from raysearch.workflows.report import report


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
    """Run or resume a search. Returns what `status` and `front` do, the run's `choice`, and the `report`."""
    loaded = spec_from(spec, overrides)
    require_train_extra(*SEARCH_MODULES)
    if not run_folder_at(out).exists():
        require_acting(loaded)
    with started_run(out, loaded, "search", say, on_progress) as run:
        finish_search(run, address, say, on_progress, on_status)
    choice = standing_choice(run, Front.of_run(run)).as_json()
    return run_status(run).as_json() | front(run.location) | {"choice": choice, "report": report(run.location)}
