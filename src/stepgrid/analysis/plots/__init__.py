"""Figures, with matplotlib."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.analysis.plots._plots import plot
from stepgrid.analysis.plots._styles import Curve, Models, Style, curves, ordered_colours

if TYPE_CHECKING:
    from stepgrid.analysis.plots._figures import (
        AXES,
        Layout,
        add_legend,
        panels,
        set_title,
        set_x_axis,
        short,
        styled,
    )

__getattr__ = lazy_exports(__name__)
