"""A task: all that can be settled about one label before any checkpoint is loaded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepgrid.errors import InputError
from stepgrid.results._records import Record, TaskInfo

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject
    from stepgrid.measures._options import Options


@dataclass
class Outcome:
    metrics: dict[str, float]
    items: dict[str, Any] = field(default_factory=dict)  # a column per name, `doc_id` first
    samples: list[str] = field(default_factory=list)  # lines of JSON
    harness: dict[str, Any] | None = None  # the metrics under lm-eval's own keys
    method: str = ""
    path: str = ""


class Task(ABC):
    """Built by the caller, sent once to each worker, and run on every checkpoint."""

    info: TaskInfo
    generates = False
    needs_weights = True
    own_model = False  # loads a model of its own, so it is best run after those that share one
    window: int | None = None  # the least context that a model must have
    modules: Sequence[str] = ()  # users' modules, which travel with it
    sections: Mapping[str, Any] = {}  # its entry in each section of an lm-eval results file

    @abstractmethod
    def run(self, subject: "Subject") -> Outcome: ...


class Summary(ABC):
    """A cell worked out from other cells of its checkpoint, named in `info.members`."""

    info: TaskInfo
    modules: Sequence[str] = ()
    sections: Mapping[str, Any] = {}

    @abstractmethod
    def combine(self, members: Sequence[Record]) -> Outcome: ...


class Measure(ABC):
    """What users put in `tasks`, other than names and functions."""

    _name: str  # its label, unless it is given another; empty if only loading can tell

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, '_path', '')})"

    @abstractmethod
    def _prepare(self, label: str | None, options: "Options") -> list[Task | Summary]:
        """Read and check the data. Members come before the summaries that need them."""


class ItemError(Exception):
    """One of a task's requests cannot be scored. The task knows which item that is."""

    def __init__(self, request: int, problem: str) -> None:
        super().__init__(problem)
        self.request = request


def window_too_long(length: int, most: int, model: str) -> InputError:
    return InputError(
        f"The task needs windows of {length} tokens, but {model} takes at most {most}. Lower sequence_length."
    )
