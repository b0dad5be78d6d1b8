"""Tables for a paper."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import RATES, defined_mean, group_rates, number
from raysearch.report.table_formats import Table
from raysearch.results.front import Front, Point, after_objective_acts, best_score, each_model_once, on_one_scale
from raysearch.results.results import Results
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES, ROLES, figure_names, interval, settings_text

_RATE_NAMES = {"tpr": "TPR", "fpr": "FPR", "wf1": "W-F1", "acc": "Accuracy"}


def _details(metrics: SplitMetrics, checkpoint: str, language: str | None = None) -> dict[str, Any]:
    """Return further columns for a checkpoint's row, in one language or over all.

    They hold the counts, the 95% intervals, each group's figures and, if there are two groups, the signed gaps.
    """
    estimate = metrics.estimate(checkpoint)
    cells = estimate.outcomes.cells
    languages = slice(None)
    if language is not None:
        index = cells.languages.index(language)
        languages = slice(index, index + 1)
    in_languages = np.isin(cells.language, np.arange(len(cells.languages))[languages])
    rates = group_rates(estimate.outcomes.counts())[languages]  # [languages, groups, rates]

    def counts(prefix: str, members: np.ndarray) -> dict[str, Any]:
        speakers = {metrics.utterances[member].speaker for member in np.flatnonzero(members)} - {""}
        return {f"{prefix}Utterances": int(members.sum()), f"{prefix}Speakers": len(speakers) or None}

    columns = counts("", in_languages)
    titles = {
        metrics.score: SCORES[metrics.score],
        "wf1": "W-F1",
        "acc": "Accuracy",
        metrics.measure: GAP_NAMES[metrics.measure],
        "avg_gap": "AVG gap",
    }
    for key, title in titles.items():
        columns[f"{title}, 95%"] = interval(estimate.interval(key, languages))
    for group_index, group in enumerate(cells.groups):
        mean_rates = dict(zip(RATES, map(number, defined_mean(rates[:, group_index], axis=0)), strict=True))
        columns |= counts(f"{group}: ", in_languages & (cells.group == group_index))
        columns |= {f"{group}: {_RATE_NAMES[key]}": mean_rates[key] for key in ("wf1", "acc")}
    if len(cells.groups) == 2:
        signed_gaps = defined_mean(rates[:, 0] - rates[:, 1], axis=0)
        for key, gap in zip(RATES, signed_gaps, strict=True):
            columns[f"{_RATE_NAMES[key]}, {' minus '.join(cells.groups)}"] = number(gap)
    return columns


def _table(rows: list[dict[str, Any]]) -> Table:
    return Table(list(rows[0]) if rows else ["Checkpoint"], [list(row.values()) for row in rows])


def paper_table(results: Results, split: str = "dev") -> Table:
    """Return accuracy and the four gaps at the observed class mix, by language and as means.

    On the test split, only checkpoints that have been scored there are listed. With none, `UserError` is raised.
    """
    run = results.run
    models = {title: row.name for title, row in results.compared.items()}
    view = View(class_mix="observed")
    metrics = SplitMetrics.of_front(run, results.front, view)
    if split == "test":
        metrics = SplitMetrics.of_stored_test(run, view=view)
        models = {title: name for title, name in models.items() if run.test.predictions(name) is not None}
    if not models:
        raise UserError(
            "No checkpoint has predictions on this split yet. `raysearch confirm` makes those of the test split."
        )
    languages: list[str | None] = [*sorted(metrics.languages)]
    if len(languages) > 1:
        languages.append(None)  # for the mean over languages
    rows = []
    for language in languages:
        for name, checkpoint in models.items():
            overall = metrics.figures(checkpoint)
            shown = overall.languages[language] if language else overall
            figures = {title: getattr(shown, key) for key, title in figure_names(metrics.score).items()}
            names = {"Language": language or "Mean", "Model": name, "Checkpoint": checkpoint}
            rows.append(names | figures | _details(metrics, checkpoint, language))
    return _table(rows)


def front_table(front: Front) -> Table:
    """Return the checkpoints on the front, and then the references that are not on it."""
    members = each_model_once(front.members)
    references = {row.name: row for row in map(front.reference, ROLES) if row and row not in front.members}
    off_front = list(references.values())
    rows = [
        [row.name, row.score, row.gap, row.lambda_, settings_text(row), "no" if row in off_front else "yes"]
        for row in members + off_front
    ]
    header = ["Checkpoint", SCORES[front.scored_by], GAP_NAMES[front.measure], "Lambda", "Settings", "On the front"]
    return Table(header, rows)


def ablation_table(results: Results) -> Table:
    """Return a row for each trial, and then for the plain and the corrected probe.

    A trial is shown at its best dev score among the checkpoints that its own objective has shaped.
    """
    front = results.trials.front
    dev = results.trials.dev
    probes = filter(None, map(front.reference, ("plain_head", "head")))
    rows = []
    for checkpoints in (*front.by_trial().values(), *([probe] for probe in probes)):
        shaped = after_objective_acts(checkpoints)
        best = best_score(shaped or checkpoints)
        assert best
        note = ""
        if front.is_collapsed(best):
            note = "collapsed"
        elif best.plain and best.role not in ("erm", "plain_head") and not shaped:
            note = "no fairness term acted"
        row: dict[str, Any] = {"Settings": settings_text(best), "Checkpoint": best.name}
        row |= {title: getattr(best, key) for key, title in figure_names(front.scored_by).items() if key in SCORES}
        row[GAP_NAMES[front.measure]] = best.gap
        row["Worst language"] = best.worst_language_gap
        row["Note"] = note
        rows.append(row | _details(dev, best.name))
    return _table(rows)


def fronts_by_mode(front: Front) -> dict[str, Front]:
    """Split a front's checkpoints by mode.

    A checkpoint that its trial's own objective has not yet shaped counts under "ERM" or "trunk".
    """
    modes: dict[str, list[Point]] = {}
    for rows in front.by_trial().values():
        first_shaped = len(rows) - len(after_objective_acts(rows))
        for index, row in enumerate(rows):
            if index >= first_shaped:
                mode = row.mode
            elif row.plain:
                mode = "ERM"
            else:
                mode = "trunk"
            modes.setdefault(mode, []).append(row)
    return {mode: replace(front, rows=rows) for mode, rows in modes.items()}


def comparison_table(fronts: Mapping[str, Front], title: str = "Run") -> Table:
    """Return a row for each front, with its two ends and its hypervolume. `title` heads the column of their names."""
    score = next((SCORES[front.scored_by] for front in fronts.values()), "W-F1")
    rows = []
    for name, front in on_one_scale(fronts).items():
        members = front.members
        ends: list[float | None] = [None] * 4
        if members:
            ends = [members[0].score, members[0].gap, members[-1].score, members[-1].gap]
        rows.append([name, len(front.rows), len(front.collapsed), *ends, front.hypervolume, front.min_wf1])
    header = [
        title,
        "Checkpoints",
        "Collapsed",
        f"Best {score}",
        "Its gap",
        f"{score} at the smallest gap",
        "Smallest gap",
        "Hypervolume",
        "Collapse line",
    ]
    return Table(header, rows)
