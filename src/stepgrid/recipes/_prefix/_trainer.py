"""Training on packed rows: what span corruption and multitask fine-tuning share."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from stepgrid.checkpoints import fetch_named
from stepgrid.corpora import Documents
from stepgrid.errors import InputError
from stepgrid.recipes._prefix._packing import Example, PackedRow
from stepgrid.recipes._prefix._recipe import Multitask, SpanCorruption
from stepgrid.recipes._trainer import Logs, Trainer
from stepgrid.scoring import additive_mask, fast_inference, logits_at, require_custom_masks
from stepgrid.weights import kind_of, load_config, load_model, load_tokenizer, stated_max_length

Row = Sequence[Example]


class RowTrainer(Trainer):
    recipe: SpanCorruption | Multitask
    validation_rows: Sequence[Row]

    def load_model(self, *, prefix: bool) -> None:
        recipe = self.recipe
        with fetch_named(recipe.model) as fetched:
            config = load_config(fetched)
            if (kind := kind_of(config)) not in ("causal", "prefix"):
                raise InputError(
                    f"{recipe._name} needs a causal or prefix model, but {recipe.model} is {kind}."
                )
            if (most := stated_max_length(config)) and recipe.sequence_length > most:
                raise InputError(f"{recipe.model} takes at most {most} tokens. Lower sequence_length.")
            self.tokenizer = load_tokenizer(fetched)
            self.model = load_model(fetched, self.device).requires_grad_()
            self.contents["model"] = fetched.version
        require_custom_masks(self.model, recipe.sequence_length)
        self.model.config.is_prefix_lm = prefix

    def require_known_ids(self, source: object, documents: Documents, size: int) -> None:
        for extreme in documents.tokens.min(initial=0), documents.tokens.max(initial=0):
            if not 0 <= extreme < size:
                raise InputError(
                    f"{source} has token id {extreme}, outside the vocabulary of {size}. "
                    "Make it with the model's own tokenizer."
                )

    @abstractmethod
    def batch(self, done: int) -> list[Row]: ...

    def step(self, done: int) -> Logs:
        rows = self.batch(done)
        self.model.train()
        with self.precision():
            losses = self.losses(rows)
        tokens = sum(len(inputs) + len(targets) for row in rows for inputs, targets in row)
        logs = self.update(losses.mean(), self.cosine(done, self.steps))
        padding = 1 - tokens / len(rows) / (self.recipe.sequence_length + 1)
        return logs | {"tokens": tokens, "padding": padding}

    def validate(self) -> Logs:
        rows, size = self.validation_rows, self.recipe.batch_size
        with fast_inference(self.model.eval()):
            losses = [self.losses(rows[first : first + size]) for first in range(0, len(rows), size)]
        return {"loss": torch.cat(losses).mean().item()} if losses else {}

    def losses(self, rows: Sequence[Row]) -> torch.Tensor:
        """Of each target token, in order."""
        packed = [PackedRow.of(row, self.recipe.sequence_length + 1, pad=0) for row in rows]

        def stacked(arrays: list[np.ndarray]) -> torch.Tensor:
            return torch.as_tensor(np.stack(arrays), device=self.device)

        tokens, scored = stacked([row.tokens for row in packed]), stacked([row.scored for row in packed])
        allowed = stacked([row.attention(prefix=self.model.config.is_prefix_lm)[:-1, :-1] for row in packed])
        allowed.diagonal(dim1=1, dim2=2).fill_(True)  # padding with nothing to attend to would give NaN
        logits = logits_at(
            self.model,
            scored,
            input_ids=tokens[:, :-1],
            attention_mask=additive_mask(allowed, self.model.dtype),
            position_ids=stacked([row.positions[:-1] for row in packed]),
            use_cache=False,
        )
        return torch.nn.functional.cross_entropy(logits, tokens[:, 1:][scored], reduction="none")
