"""The report: one HTML file that opens offline, also while the search is running."""

import re
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from raysearch import __version__, user_code
from raysearch.config.yaml_text import yaml_text
from raysearch.corpus.values.bands import column_of
from raysearch.fairness.confusion import group_confusions
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Outcomes, class_recalls, number
from raysearch.report import audits, front_tables, plots
from raysearch.report.answer import answer_of, attribute_pictures
from raysearch.report.data_notes import public_text
from raysearch.report.reliability_tables import conditions_table
from raysearch.results import wording
from raysearch.results.claims import sentences
from raysearch.results.confirmable import cells_lacking_speakers, confirmable_limit
from raysearch.results.convergence import Convergence
from raysearch.results.front import Front
from raysearch.results.results import Results
from raysearch.results.split_metrics import SplitMetrics, with_intervals
from raysearch.results.study.next_spec import narrowed_spaces, write_next_spec
from raysearch.results.study.outcomes import finished_trials, result_of
from raysearch.results.study.sentences import objective_notes, value_text
from raysearch.results.view import AS_SEARCHED, View
from raysearch.results.words import modality_text, swap_text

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
    named=wording.named,
    value_text=value_text,
    savings=wording.savings,
    noise=wording.noise_text,
    behind=wording.behind_text,
    headline=sentences.headline,
    details=sentences.details,
    column=column_of,
    upper_first=lambda text: text[:1].upper() + text[1:],
    code=lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
    without_folders=lambda text: re.sub(r"(?<![\w:/])/(?:[^\s/]+/)+", "", text),  # the page is made to be passed on
)


def write_report(results: Results, view: View = AS_SEARCHED) -> str:
    """Write the run's report and its narrower spec, and return the report's address.

    Each of the view's attributes gets a section.
    """
    run = results.run
    front = results.front
    measure = front.measure if user_code.is_usable(front.measure) else "avg_gap"
    limit = confirmable_limit(run.utterances, run.info.spec.data, measure, front.class_mix)
    lacks = cells_lacking_speakers(run.utterances, run.info.spec.data)
    content = {
        "version": __version__,
        "info": run.info,
        "status": results.status,
        "data": run.data_summary(),
        "confirmable": wording.confirmable_text(limit, wording.GAP_NAMES[measure], lacks),
        "name": run.location.partition("?")[0].rstrip("/").rpartition("/")[2],
        "note": lambda problem: public_text(problem, run.info.spec.data),
        "scores": SCORES,
        "judged": wording.JUDGED_TEXTS[front.judged_on],
        "mix_texts": wording.MIX_TEXTS,
        "gap_names": wording.GAP_NAMES,
        "kind_names": wording.KIND_NAMES,
        "sides": wording.SIDES,
        "folds": wording.FOLDS if run.has_folds or front.judged_on == "folds" else None,
        "gap_name": wording.GAP_NAMES[front.measure],
        "score_name": SCORES[front.scored_by],
        "reference_gap": front.reference_gap,
        "needs_trust": wording.NEEDS_TRUST,
        "test_uses": run.test.uses(),
        "audits": [(result, audits.audit_tables(result)) for result in run.audits.latest()],
        "audit_titles": audits.TITLES,
        "has_results": bool(front.rows),
    }
    if front.rows:
        content |= _findings(results) | _by_group(results, view)
    if results.study.effects:
        write_next_spec(run, results.study)
    return run.derived.write_report(_TEMPLATES.get_template("report.html").render(content))


def _figures(results: Results, baselines: list[audits.Baseline], modes: dict[str, Front]) -> dict[str, Figure]:
    """Draw the plots that the run has data for, by their names in the templates."""
    trials = results.trials
    figures = {
        "front": plots.front_plot(results, baselines if trials is results else ()),
        "hypervolume": plots.hypervolume_plot(results),
    }
    if results.summary.fine_tuned:
        figures["fine_tuned"] = plots.front_plot(trials, baselines)
    if results.study.effects:
        figures["effects"] = plots.effects_plot(results)
    if trials.front.by_trial():
        figures["history"] = plots.history_plot(results)
    if modes:
        figures["modes"] = plots.fronts_plot(modes)
    if results.calibrations:
        figures["calibration"] = plots.calibration_plot(results)
    return figures


