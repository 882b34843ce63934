"""A task is a measure that is ready to run: prepared, labelled and keyed. Each has a cell per checkpoint."""

import copy
import inspect
import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import pandas as pd

from stepgrid._support import described, digest, listing, whole_number
from stepgrid.checkpoints import Checkpoint, CheckpointSpec, specs_of
from stepgrid.errors import InputError
from stepgrid.measures import (
    SHARED_SETTINGS,
    TEXT_SETTINGS,
    Description,
    Limit,
    LoadedCheckpoint,
    Measure,
    Options,
    TextToRead,
    is_built_in,
)
from stepgrid.results import TaskInfo, encode_item_text
from stepgrid.tasks._keys import derive_key, key_for_one_run
from stepgrid.users_code import Fingerprint, Portable, UsersCode, call_as_user, installed_releases

Reference = str | int | CheckpointSpec  # "last", "first", "previous", a step, or a given checkpoint.
_NAMED_REFERENCES = ("last", "first", "previous")


@dataclass(frozen=True)
class PreparedMeasure:
    """A measure's own pickling may drop what stepgrid has set on it, so that is also held beside it."""

    measure: Measure
    data: Any
    limit: Limit
    text: TextToRead | None = None

    def ready(self) -> Measure:
        vars(self.measure).update(prepared=self.data, _limit=self.limit)
        return self.measure


@dataclass(frozen=True)
class Task:
    """It is built in the caller, sent once to each worker, and run on every checkpoint."""

    info: TaskInfo
    measure: Portable  # It holds a PreparedMeasure.
    options: Options  # As they apply to this task.
    is_built_in: bool
    kinds: Sequence[str]
    context_length: int | None
    generates: bool
    needs_weights: bool
    reference: Reference | None
    grading: Literal["none", "anywhere", "on a main thread"]
    corrections: frozenset[str]  # Which of the corrections in `store/migrations` could change its numbers.
    n_texts: int  # That it is known to score, or 0. See `_shared_work.py`.
    text_key: Hashable  # Of the text that it reads, or None.
    checks: bool  # Whether its measure can refuse a checkpoint by its config or tokenizer.
    is_function: bool = False  # A plain function has a model of its own, and so goes last.
    shares_code_with: Sequence[str] = ()  # Other tasks' keys. A helper may keep what it read for one of them.
    item_text: bytes | None = None  # As it is stored. Workers are not sent it.

    @property
    def label(self) -> str:
        return self.info.label

    @property
    def code(self) -> UsersCode:
        return self.measure.code

    @property
    def runs_users_code(self) -> bool:
        return self.is_function or not self.is_built_in or bool(self.code.modules)

    @property
    def is_group(self) -> bool:
        """Whether it combines other tasks' results, and so needs no checkpoint of its own."""
        return bool(self.info.members)


def prepare_tasks(
    measure: Measure,
    label: str | None,
    options: Options,
    *,
    members: Sequence[Task] = (),
    code: UsersCode | None = None,
    key: str | None = None,
) -> list[Task]:
    """The tasks of a measure's members, if it has any, and then its own.

    Args:
        label: In place of the measure's own.
        members: Tasks made elsewhere that this measure combines.
        code: The user's code that a built-in measure wraps, if any.
        key: That of another measure, if this one gives the very same numbers.
    """
    prepared = _prepare(measure, options)
    description = _describe(prepared.measure)
    label = label or description.label or type(measure).__name__
    tasks: list[Task] = []
    for name, member_measure in description.members.items():
        tasks += prepare_tasks(member_measure, f"{label}/{name}", options)
        members = [*members, tasks[-1]]

    reference = None if members else _reference_of(prepared.measure)
    follows = {*description.follows, *(["limit"] if prepared.limit.was_applied else [])}
    if description.needs_weights and not members:
        follows.add("dtype")  # It decides the model that the measure is given.
    prepared.limit.is_allowed = "limit" in follows
    settings = {name: getattr(options, name) for name in SHARED_SETTINGS if name in follows}
    options = options.as_followed(follows)
    settings |= {name: value for name in TEXT_SETTINGS if (value := getattr(options, name)) is not None}
    settings |= description.settings
    defaults = {**SHARED_SETTINGS, **description.defaults}
    if reference is not None:
        settings["reference"] = reference.id if isinstance(reference, CheckpointSpec) else reference
        defaults.setdefault("reference", _default_reference(type(measure)))
    variant = {name: value for name, value in settings.items() if value != defaults.get(name)}
    for member in members if description.members else ():  # A group is never shown without their settings.
        settings, variant = {**member.info.settings, **settings}, {**member.info.variant, **variant}

    member_keys, found_code = [member.info.key for member in members], UsersCode()
    if key is None:
        key, found_code = derive_key(prepared.measure, description, settings, member_keys, label)
    prepared = replace(prepared, text=_text_to_read(description, options, label))
    directions = {name: bool(higher) for name, higher in description.higher_is_better.items()}
    chance = None if description.chance is None else float(description.chance)
    task = Task(
        info=TaskInfo(
            label,
            key,
            settings,
            variant,
            chance,
            directions,
            [member.label for member in members],
            member_keys,
        ),
        measure=Portable(prepared, label, code or found_code),
        options=options,
        is_built_in=is_built_in(type(measure)),
        kinds=tuple(description.kinds),
        context_length=description.context_length,
        generates=description.generates,
        needs_weights=description.needs_weights and not members,
        reference=reference,
        grading=_grading_of(measure, description),
        corrections=corrections_for(prepared.measure, description),
        n_texts=len(getattr(prepared.measure, "_texts_to_score", ())) if is_built_in(type(measure)) else 0,
        text_key=prepared.text and prepared.text.key,
        checks=type(measure).check is not Measure.check,
        item_text=_item_text_of(description, label) if options.items else None,
    )
    return [*tasks, task]


