"""One fetched checkpoint on a worker. Its parts load on first use, and serve all of its tasks."""

import copy
import gc
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepgrid import scoring, weights
from stepgrid._support import logger, reason
from stepgrid.checkpoints import Checkpoint, CheckpointSpec
from stepgrid.errors import RunError, StepgridError
from stepgrid.runtime._copies import CopiedWeights, copy_on, copy_sharing_weights
from stepgrid.runtime._large_models import (
    FOR_GENERATION,
    FOR_OTHER_FORMATS,
    load_in_place,
    params_if_too_large,
    weights_in_files,
)
from stepgrid.runtime._library_code import runs_users_code
from stepgrid.runtime._runtime import Runtime, TokenizerCache

if TYPE_CHECKING:
    import torch

    from stepgrid.runtime._model_pool import Staged


_DEFAULT_MAX_LENGTH = 2048  # lm-eval's


@dataclass(eq=False)
class EditBlock:
    """Some edits, for as long as they hold."""

    editor: "scoring.Editor"
    scorer: "scoring.Scorer | None" = None  # Of the model with these edits and the earlier ones.


class SharedModel:
    def __init__(
        self,
        spec: CheckpointSpec,
        fetched: "weights.Fetched",
        device: "torch.device",
        runtime: Runtime,
        staged: "Staged | None" = None,
    ) -> None:
        self.spec, self.fetched, self.device = spec, fetched, device
        self.runtime, self.options = runtime, runtime.options
        self._staged, self._has_fallen_back = staged, False
        self.params: int | None = None  # Known once a model has been loaded.
        self.values: dict[Hashable, Any] = {}  # What measures keep for as long as this checkpoint is held.
        self.done_ahead: dict[Hashable, Any] = {}  # Work that was shared with other tasks, by the task's key.
        self.may_spill = False  # Whether its states are worth keeping on disk, and may be kept there.
        self.is_read_late = False  # Whether it is held as files that last, since memory is short.
        self.rows_read: list[list[int]] | None = (
            None  # If a list, it gets the token ids of all that is scored.
        )
        self.edit_blocks: list[EditBlock] = []
        self._may_pass_on = True
        self._load_failure: Exception | None = None
        self._model_in_host_memory: Any = None
        self._private_copies: list[Checkpoint] = []
        self._lent_weights: list[Any] | None = None  # Their checksums, once a user's measure has had them.

    @cached_property
    def config(self) -> Any:
        return weights.load_config(self.fetched)

    @cached_property
    def kind(self) -> str:
        return weights.kind_of(self.config)

    @property
    def backend(self) -> "scoring.Backend":
        chosen = self.runtime.backend_on(self.device)
        return chosen.unguarded if self._has_fallen_back else chosen

    @cached_property
    def model(self) -> Any:
        """For the scorer. Its weights may be `StoredWeight`s, and may even be in their files."""
        if self._model_in_host_memory is None:
            import torch

            # Whichever cell needs it first loads it, and must neither affect that nor be affected.
            with scoring.default_torch_state(self.device), torch.no_grad():
                return self._with_edits(self._load_once(self._load_for_scoring))
        model, self._may_pass_on = self._model_in_host_memory, False
        if model.device != self.device:
            self.backend.hold(model.to(self.device))
        return model

    def plain_model(self) -> Any:
        """With weights that are plain tensors."""
        self._may_pass_on = False
        if any(isinstance(weight, scoring.StoredWeight) for weight in self.model.parameters()):
            self._require_room(
                self.runtime.bytes_for_a_weight(), "checkpoint.model needs all weights at once"
            )
            self.backend.widen(self.model)
        return self.model

    def lend_model(self) -> Any:
        """A model that a user's measure may change in any way. Call `take_back_weights` afterwards."""
        if self.outlives_its_files:  # It could not be loaded again.
            return copy_on(self.device, self._model_in_host_memory)
        model = self.plain_model()
        if not self.can_be_copied:
            self.unload()
            return model
        self._lent_weights = self._lent_weights or _checksums_of(model)
        return copy_sharing_weights(model)

    @property
    def can_be_copied(self) -> bool:
        """A copy of any other model may still refer to the original's parts."""
        return not (self.spec.loader or self.spec.base or hasattr(self.config, "quantization_config"))

    def model_to_transform(self) -> tuple[Any, bool]:
        """A model with modules of its own, and whether its weights are still this one's."""
        if self.outlives_its_files:
            return copy_on(self.device, self._model_in_host_memory), False
        model = self.model
        if self.can_be_copied:
            return copy_sharing_weights(model), True
        self.unload()
        return model, False

    def take_back_weights(self) -> bool:
        """Whether they are as they were lent. If not, the next task loads them again."""
        if self._lent_weights is None or _checksums_of(self.model) == self._lent_weights:
            return True
        self.unload()
        return False

    def prepare_to_generate(self) -> None:
        """Each new token would otherwise read the whole checkpoint again."""
        if in_files := weights_in_files(self.model):
            keeps_stored = self.backend.keeps_stored_precision
            bytes_each = (
                in_files[0].source.dtype.itemsize if keeps_stored else self.runtime.bytes_for_a_weight()
            )
            self._require_room(bytes_each, *FOR_GENERATION)
            self.backend.hold(self.model)

    def _require_room(self, bytes_each: int, need: str, remedy: str = "") -> None:
        assert self.params is not None
        self.runtime.room_on(self.device).require(self.spec.model_name, self.params, bytes_each, need, remedy)

    @cached_property
    def tokenizer_cache(self) -> TokenizerCache:
        return self.runtime.plans.of_tokenizer(
            self.tokenizer_key, lambda: weights.load_tokenizer(self.fetched)
        )

    @property
    def tokenizer_key(self) -> tuple[str, str]:
        return weights.tokenizer_id(self.fetched), self.config.model_type

    @property
    def tokenizer(self) -> Any:
        return self.tokenizer_cache.tokenizer

    @cached_property
    def max_length(self) -> int:
        stated = weights.stated_max_length(self.config)
        if not stated and weights.can_tokenize(self.fetched):
            stated = weights.stated_max_length(self.config, self.tokenizer)
        taken = weights.virtual_tokens(self.fetched.parts["model"].folder) if self.spec.base else 0
        return (stated or _DEFAULT_MAX_LENGTH) - taken

    @cached_property
    def scorer(self) -> "scoring.Scorer":
        return self.new_scorer(self.model)

    @cached_property
    def places(self) -> "scoring.Places":
        return scoring.Places(self.model)

    @contextmanager
    def editing(self, block: EditBlock) -> Iterator[None]:
        """The edits hold for any model that is loaded, lent or copied within the block."""
        self.edit_blocks.append(block)
        try:
            yield
        finally:
            block.editor.close()
            self.edit_blocks = [other for other in self.edit_blocks if other is not block]

    def scorer_with_edits(self) -> "scoring.Scorer":
        if not self.edit_blocks:
            return self.scorer
        block = self.edit_blocks[-1]
        if block.scorer is None or block.scorer.model is not self.model:
            block.scorer = self.new_scorer(self.model)
        return block.scorer

    def _with_edits(self, model: Any) -> Any:
        for block in self.edit_blocks:
            block.editor.attach(model)
        return model

    @cached_property
    def spilled_states(self) -> "scoring.SpilledStates":
        return scoring.SpilledStates(weights.scratch_folder if self.may_spill else None)

    def new_scorer(self, model: Any) -> "scoring.Scorer":
        """For this checkpoint's model, or one that it has lent."""
        if is_edited := runs_users_code(model):
            logger.debug(
                "%s runs hooks or other code of the user's, so it takes no shortcut.", self.spec.name
            )
        options = {
            "backend": self.backend,
            "on_fall_back": self._fall_back,
            "batch_size": self.options.batch_size,
            "memory": self.runtime.room_on(self.device).for_batches,
            "cancellation": self.runtime.cancellation,
            "plain": is_edited or getattr(model, "needs_plain_scoring", False),
        }
        if self.kind == "masked":
            return scoring.MaskedScorer(
                model, self.tokenizer.mask_token_id, self.options.masked_scoring, **options
            )
        if self.kind == "seq2seq":
            return scoring.Seq2SeqScorer(model, **options)
        kind = scoring.PrefixScorer if self.kind == "prefix" else scoring.CausalScorer
        return kind(model, self.max_length, **options)

    def _fall_back(self, why: str) -> None:
        """The caller hears of it once for a model. The log has every checkpoint, with its reason."""
        name = self.runtime.backend_on(self.device).name
        self._has_fallen_back = True
        logger.warning("%s is scored on the reference back end, not on %s. %s", self.spec.name, name, why)
        self.fetched.notices.append(
            f"The {name} back end failed its check on a checkpoint of {self.spec.model_name}, which was "
            "scored on the slower reference instead. The `stepgrid` log says why."
        )

    @property
    def outlives_its_files(self) -> bool:
        return self._model_in_host_memory is not None

    @property
    def is_usable(self) -> bool:
        return self._load_failure is None

    def read_into_memory(self, *, with_weights: bool) -> None:
        """Load everything now, so that the files can go. The model moves to the device on first use."""
        _ = self.config, self.max_length
        if weights.can_tokenize(self.fetched):
            _ = self.tokenizer
        if with_weights:
            cpu, dtype = weights.choose_device("cpu"), self.options.model_dtype
            self._model_in_host_memory = self._load_once(lambda: weights.load_model(self.fetched, cpu, dtype))
            if self.spec.loader:  # It may fill the very same module for the next checkpoint.
                self._model_in_host_memory = copy_on(cpu, self._model_in_host_memory)

    def in_memory(self) -> "SharedModel":
        """One that `is_read_late` is read afresh for each use."""
        if not self.is_read_late:
            return self
        loaded = SharedModel(self.spec, self.fetched, self.device, self.runtime)
        loaded.read_into_memory(with_weights=True)
        self.fetched.check_unchanged()
        return loaded

    def weights_by_name(self) -> Mapping[str, "torch.Tensor"]:
        """Of one that is in memory. They are read where they are, and so take no room on the device."""
        return CopiedWeights(self._model_in_host_memory, self.device)

    def private_copy(self) -> Checkpoint:
        """A checkpoint that loads a model and a tokenizer of its own. It replaces ours on the device."""
        if self.outlives_its_files:
            raise RunError("A reference has no private copy. Use copy.deepcopy(checkpoint.reference.model).")
        self.unload()
        self.runtime.model_pool.free_buffers()
        checkpoint = self.as_checkpoint()
        self._private_copies.append(checkpoint)
        if self.edit_blocks:
            self._with_edits(checkpoint.model)
        return checkpoint

    def as_checkpoint(self, model: Any = None) -> Checkpoint:
        """Unless it is given a model, it loads one."""
        spec = replace(self.spec, device=str(self.device))
        checkpoint = Checkpoint(spec, self.fetched, self.options.model_dtype)
        if model is not None:
            checkpoint.model = model
        if self.outlives_its_files and weights.can_tokenize(self.fetched):
            checkpoint.tokenizer = copy.deepcopy(self.tokenizer)
        return checkpoint

    def drop_private_copies(self) -> None:
        """A traceback or a global may still refer to a copy, but must not keep its model alive."""
        while self._private_copies:
            if (model := vars(self._private_copies.pop()).pop("model", None)) is not None:
                self.params = self.params or model.num_parameters()

    def set_aside(self, why: str) -> None:
        """Refuse any further use of the model."""
        self._model_in_host_memory, self._load_failure = None, RunError(why)
        self.unload()

    def pass_on(self) -> None:
        """Unload, and leave the model for the next checkpoint to fill, if only the scorer has used it."""
        scorer, spares = vars(self).get("scorer"), self.runtime.model_pool
        backend = self.runtime.backend_on(self.device)
        is_unused = "model" in vars(self) and "places" not in vars(self)  # Only copies of it have run.
        # A model that can be packed keeps no state from one forward pass to the next.
        is_stateless = scorer.path == "packed" if scorer else is_unused
        if is_stateless and self._may_pass_on and spares.keep(self.model, self.fetched, backend):
            self._forget_model()
        else:
            spares.expect_none(self.fetched, backend)
            self.unload()

    def _forget_model(self) -> None:
        self._lent_weights = None
        for name in "scorer", "places", "model":
            vars(self).pop(name, None)

    def unload(self) -> None:
        self._forget_model()
        if self.device.type == "cuda":
            import torch

            gc.collect()  # A reference cycle would keep a whole model on the GPU.
            with suppress(RuntimeError):  # The GPU is broken, which its next check will report.
                torch.cuda.empty_cache()

    def _load_once(self, load: Callable[[], Any]) -> Any:
        """A load that fails is not tried again for each of the other tasks."""
        if self._load_failure is not None:
            raise self._load_failure.with_traceback(None)
        try:
            model = load()
        except Exception as error:
            self._load_failure = RunError(reason(error))
            if isinstance(error, StepgridError):
                raise self._load_failure from None
            raise
        self.params = self.params or model.num_parameters()
        return model

    def _load_for_scoring(self) -> Any:
        backend = self.runtime.backend_on(self.device)
        model = self.runtime.model_pool.fill(self.fetched, backend, self._staged)
        if model is not None:
            return model
        if params := params_if_too_large(self.fetched, self.config, self.runtime, self.device):
            self.params, self._may_pass_on = params, False
            if (model := load_in_place(self.fetched, self.runtime, self.device)) is not None:
                return model
            self._require_room(self.runtime.bytes_for_a_weight(), FOR_OTHER_FORMATS)
        model = weights.load_model(self.fetched, self.device, self.options.model_dtype)
        self.backend.hold(model)
        return model


def _checksums_of(model: Any) -> list[Any]:
    return list(map(weights.checksum, model.parameters()))
