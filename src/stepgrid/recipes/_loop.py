"""The training loop that every recipe shares."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from stepgrid._support import bar_interval, digest, reason
from stepgrid.errors import RunError
from stepgrid.recipes._run_folder import RunFolder
from stepgrid.recipes._trainer import Diverged, Trainer

_MOST_LOST = 600  # seconds of work that a kill can cost, however far apart the checkpoints are


def train(trainer: Trainer, folder: RunFolder, *, progress: bool) -> None:
    if not folder.has(trainer.steps):
        try:
            _train(trainer, folder, progress)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"Stopped. Run the same again to resume {folder.path}.")
            raise
    folder.state_file.unlink(missing_ok=True)


def _train(trainer: Trainer, folder: RunFolder, progress: bool) -> None:
    recipe = trainer.recipe
    start, tokens = _resume(trainer, folder)
    checkpoints = checkpoint_steps(recipe.save_steps, trainer.steps) | set(trainer.milestones)
    saved_at, step = time.monotonic(), start
    # Whatever a killed run logged past its saved state is dropped.
    log = SummaryWriter(folder.path / "logs", purge_step=start + 1 if start else 0)
    bar = tqdm(
        total=trainer.steps, initial=start, unit="step", disable=not progress, mininterval=bar_interval()
    )
    try:
        for step in range(start, trainer.steps + 1):
            if step > start:
                seed_step(recipe.seed, step)
                began = time.perf_counter()
                logs = trainer.step(step - 1)
                tokens += int(logs["tokens"])
                _write(log, "train", logs | {"tokens": tokens, "seconds": time.perf_counter() - began}, step)
                bar.set_postfix({name: logs[name] for name in ("loss", "reward") if name in logs}, False)
                bar.update()
            is_new = step > start or step == 0  # A resumed run has logged the step that it starts from.
            if is_new and (step % recipe.eval_steps == 0 or step == trainer.steps):
                _write(log, "validation", trainer.validate(), step)
            for remark in trainer.remarks if progress else ():
                tqdm.write(remark, file=sys.stderr)
            trainer.remarks.clear()
            due = step in checkpoints and not folder.has(step)
            if due or (step > start and time.monotonic() - saved_at > _MOST_LOST):
                log.flush()
                _save(trainer, folder, step, tokens, checkpoint=due)
                saved_at = time.monotonic()
    except Diverged:
        kept = f"{folder.checkpoint(max(folder.steps))} is kept" if folder.steps else "No checkpoint was good"
        raise RunError(
            f"Training stopped at step {step}, where the loss or the model became NaN or infinite. {kept}. "
            "Try a lower learning_rate, in a new folder."
        ) from None
    finally:
        bar.close()
        log.close()


def _resume(trainer: Trainer, folder: RunFolder) -> tuple[int, int]:
    """The steps taken and the tokens seen."""
    if not folder.state_file.exists():
        if any(folder.steps):
            raise RunError(
                f"{folder.path} is unfinished but has lost {folder.state_file.name}, so it cannot be "
                "resumed. Its checkpoints can be evaluated; to train again, use a new folder."
            )
        return 0, 0
    state = load(folder.state_file)
    trainer.restore(state["trainer"], state["step"])
    return state["step"], state["tokens"]


def _save(trainer: Trainer, folder: RunFolder, step: int, tokens: int, *, checkpoint: bool) -> None:
    """The state goes first. No checkpoint is then ahead of it, and none is ever written twice."""
    _require_sound(trainer.model)
    if step:
        state = {"step": step, "tokens": tokens, "trainer": trainer.state()}
        with folder.staged(folder.state_file) as path:
            save(state, path)
    if checkpoint:
        with folder.new_checkpoint(step, tokens) as path:
            trainer.save(path, step)


@torch.no_grad()
def _require_sound(model: Any) -> None:
    """A step with a finite loss can still leave weights that overflow."""
    ids = torch.arange(2, device=model.device)[None]
    inputs = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    logits = model.eval()(input_ids=ids, **inputs).logits
    if not all(tensor.isfinite().all() for tensor in (logits, *model.parameters())):
        raise Diverged


def _write(log: SummaryWriter, section: str, values: dict[str, float], step: int) -> None:
    for name, value in values.items():
        log.add_scalar(name if "/" in name else f"{section}/{name}", value, step)


def checkpoint_steps(schedule: int | str, steps: int) -> set[int]:
    """The first and the last are always among them."""
    if isinstance(schedule, int):
        return {*range(0, steps, schedule), steps}
    chosen = [0]
    for left in range(min(int(schedule.removeprefix("log:")) - 1, steps), 1, -1):
        # Aim afresh each time, since early steps lie closer than whole numbers can.
        aim = np.geomspace(chosen[-1] + 1, steps + 1, left + 1)[1] - 1
        chosen.append(max(chosen[-1] + 1, round(aim)))
    return {*chosen, steps}


def seed_step(seed: int, step: int) -> None:
    torch.manual_seed(int(digest(seed, step)[:15], 16))


@contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """Deterministic kernels, and the caller's random state given back afterwards."""
    before = torch.are_deterministic_algorithms_enabled()
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.enable_grad():
        if not gpus or before:  # on the CPU, the kernels used here are deterministic as they are
            yield
            return
        was_unset = "CUBLAS_WORKSPACE_CONFIG" not in os.environ
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            with sdpa_kernel(SDPBackend.MATH):  # the fused kernels' gradients vary, and would only warn
                yield
        finally:
            torch.use_deterministic_algorithms(False)
            if was_unset:
                del os.environ["CUBLAS_WORKSPACE_CONFIG"]


def save(tree: Any, path: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, torch.Tensor):
            name = str(len(tensors))
            # A copy, since safetensors refuses views that share memory.
            tensors[name] = node.cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(node, dict):  # as pairs, since JSON would turn whole-number keys into text
            return {"pairs": [[key, encode(value)] for key, value in node.items()]}
        return [encode(part) for part in node] if isinstance(node, list | tuple) else node

    outline = bytearray(json.dumps(encode(tree)).encode())
    save_file(tensors | {"outline": torch.frombuffer(outline, dtype=torch.uint8)}, path)


def load(path: Path) -> Any:
    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return [decode(part) for part in node] if isinstance(node, list) else node
        if "tensor" in node:
            return tensors.pop(node["tensor"]).clone()  # so that nothing keeps the file mapped
        return {key: decode(value) for key, value in node["pairs"]}

    try:
        tensors = load_file(path)
        return decode(json.loads(tensors["outline"].numpy().tobytes()))
    except (SafetensorError, KeyError, ValueError) as error:
        raise RunError(
            f"{path} is damaged, so the run cannot be resumed ({reason(error)}). Its checkpoints can be "
            "evaluated; to train again, use a new folder."
        ) from error
