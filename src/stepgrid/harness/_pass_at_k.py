"""pass@k: the chance that at least one of k sampled answers is right (Chen et al. 2021)."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from stepgrid.errors import InputError, RunError
from stepgrid.harness._grades import Grades
from stepgrid.harness._lm_eval_internals import metric_names
from stepgrid.harness._prompts import generation_options
from stepgrid.scoring import Ints


def check_pass_at(task: Any, label: str, ks: Sequence[int]) -> None:
    if not generation_options(task.config.generation_kwargs or {})["do_sample"]:
        raise InputError(
            f"pass_at needs sampled answers, and {label} decodes greedily. Give, say, "
            "gen_kwargs={'do_sample': True, 'temperature': 0.8}."
        )
    if task.config.repeats < max(ks):
        raise InputError(
            f"pass@{max(ks)} needs as many answers to each item. Give repeats={max(ks)} or more."
        )
    if any("pass" in name for name in metric_names(task)):
        raise InputError(f"{label} computes pass@k by itself, as its YAML file says. Leave pass_at out.")


def pass_at_k(n_answers: int, n_right: int, k: int) -> float:
    """Without bias: the share of all sets of k of the answers that hold a right one."""
    return 1 - math.comb(n_answers - n_right, k) / math.comb(n_answers, k)


def pass_grades(task: Any, requests: Sequence[Any], offsets: Ints, ks: Sequence[int]) -> Grades:
    """Each answer is filtered and graded alone, by the task's first metric."""
    answers, n_answers = [request.resps for request in requests], task.config.repeats
    n_right: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for number in range(n_answers):
        for request, own in zip(requests, answers, strict=True):
            # A filter may take a vote among a fixed number of answers.
            request.resps, request.filtered_resps = [own[number]] * n_answers, {}
        task.apply_filters()
        for filter_name in requests[0].filtered_resps:
            for item, (start, stop) in enumerate(pairwise(offsets.tolist())):
                n_right[filter_name][item] += _is_right(task, requests[start:stop], filter_name)
    for request, own in zip(requests, answers, strict=True):
        request.resps = own
    return {
        (f"pass@{k}", filter_name): {item: pass_at_k(n_answers, count, k) for item, count in by_item.items()}
        for filter_name, by_item in n_right.items()
        for k in ks
    }


def _is_right(task: Any, requests: Sequence[Any], filter_name: str) -> bool:
    responses = [request.filtered_resps[filter_name] for request in requests]
    metric, grade = next(iter(task.process_results(copy.deepcopy(requests[0].doc), responses).items()))
    if isinstance(grade, list | tuple) or grade not in (0, 1):
        raise RunError(
            f"pass_at needs answers that are right or wrong, but the first metric of {task.task_name}, "
            f"{metric}, gave {grade!r:.40}. Leave pass_at out, or put a metric of 0 or 1 first."
        )
    return bool(grade)
