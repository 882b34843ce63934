"""Telling from the Trainer's files that a run went back to an earlier step."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stepgrid._support import listing, warn
from stepgrid.checkpoints._spec import Spec
from stepgrid.checkpoints._trainer_files import TRAINER_STATE, trainer_state


def without_abandoned(specs: Sequence[Spec]) -> list[Spec]:
    """A run that is resumed from an earlier step leaves its later checkpoints there until it passes them.

    `specs` are in the order of their steps.
    """
    runs = defaultdict(list)
    for spec in specs:
        runs[spec.run].append(spec)
    abandoned = {spec for run in runs.values() for spec in _abandoned_in(run)}
    if abandoned:
        warn(
            f"Left out, since their run was resumed from an earlier step and went another way: "
            f"{listing(sorted(str(spec.source) for spec in abandoned), 3)}. To score one, name its folder "
            "and give it a family of its own."
        )
    return [spec for spec in specs if spec not in abandoned]


def _abandoned_in(run: Sequence[Spec]) -> list[Spec]:
    written = {}
    for spec in run:
        with suppress(OSError):
            written[spec] = Path(str(spec.source), TRAINER_STATE).stat().st_mtime_ns
    if len(written) < 2:
        return []
    newest = _losses_in(Path(str(max(reversed(written), key=written.__getitem__).source)))
    return [spec for spec in written if _differ(_losses_in(Path(str(spec.source))), newest)]


def have_forked(one: Path, other: Path) -> bool:
    """Whether two checkpoints logged different losses for some step."""
    return _differ(_losses_in(one), _losses_in(other))


def _differ(own: dict[int, str], others: dict[int, str]) -> bool:
    return any(own[step] != others[step] for step in own.keys() & others.keys())


def _losses_in(checkpoint: Path) -> dict[int, str]:
    """As text, so that NaN equals itself."""
    log = trainer_state(checkpoint).get("log_history", ())
    return {entry["step"]: repr(entry["loss"]) for entry in log if {"step", "loss"} <= entry.keys()}
