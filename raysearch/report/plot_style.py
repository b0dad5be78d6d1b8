"""The colours and the style that all plots share."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
GREY = "#8a8a8a"
SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
_STYLE: Any = {
    "text.parse_math": False,  # a label with a dollar sign stays text
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "raysearch",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
styled = matplotlib.rc_context(_STYLE)


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure. Otherwise it does so only once pyplot has been used."""
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()
