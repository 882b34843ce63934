"""Hooks on the one tensor that matters among a module's arguments, or among its outputs."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

Change = Callable[[Tensor], Tensor | None]  # None leaves the tensor as it is.


def on_input(module: nn.Module, change: Change, *, goes_first: bool = False) -> RemovableHandle:
    """Its first argument, whether that is given by position or by name."""

    def hook(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if arguments:
            return (_changed(arguments[0], change), *arguments[1:]), options
        name = "hidden_states" if "hidden_states" in options else next(iter(options))
        return arguments, options | {name: _changed(options[name], change)}

    return module.register_forward_pre_hook(hook, with_kwargs=True, prepend=goes_first)


def on_output(module: nn.Module, change: Change) -> RemovableHandle:
    """Its output, or the first of several."""

    def hook(_: nn.Module, __: Any, output: Any) -> Any:
        if type(output) in (tuple, list):
            return type(output)([_changed(output[0], change), *output[1:]])
        return _changed(output, change)

    return module.register_forward_hook(hook)


def _changed(value: Any, change: Change) -> Any:
    new = change(value) if isinstance(value, Tensor) and value.is_floating_point() else None
    return value if new is None else new


class PassEnded(Exception):
    """Ends a forward pass that has given all that was wanted of it."""


def end_pass(_: Tensor) -> None:
    raise PassEnded
