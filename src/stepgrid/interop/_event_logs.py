"""One training log out of the event files of a run that may have been stopped, resumed and tested."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from stepgrid._support import listing, warn
from stepgrid.errors import InputError
from stepgrid.results import Point, Scalars, by_tag, read_points

TRAINERS_EVENTS = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")  # Such as runs/Dec26_10-00-00_host.
# The Trainer, Lightning and torchtitan make such a folder each time that they start.
_ONE_START = re.compile(rf"{TRAINERS_EVENTS.pattern}|version_\d+|\d{{8}}-\d{{4}}")
# These have something else in the step's place. Megatron logs each curve again by samples or tokens, and
# Lightning numbers the batches of an evaluation by themselves.
_BY_ANOTHER_COUNT = re.compile(r"(?P<twin>.*) vs (samples|tokens|gigaflo.*)|.*,x=(samples|tokens)")
_BY_BATCH = re.compile(r"((?:val|valid|validation|test)[_/].*)_step(/.*)?")  # Beside one that ends in _epoch.
_BOOKKEEPING = re.compile(r"(train/)?(epoch|global_step)|hp_metric")
_OF_EVALUATION = re.compile(r"(.*[_/ ])?(val|valid|validation|eval|test)([_/ ].*)?", re.IGNORECASE)


def events_of_run(files: Sequence[Path]) -> Scalars:
    """Where several folders log one tag, as train/ and val/ may, each puts its name before it."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[Path(*(part for part in file.parent.parts if not _ONE_START.fullmatch(part)))].append(file)
    curves = {folder: _joined(of_folder) for folder, of_folder in by_folder.items()}
    counts, root = Counter(tag for scalars in curves.values() for tag in scalars), os.path.commonpath(curves)
    return {
        (folder.relative_to(root) / tag).as_posix() if counts[tag] > 1 else tag: curve
        for folder, scalars in curves.items()
        for tag, curve in scalars.items()
    }


def _joined(files: Sequence[Path]) -> Scalars:
    """A run that was resumed logs some steps again, in a later start.

    From that step on, it replaces its own tags, and those of the process that it took over from.
    """
    joined: Scalars = {}
    sources: dict[str, Path] = {}
    for file, points in _starts(files):
        curves = _by_training_step(by_tag(points), file)
        main = _main_curve({tag: curve for tag, curve in joined.items() if any(curves.get(tag, ()))})
        if not main and (_main_curve(joined) or not _main_curve(curves)):  # It takes over from no training.
            curves = _with_known_steps(curves, file) if _main_curve(joined) else curves
            joined |= {tag: curve | joined.get(tag, {}) for tag, curve in curves.items()}
            sources = dict.fromkeys(curves, file) | sources
            continue
        if (
            main
            and len(joined[main]) > 1
            and len(curves[main]) > 1
            and min(curves[main]) <= min(joined[main])
        ):
            raise _two_runs(main, sources[main], file)
        if main:
            resumed_at = min(curves[main])
            replaced = [tag for tag in joined if tag in curves or sources.get(tag) == sources[main]]
            joined |= {tag: _within(joined[tag], 0, resumed_at) for tag in replaced}
            # Before it trains on, a resumed run may evaluate at a step 0 that is not the run's.
            curves = {tag: _within(curve, min(1, resumed_at)) for tag, curve in curves.items()}
        joined |= {tag: joined.get(tag, {}) | curve for tag, curve in curves.items()}
        sources |= dict.fromkeys(curves, file)
    return {tag: curve for tag, curve in joined.items() if curve}


def _starts(files: Sequence[Path]) -> Iterator[tuple[Path, list[Point]]]:
    """Training starts anew with each file, and wherever its steps go back within one."""
    for file in sorted(files, key=lambda file: file.name):  # A name begins with its time.
        points, begun = list(read_points(file)), 0
        main = _main_curve(by_tag(points))
        of_main = [at for at, point in enumerate(points) if point.tag == main]
        for before, after in pairwise(of_main):
            if points[after].step < (reached := points[before].step):
                gone_back = next(at for at in range(before, after + 1) if points[at].step < reached)
                yield file, points[begun:gone_back]
                begun = gone_back
        yield file, points[begun:]


