"""Load lm-eval's tasks and build their prompts. This happens once, in the caller, where the data is."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import datasets
from lm_eval.evaluator_utils import get_sample_size

from stepgrid._support import reason, warn
from stepgrid.errors import InputError, StepgridError
from stepgrid.harness._catalogue import Catalogue, read_config
from stepgrid.harness._chat import defer_chat_template
from stepgrid.harness._definition import task_content, task_settings
from stepgrid.harness._entries import to_json
from stepgrid.harness._graders import has_plain_graders
from stepgrid.harness._group import HarnessGroup
from stepgrid.harness._lm_eval_internals import counting_own_examples, loading_tasks
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._task import HarnessTask
from stepgrid.measures import Description
from stepgrid.measures.private_api import Options, Task, prepare_tasks


@dataclass
class LoadedTasks:
    """Each dict is keyed by lm-eval's name. Members come before the groups that need them."""

    tasks: dict[str, Task] = field(default_factory=dict)
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)  # Its entries in a results file.


class HarnessRequest:
    """A task, group, tag, YAML file or config that was asked for. Making one checks that it exists."""

    def __init__(self, given: Any, catalogue: Catalogue, harness_options: HarnessOptions) -> None:
        self._catalogue, self._harness_options = catalogue, harness_options
        self._spec = catalogue.find(given)
        self._given = given.get("group") or given.get("task") if isinstance(given, dict) else given
        self.name = str(self._spec) if str(self._spec) in catalogue.manager.task_index else None

    def load(self, label: str | None, options: Options) -> LoadedTasks:
        harness, loaded = self._harness_options, LoadedTasks()
        try:
            with loading_tasks(
                _dataset_loader(harness.data_dir), harness.random_seed, harness.numpy_random_seed
            ):
                found = self._catalogue.load(self._spec)
                labels = self._labels(label, [*found["groups"], *found["tasks"]])
                for name, task in found["tasks"].items():
                    usual_shots = self._usual_shots(name, task, in_group=bool(found["groups"]))
                    loaded.tasks[name], loaded.sections[name] = _build_task(
                        task, labels[name], usual_shots, options, harness
                    )
        except StepgridError:
            raise
        except Exception as error:
            raise InputError(f"The task {self._given} could not be loaded. {reason(error)}") from error
        for name, group in reversed(found["groups"].items()):
            loaded.tasks[name], loaded.sections[name] = _build_group(group, labels, loaded, options)
        return loaded

    def _labels(self, label: str | None, names: list[str]) -> dict[str, str]:
        """A label replaces the name of what was asked for, and goes before the names of its members."""
        if label is None or label == names[0]:
            return {name: name for name in names}
        is_tag = self.name is not None and self._catalogue.manager.task_index[self.name].yaml_path is None
        return {name: f"{label}/{name}" for name in names} | ({} if is_tag else {names[0]: label})

    def _usual_shots(self, name: str, task: Any, *, in_group: bool) -> int:
        """A group may set its members' shots, and they must not then pass for the plain task."""
        entry = self._catalogue.manager.task_index.get(name)
        if in_group and entry and entry.yaml_path:
            return read_config(entry.yaml_path).get("num_fewshot") or 0
        return task.config.num_fewshot or 0


def _dataset_loader(data_dir: Path | None) -> Callable[..., Any]:
    """A stand-in for `datasets.load_dataset` that looks in `data_dir` first."""
    load_dataset = datasets.load_dataset

    def load(path: str, *arguments: Any, **keywords: Any) -> Any:
        local = data_dir and data_dir / str(path)
        try:
            return load_dataset(str(local) if local and local.is_dir() else path, *arguments, **keywords)
        except Exception as error:
            where = f"Put a copy in {local}" if local else "With no hub, give a copy in data_dir"
            raise InputError(
                f"The dataset {path} could not be loaded. {reason(error)}\n"
                f"{where}: a folder of datasets laid out by hub id."
            ) from error

    return load


