"""Harmless objects in place of whatever a pickle names, so that nothing is imported or run."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from stepgrid._support import logger, reason


def fields_of_saved_object(path: Path) -> dict[str, Any]:
    """Of an object with no tensors that `torch.save` wrote. Empty if it cannot be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            [name] = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                return dict(_OnlyStandIns(file).load().state)
    except Exception as error:  # A damaged pickle can raise anything.
        logger.debug("%s could not be read. %s", path, reason(error))
        return {}


class _StandIn:
    """Takes the place of any class or function. It only keeps its arguments and its state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = _ignore


def new_stand_in(*_: Any) -> type:
    """A pickle can set attributes of whatever it is given, so each is made for it alone."""
    return type("StandIn", (_StandIn,), {})


class _OnlyStandIns(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return new_stand_in()
