"""One lm-eval task with its prompts built, as a measure."""

import copy
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stepgrid._support import logger, quiet, reason
from stepgrid.errors import InputError
from stepgrid.harness._answers import answer_key_of, grades_with_own_code, vectorized_items_of
from stepgrid.harness._grades import Grades, Summariser, metrics_in, sample_line
from stepgrid.harness._lm_eval_internals import drop_dataset, filter_names, reusing_templates
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._pass_at_k import pass_grades
from stepgrid.harness._prompts import generation_options, item_text_of, respond
from stepgrid.harness._vectorized_task import VectorizedTask
from stepgrid.measures import Description, ItemError, LoadedCheckpoint, Measure, Result, list_column, render
from stepgrid.results import RESERVED, SHARED_METRICS, metric_name, to_item_table
from stepgrid.scoring import options_see_padding


class _Responses(NamedTuple):
    by_request: list[list[Any]]
    n_truncated: int
    arguments: Sequence[tuple[Any, ...]] | None  # Of each request, if samples are to be logged.
    prompts: Sequence[str] = ()  # Of each item, if a chat template made them.


class HarnessTask(Measure):
    version = 1

    def __init__(
        self, task: Any, chosen_ids: list[int] | None, options: HarnessOptions, definition: Description
    ) -> None:
        """Takes over `task`, whose requests are built, and lets go of its dataset.

        Args:
            chosen_ids: The items that `samples` asked for, if any.
            definition: The task's settings and content.
        """
        self.name, self._task, self._options = task.task_name, task, options
        self._requests = sorted(task.instances, key=lambda request: (request.doc_id, request.idx))
        owners = np.array([request.doc_id for request in self._requests])
        present, firsts = np.unique(owners, return_index=True)
        self._offsets = np.append(firsts, len(owners))  # Where each item's requests start.
        self.doc_ids = [chosen_ids[i] if chosen_ids else i for i in present.tolist()]
        self._answer_key = answer_key_of(task, self._requests, self._offsets)
        self._generates = any(request.request_type == "generate_until" for request in self._requests)
        self._pass_at = (
            options.pass_at if task.get_config("output_type") == "generate_until" else None
        ) or []
        text = item_text_of(self._requests, self._offsets, self.doc_ids, self._answer_key)
        self._definition = replace(definition, item_text=text)
        self._grades_anywhere = definition.grades_anywhere
        alias = task.config.task_alias or self.name
        self._summariser = Summariser(self.name, alias, self.doc_ids, options.bootstrap_iters)
        drop_dataset(task)

    def __getstate__(self) -> dict[str, Any]:
        """The definition repeats every prompt, and a worker has no use for it."""
        return vars(self) | {"_definition": None} if "prepared" in vars(self) else vars(self)

    def describe(self) -> Description:
        by_metric = self._task.higher_is_better() | {f"pass@{k}": True for k in self._pass_at}
        directions = {
            metric_name(metric, filter_name): higher
            for metric, higher in by_metric.items()
            for filter_name in filter_names(self._task)
        }
        self._check_metric_names(directions)
        return replace(
            self._definition,
            higher_is_better={name: higher for name, higher in directions.items() if higher is not None},
            chance=self._answer_key.chance if self._answer_key else None,
            generates=self._generates,
        )

    def run(self, checkpoint: LoadedCheckpoint) -> "_Responses":
        arguments = self._arguments(checkpoint)
        by_request, truncated_items = self._collect_responses(checkpoint, arguments)
        prompts = [arguments[first][0] for first in self._offsets[:-1] if self._options.apply_chat_template]
        logged = arguments if checkpoint.log_samples else None
        return _Responses(by_request, len(truncated_items), logged, prompts)

    def grade(self, output: "_Responses") -> Result:
        for request, responses in zip(self._requests, output.by_request, strict=True):
            request.resps, request.filtered_resps = responses, {}
        if not self._grades_anywhere:
            # Other threads draw from these too, so only a main thread may seed them.
            random.seed(self._options.random_seed)
            np.random.seed(self._options.numpy_random_seed)
        with quiet(), reusing_templates():
            grades, samples = self._grade_items(output.arguments)
            if self._pass_at:
                grades |= pass_grades(self._task, self._requests, self._offsets, self._pass_at)
            columns = self._response_columns() | (
                {"rendered_prompt": output.prompts} if output.prompts else {}
            )
            result = self._summariser.result(grades, self._task.aggregation(), columns, output.n_truncated)
        self._check_metric_names(metrics_in(result.details or {}))
        return replace(result, samples=samples)

    def vectorized(self) -> VectorizedTask | None:
        """The same task, graded on arrays, if that gives just what lm-eval's code gives on every item."""
        if self._options.apply_chat_template or not self._grades_anywhere:
            return None
        try:
            items = vectorized_items_of(self._task, self._requests, self._offsets, self._answer_key)
            if items is None:
                return None
            description = replace(self.describe(), content=None, item_text=None)
            task = VectorizedTask(items, self._summariser, description)
            made_up = items.made_up_responses()
            pairs = zip(made_up.loglikelihoods.tolist(), made_up.is_greedy.tolist(), strict=True)
            as_lm_evals = _Responses([[pair] for pair in pairs], 0, None)
            return task if _are_equal(task.grade(made_up), self.grade(as_lm_evals)) else None
        except Exception as error:  # Whatever is wrong with the task is for lm-eval's code to say.
            logger.debug("%s is not graded on arrays. %s", self.name, reason(error))
            return None

    def _corrections(self) -> set[str]:
        """See `store/migrations/_first_release.py`."""
        reads_context = any(r.args[0] or r.request_type != "loglikelihood" for r in self._requests)
        options = (
            generation_options(r.args[1]) for r in self._requests if r.request_type == "generate_until"
        )
        flags = {
            "appended tokens": reads_context,
            "generation": self._generates,
            "graders": not self._grades_anywhere,
            "generation options": any(options_see_padding({}, _without_stops(own)) for own in options),
        }
        return {name for name, applies in flags.items() if applies}

    def _check_metric_names(self, names: Iterable[str]) -> None:
        if taken := [name for name in names if name in RESERVED or name in SHARED_METRICS]:
            raise InputError(
                f"{self.name} has a metric named {taken[0]!r}, which the Dataset uses for something else. "
                "Give the metric another name."
            )

    def _arguments(self, checkpoint: LoadedCheckpoint) -> list[tuple[Any, ...]]:
        arguments = [request.args for request in self._requests]
        if not (template := self._options.apply_chat_template):
            return arguments
        return checkpoint.per_tokenizer(
            "chat",
            lambda: [(render(text, checkpoint.tokenizer, template), *rest) for text, *rest in arguments],
        )

    def _collect_responses(
        self, checkpoint: LoadedCheckpoint, arguments: Sequence[tuple[Any, ...]]
    ) -> tuple[list[list[Any]], set[int]]:
        """Each request's responses, and the items whose context was cut."""
        by_kind: dict[str, list[int]] = defaultdict(list)
        for number, request in enumerate(self._requests):
            by_kind[request.request_type] += [number] * (request.repeats or 1)
        by_request: list[list[Any]] = [[] for _ in self._requests]
        truncated = set()
        for kind, numbers in by_kind.items():
            asked = [arguments[number] for number in numbers]
            try:
                responses, is_truncated = respond(checkpoint, kind, asked, self._options.torch_random_seed)
            except ItemError as error:
                number = numbers[error.number]
                raise self._summariser.unscorable(number, self._offsets, error.problem) from None
            for number, response in zip(numbers, responses, strict=True):
                by_request[number].append(response)
            truncated |= {self._requests[numbers[i]].doc_id for i in np.flatnonzero(is_truncated)}
        return by_request, truncated

    def _grade_items(self, arguments: Sequence[tuple[Any, ...]] | None) -> tuple[Grades, list[str]]:
        """Apply the task's filters, and have it grade each item under each of them."""
        self._task.apply_filters()
        grades: Grades = defaultdict(dict)
        samples = []
        # A task's own code may write into a document, and the next checkpoint needs it unchanged.
        copies_docs = grades_with_own_code(self._task)
        for filter_name in self._requests[0].filtered_resps:
            for item, (start, stop) in enumerate(pairwise(self._offsets.tolist())):
                requests = self._requests[start:stop]
                doc = copy.deepcopy(requests[0].doc) if copies_docs else requests[0].doc
                graded = self._task.process_results(doc, [r.filtered_resps[filter_name] for r in requests])
                for metric, value in graded.items():
                    grades[metric, filter_name][item] = value
                if arguments:
                    asked = arguments[start:stop]
                    line = sample_line(self._task, self.doc_ids[item], requests, asked, filter_name, graded)
                    samples.append(line)
        return grades, samples

    def _response_columns(self) -> dict[str, Any]:
        firsts = [request.resps[0] for request in self._requests]
        if self._generates:
            written = (
                [request.resps for request in self._requests[start:stop] if isinstance(request.resps[0], str)]
                for start, stop in pairwise(self._offsets)
            )
            answers = [found[0] if found else [None] for found in written]
            every_one = {"responses": answers} if max(map(len, answers)) > 1 else {}
            return {"response": [own[0] for own in answers], **every_one}
        scores = np.array([first[0] if isinstance(first, tuple) else first for first in firsts])
        choices = self._answer_key.items(scores) if self._answer_key else {}
        return choices | {"loglikelihoods": list_column(scores, self._offsets)}


def _are_equal(one: Result, other: Result) -> bool:
    numbers = (repr([result.metrics, result.details]) for result in (one, other))
    if len(set(numbers)) > 1:
        return False
    items, other_items = to_item_table(one.items), to_item_table(other.items)
    # Arrow is much quicker, but only pandas takes one NaN to equal another.
    return items.equals(other_items) or items.to_pandas().equals(other_items.to_pandas())


def _without_stops(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "until"}
