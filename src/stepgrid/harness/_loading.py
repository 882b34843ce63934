"""Load lm-eval's tasks and build their prompts. This happens once, in the caller, where the data is."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
from lm_eval.evaluator_utils import get_sample_size

from stepgrid._support import collecting_rarely, reason
from stepgrid.errors import InputError, StepgridError
from stepgrid.harness._catalogue import Catalogue, TaskSpec, read_config
from stepgrid.harness._definition import (
    config_to_share,
    has_plain_graders,
    reads_only_its_dataset,
    task_content,
    task_settings,
)
from stepgrid.harness._group import GroupDefinition
from stepgrid.harness._lm_eval_internals import (
    counting_own_examples,
    loading_tasks,
    noting_what_yaml_reads,
    reading_each_card_once,
    reading_rows_in_batches,
)
from stepgrid.harness._loaded_tasks import LoadedTasks
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._pass_at_k import check_pass_at
from stepgrid.harness._sources import Sources
from stepgrid.harness._task import HarnessTask
from stepgrid.measures import Description, Options, defer_chat_template
from stepgrid.tasks import prepare_tasks
from stepgrid.users_code import UsersCode


class TaskLoader:
    """It notes in `sources` all that it reads."""

    def __init__(
        self, catalogue: Catalogue, options: Options, harness: HarnessOptions, sources: Sources
    ) -> None:
        self._catalogue, self._options, self._harness, self._sources = catalogue, options, harness, sources
        self._load_dataset = datasets.load_dataset

    def load(self, given: Any, spec: TaskSpec, label: str | None) -> LoadedTasks:
        """`spec` is what the catalogue found for `given`."""
        name = str(spec) if str(spec) in self._catalogue.manager.task_index else None
        if isinstance(given, dict):
            given = given.get("group") or given.get("task")
        elif os.fspath(given).endswith((".yaml", ".yml")):
            self._sources.note("files", Path(given).expanduser())
        seeds = self._harness.random_seed, self._harness.numpy_random_seed
        try:
            with (
                noting_what_yaml_reads(self._sources),
                loading_tasks(self._dataset, *seeds),
                collecting_rarely(),
                reading_each_card_once(),
                reading_rows_in_batches(),
            ):
                found = self._catalogue.load(spec)
                loaded = LoadedTasks(name, self._labels(name, label, [*found["groups"], *found["tasks"]]))
                for task_name, task in found["tasks"].items():
                    usual_shots = self._usual_shots(task_name, task, in_group=bool(found["groups"]))
                    self._add_task(loaded, task_name, task, usual_shots)
        except StepgridError:
            raise
        except Exception as error:
            raise InputError(f"The task {given} could not be loaded. {reason(error)}") from error
        for group in reversed(found["groups"].values()):
            loaded.add_group(GroupDefinition.of(group), self._options)
        return loaded

    def _labels(self, name: str | None, label: str | None, names: list[str]) -> dict[str, str]:
        """A label replaces the name of what was asked for, and goes before the names of its members."""
        if label is None or label == names[0]:
            return {each: each for each in names}
        is_tag = name is not None and self._catalogue.manager.task_index[name].yaml_path is None
        return {each: f"{label}/{each}" for each in names} | ({} if is_tag else {names[0]: label})

    def _usual_shots(self, name: str, task: Any, *, in_group: bool) -> int:
        """A group may set its members' shots, and they must not then pass for the plain task."""
        entry = self._catalogue.manager.task_index.get(name)
        if in_group and entry and entry.yaml_path:
            return read_config(entry.yaml_path).get("num_fewshot") or 0
        return task.config.num_fewshot or 0

    def _dataset(self, path: str, *arguments: Any, **options: Any) -> Any:
        """A stand-in for `datasets.load_dataset` that looks in `data_dir` first."""
        local = self._harness.data_dir and self._harness.data_dir / str(path)
        if local:
            self._sources.note("files", local)
        chosen = str(local) if local and local.is_dir() else path
        try:
            self._sources.note_dataset(str(chosen), options)
            dataset = self._load_dataset(chosen, *arguments, **options)
        except Exception as error:
            where = f"Put a copy in {local}" if local else "With no hub, give a copy in data_dir"
            raise InputError(
                f"The dataset {path} could not be loaded. {reason(error)}\n"
                f"{where}: a folder of datasets laid out by hub id."
            ) from error
        self._sources.note_copy(str(chosen), dataset)
        return dataset

    def _add_task(self, loaded: LoadedTasks, name: str, task: Any, usual_shots: int) -> None:
        label, options = loaded.labels[name], self._options
        if getattr(task, "MULTIMODAL", False):
            raise InputError(f"{label} has images or sound, and stepgrid scores only text.")
        _apply_options(task, self._harness)
        if self._harness.pass_at and task.get_config("output_type") == "generate_until":
            check_pass_at(task, label, self._harness.pass_at)
        chosen_ids, available = (self._harness.samples or {}).get(task.task_name), len(task.eval_docs)
        if chosen_ids and chosen_ids[-1] >= available:
            raise InputError(f"samples asks for item {chosen_ids[-1]} of {label}, which has {available}.")
        loaded.notices += self._build_requests(task, label, chosen_ids)
        definition, code = _definition_of(task, self._harness, chosen_ids, usual_shots)
        measure = HarnessTask(task, chosen_ids, self._harness, definition)
        loaded.sections[name] = {
            "configs": config_to_share(task),
            "versions": task.VERSION,
            "n-shot": task.config.num_fewshot,
            "higher_is_better": task.higher_is_better(),
            "n-samples": {"original": available, "effective": len(measure.doc_ids)},
        }
        [prepared] = prepare_tasks(measure, label, options, code=code)
        loaded.tasks[name] = prepared
        if not options.log_samples and (vectorized := measure.vectorized()):
            loaded.add_vectorized_task(name, vectorized, prepared.info.key, prepared.item_text, options)
            runs_other_code = bool(code.modules or code.releases)
            self._sources.are_all_known &= not runs_other_code and reads_only_its_dataset(task)

    def _build_requests(self, task: Any, label: str, chosen_ids: list[int] | None) -> list[str]:
        """Returns what the user should be warned of."""
        harness = self._harness
        with counting_own_examples(task) as own_examples:
            task.build_all_requests(
                limit=get_sample_size(task, self._options.limit),
                samples=chosen_ids,
                system_instruction=harness.system_instruction,
                apply_chat_template=bool(harness.apply_chat_template),
                fewshot_as_multiturn=harness.fewshot_as_multiturn,
                chat_template=defer_chat_template if harness.apply_chat_template else None,
            )
        if not own_examples:
            return []
        return [
            f"Some items of {label} are among their own few-shot examples: {len(own_examples):,} of "
            f"{len({request.doc_id for request in task.instances}):,}. Their prompts show the answer, and "
            "are kept as lm-eval makes them. To avoid that, give the task a fewshot_split with other items."
        ]


