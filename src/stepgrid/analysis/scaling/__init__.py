"""Scaling laws."""

from stepgrid.analysis.scaling._law import scaling_law
