"""Load lm-eval tasks and build their prompts: once, in the caller, where the data is."""

import inspect
import json
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import datasets
import numpy as np
from lm_eval.evaluator_utils import get_sample_size

from stepgrid._support import digest, hash_file, quiet, reason
from stepgrid.errors import InputError, StepgridError
from stepgrid.harness._catalogue import Catalogue, read_config
from stepgrid.harness._chat import defer_chat_template
from stepgrid.harness._group import HarnessGroup
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._task import HarnessTask, plain
from stepgrid.measures._fingerprint import Fingerprint, is_library
from stepgrid.measures._options import Options, changed
from stepgrid.measures._task import Measure, Summary, Task
from stepgrid.results._records import TaskInfo

_one_at_a_time = threading.RLock()  # loading borrows global state

# Where the data came from, and what it is called. The documents themselves are in the key.
_NOT_IN_KEY = {"dataset_path", "dataset_kwargs", "custom_dataset", "tag", "metadata", "task_alias"}


class HarnessMeasure(Measure):
    """A task, group, tag, YAML file or config."""

    def __init__(self, task: Any, catalogue: Catalogue) -> None:
        self._catalogue, self._spec = catalogue, catalogue.find(task)
        self._given = task.get("group") or task.get("task") if isinstance(task, dict) else task
        self._name = str(self._spec) if str(self._spec) in catalogue.manager.task_index else ""

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        try:
            with _loading(options):
                loaded = self._catalogue.load(self._spec)
                labels = _labels(label, loaded, is_tag=self._is_tag)
                tasks = {
                    name: _built(task, labels[name], options, self._usual_shots(name, task, loaded))
                    for name, task in loaded["tasks"].items()
                }
        except StepgridError:
            raise
        except Exception as error:
            raise InputError(f"The task {self._given} could not be loaded. {reason(error)}") from error
        groups = [HarnessGroup(group, labels, tasks) for group in reversed(loaded["groups"].values())]
        return [*tasks.values(), *groups]

    def _usual_shots(self, name: str, task: Any, loaded: Mapping[str, Any]) -> int:
        """A group may set its members' shots, and they must not then pass for the plain task."""
        entry = self._catalogue.manager.task_index.get(name)
        if not (loaded["groups"] and entry and entry.yaml_path):
            return task.config.num_fewshot or 0
        return read_config(entry.yaml_path).get("num_fewshot") or 0

    @property
    def _is_tag(self) -> bool:
        return bool(self._name) and self._catalogue.manager.task_index[self._name].yaml_path is None


def _labels(label: str | None, loaded: Mapping[str, Any], *, is_tag: bool) -> dict[str, str]:
    """A label replaces the name of what was asked for, and goes before those of its members."""
    names = [*loaded["groups"], *loaded["tasks"]]
    if label is None or label == names[0]:
        return {name: name for name in names}
    return {name: f"{label}/{name}" for name in names} | ({} if is_tag else {names[0]: label})


@contextmanager
def _loading(options: Options) -> Iterator[None]:
    """Seed as lm-eval does, and send its requests for datasets to `data_dir`."""
    load_dataset = datasets.load_dataset

    def load(path: str, *arguments: Any, **keywords: Any) -> Any:
        local = options.data_dir and options.data_dir / str(path)
        try:
            return load_dataset(str(local) if local and local.is_dir() else path, *arguments, **keywords)
        except Exception as error:
            where = f"Put a copy in {local}" if local else "With no hub, give a copy in data_dir"
            raise InputError(
                f"The dataset {path} could not be loaded. {reason(error)}\n"
                f"{where}: a folder of datasets laid out by hub id."
            ) from error

    with (
        _one_at_a_time,
        quiet(),
        patch("datasets.load_dataset", load),
        patch("lm_eval.api.task.tqdm", lambda iterable, **_: iterable),
    ):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(options.harness.random_seed)
        np.random.seed(options.harness.numpy_random_seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _built(task: Any, label: str, options: Options, usual_shots: int) -> HarnessTask:
    harness, config = options.harness, task.config
    if getattr(task, "MULTIMODAL", False):
        raise InputError(f"{label} has images or sound, and stepgrid scores only text.")
    own_shots = config.num_fewshot
    # A task that says it has no shots keeps none, whatever the argument.
    shots = (own_shots or 0) if options.num_fewshot is None or own_shots == 0 else options.num_fewshot
    task.set_config("num_fewshot", shots)
    task.set_fewshot_seed(harness.fewshot_random_seed)
    generates = task.get_config("output_type") == "generate_until"
    if generates and harness.gen_kwargs:
        task.set_config("generation_kwargs", dict(harness.gen_kwargs), update=True)
    doc_ids, available = (harness.samples or {}).get(task.task_name), len(task.eval_docs)
    if doc_ids and doc_ids[-1] >= available:
        raise InputError(f"samples asks for item {doc_ids[-1]} of {label}, which has {available}.")
    task.build_all_requests(
        limit=get_sample_size(task, options.limit),
        samples=doc_ids,
        system_instruction=harness.system_instruction,
        apply_chat_template=bool(harness.apply_chat_template),
        fewshot_as_multiturn=harness.fewshot_as_multiturn,
        chat_template=defer_chat_template if harness.apply_chat_template else None,
    )

    settings, variant = options.settings("limit", "dtype", "masked_scoring")
    applied = asdict(replace(harness, include_path=(), confirm_run_unsafe_code=False)) | {"samples": doc_ids}
    unused = ([] if generates else ["gen_kwargs"]) + ([] if shots else ["fewshot_random_seed"])
    others = {k: v for k, v in changed(applied, asdict(HarnessOptions())).items() if k not in unused}
    settings |= {"num_fewshot": shots, **others}
    variant |= changed({"num_fewshot": shots}, {"num_fewshot": usual_shots}) | others

    fingerprint = Fingerprint()
    definition = {f.name: getattr(config, f.name) for f in fields(config) if f.name not in _NOT_IN_KEY}
    content = [(request.doc if request.idx == 0 else None, request.args) for request in task.instances]
    code = None if type(task).__module__ == "lm_eval.api.task" else type(task)
    key = digest(
        settings, _keyed([definition, code, task.VERSION], fingerprint), json.dumps(content, default=plain)
    )
    for loader in config.custom_dataset, config.process_docs:
        fingerprint.modules.add(getattr(loader, "__module__", ""))
    built = HarnessTask(task, TaskInfo(label, key, settings, variant), doc_ids, available, harness)
    built.modules = [name for name in fingerprint.modules if _is_users(name)]
    return built


def _keyed(value: Any, fingerprint: Fingerprint) -> Any:
    """Part of a config as JSON can hold it, with code known by its content and not its address."""
    if is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(name): _keyed(item, fingerprint) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_keyed(item, fingerprint) for item in value]
    if not callable(value):
        return json.dumps(value, default=plain)
    obstacles = len(fingerprint.obstacles)
    described = fingerprint.of(value)
    file = getattr(inspect.getmodule(getattr(value, "func", value)), "__file__", None)
    if file and (is_library(file) or len(fingerprint.obstacles) > obstacles):
        return described, hash_file(Path(file))
    return described


def _is_users(module: str) -> bool:
    return module in sys.modules and not is_library(getattr(sys.modules[module], "__file__", None))
