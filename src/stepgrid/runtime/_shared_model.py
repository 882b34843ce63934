"""One fetched checkpoint on a worker. Its parts load on first use, and serve all of its tasks."""

import gc
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stepgrid import scoring, weights
from stepgrid._support import reason
from stepgrid.checkpoints import Checkpoint, Spec
from stepgrid.errors import RunError, StepgridError
from stepgrid.runtime._model_guard import rescales_itself
from stepgrid.runtime._plan_cache import TokenizerPlans
from stepgrid.runtime._runtime import Runtime

if TYPE_CHECKING:
    import torch

_DEFAULT_MAX_LENGTH = 2048  # lm-eval's


class SharedModel:
    def __init__(
        self, spec: Spec, fetched: "weights.Fetched", device: "torch.device", runtime: Runtime
    ) -> None:
        self.spec, self.fetched, self.device = spec, fetched, device
        self.runtime, self.options = runtime, runtime.options
        self.params: int | None = None  # Known once a model has been loaded.
        self.values: dict[Hashable, Any] = {}  # What measures keep for as long as this checkpoint is held.
        self.done_ahead: dict[Hashable, Any] = {}  # Work that was shared with other tasks, by the task's key.
        self.may_spill = False  # Whether its states are worth keeping on disk, and may be kept there.
        self.has_handed_out_model = False
        self._load_failure: Exception | None = None
        self._model_in_host_memory: Any = None
        self._private_copies: list[Checkpoint] = []

    @cached_property
    def config(self) -> Any:
        return weights.load_config(self.fetched)

    @cached_property
    def kind(self) -> str:
        return weights.kind_of(self.config)

    @cached_property
    def model(self) -> Any:
        if self._model_in_host_memory is not None:
            return self._model_in_host_memory.to(self.device)
        return self._load_model(self.device)

    @cached_property
    def tokenizer_plans(self) -> TokenizerPlans:
        return self.runtime.plans.of_tokenizer(
            self.tokenizer_key, lambda: weights.load_tokenizer(self.fetched)
        )

    @property
    def tokenizer_key(self) -> tuple[str, str]:
        return weights.tokenizer_id(self.fetched), self.config.model_type

    @property
    def tokenizer(self) -> Any:
        return self.tokenizer_plans.tokenizer

    @cached_property
    def max_length(self) -> int:
        stated = weights.stated_max_length(self.config)
        if not stated and weights.can_tokenize(self.fetched):
            stated = weights.stated_max_length(self.config, self.tokenizer)
        taken = weights.virtual_tokens(self.fetched.parts["model"].folder) if self.spec.base else 0
        return (stated or _DEFAULT_MAX_LENGTH) - taken

    @cached_property
    def scorer(self) -> "scoring.Scorer":
        return self.new_scorer()

    @cached_property
    def spilled_states(self) -> "scoring.SpilledStates":
        return scoring.SpilledStates(weights.scratch_folder if self.may_spill else None)

    def new_scorer(self, *, plain: bool = False) -> "scoring.Scorer":
        options = {
            "batch_size": self.options.batch_size,
            "cancellation": self.runtime.cancellation,
            "confirmations": self.runtime.confirmations,
            "plain": plain or getattr(self.model, "needs_plain_scoring", False),
        }
        if self.kind == "masked":
            return scoring.MaskedScorer(
                self.model, self.tokenizer.mask_token_id, self.options.masked_scoring, **options
            )
        if self.kind == "seq2seq":
            return scoring.Seq2SeqScorer(self.model, **options)
        kind = scoring.PrefixScorer if self.kind == "prefix" else scoring.CausalScorer
        return kind(self.model, self.max_length, **options)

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
            model = self._load_model(weights.choose_device("cpu"))
            # transformers maps weights from their file, which would keep its blocks on the disk.
            for tensor in [*model.parameters(), *model.buffers()]:
                tensor.data = tensor.data.clone()
            self._model_in_host_memory = model

    def private_copy(self) -> Checkpoint:
        """A checkpoint that loads a model and a tokenizer of its own. It replaces ours on the device."""
        if self.outlives_its_files:
            raise RunError("A reference has no private copy. Use copy.deepcopy(checkpoint.reference.model).")
        self.unload()
        spec = replace(self.spec, device=str(self.device))
        self._private_copies.append(Checkpoint(spec, self.fetched, self.options.dtype))
        return self._private_copies[-1]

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
        scorer = vars(self).get("scorer")
        # A model that can be packed keeps no state from one forward pass to the next.
        is_stateless = (
            scorer and scorer.path == "packed" and not any(map(rescales_itself, self.model.modules()))
        )
        is_unseen = is_stateless and not self.has_handed_out_model
        if is_unseen and self.runtime.empty_models.keep(self.model, self.fetched, self.device):
            del self.model, self.scorer  # Its weights are gone, so there is nothing to collect.
        else:
            self.unload()

    def unload(self) -> None:
        for name in "scorer", "model":
            vars(self).pop(name, None)
        if self.device.type == "cuda":
            import torch

            gc.collect()  # A reference cycle would keep a whole model on the GPU.
            with suppress(RuntimeError):  # The GPU is broken, which its next check will report.
                torch.cuda.empty_cache()

    def _load_model(self, device: "torch.device") -> Any:
        """A load that fails is not tried again for each of the other tasks."""
        if self._load_failure is not None:
            raise self._load_failure.with_traceback(None)
        try:
            model = self.runtime.empty_models.fill(self.fetched, device)
            if model is None:
                model = weights.load_model(self.fetched, device, self.options.dtype)
        except Exception as error:
            self._load_failure = RunError(reason(error))
            if isinstance(error, StepgridError):
                raise self._load_failure from None
            raise
        self.params = model.num_parameters()
        return model