def _two_runs(tag: str, first: Path, second: Path) -> InputError:
    if first == second:
        return InputError(
            f"{first} logs {tag} from the start twice, so it holds two runs, or counts steps within each "
            "epoch. Import a table of the run that you mean, by global step."
        )
    return InputError(
        f"{first} and {second} both log {tag} from the start, so they are of two runs. "
        "Import the file that you mean, or give a template that tells them apart."
    )


def _within(curve: dict[int, float], start: int, stop: float = math.inf) -> dict[int, float]:
    return {step: value for step, value in curve.items() if start <= step < stop}


def _main_curve(curves: Scalars) -> str:
    """The tag that shows where training has got to, or "" if it has not begun."""
    tags = [tag for tag, curve in curves.items() if any(curve) and not _BOOKKEEPING.fullmatch(tag)]
    of_training = [tag for tag in tags if not _OF_EVALUATION.fullmatch(tag)]
    return max(of_training, key=lambda tag: len(curves[tag]), default="")


def _with_known_steps(curves: Scalars, file: Path) -> Scalars:
    """A new Trainer that only evaluates logs at step 0, whatever weights it is given."""
    if tags := [tag for tag, curve in curves.items() if 0 in curve and not _BOOKKEEPING.fullmatch(tag)]:
        warn(
            f"{file} has {listing(tags)} at step 0, from a job that evaluated after training had begun. It "
            "does not say of which step's weights, so that is left out."
        )
    return {tag: _within(curve, 1) for tag, curve in curves.items()}


def _by_training_step(curves: Scalars, file: Path) -> Scalars:
    if curves.get("hp_metric") == {0: -1}:  # Lightning's placeholder.
        del curves["hp_metric"]
    copies = {tag: found["twin"] for tag in curves if (found := _BY_ANOTHER_COUNT.fullmatch(tag))}
    by_batch = [
        tag for tag in curves if (found := _BY_BATCH.fullmatch(tag)) and f"{found[1]}_epoch" in curves
    ]
    if lost := [*by_batch, *(tag for tag, twin in copies.items() if twin not in curves)]:
        warn(f"Left out of {file}, since they are not logged by training step: {listing(lost)}.")
    curves = {tag: curve for tag, curve in curves.items() if tag not in (*copies, *by_batch)}

    stated = sorted(curves.get("step", {}).items())
    counts_on = all(before <= step for (_, before), (_, step) in pairwise(stated))
    is_a_step = counts_on and all(step % 1 == 0 and step <= event + 1 for event, step in stated)
    is_litgpts = is_a_step and any(step not in (0, event) for event, step in stated)
    return _at_litgpts_steps(curves, file) if is_litgpts else curves


def _at_litgpts_steps(curves: Scalars, file: Path) -> Scalars:
    """It numbers its events by micro-batch, and logs their count as `iter` and the optimizer's as `step`.

    An evaluation has neither, so its step follows from the micro-batches that make a step.
    """
    steps = curves.pop("step")
    counts = {event: curves.get("iter", {}).get(event, event + 1) for event in steps}
    per_step = min(int(counts[event] // step) for event, step in steps.items() if step) or 1
    behind = int(counts[max(counts)]) - max(counts)  # Its pretraining counts events from 0.

    def step_of(event: int) -> int:
        if event in steps:
            return int(steps[event])
        is_final = event == counts[max(counts)]  # The evaluation after training has the count itself.
        return (event if is_final else event + behind) // per_step

    curves = curves if 0 in steps else _with_known_steps(curves, file)
    # Of a step's several events, the first is at its update.
    return {
        tag: {step_of(event): curve[event] for event in sorted(curve, reverse=True)}
        for tag, curve in curves.items()
    }
