"""One lm-eval task with its prompts built, ready to run on any number of checkpoints."""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from lm_eval import utils
from lm_eval.api import metrics as aggregations

from stepgrid.errors import RunError
from stepgrid.harness import _chat
from stepgrid.harness._gold import choice_key
from stepgrid.harness._options import HarnessOptions
from stepgrid.harness._stderr import standard_error
from stepgrid.measures._choice_metrics import ChoiceKey, choice_means, lists
from stepgrid.measures._task import ItemError, Outcome, Task
from stepgrid.results._records import TaskInfo, check_metric_names, metric_name

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject

# lm-eval compiles a template anew for every document, which takes longer than scoring it.
utils.env.from_string = lru_cache(maxsize=1024)(utils.env.from_string)

# For these, lm-eval's value for an item is only an ingredient, such as its log-likelihood.
_PER_ITEM = (aggregations.perplexity, aggregations.weighted_perplexity, aggregations.bits_per_byte)
_DATA = ("dataset", "task_docs", "sampler", "_training_docs", "_fewshot_docs")

Values = dict[tuple[str, str], dict[int, Any]]  # (metric, filter) -> item -> value


class HarnessTask(Task):
    def __init__(
        self, task: Any, info: TaskInfo, doc_ids: list[int] | None, available: int, options: HarnessOptions
    ) -> None:
        """Takes over `task`, whose requests are built, and lets go of its dataset."""
        self.name, self._task, self._options = task.task_name, task, options
        self._requests = sorted(task.instances, key=lambda request: (request.doc_id, request.idx))
        owners = np.array([request.doc_id for request in self._requests])
        present, firsts = np.unique(owners, return_index=True)
        self._offsets = np.append(firsts, len(owners))
        self._doc_ids = [doc_ids[i] if doc_ids else i for i in present.tolist()]
        self._choices: ChoiceKey | None = choice_key(task, self._requests, self._offsets)
        self.generates = any(r.request_type == "generate_until" for r in self._requests)

        filters = [ensemble.name for ensemble in getattr(task, "_filters", ())] or ["none"]
        directions = task.higher_is_better()
        check_metric_names((metric_name(m, f) for m in directions for f in filters), info.label)
        higher = {
            metric_name(m, f): bool(up) for m, up in directions.items() for f in filters if up is not None
        }
        self.info = replace(
            info, chance=self._choices.chance if self._choices else None, higher_is_better=higher
        )
        self.sections = {
            "configs": json.loads(json.dumps(task.dump_config(), default=plain)),
            "versions": task.VERSION,
            "n-shot": info.settings["num_fewshot"],
            "higher_is_better": directions,
            "n-samples": {"original": available, "effective": len(self._doc_ids)},
        }
        vars(task).update(dict.fromkeys(set(_DATA) & set(vars(task))))

    def run(self, subject: "Subject") -> Outcome:
        arguments = self._arguments(subject)
        truncated = self._answer(subject, arguments)
        self._task.apply_filters()
        values: Values = defaultdict(dict)
        samples = []
        # Tasks' own code may write into a document, and the next checkpoint needs it unchanged.
        own_code = self._task.config.process_results or type(self._task).__module__ != "lm_eval.api.task"
        for filter_name in self._requests[0].filtered_resps:
            for item, (start, stop) in enumerate(pairwise(self._offsets.tolist())):
                requests = self._requests[start:stop]
                doc = copy.deepcopy(requests[0].doc) if own_code else requests[0].doc
                results = self._task.process_results(doc, [r.filtered_resps[filter_name] for r in requests])
                for metric, value in results.items():
                    values[metric, filter_name][item] = value
                if subject.options.log_samples:
                    samples.append(self._sample(item, requests, arguments[start:stop], filter_name, results))

        harness = self._aggregate(values)
        metrics = renamed(harness)
        check_metric_names(metrics, self.info.label)
        items = self._items(values)
        metrics |= choice_means(items)
        metrics |= {"n_items": len(self._doc_ids), "n_truncated": len(truncated)}
        return subject.outcome(metrics, items=items, samples=samples, harness=harness)

    def _arguments(self, subject: "Subject") -> list[tuple[Any, ...]]:
        arguments = [request.args for request in self._requests]
        if not (template := self._options.apply_chat_template):
            return arguments
        return subject.once(
            (self.info.key, "chat"),
            lambda: [(_chat.render(text, subject.tokenizer, template), *rest) for text, *rest in arguments],
        )

    def _answer(self, subject: "Subject", arguments: Sequence[tuple[Any, ...]]) -> set[int]:
        """Give every request its responses. Returns the items that were truncated."""
        from stepgrid.harness import _responses

        by_type: dict[str, list[int]] = defaultdict(list)
        for number, request in enumerate(self._requests):
            request.resps, request.filtered_resps = [], {}
            by_type[request.request_type] += [number] * (request.repeats or 1)
        truncated = set()
        for kind, numbers in by_type.items():
            answer = getattr(_responses, kind)
            try:
                responses, cut = answer(subject, (self.info.key, kind), [arguments[n] for n in numbers])
            except ItemError as error:
                item = np.searchsorted(self._offsets, numbers[error.request], side="right") - 1
                raise RunError(
                    f"Item {self._doc_ids[item]} of {self.name} cannot be scored: {error}"
                ) from None
            for number, response in zip(numbers, responses, strict=True):
                self._requests[number].resps.append(response)
            truncated |= {self._requests[numbers[i]].doc_id for i in cut}
        return truncated

    def _aggregation(self, metric: str) -> Any:
        return self._task.aggregation().get(metric, aggregations.mean)

    def _aggregate(self, values: Values) -> dict[str, Any]:
        """The task's entry in an lm-eval results file."""
        result = {
            "name": self.name,
            "alias": self._task.config.task_alias or self.name,
            "sample_len": max(map(len, values.values()), default=0),
        }
        for (metric, filter_name), by_item in values.items():
            aggregate, column = self._aggregation(metric), list(by_item.values())
            result[f"{metric},{filter_name}"] = aggregate(column)
            error = standard_error(metric, aggregate, column, self._options.bootstrap_iters)
            result[f"{metric}_stderr,{filter_name}"] = "N/A" if error is None else error
        return json.loads(json.dumps(result, default=plain))

    def _items(self, values: Values) -> dict[str, Any]:
        count = len(self._doc_ids)
        items: dict[str, Any] = {"doc_id": np.array(self._doc_ids)}
        for (metric, filter_name), by_item in values.items():
            column = list(by_item.values())
            if (aggregate := self._aggregation(metric)) in _PER_ITEM:
                column = [_alone(aggregate, value) for value in column]
            if all(isinstance(value, float | Real | np.bool_) for value in column):
                items[name := metric_name(metric, filter_name)] = np.full(count, np.nan)
                items[name][list(by_item)] = column
        firsts = [request.resps[0] for request in self._requests]
        if self.generates:
            texts = ([r for r in firsts[a:b] if isinstance(r, str)] for a, b in pairwise(self._offsets))
            return items | {"response": [found[0] if found else None for found in texts]}
        scores = np.array([first[0] if isinstance(first, tuple) else first for first in firsts])
        items |= self._choices.items(scores) if self._choices else {}
        return items | {"loglikelihoods": lists(scores, self._offsets)}

    def _sample(
        self,
        item: int,
        requests: Sequence[Any],
        arguments: Sequence[Any],
        filter_name: str,
        results: Mapping[str, Any],
    ) -> str:
        doc = requests[0].doc
        target = self._task.doc_to_target(doc)
        doc_text = json.dumps(doc, indent=2, default=utils.handle_non_serializable, ensure_ascii=False)
        sample = {
            "doc_id": self._doc_ids[item],
            "doc": doc,
            "target": target,
            "arguments": arguments,
            "resps": [request.resps for request in requests],
            "filtered_resps": [request.filtered_resps[filter_name] for request in requests],
            "filter": filter_name,
            "metrics": list(results),
            "doc_hash": utils.hash_string(doc_text),
            "prompt_hash": utils.hash_string(arguments[0][0]),
            "target_hash": utils.hash_string(str(target)),
            **results,
        }
        return json.dumps(sample, default=plain)


def renamed(result: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of an lm-eval entry under the Dataset's names."""
    numbers = {key: value for key, value in result.items() if "," in key and isinstance(value, Real)}
    return {metric_name(*key.rsplit(",", 1)): float(value) for key, value in numbers.items()}


def plain(value: Any) -> Any:
    """For `json.dumps`, of what it cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set) else str(value)


def _alone(aggregate: Any, value: Any) -> float:
    try:
        return aggregate([value])
    except (OverflowError, ZeroDivisionError) as error:
        return math.inf if isinstance(error, OverflowError) else math.nan
