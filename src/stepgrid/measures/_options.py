"""The options of `evaluate` that apply to every measure."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from stepgrid._support import one_of, whole_number
from stepgrid.errors import RunError

_DTYPES = ["float32", "float64", "bfloat16", "float16"]
_MASKED_FORMS = ["original", "l2r"]

# The options that can change a number, with their defaults.
SHARED_SETTINGS = {"limit": None, "dtype": "float32", "masked_scoring": "original"}


@dataclass(frozen=True)
class Options:
    batch_size: int | None = None
    log_samples: bool = False
    items: bool = True
    limit: int | float | None = None
    dtype: str = "float32"
    masked_scoring: str = "original"

    @classmethod
    def checked(
        cls,
        *,
        batch_size: int | str | None = None,
        log_samples: bool = False,
        items: bool = True,
        limit: float | None = None,
        dtype: object = "float32",
        masked_scoring: str = "original",
    ) -> "Options":
        if limit is not None and not (isinstance(limit, Real) and 0 < limit < 1):
            limit = whole_number("limit, unless it is a share between 0 and 1,", limit, least=1)
        return cls(
            batch_size=None if batch_size in (None, "auto") else whole_number("batch_size", batch_size, 1),
            log_samples=bool(log_samples),
            items=bool(items),
            limit=limit,
            dtype=one_of(*_DTYPES)("dtype", str(dtype).removeprefix("torch.")),
            masked_scoring=one_of(*_MASKED_FORMS)("masked_scoring", masked_scoring),
        )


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
