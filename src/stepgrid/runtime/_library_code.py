"""The classes and functions that a model is made of. The whole process shares them, so none can be copied.

What a user's code patches there holds for its own cell, and is then put back.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType, ModuleType
from typing import Any

from stepgrid._support import PROCESS_SETTINGS_LOCK, listing
from stepgrid.errors import InputError
from stepgrid.users_code import is_library

_ABSENT = object()
_ARCHITECTURES = "transformers.models."


class LibraryCode:
    """The code of torch.nn and of transformers, as it is when this is made.

    Whoever changes it only for a moment, as loading a model does, holds the lock.
    """

    def __init__(self, architecture: str) -> None:
        """`architecture` is the package that defines the model. Other models' packages are left out."""
        with PROCESS_SETTINGS_LOCK:
            self._owners = [(owner, dict(vars(owner))) for owner in _modules_and_classes(architecture)]
            self._tables = [(table, dict(dict.items(table))) for table in _registries()]

    def include(self, classes: Iterable[type]) -> None:
        """Such as those of a model from `load=`."""
        known = {id(owner) for owner, _ in self._owners}
        self._owners += [(kind, dict(vars(kind))) for kind in classes if id(kind) not in known]

    def has_changed(self) -> bool:
        with PROCESS_SETTINGS_LOCK:
            return any(self._patches()) or any(table != before for table, before in self._tables)

    def restore(self) -> None:
        with PROCESS_SETTINGS_LOCK:
            for owner, name, original in list(self._patches()):
                if original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
            for table, before in self._tables:
                if table != before:
                    table.clear()
                    table.update(before)

    def _patches(self) -> Iterator[tuple[Any, str, Any]]:
        """Libraries keep caches and flags in the same places, and a module gains names as it is used."""
        for owner, before in self._owners:
            now = vars(owner)
            # This is quick, but an array or a tensor that has been replaced has no answer.
            with suppress(ValueError, TypeError, RuntimeError):
                if now == before:
                    continue
            for name in {*before, *(now if isinstance(owner, type) else ())}:
                original, current = before.get(name, _ABSENT), now.get(name, _ABSENT)
                if current is not original and _is_code(current if original is _ABSENT else original):
                    yield owner, name, original


@contextmanager
def refusing_patches() -> Iterator[None]:
    """A patch that a task makes as it is imported or prepared would hold for every task of the sweep."""
    code, earlier = LibraryCode(_ARCHITECTURES.rstrip(".")), _users_functions_in_models()
    yield
    if patched := sorted(_users_functions_in_models() - earlier):
        code.restore()
        raise InputError(
            f"A task replaced {listing(patched)} as it was imported or prepared, which would change the "
            "other tasks' numbers too. Do that in its `run` or its function instead, and start Python again."
        )


def _users_functions_in_models() -> set[str]:
    return {
        f"{owner.__name__}.{name}"
        for owner in _modules_and_classes(_ARCHITECTURES.rstrip("."))
        for name, value in list(vars(owner).items())
        if type(value) is FunctionType and _is_not_of_a_library(value.__module__ or "")
    }


def _is_not_of_a_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    is_named_code = module.startswith("stepgrid_tasks_") or module == "__main__"
    return is_named_code or (
        not module.startswith(("stepgrid.", "torch", "transformers"))
        and bool(file)
        and not is_library(str(file))
    )


def runs_users_code(model: Any) -> bool:
    """Within its forward pass. Such code may count on seeing each text as it is, alone."""
    from torch.nn.modules import module as of_all_modules

    modules = list(model.modules())
    hooks = [
        *of_all_modules._global_forward_pre_hooks.values(),
        *of_all_modules._global_forward_hooks.values(),
    ]
    for module in modules:
        hooks += [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    if not all(map(_is_a_usual_hook, hooks)) or any("forward" in vars(module) for module in modules):
        return True
    if model.config.model_type == "plain":  # All of it is the user's, and is given nothing but token ids.
        return False
    classes = {type(module) for module in modules}
    namespaces = [vars(sys.modules[kind.__module__]) for kind in classes if _is_of_transformers(kind)]
    functions = [kind.forward for kind in classes] + [
        value for names in namespaces for value in names.values()
    ]
    return any(map(_is_users_function, {id(value): value for value in functions}.values()))


def _is_a_usual_hook(hook: Any) -> bool:
    """transformers leaves hooks behind once it has been asked for hidden states."""
    return getattr(hook, "__module__", "").startswith(("transformers.", "stepgrid."))


def _is_of_transformers(kind: type) -> bool:
    return kind.__module__.startswith(_ARCHITECTURES)


def _is_users_function(value: Any) -> bool:
    """The code that comes with a model on the hub is that model's architecture, and not an edit to it."""
    if not isinstance(value, FunctionType) or (value.__module__ or "").startswith("transformers_modules"):
        return False
    return not is_library(value.__code__.co_filename)


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, property | classmethod)


def _modules_and_classes(architecture: str) -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        is_general = name.startswith(("torch.nn", "transformers.")) and not name.startswith(_ARCHITECTURES)
        if type(module) is ModuleType and (is_general or name.startswith(f"{architecture}.")):
            yield module
            for value in list(vars(module).values()):
                if issubclass(type(value), type) and value.__module__ == name:
                    yield value


def _registries() -> list[Any]:
    """Hooks on all modules, and transformers' activations and functions of attention, by name."""
    tables: list[Mapping[Any, Any]] = []
    if hooks := sys.modules.get("torch.nn.modules.module"):
        tables += [table for name, table in vars(hooks).items() if _is_table_of_hooks(name, table)]
    if modeling := sys.modules.get("transformers.modeling_utils"):
        attention = modeling.ALL_ATTENTION_FUNCTIONS
        tables += [attention._local_mapping, attention._global_mapping]
    if activations := sys.modules.get("transformers.activations"):
        tables.append(activations.ACT2FN)
    return tables


def _is_table_of_hooks(name: str, value: Any) -> bool:
    return name.startswith("_global_") and isinstance(value, dict)
