"""The plots of a run, for the report, for a notebook and for files."""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raysearch.atomic_files import replace_whole
from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.report.audits import Baseline
from raysearch.results.front import Front, Point, on_one_scale, points_of
from raysearch.results.results import Results
from raysearch.results.search_analysis import Convergence
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#8a8a8a"
_SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
_STYLE: Any = {
    "text.parse_math": False,  # a label with a dollar sign stays text
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "raysearch",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_styled = matplotlib.rc_context(_STYLE)


class _Plot(Figure):
    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure. Otherwise it does so only once pyplot has been used."""
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


def _figure(columns: int = 1, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = _Plot(figsize=(9, height), dpi=72, layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def _scatter(axes: Axes, rows: Sequence[Point | Baseline], **style: Any) -> None:
    if rows:
        axes.scatter(np.array([row.gap for row in rows], dtype=float), [row.score for row in rows], **style)


def _steps(axes: Axes, rows: Sequence[Point], **style: Any) -> None:
    points = points_of(rows)[::-1]
    axes.step(points[:, 1], points[:, 0], where="post", **style)


def _front_axes(figure: Figure, axes: Axes, front: Front) -> None:
    axes.set_xlabel(f"{GAP_NAMES[front.measure]} {JUDGED_TEXTS[front.judged_on]} (points; less is fairer)")
    axes.set_ylabel(f"{SCORES[front.scored_by]} {JUDGED_TEXTS[front.judged_on]} (points)")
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


@_styled
def front_plot(results: Results, baselines: Sequence[Baseline] = ()) -> Figure:
    """Plot every checkpoint's score against its gap, and mark the front, the references and the choice."""
    front = results.front
    summary = results.summary
    chosen = results.chosen
    figure, (axes,) = _figure(height=5)
    if floor := summary.noise_floor:
        axes.axvspan(0, floor.upper, color=GREY, alpha=0.15, lw=0, label="Noise floor (95% of\nshuffled gaps)")
    _scatter(axes, front.eligible, s=16, color=GREY, alpha=0.6, lw=0, label="Checkpoints")
    if front.collapsed:
        _scatter(axes, front.collapsed, s=22, color=RED, marker="x", lw=1, label="Collapsed")
        axes.axhline(front.min_wf1, color=RED, lw=0.7, ls=":")
    for member in summary.front:
        _interval_bars(axes, member, BLUE)
    _interval_bars(axes, summary.erm, "black")
    if summary.front:
        _steps(axes, summary.front, color=BLUE, marker="o", lw=1.5, label="Front, with 95%\nintervals")
    for label, row, marker, colour in (
        ("ERM", summary.erm, "s", "black"),
        ("The paper's settings", summary.paper, "D", ORANGE),
        ("Probe, corrected", summary.head, "p", RED),
        ("Probe, ERM", None if results.stage == "probes" else summary.plain_head, "p", GREY),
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


@_styled
def fronts_plot(fronts: Mapping[str, Front]) -> Figure:
    """Plot several fronts together: those of several runs, or of the modes of one run."""
    figure, (axes,) = _figure(height=4)
    for index, (name, front) in enumerate(on_one_scale(fronts).items()):
        colour = "black" if name == "ERM" else _SERIES[index % len(_SERIES)]
        _scatter(axes, front.eligible, s=14, color=colour, alpha=0.35, lw=0)
        _steps(axes, front.members, color=colour, marker="o", label=f" {name}")  # a leading _ would hide it
    _front_axes(figure, axes, front)
    return figure


@_styled
def history_plot(results: Results) -> Figure:
    """Plot the score, both gaps and lambda by epoch, with the references and the choice picked out."""
    results = results.trials
    trials = results.front.by_trial()
    marked = {row.trial: title for title, row in results.compared.items()}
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


@_styled
def hypervolume_plot(results: Results) -> Figure:
    """Plot the front's hypervolume against training time, with a line where it settled."""
    convergence = Convergence.of(results.trials.front if results.trials.front.by_trial() else results.front)
    figure, (axes,) = _figure(height=2.6)
    axes.step(convergence.minutes, convergence.volumes, where="post", color=BLUE)
    axes.axvline(convergence.settled_minutes, color=GREY, lw=0.8, ls=":")
    axes.set(xlabel="Minutes of training, summed over trials", ylabel="Hypervolume")
    axes.set_xlim(left=0)
    return figure


@_styled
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
            colour = _SERIES[index % len(_SERIES)]
            axes.plot(*zip(*calibration.bins, strict=True), color=colour, marker="o", ms=4, label=f" {group}")
        axes.set(title=name, xlabel="Confidence (%)", ylabel="Right (%)", xlim=(0, 100), ylim=(0, 100))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


PLOTS_OF_A_RUN: dict[str, Callable[[Results], Figure]] = {
    "front": front_plot,
    "history": history_plot,
    "hypervolume": hypervolume_plot,
    "calibration": calibration_plot,
}


@_styled
def save(figure: Figure, path: Path) -> None:
    """Write the figure in the format that the suffix names. Raise `UserError` unless that is PNG, SVG or PDF."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path}: a plot's name ends in .png, .svg or .pdf.")
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    replace_whole(path, content.getvalue())


@_styled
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
