"""The options that apply to all of a sweep's tasks."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from stepgrid._support import one_of, whole_number
from stepgrid.errors import InputError, NotFoundError
from stepgrid.harness._options import HarnessOptions

_DTYPES = ["float32", "float64", "bfloat16", "float16"]
_MASKED_FORMS = ["original", "l2r"]
_DEFAULTS = {"limit": None, "dtype": "float32", "masked_scoring": "original"}


@dataclass(frozen=True)
class Options:
    batch_size: int | None = None
    log_samples: bool = False
    items: bool = True
    limit: int | float | None = None
    num_fewshot: int | None = None
    dtype: str = "float32"
    masked_scoring: str = "original"
    data_dir: Path | None = None
    harness: HarnessOptions = field(default_factory=HarnessOptions)

    @classmethod
    def checked(
        cls,
        *,
        batch_size: int | str | None = None,
        log_samples: bool = False,
        items: bool = True,
        limit: float | None = None,
        num_fewshot: int | None = None,
        dtype: object = "float32",
        masked_scoring: str = "original",
        data_dir: str | os.PathLike[str] | None = None,
        **harness_options: Any,
    ) -> "Options":
        harness = HarnessOptions.checked(harness_options)
        if limit is not None and harness.samples is not None:
            raise InputError("Give limit or samples, not both.")
        if limit is not None and not (isinstance(limit, Real) and 0 < limit < 1):
            limit = whole_number("limit, unless it is a share between 0 and 1,", limit, least=1)
        if data_dir is not None and not Path(data_dir).expanduser().is_dir():
            raise NotFoundError(f"data_dir {data_dir} is not a folder. Give one of datasets by hub id.")
        return cls(
            None if batch_size in (None, "auto") else whole_number("batch_size", batch_size, 1),
            bool(log_samples),
            bool(items),
            limit,
            None if num_fewshot is None else whole_number("num_fewshot", num_fewshot),
            one_of(*_DTYPES)("dtype", str(dtype).removeprefix("torch.")),
            one_of(*_MASKED_FORMS)("masked_scoring", masked_scoring),
            None if data_dir is None else Path(data_dir).expanduser().absolute(),
            harness,
        )

    def settings(self, *names: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The named settings, and those of them that are not at their default."""
        settings = {name: getattr(self, name) for name in names}
        return settings, changed(settings, _DEFAULTS)

    def count(self, available: int) -> int:
        """How many of a task's items `limit` keeps."""
        if self.limit is None:
            return available
        return math.ceil(available * self.limit) if self.limit < 1 else min(int(self.limit), available)


def changed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value != defaults[name]}
