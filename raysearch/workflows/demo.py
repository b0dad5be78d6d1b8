"""`demo`: a whole search on a small synthetic corpus."""

from pathlib import Path
from typing import Any

from raysearch.config.loading import SHIPPED, Overrides, load_spec, override
from raysearch.corpus.synthetic import demo_folder, synthesise_corpus
from raysearch.launch.run_setup import started_run
from raysearch.launch.stages import run_stages
from raysearch.optional_dependencies import SEARCH_MODULES, require_train_extra
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.claims.verdicts import figures_on
from raysearch.results.results import Results
from raysearch.runs.folder import RunFolder
from raysearch.scoring.held_out import metrics_on_test
from raysearch.workflows.confirm import confirm
from raysearch.workflows.select import select

MAX_WF1_DROP = 1.0
# The errors on calm women all point one way. AVG gap sees that harm, with less noise than the recalls.
SETTINGS = {"search.gap": "avg_gap", "search.trials": 8, "model.encoder": "openai/whisper-tiny"}


def demo(
    out: str | Path = "runs/demo",
    overrides: Overrides = (),
    *,
    seed: int = 0,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Synthesise a small corpus, search it, choose a checkpoint, test it, and write the report.

    Args:
        out: The run folder. The same call resumes it.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        seed: The seed of the corpus, the training and the search.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.
        on_status: Called with the run's status as the trials go on.

    Returns:
        What `front` returns, with the `run`, the checkpoint `selected` on dev, its `test` figures beside ERM's, and
            the address of the `report`.

    Raises:
        UserError: An override is not valid, `out` holds another run, or the `train` extra is not installed.
        TrainingError: Every trial failed.
    """
    spec = load_spec(SHIPPED / "recommended-cpu.yaml", SETTINGS | {"train.seed": seed, "search.seed": seed})
    spec = override(spec, overrides)
    require_train_extra(*SEARCH_MODULES, "espeakng_loader")
    say(
        "The demo's speech is synthetic (eSpeak NG), and its skew is made: in train and dev, women are few, "
        "and nearly all joyful or angry. It says nothing of real voices."
    )
    manifest = synthesise_corpus(demo_folder(seed), seed, on_progress)
    spec = override(spec, {"data.manifest": manifest})
    with started_run(out, spec, "search", say, on_progress, synthetic=True) as run:
        run_stages(run, None, say, on_progress, on_status)
    selected = select(run.location, max_wf1_drop=MAX_WF1_DROP)
    test = _test_figures(run, selected, on_progress) if selected["checkpoint"] else None
    from raysearch.report.page import write_report  # matplotlib is slow to import

    results = Results(run)
    outcome = {"run": run.location, "selected": selected, "test": test, "report": write_report(results)}
    return results.summary.as_json() | outcome


def _test_figures(run: RunFolder, selected: dict[str, Any], on_progress: OnProgress) -> dict[str, Any]:
    """Confirm the choice, and return its test figures beside ERM's.

    The test split gives only one finding, so it is spent on the claim that the choice was made for.
    """
    verdict = confirm(run.location, trust_code=True, on_progress=on_progress)
    if not verdict["tested"]:
        run.test.begin_use("demo")
    test = metrics_on_test(run, on_progress)
    erm = selected["erm"]["checkpoint"]
    return {
        "selected": figures_on(test, selected["checkpoint"], erm).as_json(),
        "erm": figures_on(test, erm, erm).as_json(),
        "verdict": verdict,
    }
