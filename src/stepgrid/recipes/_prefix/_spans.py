"""Span corruption: from a corpus to rows, and a tokenizer that has the tokens they need."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stepgrid._support import digest, warn
from stepgrid.corpora import (
    Documents,
    Markers,
    corrupt,
    cut_windows,
    existing,
    is_token_file,
    open_tokens,
    read_documents,
    require_windows,
    shuffled,
    tokenised,
    window_count,
)
from stepgrid.errors import InputError
from stepgrid.recipes._prefix._recipe import SpanCorruption
from stepgrid.recipes._prefix._trainer import Row, RowTrainer
from stepgrid.recipes._trainer import VALIDATION_ROWS, Split


class SpanTrainer(RowTrainer):
    recipe: SpanCorruption

    def __init__(self, recipe: SpanCorruption, device: torch.device) -> None:
        super().__init__(recipe, device)
        self.steps, self._lengths, raw = recipe.steps or 0, recipe._lengths, recipe._lengths.raw
        path = Path(recipe.corpus).expanduser()
        train, validation = self._read_tokens(path) if is_token_file(path) else self._read_text(path)
        self.load_model(prefix=True)
        if isinstance(train, Documents):
            for part in train, validation:
                self.require_known_ids(path, part, len(self.tokenizer))  # the ids after it go to sentinels
        add_markers(self.model, self.tokenizer, recipe.sentinels)
        self._markers = Markers.of(self.tokenizer, self._lengths.spans)
        if not isinstance(train, Documents):
            end = self._markers.end_of_document
            train, validation = (tokenised(part, self.tokenizer, end) for part in (train, validation))
        require_windows(f"The training part of {path}", len(train.tokens), raw)
        self._windows = ShuffledWindows(train, raw, self.steps * recipe.batch_size, recipe.seed)
        numbers = shuffled(window_count(len(validation.tokens), raw), recipe.seed)[:VALIDATION_ROWS]
        if len(validation.tokens) and not len(numbers):
            warn(f"The validation part of {path} is shorter than one row, so no loss will be logged for it.")
        self.validation_rows = [self._row(cut_windows(validation.tokens, raw, n), n) for n in numbers]
        self.optimizer = self.adamw()

    def _read_text(self, path: Path) -> tuple[Any, Any]:
        if self.recipe.token_dtype:
            raise InputError(f"{path} is text, so token_dtype does not apply. Leave it out.")
        documents = read_documents(existing(path), self.recipe.field, self.recipe.encoding)
        lines = documents[0].splitlines(keepends=True) if len(documents) == 1 else []
        split = Split.of(len(lines or documents), self.recipe.split, "line" if lines else "document")

        def texts(part: slice) -> list[str]:
            return list(filter(None, ["".join(lines[part])])) if lines else documents[part]

        self.contents = {"corpus": digest(documents)}
        self.held_out = {
            f"{name}.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts(part)).encode()
            for name, part in split.held_out.items()
        }
        return texts(split.train), texts(split.validation)

    def _read_tokens(self, path: Path) -> tuple[Any, Any]:
        documents = open_tokens(path, self.recipe.token_dtype).documents()
        single, tokens = len(documents) == 1, documents.tokens
        count, noun = (len(tokens), "token") if single else (len(documents), "document")
        split = Split.of(count, self.recipe.split, noun)

        def cut(part: slice) -> Documents:
            return Documents(tokens[part], np.array([0, len(tokens[part])])) if single else documents[part]

        self.contents, self.held_out = {"corpus": digest(documents.key)}, {}
        for name, part in split.held_out.items():
            self.held_out |= cut(part).as_files(name)
        return cut(split.train), cut(split.validation)

    def batch(self, done: int) -> list[Row]:
        size = self.recipe.batch_size
        return [self._row(self._windows[n], n) for n in range(done * size, (done + 1) * size)]

    def _row(self, window: np.ndarray, number: int) -> Row:
        return [corrupt(window.tolist(), self._lengths, self._markers, self.recipe.seed, number)]


@torch.no_grad()
def add_markers(model: Any, tokenizer: Any, sentinels: int) -> None:
    """A new token starts near the mean of the others, which hardly disturbs the model's predictions."""
    known = len(tokenizer)
    markers: dict[str, Any] = {"extra_special_tokens": [f"<extra_id_{n}>" for n in range(sentinels)]}
    if tokenizer.sep_token_id in (None, tokenizer.eos_token_id):
        markers["sep_token"] = "<sep>"
    tokenizer.add_special_tokens(markers, replace_extra_special_tokens=False)
    if len(tokenizer) > len(model.get_input_embeddings().weight):
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    new = slice(known, len(tokenizer))
    inputs, head = model.get_input_embeddings().weight, model.get_output_embeddings()
    for weight in head.weight, head.bias, inputs:
        if weight is not None:
            weight[new] = weight[:known].mean(0)
    inputs[new] += 0.1 * inputs[:known].std(0) * torch.randn_like(inputs[new])  # to tell them apart


class ShuffledWindows:
    """Megatron's order: documents are shuffled over as many epochs as `rows` take, and then windows.

    A last epoch that is only partly needed is shuffled apart and comes last, so that no document is
    seen much more often than another. Nothing is cached on disk, so nothing can be stale.
    """

    def __init__(self, documents: Documents, length: int, rows: int, seed: int) -> None:
        self._documents, self._length = documents, length
        size = len(documents.tokens)
        epochs = math.ceil((rows * length + 1) / size)
        earlier = window_count((epochs - 1) * size, length)
        apart = epochs > 1 and rows - earlier < int(0.95 * window_count(size, length))
        self._order = np.tile(np.arange(len(documents)), epochs)
        self._numbers = np.arange(window_count(epochs * size, length))
        generator = np.random.RandomState(seed)
        for array, cut in (self._order, (epochs - 1) * len(documents)), (self._numbers, earlier):
            for part in np.split(array, [cut] if apart else []):
                generator.shuffle(part)
        self._starts = np.concatenate([[0], documents.lengths[self._order].cumsum()])

    def __getitem__(self, row: int) -> np.ndarray:
        wanted = self._numbers[row] * self._length + np.arange(self._length + 1)
        places = np.searchsorted(self._starts, wanted, side="right") - 1
        firsts = self._documents.bounds[self._order[places]]
        return self._documents.tokens[firsts + wanted - self._starts[places]]