def _prepare(measure: Measure, options: Options) -> PreparedMeasure:
    """The user's object is left as it is, so that it can go into another sweep."""
    if "prepared" in vars(measure):
        raise InputError(
            f"{type(measure).__name__} has a field named `prepared`, which stepgrid sets. Rename it."
        )
    copied, limit = copy.copy(measure), Limit(options.limit)
    vars(copied)["_limit"] = limit
    data = copied.prepare()
    prepared = PreparedMeasure(copied, vars(copied).get("prepared") if data is None else data, limit)
    prepared.ready()
    return prepared


def _describe(measure: Measure) -> Description:
    name, description = type(measure).__name__, measure.describe()
    if not isinstance(description, Description):
        raise InputError(f"{name}.describe must return a Description, not {described(description)}.")
    if unknown := set(description.follows) - set(known := [*SHARED_SETTINGS, *TEXT_SETTINGS]):
        raise InputError(f"{name} cannot follow {listing(unknown)}. Choose from {listing(known)}.")
    try:
        json.dumps(dict(description.settings))
    except TypeError as error:
        raise InputError(
            f"The settings of {name} must be numbers, text or lists of those. {error}."
        ) from None
    return description


def _text_to_read(description: Description, options: Options, label: str) -> TextToRead | None:
    documents, window = description.reads, description.context_length
    if isinstance(documents, str) or not all(isinstance(document, str) for document in documents):
        raise InputError(f"What {label} reads must be a list of texts, not {described(documents)}.")
    if not len(documents):
        return None
    return TextToRead(list(documents), window, (digest(list(documents)), window, options))


def _item_text_of(description: Description, label: str) -> bytes | None:
    if (text := description.item_text) is None:
        return None
    if not isinstance(text, pd.DataFrame):
        raise InputError(f"The item_text of {label} must be a DataFrame, not {described(text)}.")
    if "doc_id" in text and not (text["doc_id"].dtype.kind in "iu" and text["doc_id"].is_unique):
        raise InputError(f"The item_text of {label} needs a different whole number as each row's doc_id.")
    return encode_item_text(text)


def _grading_of(
    measure: Measure, description: Description
) -> Literal["none", "anywhere", "on a main thread"]:
    if type(measure).grade is Measure.grade:
        return "none"
    return "anywhere" if description.grades_anywhere else "on a main thread"


def _reference_of(measure: Measure) -> Reference | None:
    value = getattr(measure, "reference", None)
    if isinstance(value, Checkpoint):
        return specs_of(value)[0]
    if isinstance(value, Integral) or (isinstance(value, str) and value.isdecimal()):
        return whole_number("reference", value)
    if value is None or (isinstance(value, str) and value in _NAMED_REFERENCES):
        return value
    raise InputError(
        f"The reference of {type(measure).__name__} must be 'last', 'first', 'previous', a step or a "
        f"Checkpoint, not {value!r:.80}. If the field means something else, give it another name."
    )


def _default_reference(kind: type[Measure]) -> Any:
    """The reference that is left out of a label: the class's own default, or else "last"."""
    parameter = inspect.signature(kind).parameters.get("reference")
    default = parameter.default if parameter else getattr(kind, "reference", None)
    return default if isinstance(default, str | int) else "last"


def corrections_for(measure: Measure, description: Description) -> frozenset[str]:
    """The faults that could have touched a task. A built-in may know of more in its `_corrections` method."""
    names = set(measure._corrections()) if hasattr(measure, "_corrections") else set()
    if description.needs_weights:
        names.add("adapter")
    return frozenset(names)


class Function(Measure):
    """The function gets a model of its own, so it may change it."""

    version = 1

    def __init__(self, function: Callable[[Checkpoint], Any]) -> None:
        self.function = function
        named = getattr(function, "func", function)  # A partial has no name of its own.
        self._name = getattr(named, "__name__", type(named).__name__)
        fingerprint = Fingerprint()
        self._digest = fingerprint.of(function)
        self.code = UsersCode.met_by(fingerprint, releases=installed_releases(fingerprint.libraries))
        if obstacles := [*fingerprint.obstacles, *self.code.unseen_reads]:
            self._digest = key_for_one_run(self._name, obstacles)

    def describe(self) -> Description:
        content = [self._digest, self.code.releases] if self.code.releases else [self._digest]
        return Description(label=self._name, follows=["dtype"], content=content)

    def run(self, checkpoint: LoadedCheckpoint) -> Any:
        return call_as_user(self.function, checkpoint.private_copy())
