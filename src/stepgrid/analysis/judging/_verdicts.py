"""The verdict on one curve: a model's mean over seeds, on one task. docs/figures.md has the rules."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from stepgrid.analysis._inputs import is_a_skill
from stepgrid.analysis.curves import CLEAR_GAIN, Level
from stepgrid.results import is_perplexity

LARGE_GAIN = 0.1  # As a share of the room for improvement.
_LAST_UNTRAINED_STEP = 1


class Verdict(StrEnum):
    """In the order in which tasks are listed."""

    ALREADY = "already at the first checkpoint"
    LEARNED = "learned"
    CANNOT_TELL = "cannot tell"
    NOT_LEARNED = "not learned"
    DIVERGED = "diverged"
    NOT_JUDGED = "not judged"
    NOT_EVALUATED = "not evaluated"


@dataclass(frozen=True)
class Finding:
    """What one model's scores on one task show. As text, it is such as "learned from step 1,000".

    Attributes:
        step: The one from which it was learned, or at which it diverged.
        is_upper_bound: Whether it may have been learned before `step`, and even before the first checkpoint.
        reason: For a verdict that does not speak for itself.
        first, last: Means over seeds, at `first_step` and `last_step`. A diverged model has no `last`.
        is_cut_short: Whether later cells failed, are pending, or are of only some seeds.
    """

    verdict: Verdict
    reason: str = ""
    step: int | None = None
    is_upper_bound: bool = False
    first: float = np.nan
    last: float = np.nan
    first_step: int | None = None
    last_step: int | None = None
    is_cut_short: bool = False

    @property
    def is_learned(self) -> bool:
        return self.verdict in (Verdict.LEARNED, Verdict.ALREADY)

    def __str__(self) -> str:
        if self.step is None or self.verdict == Verdict.ALREADY:
            return str(self.verdict)
        word = "at" if self.verdict == Verdict.DIVERGED else "by" if self.is_upper_bound else "from"
        return f"{self.verdict} {word} step {self.step:,}"


@dataclass(frozen=True)
class MeanCurve:
    """At the steps at which all of a model's seeds have a value. There is at least one."""

    metric: str
    up: int  # 1 if higher is better, -1 if lower is, and 0 if it is not to be judged.
    chance: float
    steps: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # Over seeds and items, as far as they are known.
    has_item_errors: bool
    is_cut_short: bool

    def with_ends(self, finding: Finding) -> Finding:
        first, last = self.values[[0, -1]].tolist()
        first_step, last_step = self.steps[[0, -1]].tolist()
        ends = replace(finding, first=first, last=last, first_step=first_step, last_step=last_step)
        return replace(ends, is_cut_short=self.is_cut_short)


def judge(curve: MeanCurve) -> Finding:
    if not is_a_skill(curve.metric):
        return Finding(Verdict.NOT_JUDGED, "a bias is not a skill")
    if not curve.up:
        return Finding(Verdict.NOT_JUDGED, f"it is not known which way {curve.metric} improves")
    finding = _against_the_first_score(curve) if np.isnan(curve.chance) else _against_chance(curve)
    if not curve.is_cut_short:
        return finding
    lack = f"scores are missing after step {curve.steps[-1]:,}"
    return replace(finding, reason=lack) if finding.is_learned else Finding(Verdict.CANNOT_TELL, lack)


def _against_chance(curve: MeanCurve) -> Finding:
    finding = _against(curve, curve.chance, "chance")
    if not finding.is_learned:
        return finding
    if curve.steps[0] > _LAST_UNTRAINED_STEP:
        is_from_the_first = finding.step == curve.steps[0]
        return (
            replace(finding, verdict=Verdict.ALREADY, is_upper_bound=True) if is_from_the_first else finding
        )
    # Some tasks favour an untrained model, as when the right answer is the shorter.
    if finding.step is None:
        has_head_start = _level(curve, curve.chance).against(curve.values, curve.errors)[1][0]
    else:
        has_head_start = finding.step <= _LAST_UNTRAINED_STEP
    if not has_head_start:
        return finding
    if (since := _against_the_first_score(curve)).is_learned:
        return replace(since, reason=since.reason or "judged from its first score, which beats chance")
    return Finding(
        Verdict.CANNOT_TELL, f"it beats chance at step {curve.steps[0]}, and gains no more for certain"
    )


def _against_the_first_score(curve: MeanCurve) -> Finding:
    if len(curve.steps) == 1:
        return Finding(Verdict.CANNOT_TELL, "there is one checkpoint, and chance is not known")
    finding = _against(curve, np.nan, "its first score")
    if curve.steps[0] <= _LAST_UNTRAINED_STEP:
        return finding
    if finding.is_learned:
        return replace(finding, is_upper_bound=True)
    return Finding(Verdict.CANNOT_TELL, f"it may have been learned before step {curve.steps[0]:,}")


def _against(curve: MeanCurve, chance: float, baseline: str) -> Finding:
    """With NaN for chance, the first score is the baseline."""
    level = _level(curve, chance)
    gain, error, room = level.gain_at_the_end(curve.values, curve.errors)
    # A few seeds can agree closely by luck, so their spread alone does not make a small gain clear.
    is_large_enough = curve.has_item_errors or gain > LARGE_GAIN * room
    if is_large_enough and gain > CLEAR_GAIN * np.nan_to_num(error):
        _, is_past = level.against(curve.values, curve.errors)
        if not is_past[-1]:
            return Finding(Verdict.LEARNED, "it then lost over half of its gain")
        last_short = np.flatnonzero(~is_past).max(initial=-1)
        return Finding(Verdict.LEARNED, step=int(curve.steps[last_short + 1]))
    if gain <= 0 if np.isnan(error) else gain + error <= LARGE_GAIN * room:
        return Finding(Verdict.NOT_LEARNED)
    if np.isnan(error):
        return Finding(Verdict.CANNOT_TELL, f"its gain over {baseline} is small, and has no standard error")
    return Finding(Verdict.CANNOT_TELL, f"it may or may not end better than {baseline}")


def _level(curve: MeanCurve, chance: float) -> Level:
    return Level(None, 0.5, chance, curve.up, is_perplexity(curve.metric))
