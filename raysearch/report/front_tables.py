"""Tables of fronts: one front's checkpoints, and several fronts side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from raysearch.fairness.measures import SCORES
from raysearch.report.table_formats import Table
from raysearch.results.by_model import fronts_by_model
from raysearch.results.front import Front, Point, after_objective_acts, each_model_once, on_one_scale
from raysearch.results.results import Results
from raysearch.results.study.outcomes import finished_trials
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS, MODEL_NAMES, ROLES, settings_text
from raysearch.runs.folder import RunFolder


def front_table(results: Results) -> Table:
    """Return the checkpoints that the front offers, and then the references that are not among them."""
    front = results.front
    offered = results.dev.worth_offering(front.members)
    references = {row.name: row for row in map(front.reference, ROLES) if row and row not in offered}
    rows = []
    for row in (*each_model_once(offered), *references.values()):
        is_member = "yes" if row in front.members else "no"
        rows.append([row.name, row.score, row.gap, row.lambda_, settings_text(row), is_member])
    header = ["Checkpoint", SCORES[front.scored_by], GAP_NAMES[front.measure], "Lambda", "Settings", "On the front"]
    return Table(header, rows)


def fronts_of_runs(runs: Mapping[str, RunFolder], view: View) -> dict[str, Front]:
    """Return a front for each kind of model in each run, by a title that names both, and the clips that judge it."""
    fronts = {}
    for name, run in runs.items():
        for model, judged in fronts_by_model(run, view).items():
            fronts[f"{name}: {MODEL_NAMES[model]}, {JUDGED_TEXTS[judged.front.judged_on]}"] = judged.front
    return fronts


def fronts_by_mode(results: Results) -> dict[str, Front]:
    """Split the checkpoints of the finished fine-tuned trials by the mode that has shaped them."""
    modes: dict[str, list[Point]] = {}
    for rows in finished_trials(results.run, results.front).values():
        shaped = after_objective_acts(rows)
        for row in rows:
            modes.setdefault(_mode_in_force(row, shaped), []).append(row)
    return {mode: replace(results.front, rows=rows) for mode, rows in modes.items()}


def _mode_in_force(row: Point, shaped: Sequence[Point]) -> str:
    """Return the mode whose term acted. Without one, a checkpoint is ERM, or has only corrections for skew."""
    has_no_penalty = row not in shaped or (row.mode in ("fixed", "adaptive") and row.lambda_ == 0)
    if not has_no_penalty:
        return row.mode
    return "ERM" if row.plain else "no penalty"


def comparison_table(fronts: Mapping[str, Front], title: str = "Run") -> Table:
    """Return a row for each front, with its ERM, its two ends and its hypervolume. `title` heads their names."""
    score = next((SCORES[front.scored_by] for front in fronts.values()), "W-F1")
    rows = []
    for name, front in on_one_scale(fronts).items():
        members = front.members
        ends: list[float | None] = [None] * 4
        if members:
            ends = [members[0].score, members[0].gap, members[-1].score, members[-1].gap]
        erm = front.reference("erm")
        of_erm = [erm.score, erm.gap] if erm else [None, None]
        rows.append([name, len(front.rows), len(front.collapsed), *ends, front.hypervolume, front.min_wf1, *of_erm])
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
        f"ERM's {score}",
        "ERM's gap",
    ]
    return Table(header, rows)
