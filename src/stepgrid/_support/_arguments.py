"""Checks on arguments, made once, where they come in."""

import importlib.util
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any

from dask.utils import parse_bytes

from stepgrid._support._messages import listing, nearest
from stepgrid.errors import InputError, RunError

Check = Callable[[str, Any], Any]  # given a name and a value, which may be text, gives the value to use
_MODEL_LIBRARIES = ("torch", "transformers", "lm_eval")


def as_list(name: str, value: Any) -> list[Any]:
    """One value or several, as a list that is not empty."""
    if getattr(value, "ndim", None) == 0:  # a NumPy or xarray scalar
        return [value.item()]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    values = [v.item() if getattr(v, "ndim", None) == 0 else v for v in value]
    if not values:
        raise InputError(f"{name} is empty, which selects nothing. Use {name}=None for all.")
    return values


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def byte_count(name: str, value: str | float) -> int:
    """Bytes from a number, or from text such as '50GB' or '1.5 GiB'."""
    with suppress(ValueError, OverflowError):
        if str(value).strip()[:1].isdecimal() and (count := parse_bytes(str(value).strip())) > 0:
            return count
    raise InputError(f"{name} must be a size such as '50GB', not {value!r}.")


def device_name(value: Any) -> str | None:
    """The form of a device's name. Whether it exists is for the worker to say."""
    if value is not None and not re.fullmatch(r"cpu|(cuda|mps)(:\d+)?", str(value)):
        raise InputError(f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or None, not {value!r}.")
    return None if value is None else str(value)


def require_extra(user: str, *modules: str, extra: str = "recipes") -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise RunError(
            f"{user} needs {' and '.join(missing)}. Install stepgrid with its extra: stepgrid[{extra}]."
        )


def require_model_libraries() -> None:
    """An installation may have only what it takes to read results."""
    if missing := [name for name in _MODEL_LIBRARIES if importlib.util.find_spec(name) is None]:
        raise RunError(
            f"This installation of stepgrid can only read results, because it lacks {listing(missing)}. To "
            "complete it, run `pip install .` in stepgrid's repository."
        )


def whole(least: int) -> Check:
    return lambda name, value: whole_number(name, value, least)


def real(least: float = 0, below: float = math.inf) -> Check:
    def check(name: str, value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not least <= number < below:
            bounds = f"{least:g} or more" + (f", and under {below:g}" if below < math.inf else "")
            raise InputError(f"{name} must be a number of {bounds}, not {value!r}.")
        return number

    return check


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise InputError(f"{name} cannot be {value!r}. {nearest(value, choices)}")
        return value

    return check


def several(each: Check, count: int | None = None) -> Check:
    def check(name: str, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple) or count not in (None, len(value)):
            raise InputError(f"{name} must be a list of {count or 'some'} values, not {value!r}.")
        return tuple(each(name, part) for part in value)

    return check


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return value


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}.")
    return value
