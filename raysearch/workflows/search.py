"""`search`: many trials in parallel, and their front."""

from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides
from raysearch.config.unused_keys import require_acting
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import run_folder_at, started_run
from raysearch.launch.stages import run_stages
from raysearch.optional_dependencies import SEARCH_MODULES, require_train_extra
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.results import Results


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
        run_stages(run, address, say, on_progress, on_status)
    from raysearch.report.page import write_report  # matplotlib is slow to import

    results = Results(run)
    found = results.status.as_json() | results.summary.as_json()
    return found | {"choice": results.choice.as_json(), "report": write_report(results)}
