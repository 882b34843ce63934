"""What each attention head attends to, on random tokens that are repeated (Olsson et al. 2022)."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from stepgrid._support import whole_number
from stepgrid.errors import InputError, RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures._text_reader import LEFT_TO_RIGHT
from stepgrid.measures.internals._text_measure import ends_of_row

if TYPE_CHECKING:
    from torch import Tensor


_SCORES = ("induction", "previous_token", "duplicate_token")
_ATTENDS = re.compile(r"(?<!linear_)attention|hybrid")
_UNUSED = re.compile(r"\[unused\d+\]")  # BERT's spare rows, which no text contains.


class HeadScores(Measure):
    """Each head's `induction`, `previous_token` and `duplicate_token` score, under the label "heads".

    `open_arrays` has them over `layer` and `head`. The Dataset has the largest of each and, for a causal
    model, `first_copy_loss` and `second_copy_loss`, which show whether the model does copy.

    Args:
        length: How many random tokens a sequence has, before they come a second time.
        sequences: How many are averaged.
        seed: Of the tokens, which are the same for every checkpoint with one tokenizer.
    """

    version = 1

    def __init__(self, length: int = 50, sequences: int = 100, seed: int = 0) -> None:
        self._length = whole_number("length", length, least=2)
        self._sequences = whole_number("sequences", sequences, least=1)
        self._seed = whole_number("seed", seed)

    def __repr__(self) -> str:
        return f"HeadScores(length={self._length}, sequences={self._sequences}, seed={self._seed})"

    def describe(self) -> Description:
        return Description(
            label="heads",
            higher_is_better=dict.fromkeys(_SCORES, True) | {"second_copy_loss": False},
            follows=[],
            # `seed` is a label of the checkpoint.
            settings={"length": self._length, "sequences": self._sequences, "token_seed": self._seed},
            defaults={"length": 50, "sequences": 100, "token_seed": 0},
            content=[],
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        config = checkpoint.config.get_text_config()
        if not getattr(config, "num_attention_heads", None) or config.model_type.startswith("rwkv"):
            raise InputError(
                f"{checkpoint.model_name} is a {config.model_type} model, which has no attention heads to "
                "score. Leave out HeadScores for it."
            )
        before, after = ends_of_row(checkpoint)
        if (width := len(before) + 2 * self._length + len(after)) > checkpoint.max_length:
            raise InputError(
                f"Two copies of {self._length} tokens make a row of {width}, but {checkpoint.model_name} "
                f"takes at most {checkpoint.max_length}. Lower length."
            )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        drawn = checkpoint.per_tokenizer(repr(self), lambda: self._draw(checkpoint)).tolist()
        before, after = ends_of_row(checkpoint)
        rows = [[*before, *tokens, *tokens, *after] for tokens in drawn]
        sums: Any = 0
        for batch in checkpoint.layers(rows, attention=lambda weights: self._scores(weights, len(before))):
            sums += np.stack([layer.cpu().numpy() for layer in batch.attentions], 1)
        layers = {"layer": _layers_with_attention(checkpoint, sums.shape[1])}
        arrays = {
            name: xr.DataArray(summed / len(rows), layers, ["layer", "head"])
            for name, summed in zip(_SCORES, sums, strict=True)
        }
        metrics = {name: float(array.max()) for name, array in arrays.items()}
        if checkpoint.kind in LEFT_TO_RIGHT:
            scores = checkpoint.score_tokens((row[:1], row[1:]) for row in rows)
            first, second = np.hsplit(-scores.logprobs.reshape(len(rows), -1), 2)
            # Nothing foretells the first token of the second copy.
            metrics |= {"first_copy_loss": first.mean(), "second_copy_loss": second[:, 1:].mean()}
        return Result(metrics, arrays=arrays)

    def _draw(self, checkpoint: LoadedCheckpoint) -> np.ndarray:
        """[sequence, token]."""
        tokenizer = checkpoint.tokenizer
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        special |= set(tokenizer.all_special_ids)
        ordinary = sorted(
            number
            for token, number in tokenizer.get_vocab().items()
            if number not in special and not _UNUSED.fullmatch(token)
        )
        return np.random.default_rng(self._seed).choice(ordinary, (self._sequences, self._length))

    def _scores(self, weights: "Tensor", first: int) -> "Tensor":
        """[score, head], summed over rows, from [row, head, query, key]. The first copy begins at `first`."""
        import torch

        n = self._length

        def mean_weight(first_query: int, distance: int) -> "Tensor":
            queries = torch.arange(max(first_query, distance), first + 2 * n, device=weights.device)
            return weights[:, :, queries, queries - distance].double().mean(2).sum(0)

        return torch.stack([mean_weight(first + n, n - 1), mean_weight(first, 1), mean_weight(first + n, n)])


def _layers_with_attention(checkpoint: LoadedCheckpoint, count: int) -> list[int]:
    """Their numbers among all layers. A hybrid model has convolutions or recurrence in the others."""
    config = checkpoint.config.get_text_config()
    if count == getattr(config, "num_hidden_layers", count) or config.is_encoder_decoder:
        return list(range(count))
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    numbers = [number for number, kind in enumerate(kinds) if _ATTENDS.search(kind)]
    if len(numbers) != count:
        raise RunError(
            f"{checkpoint.model_name} gives attention for {count} of its {config.num_hidden_layers} layers, "
            "and its config does not say which those are."
        )
    return numbers
