"""The output head, applied only where a token is scored and one block of logits at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stepgrid.scoring._budget import Budget
from stepgrid.scoring._calling import call_for_logits, embedding_shape, output_embeddings
from stepgrid.scoring._kernels import Linear, linear, pad_rows
from stepgrid.scoring._plan import Bools, Floats, Ints

_BITS_PER_NAT = 1 / math.log(2)


class _HeadReached(Exception):
    """Ends a forward pass at the head's input."""


class Head:
    """Splits a model in two at its output embeddings.

    Logits are kept in bits, not nats, because exp2 is several times faster than exp.
    """

    def __init__(self, model: Any, budget: Budget, any_inputs: Mapping[str, Any] | None) -> None:
        """`any_inputs` is a minimal valid call of the model. With None, the model is not split, or called."""
        self._model, self._budget, self._any_inputs = model, budget, any_inputs or {}
        module = output_embeddings(model)
        self._module = module if module is not None and any_inputs else nn.Identity()
        self._blocks: list[Linear] = [lambda logits: logits.float() * _BITS_PER_NAT]
        weight = getattr(module, "weight", None)
        self._columns = self.vocabulary = (
            len(weight) if isinstance(weight, Tensor) else embedding_shape(model)[0]
        )
        if not any_inputs:
            return
        sample, reached = self._run(any_inputs)
        if not reached:
            self._columns = self.vocabulary = sample.shape[-1]
        elif self._is_linear(sample.shape[-1]):
            self._blocks, self._columns = list(self._linear_blocks()), budget.block_columns
        else:  # It caps or scales its logits, or is otherwise unusual, so its own code must make them.
            self._blocks = [lambda hidden: self._own_logits(hidden).float() * _BITS_PER_NAT]
            self._columns = self.vocabulary = self._own_logits(sample[0]).shape[-1]

    def hidden(self, inputs: Mapping[str, Any]) -> Tensor:
        """What the head would be given: [row, column, feature]."""
        return self._run(inputs)[0]

    def is_exact(self, inputs: Mapping[str, Any]) -> bool:
        """Whether the two halves give the whole model's probabilities."""
        expected = call_for_logits(self._model, inputs).flatten(0, 1).float().log_softmax(-1)
        hidden = self.hidden(inputs).flatten(0, 1)
        found = (torch.cat([block(hidden).float() for block in self._blocks], 1) / _BITS_PER_NAT).log_softmax(
            -1
        )
        # In half precision, the whole model's own logits are the less exact.
        tolerance = 1e-3 if self._model.dtype.itemsize >= 4 else 0.5
        return found.shape == expected.shape and bool((found - expected).std() <= tolerance * expected.std())

    def score(self, hidden: Tensor, positions: Ints, targets: Ints) -> tuple[Floats, Bools]:
        """Each target's log-probability at hidden[position], and whether it is the argmax."""
        n_blocks = len(self._blocks)
        # A head that gives the whole vocabulary at once gets fewer positions at a time.
        most = max(16, self._budget.block_rows * min(1, 16 * self._budget.block_columns / self._columns))
        n_tiles = math.ceil(len(hidden) / most)
        tiles = pad_rows(hidden, n_tiles).chunk(n_tiles)
        size = len(tiles[0])
        # Sort the predictions by the block of logits that holds them.
        block_of = targets // self._columns
        slot = positions // size * n_blocks + block_of
        order = np.argsort(slot, kind="stable")
        bounds = np.searchsorted(slot[order], np.arange(len(tiles) * n_blocks + 1)).tolist()
        rows, columns, block_of_, positions_ = (
            torch.as_tensor(array[order], device=hidden.device)
            for array in (positions % size, targets % self._columns, block_of, positions)
        )

        chosen, argmaxes, normalisers, best_blocks = [], [], [], []
        for t, tile in enumerate(tiles):
            peaks, sums = [], []
            for b, block in enumerate(self._blocks):
                logits = block(tile).float()  # [position, word]
                start, stop = bounds[t * n_blocks + b : t * n_blocks + b + 2]
                if start < stop:
                    wanted = logits.index_select(0, rows[start:stop])
                    chosen.append(wanted.gather(1, columns[start:stop, None]))
                    argmaxes.append(wanted.max(1).indices)
                peaks.append(logits.amax(1, keepdim=True))
                sums.append(logits.sub_(peaks[-1]).exp2_().sum(1, keepdim=True))
            block_peaks = torch.cat(peaks, 1)  # [position, block]
            peak, best_block = block_peaks.max(1, keepdim=True)
            total = (torch.cat(sums, 1) * (block_peaks - peak).exp2()).sum(1, keepdim=True)
            normalisers.append(torch.cat([peak, total.log2()], 1))
            best_blocks.append(best_block)

        peak, rest = torch.cat(normalisers)[positions_].cpu().double().unbind(1)
        bits = torch.cat(chosen)[:, 0].cpu().double() - peak - rest
        # Both maxima take the first of equals, as a plain argmax does.
        first = torch.cat(argmaxes) == columns
        first &= torch.cat(best_blocks)[positions_, 0] == block_of_
        restore = np.argsort(order)
        return bits.numpy()[restore] / _BITS_PER_NAT, first.cpu().numpy()[restore]

    def _linear_blocks(self) -> Iterator[Linear]:
        # Softmax ignores a shift common to all words. Removing the mean word keeps logits small,
        # and so precise, in models where they drift into the thousands.
        weight: Tensor = self._module.weight  # type: ignore[assignment]
        bias: Tensor | None = self._module.bias  # type: ignore[assignment]
        mean = weight.mean(0, dtype=torch.float32)
        for start in range(0, len(weight), self._budget.block_columns):
            words = slice(start, start + self._budget.block_columns)
            yield linear(
                (weight[words] - mean).mul_(_BITS_PER_NAT).to(weight.dtype),
                None if bias is None else bias[words] * _BITS_PER_NAT,
            )

    def _is_linear(self, features: int) -> bool:
        """Whether the model's logits are just its head's output, even when they are large."""
        if type(self._module) is not nn.Linear:
            return False
        probe = self._module.weight.new_ones((1, features)) * 16
        return torch.equal(self._own_logits(probe).float(), self._module(probe[None])[0].float())

    def _own_logits(self, hidden: Tensor) -> Tensor:
        return self._call(self._any_inputs, lambda _, __: hidden[None])[0]

    def _run(self, inputs: Mapping[str, Any]) -> tuple[Tensor, bool]:
        """The head's input and True; or the logits and False, if the model never calls it."""
        seen = []

        def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            seen.append(arguments[0])
            raise _HeadReached

        try:
            return self._call(inputs, stop), False
        except _HeadReached:
            return seen[0], True

    def _call(self, inputs: Mapping[str, Any], before_head: Callable[..., Any]) -> Tensor:
        with self._module.register_forward_pre_hook(before_head):
            return call_for_logits(self._model, inputs)
