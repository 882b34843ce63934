"""The options of `evaluate` that apply to every measure."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from stepgrid._support import Check, flag, one_of, whole, whole_number
from stepgrid.errors import RunError

_DTYPES = ["float32", "mixed", "float64", "bfloat16", "float16"]
_MASKED_FORMS = ["original", "l2r"]

# The options that can change a number, with their defaults.
SHARED_SETTINGS = {"limit": None, "dtype": "float32", "masked_scoring": "original"}
# lm-eval's options of the model. They are settings only when they are given.
TEXT_SETTINGS = ("add_bos_token", "max_length", "think_end_token")


@dataclass(frozen=True)
class Options:
    batch_size: int | None = None
    log_samples: bool = False
    items: bool = True
    limit: int | float | None = None
    dtype: str = "float32"
    masked_scoring: str = "original"
    add_bos_token: bool | None = None
    max_length: int | None = None
    think_end_token: str | int | None = None

    def as_followed(self, follows: Collection[str]) -> "Options":
        """A measure gets the default of any option that is not among its settings."""
        defaults: dict[str, Any] = {"masked_scoring": "original", **dict.fromkeys(TEXT_SETTINGS)}
        return replace(self, **{name: value for name, value in defaults.items() if name not in follows})

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        """An option whose default is None may be given as None."""
        stated = {name: value for name, value in given.items() if value is not None or getattr(cls, name)}
        return cls(**{name: _CHECKS[name](name, value) for name, value in stated.items()})


def _checked_limit(name: str, limit: Any) -> Any:
    is_a_share = isinstance(limit, Real) and 0 < float(limit) < 1
    return limit if is_a_share else whole_number(f"{name}, unless it is a share between 0 and 1,", limit, 1)


def _checked_token(name: str, token: Any) -> str | int | None:
    """As in lm-eval, digits are a token's id."""
    if isinstance(token, str) and not token.isdecimal():
        return token or None
    return whole_number(f"{name}, unless it is text,", token)


_CHECKS: dict[str, Check] = {
    "batch_size": lambda name, size: None if size == "auto" else whole_number(name, size, least=1),
    "log_samples": lambda _, value: bool(value),
    "items": lambda _, value: bool(value),
    "limit": _checked_limit,
    "dtype": lambda name, dtype: one_of(*_DTYPES)(name, str(dtype).removeprefix("torch.")),
    "masked_scoring": one_of(*_MASKED_FORMS),
    "add_bos_token": flag,
    "max_length": whole(2),
    "think_end_token": _checked_token,
}


@dataclass
class Limit:
    """The sweep's `limit` as one measure sees it. Whoever applies it must have it among their settings."""

    value: int | float | None
    is_allowed: bool = True
    was_applied: bool = False

    def apply(self, items: Any) -> Any:
        if not self.is_allowed:
            raise RunError(
                "Call self.limited in `prepare`, so that `limit` is known to be one of the settings."
            )
        self.was_applied = True
        if self.value is None:
            return items[:]
        return items[: math.ceil(len(items) * self.value) if self.value < 1 else int(self.value)]
