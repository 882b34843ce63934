"""Tasks that are prepared once, and can then be planned on any checkpoints.

`evaluate` makes one plan. `watch` and `locate` make another each time that they learn what to score next.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from stepgrid._support import collecting_rarely, digest, require_model_libraries, warn, without_secrets
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import ExistsError, InputError
from stepgrid.results import checkpoint_name
from stepgrid.store import Store, describe_call, warn_about_mixed_folders
from stepgrid.suites import Run
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._workload import References, Workload
from stepgrid.sweep.planning._entries import prepare
from stepgrid.sweep.planning._plan import Plan, make_plan
from stepgrid.sweep.planning._refusals import (
    check_compatibility,
    refuse_other_models,
    refuse_taken_families,
    refuse_taken_labels,
)
from stepgrid.sweep.planning._stored import read_stored
from stepgrid.sweep.planning._transform_checks import check_transforms, refuse_other_transforms
from stepgrid.users_code import inputs_of


class Evaluator:
    """It checks every argument, but fetches no weights and stores nothing. A `Session` does that."""

    def __init__(
        self,
        tasks: Any,
        output_dir: str | os.PathLike[str] | None = None,
        *,
        skip_if_exists: bool = True,
        overwrite: bool = False,
        command: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        """`command` is what the store is to record as the command line, in place of this process's."""
        require_model_libraries()
        self.settings = Settings.checked(
            **(options if output_dir is not None else options | {"items": False})
        )
        if output_dir is None and self.settings.options.log_samples:
            raise InputError("log_samples=True needs an output_dir to write the samples to.")
        self.store = None if output_dir is None else Store(output_dir)
        with collecting_rarely():
            self.prepared = prepare(tasks, self.settings)
        self.workload = Workload(self.prepared.tasks, self.settings, self.prepared.transforms.by_key)
        self._output_dir, self._skip_if_exists, self.overwrites = output_dir, skip_if_exists, overwrite
        self._options = {"skip_if_exists": skip_if_exists, "overwrite": overwrite, **options}
        self._command = command
        self._checked_runs: set[Run] = set()

    def keyed(self, specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
        """As `plan` takes them: their transforms have been prepared, and are known by their keys."""
        return self.prepared.transforms.keyed(specs)

    def plan(self, specs: Sequence[CheckpointSpec], among: Sequence[CheckpointSpec] | None = None) -> Plan:
        """`among` is the grid in which a reference such as "last" is looked for, if it is larger."""
        tasks = self.prepared.tasks
        references = References(among or specs, tasks)
        stored = read_stored(self.store, specs, self.workload, references, overwrite=self.overwrites)
        with_files = [task for task in self.prepared.with_default_labels if task.info.files]
        if (
            self.store
            and not self._checked_runs
            and not all(task.info.key in set(stored.records["key"]) for task in with_files)
        ):
            refuse_taken_labels(with_files, self.store.records())  # A label means the same in every run.
        if not self.overwrites:
            refuse_other_models(specs, stored)
            refuse_other_transforms(specs, stored)
        plan = make_plan(specs, [task.info for task in tasks], references, stored)
        # A run's later plans would only repeat what its first has said.
        unchecked = [spec for spec in plan.left if spec.run not in self._checked_runs]
        self._checked_runs |= {spec.run for spec in unchecked}
        if unchecked:
            refuse_taken_families(plan, stored)
        for notice in plan.notices if unchecked or not plan.left else ():
            warn(notice)
        if unchecked and not plan.notices:
            outside_grid = stored.shown[stored.shown["number"] < 0]
            warn_about_mixed_folders(plan.added_to(outside_grid), plan.added_to(stored.records))
        if len(plan.finished) and not self._skip_if_exists:
            raise _already_exists(self._output_dir, plan.finished)
        check_compatibility(unchecked, tasks)
        check_transforms(unchecked, self.workload.transforms)
        return plan

    def describe_call(
        self, function: str, checkpoints: str, specs: Sequence[CheckpointSpec] = ()
    ) -> Mapping[str, Any]:
        """What the store is to record of how its results came about."""
        code = {task.label: task.code for task in self.prepared.tasks}
        made_from = dict(self.prepared.made_from) if self.store else {}
        of_models = {("transform", key): each.code for key, each in self.workload.transforms.items()}
        of_models |= {
            ("load", spec.loader.digest): spec.loader.function.code for spec in specs if spec.loader
        }
        for (kind, key), used in of_models.items():
            code[f"{kind}-{key}"] = used
            made_from[f"{kind}-{key}"] = {
                "key": key,
                "inputs": inputs_of(self.prepared.transforms.files.get(key, ()), used.described),
            }
        call = describe_call(
            f"{function}(<{checkpoints}>, {self.prepared.names})",
            self._options,
            {name: each.described for name, each in code.items() if each.described},
            self._command,
        )
        loading = {f"model-{digest(spec.model_key)}": spec.model_key for spec in specs if spec.model_key}
        loading |= {
            f"config-{digest(config)}": without_secrets(json.loads(config))
            for config in {spec.config for spec in specs}
            if config
        }
        return {**call, "made_from": made_from, "loading": loading}


def _already_exists(output_dir: object, finished: pd.DataFrame) -> ExistsError:
    first = next(finished.itertuples())
    return ExistsError(
        f"{output_dir} already has {first.task} for {checkpoint_name(first)}. Pass "
        "skip_if_exists=True to keep such results, or overwrite=True to compute them again."
    )
