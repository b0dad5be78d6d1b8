"""The plots of a run, for the report, for a notebook and for files."""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raysearch.atomic_files import replace_whole
from raysearch.errors import UserError
from raysearch.fairness.intervals import LEVEL
from raysearch.fairness.measures import SCORES
from raysearch.report.audits import Baseline
from raysearch.report.effects_plot import effects_plot
from raysearch.report.plot_style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SERIES, Plot, styled
from raysearch.results.convergence import Convergence
from raysearch.results.front import Front, Point, best_score, on_one_scale, points_of
from raysearch.results.results import Results
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS, KIND_NAMES


def _figure(columns: int = 1, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Plot(figsize=(9, height), dpi=72, layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def _scatter(axes: Axes, rows: Sequence[Point | Baseline], **style: Any) -> None:
    if rows:
        axes.scatter(np.array([row.gap for row in rows], dtype=float), [row.score for row in rows], **style)


def _steps(axes: Axes, rows: Sequence[Point], **style: Any) -> None:
    points = points_of(rows)[::-1]
    axes.step(points[:, 1], points[:, 0], where="post", **style)


def _front_axes(figure: Figure, axes: Axes, front: Front, names_the_clips: bool = True) -> None:
    where = f" {JUDGED_TEXTS[front.judged_on]}" if names_the_clips else ""
    axes.set_xlabel(f"{GAP_NAMES[front.measure]}{where} (points; less is fairer)")
    axes.set_ylabel(f"{SCORES[front.scored_by]}{where} (points)")
    axes.set_xlim(left=0)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside right upper")


def _interval_bars(axes: Axes, row: Any, colour: str) -> None:
    """Draw lines from an assessed checkpoint to the ends of its intervals."""
    if not row or row.gap is None:
        return
    for bound in row.intervals["gap"] or ():
        axes.plot([row.gap, bound], [row.score] * 2, color=colour, lw=0.8, alpha=0.4)
    for bound in row.intervals["score"] or ():
        axes.plot([row.gap] * 2, [row.score, bound], color=colour, lw=0.8, alpha=0.4)


@styled
def front_plot(results: Results, baselines: Sequence[Baseline] = ()) -> Figure:
    """Plot every checkpoint's score against its gap, and mark the front, the references and the choice."""
    front = results.front
    summary = results.summary
    chosen = results.chosen
    figure, (axes,) = _figure(height=5)
    _scatter(axes, front.eligible, s=16, color=GREY, alpha=0.6, lw=0, label="Checkpoints")
    if front.collapsed:
        _scatter(axes, front.collapsed, s=22, color=RED, marker="x", lw=1, label="Collapsed")
        axes.axhline(front.min_wf1, color=RED, lw=0.7, ls=":")
    offered = [member for member in summary.front if member.offered]
    for member in offered:
        _interval_bars(axes, member, BLUE)
    erm = front.baseline(chosen) if chosen else front.reference("erm")
    _interval_bars(axes, erm and results.assessed(erm), "black")
    _steps(axes, offered, color=BLUE, lw=1.5, label="Front, with 95%\nintervals" if offered else None)
    # Each has a noise floor of its own, so no single band could agree with the report's table.
    within_noise = [row for row in offered if row.noise_floor and row.noise_floor.p_value >= 1 - LEVEL]
    beyond_noise = [row for row in offered if row not in within_noise]
    _scatter(axes, beyond_noise, s=36, color=BLUE, zorder=3, label="On it, with a gap\nbeyond noise")
    _scatter(axes, within_noise, s=36, fc="white", ec=BLUE, zorder=3, label="On it, with a gap\nwithin noise")
    paper = front.reference("paper", only_after_objective_acts=True)
    for label, row, marker, colour in (
        ("ERM, fine-tuned", best_score([row for row in front.rows if row.role == "erm"]), "s", "black"),
        ("ERM, probe", summary.plain_head, "p", "black"),
        (f"The paper's settings,\n{KIND_NAMES[paper.model_kind]}" if paper else "", paper, "D", ORANGE),
        ("The corrected probe", summary.head, "p", RED),
    ):
        if row:
            size = 130 if marker == "p" else 90
            _scatter(axes, [row], s=size, marker=marker, fc="none", ec=colour, lw=1.6, label=label, zorder=4)
    _scatter(
        axes, baselines, s=60, marker="^", color=PURPLE, label="Zero-shot, numbered\nas in the table", gid="baselines"
    )
    for number, baseline in enumerate(baselines, 1):
        if baseline.gap is not None:
            axes.annotate(str(number), (baseline.gap, baseline.score), (6, 3), textcoords="offset points", color=PURPLE)
    if chosen:
        _scatter(axes, [chosen], s=260, marker="o", fc="none", ec=GREEN, lw=2.2, label="Chosen", zorder=5, gid="chosen")
    _front_axes(figure, axes, front)
    return figure


@styled
def fronts_plot(fronts: Mapping[str, Front]) -> Figure:
    """Plot several fronts together: those of several runs, or of the modes of one run."""
    figure, (axes,) = _figure(height=4)
    for index, (name, front) in enumerate(on_one_scale(fronts).items()):
        colour = "black" if name == "ERM" else SERIES[index % len(SERIES)]
        _scatter(axes, front.eligible, s=14, color=colour, alpha=0.35, lw=0)
        _steps(axes, front.members, color=colour, marker="o", label=f" {name}")  # a leading _ would hide it
        if erm := front.reference("erm"):
            _scatter(axes, [erm], s=90, marker="s", fc="none", ec=colour, lw=1.6, zorder=4)
    axes.scatter([], [], s=90, marker="s", fc="none", ec=GREY, lw=1.6, label="ERM")
    first, *others = fronts.values()
    _front_axes(figure, axes, first, names_the_clips=all(front.judged_on == first.judged_on for front in others))
    return figure


@styled
def history_plot(results: Results) -> Figure:
    """Plot the score, both gaps and lambda by epoch, with the references and the choice picked out."""
    results = results.trials
    trials = results.front.by_trial()
    notable = {
        "ERM": best_score([row for row in results.front.rows if row.role == "erm"]),
        "The paper's settings": results.front.reference("paper"),
        "Chosen": results.chosen,
    }
    marked = {row.trial: title for title, row in notable.items() if row}
    figure, panels = _figure(4, height=3.1)
    titles = {
        "score": f"Dev {SCORES[results.front.scored_by]}",
        "gap": f"Dev {GAP_NAMES[results.front.measure]}",
        "loss_gap": "Dev loss gap (nats)",
        "lambda_": "Lambda in force",
    }
    colours = {"ERM": "black", "Chosen": GREEN}
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for number, rows in trials.items():
            style: dict[str, Any] = {"color": GREY, "lw": 0.7, "alpha": 0.4}
            if name := marked.get(number):
                style = {"color": colours.get(name, ORANGE), "lw": 2, "marker": ".", "zorder": 3, "label": name}
            axes.plot([row.epoch for row in rows], np.array([getattr(row, key) for row in rows], dtype=float), **style)
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if panels[0].get_legend_handles_labels()[0]:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled
def hypervolume_plot(results: Results) -> Figure:
    """Plot the front's hypervolume against training time, with a line where it settled."""
    convergence = Convergence.of(results.trials.front if results.trials.front.by_trial() else results.front)
    figure, (axes,) = _figure(height=2.6)
    axes.step(convergence.minutes, convergence.volumes, where="post", color=BLUE)
    axes.axvline(convergence.settled_minutes, color=GREY, lw=0.8, ls=":")
    axes.set(xlabel="Minutes of training, summed over trials", ylabel="Hypervolume")
    axes.set_xlim(left=0)
    return figure


@styled
def calibration_plot(results: Results) -> Figure:
    """Plot accuracy against confidence, with a panel for each model and a line for each group.

    `UserError` is raised if the run stored no probabilities.
    """
    models = results.calibrations
    if not models:
        raise UserError(f"The predictions of {results.run.location} were stored without probabilities.")
    figure, panels = _figure(len(models))
    for axes, (name, groups) in zip(panels, models.items(), strict=True):
        axes.plot([0, 100], [0, 100], color=GREY, lw=0.8, ls=":")
        for index, (group, calibration) in enumerate(groups.items()):
            colour = SERIES[index % len(SERIES)]
            axes.plot(*zip(*calibration.bins, strict=True), color=colour, marker="o", ms=4, label=f" {group}")
        axes.set(title=name, xlabel="Confidence (%)", ylabel="Right (%)", xlim=(0, 100), ylim=(0, 100))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


PLOTS_OF_A_RUN: dict[str, Callable[[Results], Figure]] = {
    "front": front_plot,
    "effects": effects_plot,
    "history": history_plot,
    "hypervolume": hypervolume_plot,
    "calibration": calibration_plot,
}


@styled
def save(figure: Figure, path: Path) -> None:
    """Write the figure in the format that the suffix names. Raise `UserError` unless that is PNG, SVG or PDF."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path}: a plot's name ends in .png, .svg or .pdf.")
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    replace_whole(path, content.getvalue())


@styled
def as_svg(figure: Figure) -> str:
    """Return the figure as an `<svg>` element without a fixed size, to be put into a page."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # only the layout uses matplotlib's font
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = buffer.getvalue()
    return re.sub(r' (width|height)="[\d.]+pt"', "", svg[svg.index("<svg") :], count=2)


def places(figure: Figure, rows: Sequence[Point]) -> np.ndarray:
    """Return where each row lies in a front plot that has been drawn, in per cent from its left and its top."""
    fractions = (figure.axes[0].transData + figure.transFigure.inverted()).transform(points_of(rows)[:, ::-1])
    return 100 * np.column_stack([fractions[:, 0], 1 - fractions[:, 1]])
