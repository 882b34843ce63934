"""What one cell can reach of a checkpoint that other cells share."""

import copy
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, TypeVar

from stepgrid import scoring
from stepgrid.runtime._copies import copy_of_data
from stepgrid.runtime._library_code import LibraryCode
from stepgrid.runtime._runtime import remembered
from stepgrid.runtime._shared_model import SharedModel

T = TypeVar("T")


class Access:
    """For a built-in measure, which changes nothing, and so is given the shared things themselves."""

    def __init__(self, shared: SharedModel) -> None:
        self.shared = shared

    @property
    def config(self) -> Any:
        return self.shared.config

    @property
    def tokenizer(self) -> Any:
        return self.shared.tokenizer

    @property
    def model(self) -> Any:
        return self.shared.plain_model()

    @property
    def may_have_changed_model(self) -> bool:
        """If so, nothing that was worked out with the shared model holds for this cell."""
        return False

    def scorer(self) -> "scoring.Scorer":
        return self.shared.scorer

    def remembered(self, values: dict[Hashable, Any], key: Hashable, build: Callable[[], T]) -> T:
        return remembered(values, key, build)


class Loan(Access):
    """For a user's code, which may change anything, and so is given copies."""

    def __init__(self, shared: SharedModel, code: LibraryCode) -> None:
        super().__init__(shared)
        self._code = code
        self._values: dict[Hashable, Any] = {}

    @cached_property
    def config(self) -> Any:
        return copy.deepcopy(self.shared.config)

    @cached_property
    def tokenizer(self) -> Any:
        return copy.deepcopy(self.shared.tokenizer)

    @cached_property
    def model(self) -> Any:
        model = self.shared.lend_model()
        self._code.include({type(module) for module in model.modules()})
        return model

    @property
    def may_have_changed_model(self) -> bool:
        return "model" in vars(self) or self._code.has_changed()

    def scorer(self) -> "scoring.Scorer":
        """The model may have been changed since the last call, as an ablation does, so each gets its own."""
        return self.shared.new_scorer(self.model) if self.may_have_changed_model else self.shared.scorer

    def remembered(self, values: dict[Hashable, Any], key: Hashable, build: Callable[[], T]) -> T:
        def apart_from_this_cell() -> T:
            """Only the first cell builds it, so that must use up none of the cell's random numbers."""
            import torch

            has_gradients = torch.is_grad_enabled()
            with scoring.default_torch_state(self.shared.device), torch.set_grad_enabled(has_gradients):
                return build()

        shared_value = partial(remembered, values, key, apart_from_this_cell)
        return remembered(self._values, (id(values), key), lambda: copy_of_data(shared_value()))

    def end(self) -> None:
        """A traceback or a global may still refer to this, but must not keep a model alive."""
        vars(self).pop("model", None)
