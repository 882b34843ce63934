"""What the files of transformers' Trainer say of how a run went: when it saved, and whether it went back."""

import pickle
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from stepgrid._support import listing, warn
from stepgrid.checkpoints._layouts import trainer_state
from stepgrid.checkpoints._spec import Spec
from stepgrid.checkpoints._unfinished import TRAINER_STATE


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
    if all(earlier <= later for earlier, later in pairwise(written.values())):
        return []
    newest = Path(str(max(written, key=written.__getitem__).source))
    return [spec for spec in written if have_forked(Path(str(spec.source)), newest)]


def have_forked(one: Path, other: Path) -> bool:
    """Whether two checkpoints logged different losses for some step."""
    own, others = _losses_in(one), _losses_in(other)
    return any(own[step] != others[step] for step in own.keys() & others.keys())


def _losses_in(checkpoint: Path) -> dict[int, str]:
    """As text, so that NaN equals itself."""
    log = trainer_state(checkpoint).get("log_history", ())
    return {entry["step"]: repr(entry["loss"]) for entry in log if {"step", "loss"} <= entry.keys()}


def steps_between_saves(checkpoint: Path, held_at: Path | None) -> int | None:
    """None unless the Trainer saves by steps. Its state has a `save_steps` even if it saves by epochs."""
    state = trainer_state(held_at or checkpoint)
    ends_an_epoch = bool(state.get("epoch")) and state["epoch"] % 1 == 0
    strategy = _save_strategy(checkpoint) or ("epoch" if ends_an_epoch else "steps")
    interval = state.get("save_steps")
    return interval if strategy == "steps" and isinstance(interval, int) and interval > 0 else None


def _save_strategy(checkpoint: Path) -> str | None:
    """The Trainer's arguments are a pickle. Nothing that it names is imported or run."""
    with suppress(Exception), zipfile.ZipFile(checkpoint / "training_args.bin") as archive:
        [name] = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            strategy = _InertUnpickler(file).load().state["save_strategy"]
        return str(getattr(strategy, "arguments", [strategy])[-1]).lower()
    return None


class _Inert:
    """Takes the place of any class or function, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Inert", (_Inert,), {})  # A pickle can set attributes of whatever it is given.
