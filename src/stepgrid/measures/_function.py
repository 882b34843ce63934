"""A user's own function of a checkpoint."""

import math
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import TYPE_CHECKING, Any

from stepgrid._support import digest, listing, reason, warn
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import RunError
from stepgrid.measures._fingerprint import Fingerprint
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.results._records import TaskInfo, check_metric_names, metric_name

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject


class Function(Measure):
    def __init__(self, function: Callable[[Checkpoint], Any]) -> None:
        self._function = function
        named = getattr(function, "func", function)  # a partial has no name of its own
        self._name = getattr(named, "__name__", type(named).__name__)

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        fingerprint, label = Fingerprint(), label or self._name
        code = fingerprint.of(self._function)
        if fingerprint.obstacles:
            code = uuid.uuid4().hex
            warn(
                f"{label} reads {listing(dict.fromkeys(fingerprint.obstacles))}, whose value cannot be "
                "compared between runs, so it is computed again on every run."
            )
        settings, variant = options.settings("dtype")
        task = _FunctionTask(TaskInfo(label, digest(code, settings), settings, variant), self._function)
        task.modules = sorted(filter(None, fingerprint.modules))
        return [task]


class _FunctionTask(Task):
    own_model = True

    def __init__(self, info: TaskInfo, function: Callable[[Checkpoint], Any]) -> None:
        self.info, self._function = info, function

    def run(self, subject: "Subject") -> Outcome:
        checkpoint = subject.own_copy()
        try:
            with _torch_restored():
                result = self._function(checkpoint)
        except (Exception, SystemExit) as error:
            theirs = error.__traceback__ and error.__traceback__.tb_next
            trace = "".join(traceback.format_exception(type(error), error, theirs))
            raise RunError(f"{reason(error)}\n{trace}") from None
        finally:
            if (model := vars(checkpoint).pop("model", None)) is not None:
                subject.params = subject.params or model.num_parameters()
        values = result if isinstance(result, Mapping) and result else {"value": result}
        metrics = {metric_name(str(name)): self._number(name, value) for name, value in values.items()}
        check_metric_names(metrics, self.info.label)
        return Outcome(metrics)

    def _number(self, name: object, value: Any) -> float:
        if getattr(value, "shape", None) is not None and math.prod(value.shape) == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise RunError(
                f"{self.info.label} must return a number or a dict of numbers, but {name} is {value!r:.80}."
            )
        if not math.isfinite(value):
            raise RunError(f"{self.info.label} returned {value} for {name}.")
        return float(value)


@contextmanager
def _torch_restored() -> Iterator[None]:
    """Undo changes to torch's global settings, which would reach the tasks that follow."""
    import torch

    dtype = torch.get_default_dtype()
    try:
        with torch.set_grad_enabled(True):
            yield
    finally:
        torch.set_default_dtype(dtype)
