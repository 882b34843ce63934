"""The sink that keeps lm-checkpoints' tree of lm-eval files up to date."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from stepgrid._support import digest
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.interop import Tree
from stepgrid.results import CellResult, CheckpointLabels
from stepgrid.store import Folder
from stepgrid.suites import Labels
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._workload import JobResult
from stepgrid.sweep.planning import Plan, PreparedTasks
from stepgrid.weights import Branch

_ALWAYS_PRESENT = ("group_subtasks", "configs", "versions", "n-shot", "higher_is_better", "n-samples")


LoadFinished = Callable[[CheckpointSpec], list[CellResult]]


class TreeSink:
    """A checkpoint's file has all of the sweep's tasks, including those that were computed earlier."""

    def __init__(self, folder: Folder, prepared: PreparedTasks, settings: Settings) -> None:
        self._labels = [task.label for task in prepared.tasks]
        self._log_samples = settings.options.log_samples
        key = digest(sorted((task.label, task.info.key) for task in prepared.tasks), self._log_samples)
        self._tree = Tree(folder, prepared.names, _sections(prepared), _config(settings), key)
        self._awaited: dict[Labels, LoadFinished] = {}
        self._owners: dict[tuple[str, int], Labels] = {}  # Of each path in the tree.

    def add(self, plan: Plan, load_finished: LoadFinished) -> None:
        """A checkpoint with no work left may yet lack a file of these very tasks under these settings."""
        # Where runs would share a path, it goes to the first by its labels, in whatever order they finish.
        for spec in sorted(plan.specs, key=lambda spec: spec.labels):
            self._owners.setdefault((spec.model_name, spec.short_step), spec.labels)
        self._awaited |= {spec.labels: load_finished for spec in plan.left}
        for spec in set(plan.specs) - set(plan.left):
            if not self._has_file(plan, spec):
                self._write(spec, load_finished(spec))

    def receive(self, result: JobResult) -> None:
        load_finished = self._awaited.pop(result.spec.labels)
        if all(cell.is_done for cell in result.cells):
            self._write(result.spec, [*load_finished(result.spec), *result.cells])

    def _has_file(self, plan: Plan, spec: CheckpointSpec) -> bool:
        with_samples = []
        if self._log_samples:
            cells = plan.finished_cells(spec)
            with_samples = cells["task"][cells["n_samples"] > 0].tolist()
        labels = CheckpointLabels(*spec.labels)
        return self._tree.has(labels, spec.model_name, spec.short_step, plan.versions[spec], with_samples)

    def _write(self, spec: CheckpointSpec, oldest_first: Sequence[CellResult]) -> None:
        cells = {cell.task.label: cell for cell in oldest_first}
        revision = spec.source.revision if isinstance(spec.source, Branch) else "main"
        self._tree.write(
            spec.model_name,
            spec.short_step,
            revision,
            [cells[label] for label in self._labels],
            yields=self._owners[spec.model_name, spec.short_step] != spec.labels,
        )


def _sections(prepared: PreparedTasks) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = defaultdict(dict, {name: {} for name in _ALWAYS_PRESENT})
    for label, entries in prepared.sections.items():
        for name, entry in entries.items():
            sections[name][label] = entry
    return sections


def _config(settings: Settings) -> dict[str, Any]:
    options, harness = settings.options, settings.harness
    return {
        "model_dtype": f"torch.{settings.run_options.model_dtype}",
        **({"mixed_precision_dtype": "torch.float16"} if options.dtype == "mixed" else {}),
        "batch_size": options.batch_size,
        "limit": options.limit,
        "samples": harness.samples,
        "bootstrap_iters": harness.bootstrap_iters,
        "gen_kwargs": harness.gen_kwargs,
        "random_seed": harness.random_seed,
        "numpy_seed": harness.numpy_random_seed,
        "torch_seed": harness.torch_random_seed,
        "fewshot_seed": harness.fewshot_random_seed,
    }