def _findings(results: Results) -> dict[str, Any]:
    """Return what the templates show of a run that has at least one checkpoint."""
    front = results.front
    dev = results.dev
    chosen = results.chosen
    summary = results.summary
    trials = results.trials
    baselines = audits.baseline_rows(trials)
    modes = front_tables.fronts_by_mode(trials)
    figures = _figures(results, baselines, modes)
    drawn = {name: Markup(plots.as_svg(figure)) for name, figure in figures.items()}  # matplotlib escapes its text
    ends = results.run.trial_ends()
    conditions = results.run.conditions(chosen.name) if chosen else None
    # Later points lie on top, so the notable ones come last, where the pointer finds them.
    notable = {row.name for row in (*results.compared.values(), *summary.front)}
    shown = sorted((row for row in front.rows if row.gap is not None), key=lambda row: row.name in notable)
    erm = front.baseline(chosen)
    references = [getattr(summary, role) for role in wording.ROLES]
    return {
        "summary": summary,
        "chosen": chosen and results.assessed(chosen),
        "baseline": erm and results.assessed(erm),
        "references": [row for row in references if row],
        "choice": results.choice,
        "baselines": baselines,
        "answer": answer_of(results),
        "verdicts": results.claims,
        "languages": dev.languages,
        "left_out_of_gaps": wording.left_out_of_gaps(dev.truth.too_small, dev.truth.unweighed(), dev.class_mix),
        "trials": [(result_of(rows), ends.get(trial)) for trial, rows in trials.front.by_trial().items()],
        "finished_trials": finished_trials(results.run, trials.front),
        "plots": drawn,
        "points": list(zip(shown, plots.places(figures["front"], shown), strict=True)),
        "models": {
            title: dict(with_intervals(dev.estimate(row.name)))
            | {"checkpoint": row.name, "confusion": group_confusions(dev.outcomes(row.name))}
            for title, row in results.compared.items()
        },
        "figure_names": wording.figure_names(front.scored_by),
        "calibrations": results.calibrations,
        "modes": front_tables.comparison_table(modes, "Mode"),
        "study": results.study,
        "conditions": conditions,
        "conditions_table": conditions and conditions_table(conditions),
        "modalities": results.run.modalities,
        "modality_text": modality_text(results.run),
        "swap_text": swap_text(results.run, results.choice.checkpoint),
        "next_spaces": yaml_text(narrowed_spaces(results.run, results.study)),
        "convergence": Convergence.of(trials.front if trials.front.by_trial() else front),
        "objective_notes": objective_notes(trials.front, results.spec),
    }


def _by_group(results: Results, view: View) -> dict[str, Any]:
    """Return each class's recall and each of the view's attributes, for the choice and for ERM beside it."""
    chosen = results.chosen
    if not chosen:
        return {"recalls": None}
    erm = results.front.baseline(chosen)
    erm_name = erm.name if erm and erm.name != chosen.name else None
    dev = SplitMetrics.of_front(results.run, results.front, view.with_bands(results.run))
    after = dev.by_attribute(chosen.name, erm_name)
    before = dev.by_attribute(erm_name, None) if erm_name else {}
    pictures = attribute_pictures(before, after)
    return {
        "recalls": _recalls(dev.outcomes(chosen.name)),
        "recalls_before": erm_name and _recalls(dev.outcomes(erm_name)),
        "attributes": [
            (picture, judged) for picture, judged in zip(pictures, after.values(), strict=True) if picture.after.groups
        ],
    }


def _recalls(outcomes: Outcomes) -> dict[str, dict[str, dict[str, float | None]]]:
    """Return the recalls by language, group and class, for the cells that hold any utterance."""
    cells = outcomes.cells
    recalls = class_recalls(outcomes.counts())[..., :-1]
    by_language: dict[str, Any] = {}
    for row, column in np.argwhere(cells.sums()[:, :-1]):
        by_class = dict(zip(outcomes.classes, map(number, recalls[row, column]), strict=True))
        by_language.setdefault(cells.languages[row], {})[cells.groups[column]] = by_class
    return by_language
