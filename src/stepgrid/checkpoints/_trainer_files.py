"""What transformers' Trainer records of a checkpoint, and whether its run went back to an earlier step."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgrid._support import listing, warn
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.labels import STEP_NAME
from stepgrid.weights import fields_of_saved_object, json_in

TRAINER_STATE = "trainer_state.json"  # The Trainer writes it last.


def trainer_state(checkpoint: Path) -> dict[str, Any]:
    return json_in(checkpoint / TRAINER_STATE)


def trainers_step(checkpoint: Path, state: dict[str, Any]) -> int | None:
    """`load_best_model_at_end` leaves the best step's weights beside the last step's state."""
    last, best = state["global_step"], _best_step(state)
    if not _has_ended(state) or best in (None, last):
        return last
    loads_best = _arguments(checkpoint).get("load_best_model_at_end")
    if loads_best is None:
        return None
    return best if loads_best else last


def tokens_seen(checkpoint: Path, step: int) -> int | None:
    """A Trainer that was not asked to count writes 0."""
    state = trainer_state(checkpoint)
    if _has_ended(state) and step != state.get("global_step"):
        state = next((row for row in state["log_history"] if row.get("step") == step), {})
    return state.get("num_input_tokens_seen") or (0 if state.get("global_step") == 0 else None)


def steps_between_saves(checkpoint: Path, held_at: Path | None) -> int | None:
    """None unless the Trainer saves by steps. Its state has a `save_steps` even if it saves by epochs."""
    state, strategy = trainer_state(held_at or checkpoint), _arguments(checkpoint).get("save_strategy")
    if strategy is None:
        strategy = "epoch" if state.get("epoch") and state["epoch"] % 1 == 0 else "steps"
    is_by_steps = str(getattr(strategy, "arguments", [strategy])[-1]).lower() == "steps"  # It is an enum.
    interval = state.get("save_steps")
    return interval if is_by_steps and isinstance(interval, int) and interval > 0 else None


def _arguments(checkpoint: Path) -> dict[str, Any]:
    return fields_of_saved_object(checkpoint / "training_args.bin")


def _has_ended(state: dict[str, Any]) -> bool:
    """The summary, which alone has the FLOPs, is logged after the last checkpoint is saved."""
    last = state.get("global_step")
    return any("total_flos" in row and row.get("step") == last for row in state.get("log_history", ()))


def _best_step(state: dict[str, Any]) -> int | None:
    """The folder whose weights would be loaded says so. Earlier releases recorded nothing else."""
    folder = str(state.get("best_model_checkpoint")).replace("\\", "/")
    found = STEP_NAME.search(folder.rpartition("/")[2])
    return int(found[1]) if found else None


def without_abandoned(specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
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


def _abandoned_in(run: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
    written = {}
    for spec in run:
        with suppress(OSError):
            written[spec] = (spec.path / TRAINER_STATE).stat().st_mtime_ns
    if len(written) < 2:
        return []
    newest = max(reversed(written), key=written.__getitem__)
    losses = _losses_in(newest.path)
    return [spec for spec in written if _differ(_losses_in(spec.path), losses)]


def have_forked(one: Path, other: Path) -> bool:
    """Whether two checkpoints logged different losses for some step."""
    return _differ(_losses_in(one), _losses_in(other))


def _differ(losses: dict[int, str], others: dict[int, str]) -> bool:
    return any(losses[step] != others[step] for step in losses.keys() & others.keys())


def _losses_in(checkpoint: Path) -> dict[int, str]:
    """As text, so that NaN equals itself."""
    log = trainer_state(checkpoint).get("log_history", ())
    return {entry["step"]: repr(entry["loss"]) for entry in log if {"step", "loss"} <= entry.keys()}
