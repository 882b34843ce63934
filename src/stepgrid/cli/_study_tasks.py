"""The tasks and measures of a study file, each with its own options."""

import inspect
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from stepgrid import measures
from stepgrid._support import as_list, installed_plugins, load_plugin, nearest, reason
from stepgrid.cli._yaml import Entry
from stepgrid.measures import PROMPT_OPTIONS, Measure
from stepgrid.sweep import TASK_SETTING_NAMES, Labelled, Settings
from stepgrid.users_code import names_code

_LABEL = "as"  # Several measures have an option called `label`.
_SETTINGS_OF_MEASURES = ("limit", "add_bos_token", "max_length", "think_end_token", *PROMPT_OPTIONS)


def task_in(entry: Entry, overridden: Collection[str]) -> Labelled:
    """`overridden` are the settings that flags have given, for every task."""
    if isinstance(entry.node, str):
        measure = _built_in_measures().get(entry.node)
        return Labelled(None, _made(entry, measure, {}) if measure else entry.text())
    if isinstance(entry.node, Mapping) and entry.node.get("measure") == "HeadAblation":
        return _head_ablation(entry, overridden)
    kind, name = entry.one_key_of(["task", "measure"], "a task")
    if kind == "task":
        keys = entry.entries([kind, _LABEL, *TASK_SETTING_NAMES], f"the task {name}")
        return Labelled(keys[_LABEL].text() if _LABEL in keys else None, name, _settings(keys, overridden))
    if names_code(name):  # It is loaded when tasks are prepared, beside the modules that it imports.
        return Labelled(None, name, complete=partial(_measure, entry, overridden, name.rpartition(":")[2]))
    if name in _built_in_measures():
        return _measure(entry, overridden, None, _built_in_measures()[name])
    if name in (plugins := installed_plugins("measures")):
        return _measure(entry, overridden, name, load_plugin("measures", name))
    advice = nearest(name, [*_built_in_measures(), *plugins])
    raise entry.error(f"There is no measure {name!r}. {advice} Name your own as FILE.py:NAME.")


def _head_ablation(entry: Entry, overridden: Collection[str]) -> Labelled:
    """Its `task` is written as any other entry of `tasks` is."""
    keys = entry.entries(
        ["measure", _LABEL, "task", "to", "text", *TASK_SETTING_NAMES], "the measure HeadAblation"
    )
    if "task" not in keys:
        raise entry.error("HeadAblation needs the key 'task'.")
    task = task_in(keys["task"], overridden)
    arguments: dict[str, Any] = {name: keys[name].value for name in ("to", "text") if name in keys}
    ablation = _made(entry, measures.HeadAblation, {"task": task, **arguments})
    return Labelled(keys[_LABEL].text() if _LABEL in keys else None, ablation, _settings(keys, overridden))


def _built_in_measures() -> dict[str, Any]:
    offered = {name: getattr(measures, name) for name in measures.__all__}
    return {
        name: kind
        for name, kind in offered.items()
        if isinstance(kind, type) and issubclass(kind, Measure) and kind is not Measure
    }


def _measure(entry: Entry, overridden: Collection[str], default_label: str | None, maker: Any) -> Labelled:
    """`maker` is a measure's class, a measure, or a function of a checkpoint."""
    name, parameters = entry.value["measure"], _parameters(entry, maker)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    allowed = None if takes_any else ["measure", _LABEL, *parameters, *_SETTINGS_OF_MEASURES]
    keys = entry.entries(allowed, f"the measure {name}")
    label = keys.pop(_LABEL).text() if _LABEL in keys else default_label
    own = set(parameters) - set(PROMPT_OPTIONS if maker in (measures.Choices, measures.TargetLoss) else ())
    own |= set(PROMPT_OPTIONS if takes_any else ())
    settings = {key: keys.pop(key) for key in _SETTINGS_OF_MEASURES if key in keys and key not in own}
    arguments = {key: value.value for key, value in keys.items() if key != "measure"}
    return Labelled(label, _made(entry, maker, arguments), _settings(settings, overridden))


def _parameters(entry: Entry, maker: Any) -> dict[str, inspect.Parameter]:
    if isinstance(maker, Measure):
        return {}
    if not callable(maker) or (isinstance(maker, type) and not issubclass(maker, Measure)):
        raise entry.error(f"{maker!r:.60} is neither a function of a checkpoint nor a Measure.")
    parameters = list(inspect.signature(maker).parameters.items())
    return dict(parameters if isinstance(maker, type) else parameters[1:])


def _made(entry: Entry, maker: Any, arguments: dict[str, Any]) -> Any:
    parameters = _parameters(entry, maker).values()
    for parameter in parameters:
        is_required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        if is_required and parameter.name not in arguments:
            raise entry.error(f"{getattr(maker, '__name__', 'It')} needs the key {parameter.name!r}.")
    if not isinstance(maker, type):
        return partial(maker, **arguments) if arguments else maker
    with entry.blamed():
        starred = [parameter.name for parameter in parameters if parameter.kind == parameter.VAR_POSITIONAL]
        listed = [value for name in starred for value in as_list(name, arguments.pop(name))]
        try:
            return maker(*listed, **arguments)
        except TypeError as error:
            raise entry.error(f"{maker.__name__} cannot take these values. {reason(error)}") from None


def _settings(entries: dict[str, Entry], overridden: Collection[str]) -> dict[str, Any]:
    return checked_settings(
        {k: v for k, v in entries.items() if k in TASK_SETTING_NAMES and k not in overridden}
    )


def checked_settings(entries: dict[str, Entry]) -> dict[str, Any]:
    for name, entry in entries.items():
        with entry.blamed():
            Settings.checked(**{name: entry.value})
    return {name: entry.value for name, entry in entries.items()}
