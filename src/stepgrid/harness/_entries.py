"""The pieces of an lm-eval results file."""

import json
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from lm_eval import utils

from stepgrid.results import metric_name


def metrics_in(entry: Mapping[str, Any]) -> dict[str, float]:
    """The numbers of a task's entry, under the Dataset's names."""
    numbers = {key: value for key, value in entry.items() if "," in key and isinstance(value, Real)}
    return {metric_name(*key.rsplit(",", 1)): float(value) for key, value in numbers.items()}


def to_json(value: Any) -> str:
    """With NumPy's values as Python's, sets as sorted lists, and anything else as text."""
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set) else str(value)


def sample_line(
    task: Any,
    doc_id: int,
    requests: Sequence[Any],
    arguments: Sequence[Any],
    filter_name: str,
    grades: Mapping[str, Any],
) -> str:
    """One item's line in a samples file."""
    doc = requests[0].doc
    target = task.doc_to_target(doc)
    doc_text = json.dumps(doc, indent=2, default=utils.handle_non_serializable, ensure_ascii=False)
    sample = {
        "doc_id": doc_id,
        "doc": doc,
        "target": target,
        "arguments": arguments,
        "resps": [request.resps for request in requests],
        "filtered_resps": [request.filtered_resps[filter_name] for request in requests],
        "filter": filter_name,
        "metrics": list(grades),
        "doc_hash": utils.hash_string(doc_text),
        "prompt_hash": utils.hash_string(arguments[0][0]),
        "target_hash": utils.hash_string(str(target)),
        **grades,
    }
    return to_json(sample)
