"""Multitask fine-tuning: from examples to packed rows."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch

from stepgrid._support import counted, digest, warn
from stepgrid.corpora import Examples, locate_examples, read_examples
from stepgrid.errors import InputError
from stepgrid.recipes._prefix._packing import fill_rows
from stepgrid.recipes._prefix._recipe import Multitask
from stepgrid.recipes._prefix._trainer import Row, RowTrainer
from stepgrid.recipes._trainer import VALIDATION_ROWS, Split


class MultitaskTrainer(RowTrainer):
    recipe: Multitask

    def __init__(self, recipe: Multitask, device: torch.device) -> None:
        super().__init__(recipe, device)
        self.steps, self._capacity = recipe.steps or 0, recipe.sequence_length + 1
        examples = read_examples(locate_examples(recipe.examples)[0], recipe.encoding)
        split = Split.of(len(examples), recipe.split, "example")
        self.contents, self.held_out = {"examples": digest(examples.key)}, {}
        for name, part in split.held_out.items():
            self.held_out |= examples[part].as_files(name)
        self.load_model(prefix=recipe.prefix)
        examples = examples.tokenised(self.tokenizer)
        for side in examples.inputs, examples.targets:
            self.require_known_ids(recipe.examples, side, len(self.model.get_input_embeddings().weight))
        train, validation = examples[split.train], examples[split.validation]
        self._check_lengths(train, "training")
        self._check_lengths(validation, "validation")
        generator = np.random.RandomState(recipe.seed)
        epochs = (generator.permutation(len(train)) for _ in count())
        self._rows = self._packed(train, chain.from_iterable(epochs))
        self.validation_rows = list(islice(self._packed(validation, range(len(validation))), VALIDATION_ROWS))
        self.optimizer = self.adamw()

    def _check_lengths(self, examples: Examples, part: str) -> None:
        sizes, length = examples.inputs.lengths + examples.targets.lengths, self.recipe.sequence_length
        too_long = int((sizes > self._capacity).sum())
        if too_long == len(sizes) and part == "training":
            raise InputError(
                f"Every training example is too long for sequence_length={length}. "
                f"The shortest needs {sizes.min() - 1}, and the longest {sizes.max() - 1}."
            )
        if too_long:
            warn(
                f"Skipping {too_long:,} of {counted(len(sizes), part + ' example')}, too long for "
                f"sequence_length={length}. The longest needs {sizes.max() - 1}."
            )

    def _packed(self, examples: Examples, order: Iterable[int]) -> Iterator[Row]:
        return fill_rows(((examples.inputs[n], examples.targets[n]) for n in order), self._capacity)

    def batch(self, done: int) -> list[Row]:
        return list(islice(self._rows, self.recipe.batch_size))

    def restore(self, state: dict[str, Any], done: int) -> None:
        super().restore(state, done)
        self._rows = islice(self._rows, done * self.recipe.batch_size, None)
