"""What one cell can reach of a checkpoint that other cells share."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar

from stepgrid import scoring
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import InputError, RunError
from stepgrid.runtime._copies import copy_of_data, copy_on
from stepgrid.runtime._library_code import LibraryCode
from stepgrid.runtime._runtime import remembered
from stepgrid.runtime._shared_model import EditBlock, SharedModel
from stepgrid.scoring import Edit

T = TypeVar("T")


class Access:
    """For a built-in measure, which changes nothing, and so is given the shared things themselves."""

    def __init__(self, shared: SharedModel) -> None:
        self.shared = shared
        self._open_edits = ExitStack()
        self.n_unentered_edits = 0  # Calls of `editing` whose blocks have not been entered.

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

    @property
    def places(self) -> "scoring.Places":
        return self.shared.places

    def scorer(self) -> "scoring.Scorer":
        return self.shared.scorer_with_edits()

    def private_copy(self) -> Checkpoint:
        return self.shared.private_copy()

    def remembered(self, values: dict[Hashable, Any], key: Hashable, build: Callable[[], T]) -> T:
        return remembered(values, key, build)

    @contextmanager
    def editing(self, edits: Sequence[Edit]) -> Iterator[EditBlock]:
        places = self.places
        for edit in edits:
            scoring.require_token_by_token(places, edit)
        block = EditBlock(scoring.Editor(places, edits).attach(self._model_to_edit))
        with self._open_edits.enter_context(ExitStack()) as stack:
            stack.enter_context(self.shared.editing(block))
            yield block

    def under_each(self, edits: Sequence[Edit], work: Callable[[], T]) -> list[T]:
        places, outcomes = self.places, []
        in_turn = None if self.may_have_changed_model else scoring.EditsInTurn(self.scorer(), places, edits)
        for turn, edit in enumerate(edits):
            self.shared.runtime.cancellation.check()
            with self.editing([edit]) as block:
                block.scorer = in_turn.scorer_at(turn, block.editor) if in_turn else None
                outcomes.append(work())
        return outcomes

    def require_edits_entered(self) -> None:
        if self.n_unentered_edits:
            raise InputError(
                "checkpoint.editing(...) was called but never entered, so nothing was edited. Use it in a "
                "with statement, or return it from a transform's apply."
            )

    def end(self) -> None:
        """No edit outlasts its cell, even if its block was never left."""
        self._open_edits.close()

    @property
    def _model_to_edit(self) -> Any:
        return self.shared.model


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
        return self.shared.new_scorer(self.model) if self.may_have_changed_model else super().scorer()

    @property
    def places(self) -> "scoring.Places":
        if not self.may_have_changed_model:
            return super().places
        return remembered(self._values, "places", lambda: scoring.Places(self.model))

    @property
    def _model_to_edit(self) -> Any:
        return self.model if self.may_have_changed_model else self.shared.model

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
        super().end()
        vars(self).pop("model", None)
        self._values.pop("places", None)


class Workbench(Loan):
    """For a transform, which is given the very model that its checkpoint's cells are to see.

    Once the transform has been applied, that model may be given away and made again. So what the transform
    does as it ends can reach only the model that it had.
    """

    is_applied = False

    @cached_property
    def model(self) -> Any:
        return self._at_work.plain_model()

    @property
    def may_have_changed_model(self) -> bool:
        return True

    @property
    def places(self) -> "scoring.Places":
        return self._at_work.places

    def scorer(self) -> "scoring.Scorer":
        return self._at_work.new_scorer(self._at_work.model)

    def private_copy(self) -> Checkpoint:
        return self.shared.as_checkpoint(copy_on(self.shared.device, self._at_work.model))

    @property
    def _model_to_edit(self) -> Any:
        return self._at_work.model

    @property
    def _at_work(self) -> SharedModel:
        if self.is_applied:
            raise RunError("A transform can use its checkpoint only while it is being applied.")
        return self.shared
