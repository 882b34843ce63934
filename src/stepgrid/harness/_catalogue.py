"""Which tasks there are. lm-eval reads 14,000 files to find out, so its answer is cached."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.tasks import TaskManager

from stepgrid._support import (
    collecting_rarely,
    digest,
    nearest,
    quiet,
    read_cache,
    reason,
    stamps_under,
    write_cache,
)
from stepgrid.errors import InputError, NotFoundError
from stepgrid.harness._lm_eval_internals import Entry, Kind, index_of, load_yaml
from stepgrid.harness._options import HarnessOptions

OWN_TASKS = Path(__file__).with_name("tasks")
TaskSpec = str | dict[str, Any]


class Catalogue:
    def __init__(self, options: HarnessOptions) -> None:
        self._options = options
        with quiet():
            self.manager = TaskManager(
                include_path=[OWN_TASKS, *options.include_path],
                include_defaults=False,
                metadata=options.metadata and dict(options.metadata),
            )
        self._complete = False

    @property
    def entries(self) -> dict[str, Entry]:
        index = self.manager.task_index
        if not self._complete:
            index.update(_lm_evals_own() | index)
            self._complete = True
        return index

    def has(self, name: str) -> bool:
        return self._entry(name) is not None

    def find(self, task: Any) -> TaskSpec:
        """What to hand lm-eval for a name, a YAML file or a config."""
        spec = task if isinstance(task, dict) else os.fspath(task)
        if isinstance(spec, str) and spec.endswith((".yaml", ".yml")):
            if not (path := Path(spec).expanduser()).is_file():
                raise NotFoundError(f"There is no task file {spec}. Check the path.")
            spec = str(path.resolve())
        elif isinstance(spec, str) and not self._entry(spec):
            raise InputError(
                f"There is no task {spec!r}. {nearest(spec, list(self.entries))} "
                "`stepgrid list tasks` shows them all."
            )
        # lm-eval checks this only after it has imported the task's code.
        unsafe = any(config.get("unsafe_code") for config in self._configs(spec, set()))
        if unsafe and not self._options.confirm_run_unsafe_code:
            raise InputError(
                f"{task} runs code that a model wrote. Allow that with confirm_run_unsafe_code=True."
            )
        return spec

    def load(self, spec: TaskSpec) -> dict[str, Any]:
        if isinstance(spec, dict) or spec not in self.manager.task_index:
            config = spec if isinstance(spec, dict) else read_config(Path(spec))
            if "group" in config:  # lm-eval builds a group rightly only from its index
                path = None if isinstance(spec, dict) else Path(spec)
                spec = str(spec)
                self.entries[spec] = Entry(config["group"], Kind.GROUP, path, config)
        return self.manager.load([spec])

    def _entry(self, name: str) -> Entry | None:
        return self.manager.task_index.get(name) or self.entries.get(name)

    def _configs(self, spec: Any, seen: set[str]) -> Iterator[Mapping[str, Any]]:
        """The config of `spec` and of all that it contains, with no code run."""
        if isinstance(spec, dict):
            yield spec
            inner = spec.get("task", spec.get("group"))
            if isinstance(inner, list) or "output_type" not in spec:
                for member in inner if isinstance(inner, list) else [inner]:
                    yield from self._configs(member, seen)
        elif isinstance(spec, str) and spec not in seen:
            seen.add(spec)
            entry = None if spec.endswith((".yaml", ".yml")) else self._entry(spec)
            if entry and entry.kind == Kind.TAG:
                yield from self._configs({"task": sorted(entry.tags)}, seen)
            elif entry or Path(spec).is_file():
                yield from self._configs(read_config(entry.yaml_path if entry else Path(spec)), seen)


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = load_yaml(path, resolve_func=False)
    except Exception as error:
        raise InputError(f"{path} cannot be read as an lm-eval task. {reason(error)}") from error
    if not {"task", "group"} & set(config):
        raise InputError(f"{path} is not an lm-eval task: it needs a `task:` or `group:` name.")
    return config


def _lm_evals_own() -> dict[str, Entry]:
    """People add tasks to their installed lm-eval, and edit them there."""
    root = Path(lm_eval.tasks.__file__).parent
    cache_name = f"tasks/{digest(str(root), lm_eval.__version__, stamps_under(root))}"
    with suppress(TypeError, KeyError, ValueError):  # Nothing is cached, or it is damaged.
        return {
            name: Entry(name, Kind[kind], path and Path(path), tags=set(tags))
            for name, kind, path, tags in read_cache(cache_name)
        }
    with collecting_rarely():
        index = index_of(root)
    rows = [(n, e.kind.name, e.yaml_path and str(e.yaml_path), sorted(e.tags)) for n, e in index.items()]
    write_cache(cache_name, rows)
    return index
