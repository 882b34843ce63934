"""The report, as one page of HTML."""

from stepgrid.analysis.report._report import render
