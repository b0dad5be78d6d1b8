"""Tables for a paper."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import RATES, defined_mean, group_rates, number
from raysearch.report.table_formats import Table
from raysearch.results.front import Front, Point, best_score, each_model_once, on_one_scale, own_part
from raysearch.results.results import Results
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES, ROLES, figure_names, interval, settings_text

_RATE_NAMES = {"tpr": "TPR", "fpr": "FPR", "wf1": "W-F1", "acc": "Accuracy"}


def _details(evidence: SplitMetrics, checkpoint: str, language: str | None = None) -> dict[str, Any]:
    """By column: the counts, 95% intervals, each group's figures, and with two groups the signed gaps."""
    estimate = evidence.estimate(checkpoint)
    cells = estimate.outcomes.cells
    rows = slice(None) if language is None else slice(row := cells.languages.index(language), row + 1)
    inside = np.isin(cells.language, np.arange(len(cells.languages))[rows])
    rates = group_rates(estimate.outcomes.counts())[rows]  # [languages, groups, rates]

    def counts(prefix: str, members: np.ndarray) -> dict[str, Any]:
        speakers = {evidence.utterances[index].speaker for index in np.flatnonzero(members)} - {""}
        return {f"{prefix}Utterances": int(members.sum()), f"{prefix}Speakers": len(speakers) or None}

    found = counts("", inside)
    for key, title in {
        evidence.score: SCORES[evidence.score],
        "wf1": "W-F1",
        "acc": "Accuracy",
        evidence.measure: GAP_NAMES[evidence.measure],
        "avg_gap": "AVG gap",
    }.items():
        found[f"{title}, 95%"] = interval(estimate.interval(key, rows))
    for column, group in enumerate(cells.groups):
        own = dict(zip(RATES, map(number, defined_mean(rates[:, column], axis=0)), strict=True))
        found |= counts(f"{group}: ", inside & (cells.group == column))
        found |= {f"{group}: {_RATE_NAMES[key]}": own[key] for key in ("wf1", "acc")}
    if len(cells.groups) == 2:
        signed = zip(RATES, defined_mean(rates[:, 0] - rates[:, 1], axis=0), strict=True)
        found |= {f"{_RATE_NAMES[key]}, {' minus '.join(cells.groups)}": number(value) for key, value in signed}
    return found


def _table(rows: list[dict[str, Any]]) -> Table:
    return Table(list(rows[0]) if rows else ["Checkpoint"], [list(row.values()) for row in rows])


def paper_table(results: Results, split: str = "dev") -> Table:
    """Accuracy and the four gaps as observed, by language and as means. On test, of those that have been scored."""
    run, models = results.run, {title: row.name for title, row in results.compared.items()}
    view = View(class_mix="observed")
    evidence = SplitMetrics.of_front(run, results.front, view)
    if split == "test":
        evidence = SplitMetrics.of_stored_test(run, view=view)
        models = {title: name for title, name in models.items() if run.test.predictions(name) is not None}
    if not models:
        raise UserError(
            "No checkpoint has predictions on this split yet. `raysearch confirm` makes those of the test split."
        )
    rows = []
    for language in (*sorted(evidence.languages), *[None] * (len(evidence.languages) > 1)):
        for name, checkpoint in models.items():
            whole = evidence.figures(checkpoint)
            own = whole.languages[language] if language else whole
            figures = {title: getattr(own, key) for key, title in figure_names(evidence.score).items()}
            names = {"Language": language or "Mean", "Model": name, "Checkpoint": checkpoint}
            rows.append(names | figures | _details(evidence, checkpoint, language))
    return _table(rows)


def front_table(front: Front) -> Table:
    """The front, and then the references that are not on it."""
    members = each_model_once(front.members)
    others = list({row.name: row for row in map(front.reference, ROLES) if row and row not in front.members}.values())
    rows = [
        [
            row.name,
            row.score,
            row.gap,
            row.lambda_,
            settings_text(row),
            "no" if row in others else "yes",
        ]
        for row in members + others
    ]
    return Table(
        ["Checkpoint", SCORES[front.scored_by], GAP_NAMES[front.measure], "Lambda", "Settings", "On the front"], rows
    )


def ablation_table(results: Results) -> Table:
    """Each trial, at its best dev score among the checkpoints that its own objective has shaped; then two probes."""
    front, dev, rows = results.trials.front, results.trials.dev, []
    probes = filter(None, map(front.reference, ("plain_head", "head")))
    for checkpoints in (*front.by_trial().values(), *([row] for row in probes)):
        row = best_score(own_part(checkpoints) or checkpoints)
        assert row
        idle = row.plain and row.role not in ("erm", "plain_head") and not own_part(checkpoints)
        figures = {title: getattr(row, key) for key, title in figure_names(front.scored_by).items() if key in SCORES}
        figures[GAP_NAMES[front.measure]] = row.gap
        note = "collapsed" if front.is_collapsed(row) else "no fairness term acted" if idle else ""
        rest = {"Worst language": row.worst_language_gap, "Note": note}
        rows.append({"Settings": settings_text(row), "Checkpoint": row.name} | figures | rest | _details(dev, row.name))
    return _table(rows)


def fronts_by_mode(front: Front) -> dict[str, Front]:
    modes: dict[str, list[Point]] = {}
    for rows in front.by_trial().values():
        first_own = len(rows) - len(own_part(rows))
        for index, row in enumerate(rows):
            modes.setdefault(row.mode if index >= first_own else "ERM" if row.plain else "trunk", []).append(row)
    return {mode: replace(front, rows=rows) for mode, rows in modes.items()}


def comparison_table(fronts: Mapping[str, Front], title: str = "Run") -> Table:
    rows, score = [], next((SCORES[front.scored_by] for front in fronts.values()), "W-F1")
    for name, front in on_one_scale(fronts).items():
        members = front.members
        ends = [value for row in members[:1] + members[-1:] for value in (row.score, row.gap)] or [None] * 4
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
