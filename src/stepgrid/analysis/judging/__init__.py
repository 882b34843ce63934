"""Whether and when each task was learned. The report has no verdict that does not come from here."""

from stepgrid.analysis.judging._divergence import Divergence, with_diverged_as
from stepgrid.analysis.judging._findings import CLEAR_DECLINE, Findings, TaskFinding, findings, place_of
from stepgrid.analysis.judging._outline import Outline
from stepgrid.analysis.judging._verdicts import LARGE_GAIN, Finding, Verdict
