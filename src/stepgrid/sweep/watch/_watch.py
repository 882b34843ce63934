"""Following live runs: each checkpoint is held when it is whole, scored in its turn, and then let go."""

import os
import queue
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import xarray as xr

from stepgrid import checkpoints
from stepgrid._support import byte_count, counted, digest, in_bytes, listing, real, reason, warn
from stepgrid.checkpoints import (
    Chain,
    CheckpointSpec,
    LiveRuns,
    have_forked,
    is_lightnings_last,
    parents_named_in,
)
from stepgrid.errors import InputError, RunError
from stepgrid.labels import RunTemplate, in_family_order
from stepgrid.results import (
    CHECKPOINT,
    IMPORTED,
    TensorBoardLogs,
    Tracker,
    WandbRuns,
    build_dataset,
    place_of_weights,
    warn_about_suspect_cells,
)
from stepgrid.store import Store, current_records
from stepgrid.suites import Labels, Run
from stepgrid.sweep._session import Session
from stepgrid.sweep._settings import SETTING_NAMES
from stepgrid.sweep._sinks import Sink, TrackerSink, print_lines
from stepgrid.sweep._workload import JobResult
from stepgrid.sweep.planning import (
    Evaluator,
    abandon,
    abandoned_versions,
    is_replaced,
    of_same_tasks,
    overtaken_steps,
)
from stepgrid.sweep.watch._families import Families
from stepgrid.sweep.watch._poller import News, Poller
from stepgrid.sweep.watch._snapshots import Arrival, Snapshots

if TYPE_CHECKING:
    from distributed import Client


Place = str | os.PathLike[str]

_FAILURES_KEPT = 2  # Checkpoints that stay held, for the next watch to try again.


