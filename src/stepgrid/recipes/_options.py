"""The options that all recipes share. They import no torch, since `--help` reads them."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from stepgrid._support import Check, flag, real, several, whole, whole_number
from stepgrid.corpora import checked_encoding
from stepgrid.errors import InputError

PathLike = str | os.PathLike[str]


class Option(NamedTuple):
    help: str
    check: Check


def option(default: Any, check: Check, help: str, *, positional: bool = False) -> Any:
    return dataclasses.field(default=default, kw_only=not positional, metadata={"": Option(help, check)})


def options_of(owner: type) -> list[tuple[dataclasses.Field, Option]]:
    """A class's options, before those that it inherits. It may give an inherited one another default."""
    declared: dict[str, Option] = {}
    for base in owner.__mro__:
        for field in vars(base).get("__dataclass_fields__", {}).values():
            if field.metadata and field.name in vars(base)["__annotations__"]:
                declared.setdefault(field.name, field.metadata[""])
    fields = {field.name: field for field in dataclasses.fields(owner)}
    return [(fields[name], details) for name, details in declared.items()]


def source(name: str, value: Any) -> str:
    """Data or a model. A run knows it by its content, so it may be moved."""
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise InputError(f"{name} must be a path or a name, not {value!r:.80}.")
    return value if isinstance(value, str) else str(Path(value).expanduser().absolute())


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
    weights = several(real(), 3)(name, value)
    if not weights[0]:
        raise InputError(f"{name}={value!r} leaves nothing to train on. Make its first weight positive.")
    return weights


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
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
    save_steps: int | str = option(
        "log:10", _schedule, "a checkpoint every N steps, or log:N for N log-spaced"
    )
    eval_steps: int = option(100, whole(1), "validate every N steps")
    encoding: str | None = option(None, _encoding, "of the data, such as cp1250 (default: detected)")

    def __post_init__(self) -> None:
        for field, details in options_of(type(self)):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, details.check(field.name, value))
        if self.steps and self.warmup_steps >= self.steps:
            raise InputError(f"warmup_steps={self.warmup_steps} leaves none of steps={self.steps}. Lower it.")