def _definition_of(
    task: Any, harness: HarnessOptions, chosen_ids: list[int] | None, usual_shots: int
) -> tuple[Description, UsersCode]:
    content, code = task_content(task)
    is_plain = has_plain_graders(task)
    if not is_plain:
        # A pool of processes finds a grader's functions by the name of their module.
        code = replace(code, imported_late=code.modules)
    follows = ["limit", "masked_scoring", "add_bos_token", "max_length"]
    if any(request.request_type == "generate_until" for request in task.instances):
        follows.append("think_end_token")
    definition = Description(
        follows=follows,
        settings=task_settings(task, harness, chosen_ids),
        defaults={"num_fewshot": usual_shots},
        content=content,
        grades_anywhere=is_plain,
    )
    return definition, code


def _apply_options(task: Any, harness: HarnessOptions) -> None:
    own_shots = task.config.num_fewshot
    # As in lm-eval, a task that says it has no shots keeps none, whatever the argument.
    keeps_its_own = harness.num_fewshot is None or own_shots == 0
    task.set_config("num_fewshot", (own_shots or 0) if keeps_its_own else harness.num_fewshot)
    task.set_fewshot_seed(harness.fewshot_random_seed)
    if task.get_config("output_type") != "generate_until":
        return
    if harness.gen_kwargs:
        task.set_config("generation_kwargs", dict(harness.gen_kwargs), update=True)
    if harness.repeats or harness.pass_at:
        task.set_config("repeats", harness.repeats or max(task.config.repeats, *harness.pass_at or ()))
