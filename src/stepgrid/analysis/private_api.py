"""What this package offers to the rest of stepgrid. None of it is public, and any of it may change."""

from stepgrid.analysis._curves import Level
from stepgrid.analysis._inputs import share
from stepgrid.analysis._report import render

__all__ = ["Level", "render", "share"]
