"""A checkpoint's model after its transforms. They change a copy, so the intact model stays whole."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepgrid import scoring
from stepgrid._support import logger, reason
from stepgrid.checkpoints import Checkpoint, CheckpointSpec
from stepgrid.errors import InputError, RunError, StepgridError
from stepgrid.runtime._copies import CopiedWeights, copy_of_weight, copy_on
from stepgrid.runtime._library_code import runs_users_code
from stepgrid.runtime._runtime import TokenizerCache
from stepgrid.runtime._shared_model import SharedModel

if TYPE_CHECKING:
    import torch

# It applies the transforms to the model, and leaves on the stack whatever is to end with that model.
Transforming = Callable[["TransformedModel", ExitStack], None]


class TransformedModel(SharedModel):
    """Applying the transforms is how it loads, so that is done on first use, and again after an `unload`.

    The copy shares the intact model's weights until something asks for `plain_model`. Call `close` at the
    end.
    """

    def __init__(self, spec: CheckpointSpec, intact: SharedModel, transforming: Transforming) -> None:
        super().__init__(spec, intact.fetched, intact.device, intact.runtime)
        self._intact, self._transforming = intact, transforming
        self._shares_weights = False
        self._applied: list[ExitStack] = []  # For each time that it has been made. The last is `model`'s.
        self._is_on_loan = False  # Whether a cell has a model that needs its transforms to go on.

    @cached_property
    def config(self) -> Any:
        return self._intact.config

    @cached_property
    def tokenizer_cache(self) -> TokenizerCache:
        return self._intact.tokenizer_cache

    @cached_property
    def max_length(self) -> int:
        return self._intact.max_length

    @property
    def outlives_its_files(self) -> bool:
        return self._intact.outlives_its_files

    @property
    def can_be_copied(self) -> bool:
        return super().can_be_copied and not runs_users_code(self.model)

    def plain_model(self) -> Any:
        """Its weights are its own. If there is no room for two sets, the intact model gives up its own."""
        model = self.model
        must_copy = self._shares_weights and self._has_room_for(copies=2)
        if self._shares_weights and not must_copy:
            self._intact.unload()
        self._shares_weights = False
        super().plain_model()
        if must_copy:
            scoring.replace_weights(model, lambda _, weight: copy_of_weight(self.device, weight))
        return model

    def lend_model(self) -> Any:
        self._is_on_loan = True
        return self._model_to_give_away() if self.outlives_its_files else super().lend_model()

    def private_copy(self) -> Checkpoint:
        self._is_on_loan = True
        self._private_copies.append(self.as_checkpoint(self._model_to_give_away()))
        return self._private_copies[-1]

    def weights_by_name(self) -> Mapping[str, "torch.Tensor"]:
        return CopiedWeights(self.model, self.device)

    def replace_model(self, model: Any) -> None:
        """With one that a transform has made."""
        if not all(hasattr(model, name) for name in ("config", "device", "dtype")):
            raise InputError(
                f"A transform made a {type(model).__name__}, which is not one of transformers' models. Edit "
                "checkpoint.model in place instead."
            )
        if model is not self.model and model is getattr(self.model, "base_model", None):
            raise InputError(
                "A transform returned the model without its output head. Return nothing instead."
            )
        self.plain_model()  # The new model may hold the old one's weights.
        self._forget_model()
        self.model = self._with_edits(model.to(self.device))

    def drop_private_copies(self) -> None:
        """The cell has ended, and with it any loan."""
        super().drop_private_copies()
        self._is_on_loan = False
        self._end_transforms(keep=int("model" in vars(self)))

    def unload(self) -> None:
        if not self._is_on_loan:
            self._end_transforms(keep=0)
        super().unload()

    def close(self) -> None:
        self._is_on_loan = False
        self.unload()

    def _model_to_give_away(self) -> Any:
        if self.can_be_copied and self._has_room_for(copies=3):
            return copy_on(self.device, self.model)
        model = self.plain_model()
        self.unload()
        return model

    def _has_room_for(self, copies: int) -> bool:
        n_bytes = (self.params or 0) * self.runtime.bytes_for_a_weight()
        return self.runtime.room_on(self.device).suits(copies * n_bytes)

    def _load_once(self, load: Callable[[], Any]) -> Any:
        """A transform that fails is not tried again for each of the other tasks."""
        if self._load_failure is None:
            try:
                return load()
            except Exception as error:
                kind = InputError if isinstance(error, InputError) else RunError
                self._load_failure = kind(str(error) if isinstance(error, StepgridError) else reason(error))
                self._load_failure.__cause__ = error.__cause__
        raise self._load_failure.with_traceback(None)

    def _load_for_scoring(self) -> Any:
        self.model, self._shares_weights = self._intact.model_to_transform()
        self.params = self._intact.params
        self._applied.append(stack := ExitStack())
        of_cell, self.edit_blocks = self.edit_blocks, []
        try:
            self._transforming(self, stack)
            model = self.model.eval()
            model.zero_grad()
            self.params = model.num_parameters()
            if not (self._shares_weights or runs_users_code(model)):
                self.backend.hold(model)
            return model
        finally:
            self._forget_model()
            self.values.clear()
            self.edit_blocks = of_cell  # The transforms' own edits stay on the model as hooks.

    def _end_transforms(self, keep: int) -> None:
        """Their model is thrown away, so a transform that fails to undo its change does no harm."""
        while len(self._applied) > keep:
            try:
                with scoring.default_torch_state(self.device):
                    self._applied.pop(0).close()
            except Exception as error:
                logger.debug("A transform of %s failed as it ended. %s", self.spec.name, reason(error))
