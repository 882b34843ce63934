"""The arguments of `lm_eval.simple_evaluate`: each is honoured or refused, and none ignored."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from stepgrid._support import as_list, nearest, whole_number
from stepgrid.errors import InputError, NotFoundError

_RESUMES = "stepgrid plans once and resumes from output_dir by itself"
_ON_THE_GRID = "it belongs to the grid, as in PythiaCheckpoints(device='cuda', clean_cache=True)"

# These are accepted only when they are None or False.
_REFUSED = {
    "model": "the grid supplies the models",
    "model_args": "give dtype, add_bos_token, max_length or think_end_token as options of their own",
    "device": _ON_THE_GRID,
    "clean_cache": _ON_THE_GRID,
    "trust_remote_code": _ON_THE_GRID,
    "max_batch_size": "batch_size is already an upper limit",
    "use_cache": _RESUMES,
    "cache_requests": _RESUMES,
    "rewrite_requests_cache": _RESUMES,
    "delete_requests_cache": _RESUMES,
    "check_integrity": "it runs lm-eval's own tests, which need its source tree",
    "write_out": "use log_samples=True to see the prompts",
    "predict_only": "use log_samples=True to keep the model's outputs",
    "evaluation_tracker": "results go to output_dir",
    "verbosity": "lm-eval's logs are not shown",
    "task_manager": "tasks are indexed once already; give include_path or metadata instead",
}
# Options of every task, for which a misspelt name may have been meant.
_COMMON = ["limit", "dtype", "batch_size", "output_dir", "add_bos_token", "max_length", "think_end_token"]
_NUMBERS = ("bootstrap_iters", "random_seed", "numpy_random_seed", "torch_random_seed", "fewshot_random_seed")


@dataclass(frozen=True)
class HarnessOptions:
    gen_kwargs: Mapping[str, Any] | None = None
    samples: Mapping[str, list[int]] | None = None
    repeats: int | None = None
    pass_at: list[int] | None = None
    bootstrap_iters: int = 100_000
    system_instruction: str | None = None
    apply_chat_template: bool | str = False
    fewshot_as_multiturn: bool = True
    random_seed: int = 0
    numpy_random_seed: int = 1234
    torch_random_seed: int = 1234
    fewshot_random_seed: int = 1234
    metadata: Mapping[str, Any] | None = None
    confirm_run_unsafe_code: bool = False
    include_path: tuple[Path, ...] = ()
    num_fewshot: int | None = None
    data_dir: Path | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "HarnessOptions":
        known = [field.name for field in fields(cls)]
        options = {}
        for name, value in given.items():
            if name in known:
                options[name] = _checked(name, value)
            elif name not in _REFUSED:
                raise InputError(f"There is no option {name!r}. {nearest(name, _COMMON + known)}")
            elif value not in (None, False):
                raise InputError(f"The option {name} cannot be honoured: {_REFUSED[name]}.")
        return cls(**options)


def _checked(name: str, value: Any) -> Any:
    if name in _NUMBERS:
        return whole_number(name, value)
    if name == "include_path":
        folders = [] if value is None else as_list(name, value)
        return tuple(_folder(name, folder, "YAML tasks").resolve() for folder in folders)
    if name == "num_fewshot" and value is not None:
        return whole_number(name, value)
    if name == "repeats" and value is not None:
        return whole_number(name, value, least=1)
    if name == "pass_at" and value is not None:
        return sorted({whole_number(name, k, least=1) for k in as_list(name, value)})
    if name == "data_dir" and value is not None:
        return _folder(name, value, "datasets by hub id")
    return _plain_dict(name, value) if name in ("gen_kwargs", "samples", "metadata") else value


def _folder(name: str, value: Any, of_what: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not (path := Path(value).expanduser()).is_dir():
        raise NotFoundError(f"{name} {value} is not a folder. Give one of {of_what}.")
    return path.absolute()


def _plain_dict(name: str, value: Any) -> dict[str, Any] | None:
    if name == "gen_kwargs" and isinstance(value, str):
        from lm_eval.utils import simple_parse_args_string

        value = simple_parse_args_string(value)
    if not value:
        return None
    if name == "samples" and isinstance(value, Mapping):
        return {t: sorted({whole_number(name, i) for i in as_list(name, ids)}) for t, ids in value.items()}
    try:
        return json.loads(json.dumps(dict(value)))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a dict of plain values, not {value!r:.80}.") from None
