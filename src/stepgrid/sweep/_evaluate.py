"""The main entrance: plan what is left, carry it out, and gather the Dataset."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from stepgrid._support import counted, logger, warn
from stepgrid.checkpoints import Checkpoint, CheckpointSpec, specs_of
from stepgrid.errors import InputError, RunError
from stepgrid.results import (
    DIMENSIONS,
    NO_REFERENCE,
    RUN,
    are_among,
    build_dataset,
    checkpoint_name,
    from_frame,
    to_frame,
    warn_about_suspect_cells,
)
from stepgrid.store import Store, current_records
from stepgrid.sweep._session import Session
from stepgrid.sweep._sinks import Collector, ProgressBar
from stepgrid.sweep.planning import Evaluator, why_left

if TYPE_CHECKING:
    from distributed import Client


def evaluate(
    checkpoints: Iterable[Checkpoint],
    tasks: Any,
    output_dir: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    log_samples: bool = False,
    skip_if_exists: bool = True,
    overwrite: bool = False,
    *,
    client: "Client | None" = None,
    limit: float | None = None,
    num_fewshot: int | None = None,
    dtype: str = "float32",
    backend: str | None = None,
    masked_scoring: str = "original",
    data_dir: str | os.PathLike[str] | None = None,
    disk_budget: str | int | None = None,
    memory_budget: str | int | None = None,
    timeout: float | None = None,
    items: bool = True,
    progress: bool = True,
    **harness_options: Any,
) -> xr.Dataset:
    """Evaluate every checkpoint on every task, and return a Dataset over family, size, seed, step and task.

    If some cells fail, the Dataset comes with a warning that counts them. If all do, this raises.

    Args:
        checkpoints: A grid, such as `PythiaCheckpoints(...)`.
        tasks: One or a list of: an lm-eval task, group, tag or YAML file; a data file; a `Measure`; a
            function of a checkpoint; the name of either, as "mine.py:name" or "package.module:name".
            A dict gives each a label.
        output_dir: A folder or fsspec URL. Results are stored as they arrive, and a later call
            computes only what is missing or has changed.
        batch_size: The most rows in a forward pass. By default, batches are sized by tokens.
        log_samples: Also write each item's prompts and responses, as lm-eval does.
        skip_if_exists: If False, a finished result is a `FileExistsError`.
        overwrite: Compute finished results again.
        client: A Dask client. By default the active one, or else this process does the work.
        limit: Use only each task's first items: a count, or a share between 0 and 1.
        num_fewshot: Examples in each prompt, unless a task fixes that at 0.
        dtype: How exact the numbers are. "mixed" is faster on a GPU, and errs by hundredths of a nat.
            "float16" and "bfloat16" move small models' log-likelihoods by whole nats.
        backend: "reference" for plain transformers, or "cpu" or "cuda". By default, the fastest that the
            device can run. It changes numbers only by rounding, so it is no setting.
        masked_scoring: For masked models, "original" or "l2r" pseudo-log-likelihood.
        data_dir: A folder of datasets laid out by hub id, for machines with no internet.
        disk_budget: Such as "50GB": the most that downloads take up at once on each host. Each
            is deleted once scored.
        memory_budget: Such as "20GB": the room for a model and its batches on each device. By default, all
            that there is. A larger model is scored a layer at a time.
        timeout: Seconds after which a task that is still running on one checkpoint is stopped, and its
            cell fails. A checkpoint's first task also loads the model.
        items: Store each item's scores, for `open_items`.
        progress: Show a progress bar.
        **harness_options: `include_path`; the model's `add_bos_token`, `max_length` and `think_end_token`;
            and arguments of `lm_eval.simple_evaluate` such as `gen_kwargs`. One that cannot
            be honoured is refused.
    """
    sweep = Sweep(
        checkpoints,
        tasks,
        output_dir,
        skip_if_exists=skip_if_exists,
        overwrite=overwrite,
        disk_budget=disk_budget,
        timeout=timeout,
        batch_size=batch_size,
        log_samples=log_samples,
        limit=limit,
        num_fewshot=num_fewshot,
        dtype=dtype,
        backend=backend,
        memory_budget=memory_budget,
        masked_scoring=masked_scoring,
        data_dir=data_dir,
        items=items,
        **harness_options,
    )
    return sweep.run(client, progress=progress)


class Sweep:
    """Building one checks every argument and makes the plan, but fetches no weights and stores nothing."""

    def __init__(
        self,
        checkpoints: Iterable[Checkpoint],
        tasks: Any,
        output_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        specs = specs_of(checkpoints)
        self._evaluator = Evaluator(tasks, output_dir, **options)
        self.plan = self._evaluator.plan(self._evaluator.keyed(specs))
        self.has_failures = False
        self._call = self._evaluator.describe_call("evaluate", describe_grid(specs), specs)

    def why_left(self) -> pd.DataFrame:
        return why_left(self.plan, self._evaluator)

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        plan, collector = self.plan, Collector()
        logger.info(
            "%s to compute, and %s finished.", counted(plan.n_left, "cell"), f"{len(plan.finished):,}"
        )
        with Session(self._evaluator, client, self._call, [collector.receive]) as session:
            session.add(plan)
            with closing(ProgressBar(plan.n_left, len(plan.finished), shown=progress)) as bar:
                while not session.is_idle:
                    if result := session.next_result():
                        bar.receive(result)
        return self._dataset(collector)

    def _dataset(self, collector: Collector) -> xr.Dataset:
        cells = collector.cells_after(self.plan.finished)
        self.has_failures = bool((cells["status"] == "failed").any())
        report_failures(cells, collector.has_bad_input)
        if store := self._evaluator.store:
            cells = _with_better_stored_results(cells, store)
        warn_about_suspect_cells(cells)
        families = list(dict.fromkeys(spec.family for spec in self.plan.specs))
        order = {"family": families, "task": list(self.plan.labels)}
        return build_dataset(cells, order=order, source=store.folder.address if store else None)


def describe_grid(specs: Sequence[CheckpointSpec]) -> str:
    ends = dict.fromkeys(str(spec.source) for spec in (specs[0], specs[-1]))
    return f"{counted(len(specs), 'checkpoint')}: {' to '.join(ends)}"


def _with_better_stored_results(cells: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Where computing a result again failed or had nothing to compare with, readers get the earlier one."""
    wanting = cells[(cells["status"] == "failed") | (cells["reference"] == NO_REFERENCE)]
    if wanting.empty:
        return cells
    shown = current_records(store.records(set(wanting[RUN].itertuples(index=False, name=None))))
    is_wanted = are_among(shown, wanting, [*DIMENSIONS, "variant", "key"])
    better = shown[is_wanted & (shown["status"] == "done")].assign(order=-1)
    tables = [from_frame(rows, list(cells)) for rows in (cells, better)]
    return to_frame(tables).drop_duplicates(DIMENSIONS, keep="last")


def report_failures(cells: pd.DataFrame, has_bad_input: bool) -> None:
    failures = cells[cells["status"] == "failed"]
    if failures.empty:
        return
    first = next(failures.itertuples())
    example = f"{first.task} at {checkpoint_name(first)}: {first.error}"
    if len(failures) == len(cells):
        raise (InputError if has_bad_input else RunError)(f"Every cell failed. The first was {example}")
    warn(
        f"{len(failures):,} of {counted(len(cells), 'cell')} failed, and will be tried again in the "
        f"next sweep; ds['error'] has the reasons. The first was {example}"
    )
