"""The options that all recipes share, and the way in. No torch, since `--help` reads them."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stepgrid._support import device_name, flag, real, several, whole, whole_number
from stepgrid.checkpoints import LocalCheckpoints
from stepgrid.corpora import checked_encoding
from stepgrid.errors import InputError
from stepgrid.recipes._options import PathLike, option, options_of, source

if TYPE_CHECKING:
    import torch

    from stepgrid.recipes._trainer import Trainer


def _schedule(name: str, value: Any) -> int | str:
    if re.fullmatch(r"log:[1-9]\d*", str(value)):
        return value
    return whole_number(f"{name}, unless it is 'log:N',", value, least=1)


def _seed(name: str, value: Any) -> int:
    if (seed := whole_number(name, value)) >= 2**32:
        raise InputError(f"{name} must be under 2**32, not {value!r}.")
    return seed


def _encoding(_: str, value: Any) -> str | None:
    return checked_encoding(value)


def _split(name: str, value: Any) -> tuple[float, ...]:
    if not (weights := several(real(), 3)(name, value))[0]:
        raise InputError(f"{name}={value!r} leaves nothing to train on. Make its first weight positive.")
    return weights


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    _name: ClassVar[str]

    steps: int | None = option(1000, whole(1), "optimizer steps")
    batch_size: int = option(16, whole(1), "rows a step")
    learning_rate: float = option(1e-4, real(), "at its peak")
    warmup_steps: int = option(0, whole(0), "over which the learning rate rises from zero")
    betas: tuple[float, float] = option((0.9, 0.999), several(real(below=1), 2), "the optimizer's")
    weight_decay: float = option(0.01, real(), "of matrices; biases and norms have none")
    max_grad_norm: float = option(1.0, real(), "gradients are clipped to it; 0 for no clipping")
    autocast: bool = option(False, flag, "compute in bfloat16; weights stay float32")
    seed: int = option(0, _seed, "decides everything that is random")
    split: tuple[float, float, float] = option((95, 5, 0), _split, "weights of training, validation and test")
    save_steps: int | str = option("log:10", _schedule, "a checkpoint every N steps, or log:N in all")
    eval_steps: int = option(100, whole(1), "validate every N steps")
    encoding: str | None = option(None, _encoding, "of the data, such as cp1250 (default: detected)")

    def __post_init__(self) -> None:
        for field, details in options_of(type(self)):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, details.check(field.name, value))
        if self.steps and self.warmup_steps >= self.steps:
            raise InputError(f"warmup_steps={self.warmup_steps} leaves none of steps={self.steps}. Lower it.")

    def train(
        self, output_dir: PathLike, *, device: str | None = None, progress: bool = True
    ) -> LocalCheckpoints:
        """Write the run to a folder, or go on with it from where it stopped, and return its checkpoints.

        `device=None` is a GPU if there is one.
        """
        from stepgrid.recipes._run_folder import RunFolder

        folder = RunFolder(output_dir, self._name, self._settings(sources=False))
        device = device_name(device)
        for name, place in self._settings(sources=True).items():
            if place and folder.path.resolve().is_relative_to(Path(place).expanduser().resolve()):
                raise InputError(
                    f"{output_dir} lies inside the {name}, {place}, so the run would come to read its own "
                    "files. Name a folder outside it."
                )

        from stepgrid.recipes._loop import reproducible, seed_step, train
        from stepgrid.weights import choose_device, quiet_transformers

        chosen = choose_device(device)
        with quiet_transformers(), reproducible(chosen):
            seed_step(self.seed, 0)
            trainer = self._trainer(chosen)
            with folder.opened(trainer.contents, self._settings(sources=True), trainer.held_out):
                train(trainer, folder, progress=progress)
        return LocalCheckpoints(folder.path, seed=self.seed)

    def _settings(self, *, sources: bool) -> dict[str, Any]:
        options = options_of(type(self))
        return {f.name: getattr(self, f.name) for f, about in options if (about.check is source) == sources}

    @abstractmethod
    def _trainer(self, device: "torch.device") -> "Trainer":
        """Read and check the data and models, and write nothing."""
