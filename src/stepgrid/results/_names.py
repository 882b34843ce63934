"""The names of the Dataset's dimensions, variables and tasks."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stepgrid.labels import step_name

RUN = ["family", "size", "seed"]
CHECKPOINT = [*RUN, "step"]
DIMENSIONS = [*CHECKPOINT, "task"]
CELL = [*DIMENSIONS, "variant"]

# Every Dataset has these metrics, with one meaning for all tasks. True means that higher is better.
CHOICE_METRICS = {"gold_prob": True, "margin": True, "gold_bpb": False, "tie_rate": False}
COUNTS = ["n_items", "n_truncated"]
SHARED_METRICS = [*CHOICE_METRICS, *COUNTS]

_TEXTS = ["status", "error", "method"]
_COORDINATES = ["params", "tokens", "flops", "commit", "same_weights_as", "chance"]
RESERVED = {*DIMENSIONS, *_TEXTS, *_COORDINATES, "doc_id"}  # No metric may take one of these names.

NAN_METRICS = "nan_metrics"  # A coordinate: the scores that a cell recorded as NaN, with slashes between.
NOT_FINITE = "NaN or infinite"  # In the error of a cell that failed since its model gave such a number.
DIRECTION_OF = "direction_of_"  # With a metric's name, an attribute of that metric.
CURRENT_RULES = "3"  # The edition of the rules of scoring. The first release recorded none.
NO_REFERENCE = "none"  # The reference of a run's first step, under reference="previous".
IMPORTED = "imported"  # The method and the key of a cell that stepgrid did not compute.
LOGGED = "logged"  # The method of a cell that comes from a training log. Its key is IMPORTED.
BEFORE_ALL = -(2**62)  # The `order` of what format 1 announced, which never hides a record.


def is_score(metric: str) -> bool:
    """Any metric but a standard error or a count."""
    return "_stderr" not in metric and metric not in (*COUNTS, "n_tokens", "n_words", "n_bytes")


def metric_name(metric: str, filter_name: str = "none") -> str:
    """lm-eval's name, with the filter appended. A slash would start a group in Zarr and NetCDF."""
    suffix = "" if filter_name == "none" else "_" + re.sub(r"\W+", "_", filter_name)
    return (metric + suffix).replace("/", "_")


def with_settings(task: str, variant: Mapping[str, Any]) -> str:
    """A task's label with its settings, such as `arc_easy[limit=5]`."""
    texts = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in variant.items())
    return f"{task}[{','.join(texts)}]" if variant else task


def checkpoint_name(row: Any) -> str:
    """Such as pythia/14m/seed0/step1000, for anything that has the four labels as attributes."""
    return step_name(row.family, row.size, row.seed, row.step)