def watch(
    path: Place,
    tasks: Any,
    output_dir: Place,
    *,
    every: float = 30,
    until_idle: float | None = None,
    client: "Client | None" = None,
    progress: bool = True,
    hold_dir: Place | None = None,
    tensorboard: Place | None = None,
    wandb: str | None = None,
    transform: Any = None,
    intact: bool = False,
    **options: Any,
) -> xr.Dataset:
    """Evaluate a run's checkpoints as the trainer completes them, until Ctrl-C or `until_idle`.

    Each is held against the trainer's rotation until it has been scored. The trainer's files are never
    changed. Returns the Dataset of all stored results of these runs and tasks.

    Args:
        path: A run's folder or a template, as in `LocalCheckpoints`. It need not exist yet.
        tasks, output_dir, client: As in `evaluate`.
        every: The most seconds between looks. While looking is cheap, it is done every second.
        until_idle: Stop once all is scored and nothing has changed for this many seconds.
        progress: Print a line for each result.
        hold_dir: Where checkpoints are held: by default, in `output_dir`. Workers must be able to read it.
            On the run's own disk they are hard links, and anywhere else copies.
        tensorboard: A folder of TensorBoard logs to add each result to.
        wandb: A W&B project to send each result to.
        transform: One, or a list that is applied in order, as in `Checkpoints.transform`. The checkpoints
            that an average needs stay held.
        intact: With a `transform`, score the checkpoints without it too.
        **options: Those of `LocalCheckpoints` and of `evaluate`. `disk_budget` also bounds what is held.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the folder of a run to watch, or a template, not {path!r:.60}.")
    # A hyperparameter that is named like a setting, such as batch_size, is selected as family_batch_size.
    fields = set(RunTemplate(path).fields) - set(SETTING_NAMES)
    names = [name for name in options if name in (*LiveRuns.OPTIONS, *fields) or name.startswith("family_")]
    runs = LiveRuns(path, **{name: options.pop(name) for name in names})
    if transform is not None:
        chain = Chain(transform if isinstance(transform, list | tuple) else [transform])
        runs.chains = [None, chain] if intact else [chain]
    of_watch: dict[str, Any] = {
        "every": every,
        "hold_dir": hold_dir,
        "tensorboard": tensorboard,
        "wandb": wandb,
    }
    with Watch([runs], tasks, output_dir, until_idle=until_idle, **of_watch, **options) as watching:
        return watching.run(client, progress=progress)


class Watch:
    """It starts to hold checkpoints when it is built, before the tasks have been prepared."""

    def __init__(
        self,
        grids: Sequence[LiveRuns],
        tasks: Any,
        output_dir: Place | None,
        *,
        every: float = 30,
        until_idle: float | None = None,
        hold_dir: Place | None = None,
        tensorboard: Place | None = None,
        wandb: str | None = None,
        **options: Any,
    ) -> None:
        if output_dir is None:
            raise InputError("Watching needs an output_dir (--output), to keep results in as they arrive.")
        self._grids, self._store = grids, Store(output_dir)
        self._until_idle = None if until_idle is None else real(0)("until_idle", until_idle)
        trackers: list[Tracker] = [] if tensorboard is None else [TensorBoardLogs(tensorboard)]
        self._trackers = TrackerSink(trackers + ([] if wandb is None else [WandbRuns(wandb)]))
        budget = options.get("disk_budget")
        self._budget = None if budget is None else byte_count("disk_budget", budget)
        self._snapshots = Snapshots(_folder_for_snapshots(grids, self._store, hold_dir))
        self._poller = Poller(
            grids, self._snapshots, _scored_paths(self._store), real(0.01)("every", every), self._budget
        )
        self._waiting: list[tuple[CheckpointSpec, Arrival]] = []
        self._under_way: dict[CheckpointSpec, list[Arrival]] = {}  # Each with its own, and then its parents'.
        self._done_with: set[Arrival] = set()  # They go once no transform needs them.
        self._failed: deque[Arrival] = deque()
        self._latest: dict[Labels, Arrival] = {}  # The newest save of each step.
        self._saved_again: set[Arrival] = set()
        self._runs: set[Run] = set()
        self._last_result = 0.0
        self.has_failures = False

        self._poller.start()
        try:
            self._evaluator = Evaluator(tasks, output_dir, **options)
            _refuse_references_within_the_run(self._evaluator)
            self._families = Families(grids, self._evaluator)
        except BaseException:
            self._close(keep_all=False)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close(keep_all=True)

    def run(self, client: Any = None, *, progress: bool = True) -> xr.Dataset:
        call = self._evaluator.describe_call("watch", listing(grid.template.root for grid in self._grids))
        sinks: list[Sink] = [self._trackers.receive, *([print_lines] if progress else [])]
        with (
            suppress(KeyboardInterrupt),
            closing(self._trackers),
            Session(self._evaluator, client, call, sinks) as session,
        ):
            self._follow(session)
        return self._dataset()

    def _follow(self, session: Session) -> None:
        self._last_result = time.monotonic()
        while not self._is_over(session):
            self._take_news(patience=0.1 if session.is_idle and not self._waiting else 0)
            self._start_what_waits(session)
            if not session.is_idle and (result := session.next_result()):
                session.wait_for_writes()
                self._finish(result)
            while self._failed and (len(self._failed) > _FAILURES_KEPT or self._poller.is_out_of_room):
                self._release(self._failed.popleft())

    def _is_over(self, session: Session) -> bool:
        if session.has_ended or self._until_idle is None or self._waiting or not session.is_idle:
            return session.has_ended
        # A whole look must have found nothing new after the time was up.
        deadline = max(self._poller.last_change, self._last_result) + self._until_idle
        if time.monotonic() > deadline:
            self._poller.wake()
        return self._poller.last_look > deadline and self._poller.news.empty()

    def _take_news(self, patience: float) -> None:
        news: list[News] = []
        with suppress(queue.Empty):
            while True:
                news.append(self._poller.news.get(timeout=0 if news else patience))
        for item in news:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, str):
                warn(item)
            elif spec := self._spec_of(item):
                self._waiting.append((spec, item))
            elif item not in self._poller.inherited or item.is_still_there():
                self._release(item)  # Otherwise it is the only copy, and a wider selection may want it.

    def _spec_of(self, arrival: Arrival) -> CheckpointSpec | None:
        """None if it is not to be scored."""
        try:
            spec = self._grids[arrival.grid].spec_of(arrival.values, arrival.path, arrival.held_at)
        except (RunError, FileNotFoundError) as error:
            warn(f"Missed: {arrival.path} could not be read. {reason(error)}")
            return None
        return spec if spec and self._is_newest_save(spec, arrival) else None

    def _is_newest_save(self, spec: CheckpointSpec, arrival: Arrival) -> bool:
        """Lightning saves a step again under another name, and keeps a copy of its latest as last.ckpt."""
        other = self._latest.get(spec.labels, arrival)
        if other.path.parent != arrival.path.parent:
            warn(f"Both {other.path} and {arrival.path} claim to be {spec.name}. The second is left out.")
            return False
        is_copy = is_lightnings_last(other.path) or is_lightnings_last(arrival.path)
        if other.path != arrival.path and (is_copy or arrival.saved < other.saved):
            return False
        self._latest[spec.labels] = arrival
        if other is not arrival:
            self._saved_again.add(arrival)
        if other in self._failed:
            self._failed.remove(other)
            self._release(other)
        return True

    def _start_what_waits(self, session: Session) -> None:
        """A step that is saved again waits for all of its run before it, since it may make those obsolete."""
        ready: list[tuple[CheckpointSpec, Arrival]] = []
        waiting, self._waiting = self._waiting, []
        for spec, arrival in waiting:
            is_behind_another = any(other.run == spec.run for other, _ in self._waiting)
            run_is_busy = any(other.intact.run == spec.run for other in [*self._under_way, *dict(ready)])
            if is_behind_another or (arrival in self._saved_again and run_is_busy):
                self._waiting.append((spec, arrival))
            else:
                ready.append((spec, arrival))
        if ready:
            self._start(ready, session)
            for _, arrival in ready:
                self._release(arrival)

    def _start(self, ready: Sequence[tuple[CheckpointSpec, Arrival]], session: Session) -> None:
        candidates = self._families.of(ready, for_good=False)
        obsolete = self._obsolete_among({spec: arrivals[0] for spec, arrivals in candidates.items()})
        self._runs |= {spec.run for spec in obsolete}
        left_out = {spec.intact for spec in obsolete}
        made = self._families.of(
            [(spec, arrival) for spec, arrival in ready if spec not in left_out], for_good=True
        )
        self._require_room_for_parents()
        if not (specs := self._without_other_windows(made)):
            return
        plan = self._evaluator.plan(specs)
        session.add(plan, in_order=True)
        self._under_way |= {spec: made[spec] for spec in plan.left}
        if new_runs := {spec.run for spec in specs} - self._runs:
            self._runs |= new_runs
            self._trackers.send(self._store.load(self._stored_cells(new_runs)))

    def _require_room_for_parents(self) -> None:
        sizes = [arrival.size for arrival in self._families.needed if arrival.folder]
        if sizes and self._budget is not None and sum(sizes) + max(sizes) > self._budget:
            raise InputError(
                f"disk_budget is {in_bytes(self._budget)}, which leaves no room for another checkpoint "
                f"beside the {len(sizes)} that the transforms need. Raise it."
            )

    def _without_other_windows(self, made: Mapping[CheckpointSpec, list[Arrival]]) -> list[CheckpointSpec]:
        """A step that an earlier watch averaged keeps its result, though its parents may have gone since."""
        records = self._store.records({spec.run for spec in made if len(spec.ingredients) > 1})
        done = records.loc[records["status"] == "done", [*CHECKPOINT, "source", "order"]].sort_values("order")
        parents = {row[:4]: parents_named_in(row.source) for row in done.itertuples(index=False)}
        return [
            spec
            for spec, arrivals in made.items()
            if arrivals[0] in self._saved_again
            or parents.get(spec.labels) in (None, parents_named_in(spec.origin))
        ]

    def _obsolete_among(self, specs: Mapping[CheckpointSpec, Arrival]) -> list[CheckpointSpec]:
        """Saves that a later one has replaced, and steps that their run has abandoned."""
        runs = {spec.run for spec in specs}
        records = self._store.records(runs)
        stored = set(records[CHECKPOINT].itertuples(index=False, name=None))
        versions = checkpoints.current_versions({spec: None for spec in specs if spec.labels in stored})
        obsolete = [
            spec
            for spec, version in versions.items()
            if (arrival := specs[spec]) in self._poller.inherited
            and not arrival.is_still_there()
            and is_replaced(spec, version, arrival.held_since, records)
        ]
        versions = {spec: version for spec, version in versions.items() if spec not in obsolete}
        if abandoned := overtaken_steps(records, versions, is_live=True):
            abandon(self._store, abandoned)
            records = self._store.records(runs)
        left_behind = abandoned_versions(records)
        obsolete += [spec for spec, version in versions.items() if (spec.labels, version) in left_behind]
        return obsolete + [
            spec for spec in specs if spec not in obsolete and self._has_forked(spec.intact, specs[spec])
        ]

    def _has_forked(self, spec: CheckpointSpec, save: Arrival) -> bool:
        """Whether the Trainer's newest save went another way than this checkpoint did."""
        of_run = (arrival for labels, arrival in self._latest.items() if labels[:3] == spec.run)
        newest = max(of_run, key=lambda arrival: arrival.saved)
        is_passed = save.values.get("step", 0) > newest.values.get("step", 0)
        if has_forked := is_passed and have_forked(save.held_at or save.path, newest.path):
            warn(f"{save.path} is left out, since its run was resumed from an earlier step.")
        return has_forked

    def _finish(self, result: JobResult) -> None:
        arrival, self._last_result = self._under_way.pop(result.spec)[0], time.monotonic()
        is_obsolete = self._latest[result.spec.intact.labels] is not arrival
        if not (is_obsolete or arrival in self._failed or all(cell.is_done for cell in result.cells)):
            self._done_with.discard(arrival)
            self._failed.append(arrival)
        self._release()

    def _release(self, *arrivals: Arrival) -> None:
        """Each goes as soon as nothing that is under way, or yet to come, needs it."""
        self._done_with.update(arrivals)
        in_use = self._families.needed.union(*self._under_way.values())
        for arrival in self._done_with - in_use:
            self._done_with.remove(arrival)
            self._snapshots.release(arrival)
        if self._poller.is_out_of_room:
            self._poller.wake()

    def _stored_cells(self, runs: Collection[Run]) -> pd.DataFrame:
        return of_same_tasks(current_records(self._store.records(runs)), self._evaluator.workload)

    def _dataset(self) -> xr.Dataset:
        if not self._runs:
            warn(
                f"No checkpoint was found in {listing(grid.template.root for grid in self._grids)}. Check "
                "any selection. A folder of several runs needs a template, such as 'runs/{family}'."
            )
            return xr.Dataset()
        cells = self._stored_cells(self._runs)
        if failures := int((cells["status"] == "failed").sum()):
            self.has_failures = True
            warn(f"{failures:,} of {counted(len(cells), 'cell')} failed. ds['error'] has the reasons.")
        warn_about_suspect_cells(cells)
        order = {
            "family": in_family_order(cells["family"].unique()),
            "task": list(self._evaluator.workload.tasks),
        }
        return build_dataset(cells, order=order, source=self._store.folder.address)

    def _close(self, *, keep_all: bool) -> None:
        """What was not scored stays held. If the watch never began, only what the trainer has deleted."""
        self._poller.stop()
        only_parents = self._done_with.difference(*self._under_way.values())
        for arrival in only_parents if keep_all else self._snapshots.live:
            if arrival.is_still_there():
                self._snapshots.release(arrival)
        self._snapshots.close()
        if held := self._snapshots.live:
            why = "later steps' transforms need" if only_parents.issuperset(held) else "did not finish"
            warn(
                f"{self._snapshots.folder} still holds {counted(len(held), 'checkpoint')} that {why}, in "
                f"{in_bytes(sum(arrival.size for arrival in held))}. Watch again to go on, or delete that "
                "folder."
            )
        if keep_all and (unfinished := self._poller.unfinished):
            warn(f"Not yet whole, and so left for the next watch: {listing(unfinished, 3)}.")


def _folder_for_snapshots(grids: Sequence[LiveRuns], store: Store, hold_dir: Place | None) -> Path:
    """Each combination of runs and results has its own, so that a later watch finds it again."""
    if hold_dir is None and not store.folder.is_local:
        raise InputError(f"{store.folder.name} is not on a disk, so give a hold_dir to hold checkpoints in.")
    name = digest(store.folder.address, [str(grid.template.root) for grid in grids])[:16]
    return Path(hold_dir or store.folder.address).expanduser().absolute() / ".held" / name


def _scored_paths(store: Store) -> set[Path]:
    records = store.records()
    sources = records["source"][(records["status"] == "done") & (records["key"] != IMPORTED)].unique()
    return {Path(place_of_weights(source)) for source in sources}


def _refuse_references_within_the_run(evaluator: Evaluator) -> None:
    for task in evaluator.prepared.tasks:
        if isinstance(task.reference, str | int):
            raise InputError(
                f"{task.label} has reference={task.reference!r}, but a live run's other steps may be gone or "
                "yet to come. Give it a Checkpoint that stays, or evaluate it once the run has ended."
            )