def _build_task(
    task: Any, label: str, usual_shots: int, options: Options, harness: HarnessOptions
) -> tuple[Task, dict[str, Any]]:
    if getattr(task, "MULTIMODAL", False):
        raise InputError(f"{label} has images or sound, and stepgrid scores only text.")
    _apply_options(task, harness)
    chosen_ids, available = (harness.samples or {}).get(task.task_name), len(task.eval_docs)
    if chosen_ids and chosen_ids[-1] >= available:
        raise InputError(f"samples asks for item {chosen_ids[-1]} of {label}, which has {available}.")
    with counting_own_examples(task) as own_examples:
        task.build_all_requests(
            limit=get_sample_size(task, options.limit),
            samples=chosen_ids,
            system_instruction=harness.system_instruction,
            apply_chat_template=bool(harness.apply_chat_template),
            fewshot_as_multiturn=harness.fewshot_as_multiturn,
            chat_template=defer_chat_template if harness.apply_chat_template else None,
        )
    if own_examples:
        warn(
            f"Some items of {label} are among their own few-shot examples: {len(own_examples):,} of "
            f"{len({request.doc_id for request in task.instances}):,}. Their prompts show the answer, and "
            "are kept as lm-eval makes them. To avoid that, give the task a fewshot_split with other items."
        )
    content, code = task_content(task)
    if not (is_plain := has_plain_graders(task)):
        # A pool of processes finds a grader's functions by the name of their module.
        code = replace(code, imported_late=code.modules)
    generates = any(request.request_type == "generate_until" for request in task.instances)
    definition = Description(
        follows=[
            "limit",
            "masked_scoring",
            "add_bos_token",
            "max_length",
            *(["think_end_token"] if generates else []),
        ],
        settings=task_settings(task, harness, chosen_ids),
        defaults={"num_fewshot": usual_shots},
        content=content,
        grades_anywhere=is_plain,
    )
    measure = HarnessTask(task, chosen_ids, harness, definition)
    sections = {
        "configs": json.loads(to_json(task.dump_config())),
        "versions": task.VERSION,
        "n-shot": task.config.num_fewshot,
        "higher_is_better": task.higher_is_better(),
        "n-samples": {"original": available, "effective": len(measure.doc_ids)},
    }
    return prepare_tasks(measure, label, options, code=code)[0], sections


def _apply_options(task: Any, harness: HarnessOptions) -> None:
    own_shots = task.config.num_fewshot
    # As in lm-eval, a task that says it has no shots keeps none, whatever the argument.
    keeps_its_own = harness.num_fewshot is None or own_shots == 0
    task.set_config("num_fewshot", (own_shots or 0) if keeps_its_own else harness.num_fewshot)
    task.set_fewshot_seed(harness.fewshot_random_seed)
    if harness.gen_kwargs and task.get_config("output_type") == "generate_until":
        task.set_config("generation_kwargs", dict(harness.gen_kwargs), update=True)


def _build_group(
    group: Any, labels: Mapping[str, str], loaded: LoadedTasks, options: Options
) -> tuple[Task, dict[str, Any]]:
    leaves = {task.task_name: loaded.tasks[task.task_name] for task in group.get_all_tasks()}
    of_leaves = [loaded.sections[name] for name in leaves]
    sizes = [own["n-samples"]["effective"] for own in of_leaves]
    measure = HarnessGroup(group, {name: leaf.info for name, leaf in leaves.items()}, sizes)
    [task] = prepare_tasks(measure, labels[group.name], options, members=list(leaves.values()))
    sections = {
        "group_subtasks": [labels[name] for name in group.child_names],
        "versions": group.version,
        "higher_is_better": {
            name: higher for own in of_leaves for name, higher in own["higher_is_better"].items()
        },
    }
    if isinstance(shots := task.info.settings["num_fewshot"], int):
        sections["n-shot"] = shots
    if group.aggregate_metric_list:
        sections["groups"] = True
    return task, sections
