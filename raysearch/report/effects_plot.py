"""A picture of each setting's effect on the score and on the gap."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.report.plot_style import BLUE, GREY, RED, Plot, styled
from raysearch.results.results import Results
from raysearch.results.study import effects
from raysearch.results.study.sentences import short_name, value_text
from raysearch.results.wording import GAP_NAMES, KIND_NAMES

_COLUMNS = 3
_COLOURS = {"score": BLUE, "gap": RED}
_SHIFTS = {"score": -0.07, "gap": 0.07}  # so that the two curves' intervals do not cover each other


@styled
def effects_plot(results: Results) -> Figure:
    """Plot a panel for each setting, the strongest first. `UserError` is raised if no setting has an effect yet."""
    studied = results.study.effects
    if not studied:
        raise UserError(f"{results.run.location} has no effects to draw. {' '.join(results.study.findings)}".strip())
    columns = min(len(studied), _COLUMNS)
    rows = math.ceil(len(studied) / columns)
    figure = Plot(figsize=(9, 0.7 + 2.3 * rows), dpi=72, layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharey=True)
    for axes, effect in zip(panels.flat, studied, strict=False):
        _draw_effect(axes, effect)
    for axes in panels.flat[len(studied) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set_ylabel("Change (points)")

    front = results.front
    handles = [
        Line2D([], [], color=BLUE, label=f"{SCORES[front.scored_by]} (up is better)"),
        Line2D([], [], color=RED, label=f"{GAP_NAMES[front.measure]} (down is fairer)"),
        Line2D([], [], color=GREY, ls="", marker="o", label="Beyond noise"),
        Line2D([], [], color=GREY, ls="", marker="o", mfc="white", label="Not beyond noise"),
    ]
    if any(len(level.runs["score"]) > 1 for effect in studied for level in effect.curve):
        handles.append(Line2D([], [], color=GREY, ls="", marker="_", label="One trial"))
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), columnspacing=1.2, fontsize=9)
    return figure


def _draw_effect(axes: Axes, effect: effects.Effect) -> None:
    axes.axhline(0, color=GREY, lw=0.7)
    for name in effects.FIGURES:
        _draw_curve(axes, effect, name)
    labels = [value_text(level).replace(" to ", "\nto ") for level in effect.curve]
    axes.set_xticks(range(len(labels)), labels, fontsize=8.5)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    title = f"{short_name(effect.setting)} ({KIND_NAMES[effect.model]})"
    axes.set_title(title, fontsize=10, fontweight="bold" if effect.beyond_noise else "normal")


def _draw_curve(axes: Axes, effect: effects.Effect, name: effects.Figure) -> None:
    colour = _COLOURS[name]
    origin = getattr(effect.baseline, name)
    places = np.arange(len(effect.curve)) + _SHIFTS[name]
    changes = [getattr(level, name) - origin for level in effect.curve]
    if type(effect.curve[-1].value) in (int, float):  # choices have no order, so no line joins them
        axes.plot(places, changes, color=colour, lw=1.2)
    for place, change, level in zip(places, changes, effect.curve, strict=True):
        if name in level.changes:
            low, high = level.changes[name].interval
            axes.vlines(place, low, high, color=colour, lw=1, alpha=0.5)
        if len(runs := level.runs[name]) > 1:
            axes.plot([place] * len(runs), np.subtract(runs, origin), ls="", marker="_", ms=9, color=colour, alpha=0.6)
        fill = colour if name in level.beyond_noise else "white"
        axes.plot(place, change, marker="o", ms=5, color=colour, mfc=fill, zorder=3)
