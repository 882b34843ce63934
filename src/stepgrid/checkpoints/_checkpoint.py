"""One checkpoint, whose model and tokenizer load on first use."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from stepgrid import weights
from stepgrid._support import warn
from stepgrid.checkpoints._given_transforms import given_in
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.checkpoints._versions import versions_for_key
from stepgrid.errors import InputError, StepgridError
from stepgrid.labels import ingredients_of
from stepgrid.weights import Branch


class Checkpoint:
    """One step of one training run. Get it from a grid, by index or by iterating."""

    def __init__(
        self, spec: CheckpointSpec, fetched: "weights.Fetched | None" = None, dtype: str = "float32"
    ) -> None:
        self._spec, self._fetched, self._dtype = spec, fetched, dtype
        # The commits are pinned at the first use, so that the model and the tokenizer come from the same one.
        self._listings = dict(fetched.listings) if fetched else {}
        self._loaded_versions: set[str] = set()

    @property
    def family(self) -> str:
        return self._spec.family

    @property
    def size(self) -> str:
        return self._spec.size

    @property
    def seed(self) -> int:
        return self._spec.seed

    @property
    def step(self) -> int:
        return self._spec.step

    @cached_property
    def config(self) -> dict[str, Any]:
        """`model_name`, `seed`, `step`, `commit_hash` and, for hub checkpoints, `revision`."""
        spec = self._spec
        config = {"model_name": spec.model_name, "seed": spec.seed, "step": spec.short_step}
        if not isinstance(spec.source, Branch):
            return config | {"commit_hash": None}
        repo, revision = spec.source.repo, spec.source.revision
        with suppress(StepgridError):  # loading will give the reason
            if "model" not in self._listings:
                self._listings["model"] = weights.resolve_branch(repo, revision, patient=False)
        found = self._listings.get("model") or weights.cached_listing(repo, revision)
        return config | {"commit_hash": found and found.commit, "revision": revision}

    @cached_property
    def model(self) -> Any:
        """The transformers model: float32, in eval mode, on the grid's device or else the CPU."""
        device = weights.choose_device(self._spec.device or "cpu")
        with self._files(with_weights=True) as fetched:
            model = weights.load_model(fetched, device, self._dtype)
            for derivation in self._spec.derivations:
                holder = Checkpoint(self._spec, fetched, self._dtype)
                holder.model = model
                model = given_in(derivation).applied_to(holder, map(Checkpoint, derivation.parents))
            return model

    @cached_property
    def tokenizer(self) -> Any:
        """The transformers tokenizer. Loading it fetches no weights."""
        with self._files(with_weights=False) as fetched:
            return weights.load_tokenizer(fetched)

    @contextmanager
    def _files(self, *, with_weights: bool) -> Iterator["weights.Fetched"]:
        if self._fetched:
            yield self._fetched
            return
        with weights.Fetcher(self._spec, with_weights, pinned=self._listings).fetch() as fetched:
            self._listings = fetched.listings
            self._loaded_versions.add(fetched.version)
            for notice in fetched.notices:
                warn(notice)
            yield fetched

    def _unedited_spec(self) -> CheckpointSpec:
        """Whoever is given the spec reads the files, and would know nothing of an edit in memory."""
        held = {name: vars(self)[name] for name in ("model", "tokenizer") if name in vars(self)}
        fresh = Checkpoint(self._spec, self._fetched, self._dtype)
        for name, in_memory in held.items():
            state_of = weights.state_of_model if name == "model" else weights.state_of_tokenizer
            if state_of(in_memory) != state_of(getattr(fresh, name)):
                raise InputError(
                    f"The {name} of {self._spec.name} is no longer what its files hold, and a sweep scores "
                    f"the files. To score your changes, save them with {name}.save_pretrained(folder) and "
                    "use LocalCheckpoints(folder), or make them in grid.transform. To score the files, "
                    "take the checkpoint from its grid again."
                )
        return self._spec

    def _stepgrid_identity(self) -> Any:
        """For the key of code that holds it. Other weights that are in memory would not match, and so go."""
        [(labels, version)] = versions_for_key([self._spec])
        if self._loaded_versions - {ingredients_of(version)[0]}:
            self._listings, self._loaded_versions = {}, set()
            for name in "config", "model", "tokenizer":
                vars(self).pop(name, None)
        self._unedited_spec()
        return [(labels, version)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and self._spec == other._spec

    def __hash__(self) -> int:
        return hash(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self._unedited_spec(),)  # weights never travel

    def __repr__(self) -> str:
        return "Checkpoint(family={!r}, size={!r}, seed={}, step={})".format(*self._spec.labels)
