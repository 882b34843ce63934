"""The sink that keeps lm-checkpoints' tree of lm-eval files up to date."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from stepgrid._support import digest
from stepgrid.checkpoints import Spec
from stepgrid.results import CellResult, CheckpointLabels, Folder, Tree
from stepgrid.sweep._plan import Plan
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._tasks import PreparedTasks
from stepgrid.sweep._workload import JobResult
from stepgrid.weights import Branch

_ALWAYS_PRESENT = ("group_subtasks", "configs", "versions", "n-shot", "higher_is_better", "n-samples")


class TreeSink:
    def __init__(
        self,
        folder: Folder,
        specs: Sequence[Spec],
        prepared: PreparedTasks,
        settings: Settings,
        load_finished: Callable[[Spec], list[CellResult]],
    ) -> None:
        """A checkpoint's file has all of the sweep's tasks. `load_finished` gives those computed earlier."""
        self._labels = [task.label for task in prepared.tasks]
        self._log_samples, self._load_finished = settings.options.log_samples, load_finished
        key = digest(sorted((task.label, task.info.key) for task in prepared.tasks), self._log_samples)
        # Where runs would share a path, it goes to the first by its labels, in whatever order they finish.
        by_labels = sorted(specs, key=lambda spec: spec.labels, reverse=True)
        self._first_at_its_path = set(
            {(spec.model_name, spec.short_step): spec for spec in by_labels}.values()
        )
        self._tree = Tree(folder, prepared.names, _sections(prepared), _config(settings), key)

    def receive(self, result: JobResult) -> None:
        if all(cell.is_done for cell in result.cells):
            self._write(result.spec, result.cells)

    def add_skipped(self, plan: Plan) -> None:
        """A checkpoint with no work left may lack a file of these very tasks under these settings."""
        for spec in set(plan.specs) - set(plan.left):
            with_samples = []
            if self._log_samples:
                cells = plan.finished_cells(spec)
                with_samples = cells["task"][cells["n_samples"] > 0].tolist()
            if not self._tree.has(
                CheckpointLabels(*spec.labels),
                spec.model_name,
                spec.short_step,
                plan.versions[spec],
                with_samples,
            ):
                self._write(spec, [])

    def _write(self, spec: Spec, new: Sequence[CellResult]) -> None:
        cells = {cell.task.label: cell for cell in [*self._load_finished(spec), *new]}
        revision = spec.source.revision if isinstance(spec.source, Branch) else "main"
        self._tree.write(
            spec.model_name,
            spec.short_step,
            revision,
            [cells[label] for label in self._labels],
            yields=spec not in self._first_at_its_path,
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
        "model_dtype": f"torch.{options.dtype}",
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
