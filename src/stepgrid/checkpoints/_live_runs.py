"""Runs on disk that a trainer is still adding checkpoints to."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgrid._support import as_list, whole_number
from stepgrid.checkpoints import _layouts
from stepgrid.checkpoints._chains import Chain
from stepgrid.checkpoints._local_specs import LoadFunction, LocalSpecs, default_family
from stepgrid.checkpoints._spec import CheckpointSpec, Count, how_to_run, with_counts
from stepgrid.checkpoints._steps import OPTIMIZER, may_count_saves, step_in_name, step_in_run
from stepgrid.checkpoints._trainer_files import TRAINER_STATE
from stepgrid.errors import InputError
from stepgrid.labels import LABELS, Labelling, RunTemplate, Tokens, select, step_rules, token_spans
from stepgrid.weights import ACCELERATES_MARK, FILE_SUFFIXES, local_files

Values = Mapping[str, Any]  # What fills a template's placeholders, and the step where a name gives it.


class LiveRuns:
    """It takes the arguments of `LocalCheckpoints`, but nothing need exist yet.

    Attributes:
        chains: The transforms to score each checkpoint under. None stands for the intact one.
    """

    chains: Sequence[Chain | None] = (None,)

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        tokens: Tokens = None,
        tokenizer: str | Path | None = None,
        config: Any = None,
        model_key: str | None = None,
        load: LoadFunction | None = None,
        params: Count = None,
        tokens_per_step: Count = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
        **labels: Any,
    ) -> None:
        self.template = template = RunTemplate(path)
        family = default_family(template, is_one_step=False)
        self._labelling = Labelling(labels, [*template.fields, "step"], family)
        self._local = LocalSpecs(tokenizer, config, model_key, load)
        self._tokens, self._counts = tokens, (params, tokens_per_step)
        self._how_to_run = how_to_run(device, clean_cache, trust_remote_code)
        self._check_selectors()

    OPTIONS = (*LABELS, *inspect.getfullargspec(__init__).kwonlyargs)  # All but hyperparameters.

    def _check_selectors(self) -> None:
        """Later, one that matches nothing is no error, since its run may be yet to come."""
        steps, seeds = (self._labelling.selectors.get(name) for name in ("step", "seed"))
        if steps is not None and any(isinstance(rule, str) for rule in step_rules(steps)):
            raise InputError(
                "The last or log-spaced steps cannot be picked until a run has ended. Give steps or a range."
            )
        for seed in () if seeds is None else as_list("seed", seeds):
            whole_number("seed", seed)
        if self._tokens is not None:
            token_spans(self._tokens)

    def candidates(self) -> list[tuple[Values, Path]]:
        """What is named like a checkpoint now, whether or not it is whole. No file is opened."""
        found: list[tuple[Values, Path]] = []
        for values, path in self.template.matches():
            if "step" in values or path.is_file():
                inside = [path] if "step" in values or path.suffix in FILE_SUFFIXES else []
            else:
                inside = _layouts.candidates_in(path)
            for checkpoint in inside:
                is_save_number = may_count_saves(checkpoint) and checkpoint.is_dir()
                step = None if is_save_number else step_in_name(checkpoint)
                found.append((values if step is None else {"step": step} | values, checkpoint))
        return found

    def may_select(self, values: Values) -> bool:
        """As far as a checkpoint's path can tell."""
        spec = CheckpointSpec(
            **self._labelling.labels_of({"step": 0, **values}), source=Path(), model_name=""
        )
        return self._matches(spec, **({} if "step" in values else {"step": None}))

    def is_partial(self, path: Path) -> bool:
        return _layouts.is_partial(self._local.location_of(path))

    def files_of(self, path: Path) -> list[str]:
        """All that scoring reads of a checkpoint's folder. An optimizer is needed only to tell the step."""
        may_run_code = self._how_to_run["trust_remote_code"]
        location = replace(self._local.location_of(path), trust_remote_code=may_run_code)
        _, names = local_files(location, "model")
        records = [TRAINER_STATE, ACCELERATES_MARK, *([OPTIMIZER] if may_count_saves(path) else [])]
        return [name for name in dict.fromkeys([*names, *records]) if (path / name).exists()]

    def spec_of(self, values: Values, path: Path, held_at: Path | None) -> CheckpointSpec | None:
        """None if it turns out not to be selected."""
        if "step" not in self.template.fields:
            values = {**values, "step": step_in_run(self._local.location_of(path, held_at))}
        self._local.forget_folders()
        spec = self._local.spec_of(self._labelling.labels_of(values), path, held_at)
        [spec] = with_counts([replace(spec, **self._how_to_run)], *self._counts)
        if self._tokens is not None and spec.tokens is None:
            select([spec], tokens=self._tokens)  # It says how to state them.
        return spec if self._matches(spec, tokens=self._tokens) else None

    def _matches(self, spec: CheckpointSpec, **changes: Any) -> bool:
        """`select` wants each value of a list to match something, so they are tried one by one."""
        for name, given in (self._labelling.selectors | changes).items():
            if given is not None:
                values = step_rules(given) if name == "step" else as_list(name, given)
                if not any(_is_selected(spec, **{name: value}) for value in values):
                    return False
        return all(
            any(_is_selected(spec, hyperparameters={name: value}) for value in as_list(name, given))
            for name, given in self._labelling.hyperparameters.items()
            if given is not None
        )


def _is_selected(spec: CheckpointSpec, **selector: Any) -> bool:
    try:
        return bool(select([spec], **selector))
    except InputError:
        return False
