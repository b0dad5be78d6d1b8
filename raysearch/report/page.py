"""The report: one HTML file that opens offline, also while the search is running."""

from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from raysearch import __version__, user_code
from raysearch.corpus.predictions import probabilities_in
from raysearch.fairness.calibration import Calibration, group_calibrations
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Outcomes
from raysearch.report import audits, plots, tables
from raysearch.results import wording
from raysearch.results.choice import compared_models, standing_choice
from raysearch.results.convergence import Convergence
from raysearch.results.evidence import Evidence, confirmable_limit, with_intervals
from raysearch.results.front import Front
from raysearch.results.influence import MIN_TRIALS, objective_notes, setting_effects
from raysearch.results.status import run_status
from raysearch.results.verdicts import verdicts_on
from raysearch.runs.folder import RunFolder

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raysearch.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    figure=wording.figure,
    interval=wording.interval,
    settings=wording.settings_text,
    savings=wording.savings,
    harm=wording.harm_text,
)


def write_report(run: RunFolder) -> str:
    front = Front.of_run(run)
    measure = front.measure if user_code.is_usable(front.measure) else "avg_gap"
    limit = confirmable_limit(run.utterances, run.info.spec.data, measure)
    content = {
        "version": __version__,
        "info": run.info,
        "status": run_status(run),
        "data": run.data_summary(),
        "confirmable": wording.confirmable_text(limit, wording.GAP_NAMES[measure]),
        "gap_names": wording.GAP_NAMES,
        "sides": wording.SIDES,
        "folds": run.has_folds and wording.FOLDS,
        "gap_name": wording.GAP_NAMES[front.measure],
        "score_name": SCORES[front.scored_by],
        "reference_gap": front.reference_gap,
        "needs_trust": wording.NEEDS_TRUST,
        "test_uses": run.test_uses(),
        "audits": [(result, audits.audit_tables(result)) for result in run.audits.latest()],
        "audit_titles": audits.TITLES,
        "has_results": bool(front.rows),
    }
    if front.rows:
        content |= _results(run, front)
    return run.write_report(_TEMPLATES.get_template("report.html").render(content))


def _results(run: RunFolder, front: Front) -> dict[str, Any]:
    dev, spec = Evidence.of_dev(run), run.info.spec
    summary = dev.front_summary(front)
    choice = standing_choice(run, front)
    chosen = next((row for row in front.rows if row.name == choice.checkpoint), None)
    models = compared_models(front, chosen)
    marked = {run.checkpoint(checkpoint).trial: name for name, checkpoint in models.items()}
    baselines, convergence = audits.baseline_rows(run), Convergence.of(front)
    front_plot, modes = plots.front_plot(front, summary, chosen, baselines), tables.fronts_by_mode(front)
    figures = {
        "front": front_plot,
        "hypervolume": plots.hypervolume_plot(convergence),
    }
    if modes:
        figures |= {"history": plots.history_plot(front.by_trial(), marked), "modes": plots.fronts_plot(modes)}
    if calibrations := calibrations_of(run, dev, models):
        figures["calibration"] = plots.calibration_plot(calibrations)
    drawn = {name: Markup(plots.as_svg(figure)) for name, figure in figures.items()}  # matplotlib escapes its text
    # Later ones lie on top, so those that matter are the ones that the pointer finds.
    notable = {*models.values(), *(row.name for row in summary.front)}
    shown = sorted(
        (row for row in front.rows if row.gap is not None),
        key=lambda row: row.name in notable,
    )
    return {
        "summary": summary,
        "chosen": chosen and dev.assessed(chosen, front),
        "baseline": (plain := front.baseline(chosen)) and dev.assessed(plain, front),
        "references": [row for role in wording.ROLES if (row := getattr(summary, role))],
        "choice": choice,
        "baselines": baselines,
        "claims": verdicts_on(run, chosen.name) if chosen else [],
        "plots": drawn,
        "points": list(zip(shown, plots.places(front_plot, shown), strict=True)),
        "models": {
            name: dict(with_intervals(dev.estimate(checkpoint)))
            | {"checkpoint": checkpoint, "confusion": _confusion(dev.outcomes(checkpoint))}
            for name, checkpoint in models.items()
        },
        "figure_names": wording.figure_names(front.scored_by),
        "calibrations": calibrations,
        "modes": tables.comparison_table(modes, "Mode"),
        "effects": setting_effects(front, spec),
        "convergence": convergence,
        "min_trials": MIN_TRIALS,
        "idle": objective_notes(front, spec),
    }


def calibrations_of(run: RunFolder, dev: Evidence, models: dict[str, str]) -> dict[str, dict[str, Calibration]]:
    """Of those whose predictions have probabilities, which an earlier release did not keep."""
    found = {name: probabilities_in(run.dev_predictions(checkpoint)) for name, checkpoint in models.items()}
    groups = {name: group_calibrations(dev.outcomes(models[name]), own) for name, own in found.items() if own.size}
    return {name: own for name, own in groups.items() if own}


def _confusion(outcomes: Outcomes) -> dict[str, dict[str, list[float | None]]]:
    """Per group and true class, the per cent of utterances given each class, over all languages."""
    size, cells = len(outcomes.classes), outcomes.cells
    counts = np.zeros((len(cells.groups) + 1, size, size + 1))
    np.add.at(counts, (cells.group, outcomes.label, outcomes.prediction), 1)
    return {
        group: {
            label: [100 * count / row.sum() if row.any() else None for count in row[:size]]
            for label, row in zip(outcomes.classes, counts[index], strict=True)
        }
        for index, group in enumerate(cells.groups)
    }
