"""What decides an lm-eval task's numbers: its settings, its config and code, and its prompts.

Some graders set an alarm, which only a main thread may do, or start processes, which a Dask worker may not.
Several catch the error and mark the answer wrong. So code counts as plain only if all that it calls is known.
"""

import inspect
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from stepgrid._support import hash_file, without_secrets
from stepgrid.harness._grades import to_json
from stepgrid.harness._lm_eval_internals import grading_code, own_class
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._prompts import generation_options
from stepgrid.scoring import SAMPLING_METHOD
from stepgrid.users_code import Fingerprint, UsersCode, installed_releases, is_library

# These say where the data came from, or what it is called. The documents themselves are in the key.
_NOT_IN_KEY = {"dataset_path", "dataset_kwargs", "custom_dataset", "tag", "metadata", "task_alias"}
_NOT_SETTINGS = {"include_path", "confirm_run_unsafe_code", "data_dir", "num_fewshot"}
_PLAIN_MODULES = (
    *("abc", "ast", "builtins", "collections", "copy", "copyreg", "dataclasses", "decimal", "enum"),
    *("fractions", "functools", "_functools", "itertools", "json", "logging", "math", "operator"),
    *("re", "regex", "statistics", "string", "sys", "typing", "unicodedata", "warnings"),
    *("datasets", "numpy", "pandas", "sacrebleu", "scipy", "sklearn"),
    *("lm_eval.api", "lm_eval.config", "lm_eval.filters", "lm_eval.utils"),
)
_SUSPECT_NAMES = {"eval", "exec", "random"}
_NAMES_THAT_READ = {"open", "load_dataset", "load_from_disk", "read_csv", "read_json", "read_parquet"}


def task_settings(task: Any, options: HarnessOptions, chosen_ids: list[int] | None) -> dict[str, Any]:
    """The task's shots, and those of lm-eval's options that are not at their default and that it uses."""
    shots = task.config.num_fewshot
    unused = set(_NOT_SETTINGS)
    if task.get_config("output_type") != "generate_until":
        unused |= {"gen_kwargs", "repeats", "pass_at"}
    if not shots:
        unused.add("fewshot_random_seed")
    given, defaults = asdict(options) | {"samples": chosen_ids}, asdict(HarnessOptions())
    changed = {name: value for name, value in given.items() if name not in unused and value != defaults[name]}
    return {"num_fewshot": shots, **_masked(changed)}


def task_content(task: Any) -> tuple[list[Any], UsersCode]:
    """The task's part of its key, once its requests are built, and the user's code that it runs."""
    config, fingerprint = task.config, Fingerprint()
    definition = {f.name: getattr(config, f.name) for f in fields(config) if f.name not in _NOT_IN_KEY}
    prompts = [(request.doc if request.idx == 0 else None, request.args) for request in task.instances]
    content = [_as_key([definition, own_class(task), task.VERSION], fingerprint), to_json(prompts)]
    if releases := installed_releases(fingerprint.libraries):
        content.append(releases)
    if _samples(task):
        content.append(SAMPLING_METHOD)
    loaders = (getattr(loader, "__module__", "") for loader in (config.custom_dataset, config.process_docs))
    modules = frozenset(filter(_is_users, [*fingerprint.own_modules, *fingerprint.imported_late, *loaders]))
    return content, replace(UsersCode.met_by(fingerprint, releases=releases), modules=modules)


def config_to_share(task: Any) -> dict[str, Any]:
    """As lm-eval writes it, but a user's function is only named, since its source may hold a secret."""

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if isinstance(value, dict):
            return {name: named(item) for name, item in value.items()}
        if not callable(value):
            return value
        function = getattr(value, "func", value)  # A partial is printed with its arguments.
        if is_library(getattr(getattr(function, "__code__", None), "co_filename", "<unknown>")):
            return task.config.serialize_function(value)
        return f"!function {getattr(function, '__qualname__', type(function).__name__)}"

    return _masked(json.loads(to_json(named(task.config.to_dict(keep_callable=True)))))


def _masked(fields: dict[str, Any]) -> dict[str, Any]:
    """These two are where a token or a key is given. A prompt is left as it is."""
    return fields | {
        name: without_secrets(fields[name]) for name in ("metadata", "dataset_kwargs") if name in fields
    }


def _samples(task: Any) -> bool:
    generating = (request for request in task.instances if request.request_type == "generate_until")
    return any(generation_options(request.args[1])["do_sample"] for request in generating)


def _as_key(value: Any, fingerprint: Fingerprint) -> Any:
    """Part of a config as JSON can hold it, with code known by its content and not by its address."""
    if is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(name): _as_key(item, fingerprint) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_key(item, fingerprint) for item in value]
    if not callable(value):
        return to_json(value)
    obstacles = len(fingerprint.obstacles)
    described = fingerprint.of(value)
    # Where the fingerprint cannot see into the code, its whole file stands in.
    file = getattr(inspect.getmodule(getattr(value, "func", value)), "__file__", None)
    if file and (is_library(file) or len(fingerprint.obstacles) > obstacles):
        return described, hash_file(Path(file))
    return described


def _is_users(module: str) -> bool:
    return module in sys.modules and not is_library(getattr(sys.modules[module], "__file__", None))


def has_plain_graders(task: Any) -> bool:
    return _is_plain(grading_code(task), _SUSPECT_NAMES)


def reads_only_its_dataset(task: Any) -> bool:
    """Whether the code that makes a task's prompts is known to consult nothing else."""
    config = {name: value for name, value in vars(task.config).items() if name != "custom_dataset"}
    loader = task.config.custom_dataset
    has_known_loader = loader is None or loader.__module__ == "stepgrid.harness._agreement"
    return (
        has_known_loader
        and not task.config.use_prompt
        and _is_plain(config, _SUSPECT_NAMES | _NAMES_THAT_READ)
    )


def _is_plain(code: Any, suspect_names: set[str]) -> bool:
    fingerprint = Fingerprint(is_library=_is_not_a_tasks_code)
    fingerprint.of(code)
    are_known = (
        any(f"{name}.".startswith(f"{plain}.") for plain in _PLAIN_MODULES) for name in fingerprint.libraries
    )
    return all(are_known) and not fingerprint.obstacles and not fingerprint.names & suspect_names


def _is_not_a_tasks_code(filename: str | None) -> bool:
    """The code of lm-eval's own tasks is installed, but must be looked into like a user's."""
    return is_library(filename) and "lm_eval/tasks/" not in (filename or "").replace("\\", "/")
