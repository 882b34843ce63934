"""Setting one cell up so that nothing which its code changes is seen by another."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

from stepgrid import weights
from stepgrid._support import logger, reason
from stepgrid.measures import LoadedCheckpoint, Measure
from stepgrid.results import CellResult
from stepgrid.runtime import Access, LibraryCode, Loan, SharedModel, copy_with_own_data, generators_put_back
from stepgrid.tasks._task import PreparedMeasure, Task
from stepgrid.users_code import following_reads, record_of_reads


def measure_for_one_cell(task: Task, prepared: PreparedMeasure) -> Measure:
    """A user's measure may change its own fields and prepared data."""
    return prepared.ready() if task.is_built_in else copy_with_own_data(prepared.ready())


@contextmanager
def set_up(
    task: Task, prepared: PreparedMeasure, shared: SharedModel, reference: SharedModel | None
) -> Iterator[tuple[Measure, LoadedCheckpoint]]:
    measure, key = measure_for_one_cell(task, prepared), task.info.key
    with ExitStack() as afterwards:
        code = (
            LibraryCode(_architecture_of(task, shared)) if task.is_function or not task.is_built_in else None
        )

        def access_to(model: SharedModel) -> Access:
            access = Loan(model, code) if code else Access(model)
            afterwards.callback(access.end)
            return access

        if code:
            afterwards.callback(_undo_changes, task, shared, code)
            function = vars(measure)["function"] if task.is_function else type(measure).run
            afterwards.enter_context(generators_put_back(function))
        afterwards.enter_context(reads_followed(task, "run", measure, shared, reference))
        other = (
            LoadedCheckpoint(access_to(reference), (key, "reference"), task.options) if reference else None
        )
        reading = (prepared.text, measure.reader) if prepared.text else None
        access = access_to(shared)
        yield measure, LoadedCheckpoint(access, key, task.options, reference=other, reading=reading)
        access.require_edits_entered()


def reads_followed(
    task: Task, stage: str, measure: Measure, *models: SharedModel | None
) -> AbstractContextManager[None]:
    if not task.runs_users_code:
        return nullcontext()
    own_files = [path for model in models if model for path in model.fetched.paths]
    code = vars(measure)["function"] if task.is_function else measure
    return following_reads(
        f"{task.info.key}/{stage}",
        code,
        mentioned=task.code.files,
        left_out=own_files,
        checkpoint=_identity_at(task.info.key, models),
    )


def _identity_at(key: str, models: Sequence[SharedModel | None]) -> str:
    return "/".join([key, *(f"{model.spec.source}" for model in models if model)])


def with_reads(task: Task, stage: str, cell: CellResult, *models: SharedModel | None) -> CellResult:
    """The cell depends on what its task has read, and on what the code that made its models has."""
    loaders = [
        spec.loader.digest for model in models if model for spec in model.spec.ingredients if spec.loader
    ]
    transforms = [key for model in models if model for key in model.spec.transform_keys]
    keys = task.info.key, *task.shares_code_with
    tasks = [identity for key in keys for identity in (f"{key}/{stage}", _identity_at(key, models))]
    reads = record_of_reads([*tasks, *loaders, *transforms], cell.provenance.reads)
    return replace(cell, provenance=replace(cell.provenance, reads=reads))


def _architecture_of(task: Task, shared: SharedModel) -> str:
    """It is imported now, so that it is seen before the task can patch it."""
    if task.needs_weights:
        try:
            return weights.package_of_model(shared.config)
        except Exception as error:  # Loading will say so too, if the task ever needs the model.
            logger.debug("The architecture of %s is not known. %s", shared.spec.name, reason(error))
    return "transformers.models.auto"


def _undo_changes(task: Task, shared: SharedModel, code: LibraryCode) -> None:
    shared.drop_private_copies()
    if code.has_changed():
        code.restore()
        shared.unload()  # It may have been built by that code.
    if not shared.take_back_weights():
        shared.fetched.notices.append(
            f"{task.label} changed the model's weights, so they had to be loaded again for the next task. "
            "To save that time, put them back before returning."
        )
