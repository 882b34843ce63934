"""How well labels can be read off each layer's states by a linear classifier."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import counted, listing, real, warn, whole_number
from stepgrid.corpora import checked_encoding, table_source
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures._text_reader import LEFT_TO_RIGHT
from stepgrid.measures.internals._probe_data import Example, Labels, read_examples
from stepgrid.measures.internals._running_sums import Fit, Ridge
from stepgrid.measures.internals._text_measure import ends_of_row

if TYPE_CHECKING:
    from torch import Tensor


_HELD_OUT = 5  # A fifth of the training examples choose the best layer.
_MOST_CLASSES = 2000


class _Parts(NamedTuple):
    train: list[Example]
    test: list[Example]


class _Row(NamedTuple):
    ids: list[int]
    spans: list[range]  # The places of each labelled span's tokens.
    labels: np.ndarray  # As `Labels.of` gives them.
    is_truncated: bool


class Probe(Measure):
    """A ridge classifier on each layer's states, under the label "probe".

    `open_arrays` has `acc` and `selectivity` over `layer`. The Dataset has those of the `best_layer`, which
    is chosen on a fifth of the training examples, and the `baseline`. `limit` counts examples in each part.

    Args:
        train, test: CoNLL-U files, whose words have labels, or tables or DataFrames with a label for each
            text.
        label: In CoNLL-U, a column such as "upos" (the default) or "deprel", or a feature such as "Number".
            In a table, its column, by default "label".
        field: The column of the texts, by default "text" or "sentence".
        penalty: Of the ridge regression, on standardised states.
        seed: Of the control task's random labels.
        encoding: Of the files, such as "cp1250". By default it is detected.
    """

    version = 1
    prepared: _Parts

    def __init__(
        self,
        train: str | os.PathLike[str] | pd.DataFrame,
        test: str | os.PathLike[str] | pd.DataFrame,
        label: str | None = None,
        *,
        field: str | None = None,
        penalty: float = 1.0,
        seed: int = 0,
        encoding: str | None = None,
    ) -> None:
        self._sources = table_source(train), table_source(test)
        self._label, self._field, self._encoding = label, field, checked_encoding(encoding)
        self._penalty, self._seed = real(least=1e-9)("penalty", penalty), whole_number("seed", seed)

    def __repr__(self) -> str:
        names = ("a DataFrame" if isinstance(part, pd.DataFrame) else str(part) for part in self._sources)
        return f"Probe({', '.join([*names, *([repr(self._label)] if self._label else [])])})"

    def prepare(self) -> _Parts:
        train, test = (
            self.limited(read_examples(source, self._label, self._field, self._encoding))
            for source in self._sources
        )
        if train[0].is_whole != test[0].is_whole:
            raise InputError(
                f"In {self}, one part labels words and the other texts. Give two files of one kind."
            )
        seen = {example.text for example in train}
        repeated = sum(example.text in seen for example in test)
        if 10 * repeated > len(test):
            warn(
                f"In {self}, the training part also has {counted(repeated, 'test example')} of {len(test):,}."
            )
        return _Parts(train, test)

    def describe(self) -> Description:
        return Description(
            label="probe",
            higher_is_better={"acc": True, "selectivity": True},
            follows=["max_length"],
            settings={"label": self._label, "penalty": self._penalty, "control_seed": self._seed},
            defaults={"penalty": 1.0, "control_seed": 0},
            content=self.prepared,
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        train, classes = self.prepared.train, len(self._labels(checkpoint).numbers)
        if len(train) < _HELD_OUT or not 2 <= classes <= _MOST_CLASSES:
            raise InputError(
                f"A probe needs at least {_HELD_OUT} training examples with 2 to {_MOST_CLASSES:,} "
                f"different labels, but {self} has {len(train):,} with {classes:,}. Check `label` and "
                "`limit`."
            )
        self._check_test_labels(checkpoint)
        self._rows(checkpoint)

    def _check_test_labels(self, checkpoint: LoadedCheckpoint) -> None:
        known = self._labels(checkpoint).numbers
        labels = [span.label for example in self.prepared.test for span in example.spans]
        unknown = [label for label in labels if label not in known]
        problem = (
            f"In {self}, {len(unknown):,} of the {len(labels):,} test labels are not in the training part, "
            f"which has {listing(known)}: {listing(dict.fromkeys(unknown))}."
        )
        if len(unknown) > len(labels) / 4:
            raise InputError(f"{problem} Spell the labels alike in both.")
        if len(unknown) > len(labels) / 100:
            checkpoint.warn(f"{problem} They count as wrong.")

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        (train, test), labels = self._rows(checkpoint), self._labels(checkpoint)
        probes = _Probes(checkpoint, len(labels.numbers), self._penalty)
        # Taking every fifth could take one whole class, where a table goes through its labels in turn.
        shuffled = [train[number] for number in np.random.default_rng(0).permutation(len(train))]
        held_out = shuffled[: len(train) // _HELD_OUT]
        probes.read(shuffled[len(held_out) :], learn=True)
        held_out_acc, _ = probes.read(held_out, learn=True, fits=probes.fit()).T
        best = int(held_out_acc.argmax())
        acc, control = probes.read(test, learn=False, fits=probes.fit()).T
        arrays = {
            "acc": xr.DataArray(acc, dims="layer"),
            "selectivity": xr.DataArray(acc - control, dims="layer"),
        }
        metrics = {name: float(array[best]) for name, array in arrays.items()} | {
            "best_layer": best,
            "baseline": labels.baseline(self.prepared.test),
            "n_items": sum(len(row.spans) for row in test),
            "n_truncated": sum(row.is_truncated for row in [*train, *test]),
        }
        return Result(metrics, arrays=arrays)

    def _labels(self, checkpoint: LoadedCheckpoint) -> Labels:
        return checkpoint.per_tokenizer("labels", lambda: Labels(self.prepared.train, self._seed))

    def _rows(self, checkpoint: LoadedCheckpoint) -> list[list[_Row]]:
        return checkpoint.per_tokenizer(
            ("rows", checkpoint.kind, checkpoint.max_length),
            lambda: [_encode(part, self._labels(checkpoint), checkpoint) for part in self.prepared],
        )


def _encode(examples: Sequence[Example], labels: Labels, checkpoint: LoadedCheckpoint) -> list[_Row]:
    tokenizer, rows = checkpoint.tokenizer, []
    if not tokenizer.is_fast:
        raise InputError("Probe needs a fast tokenizer, which can say where each token came from.")
    before, after = ends_of_row(checkpoint)
    room = checkpoint.max_length - len(before) - len(after)
    for example in examples:
        encoded = tokenizer(
            example.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids, offsets = encoded["input_ids"], np.array(encoded["offset_mapping"][:room]).reshape(-1, 2)
        if len(ids) > room and not example.is_whole:
            raise InputError(
                f"The sentence {example.text.strip()!r:.60} has {len(ids)} tokens, and "
                f"{checkpoint.model_name} takes {room}. Split it, or leave it out."
            )
        spans = []
        for start, stop, _ in example.spans:
            first = np.searchsorted(offsets[:, 1], start, side="right")
            end = np.searchsorted(offsets[:, 0], stop)
            if end <= first or (offsets[end - 1, 1] > stop + 1):
                raise InputError(
                    f"The tokenizer of {checkpoint.model_name} gives {example.text[start:stop]!r:.40} no "
                    f"token of its own in {example.text.strip()!r:.60}, so the words do not line up. Leave "
                    "that example out."
                )
            spans.append(range(len(before) + first, len(before) + end))
        rows.append(_Row([*before, *ids[:room], *after], spans, labels.of(example), len(ids) > room))
    return rows


class _Probes:
    """For each layer, one regression scores each true class and each class of the control task."""

    def __init__(self, checkpoint: LoadedCheckpoint, classes: int, penalty: float) -> None:
        self._checkpoint, self._classes, self._penalty = checkpoint, classes, penalty
        self._by_layer: dict[int, Ridge] = defaultdict(Ridge)

    def fit(self) -> list[Fit]:
        return [ridge.fit(self._penalty) for ridge in self._by_layer.values()]

    def read(self, rows: Sequence[_Row], *, learn: bool, fits: Sequence[Fit] = ()) -> np.ndarray:
        """[layer, 2]: the accuracy of `fits` on the true labels and on the control."""
        from torch.nn.functional import one_hot

        right = np.zeros((len(fits), 2))
        for layer, states, labels in self._states(rows):
            if fits:
                chosen = fits[layer](states).unflatten(1, (2, self._classes)).argmax(2)
                right[layer] += (chosen == labels).sum(0).cpu().numpy()
            if learn:
                self._by_layer[layer].add(states, 2 * one_hot(labels, self._classes).flatten(1).double() - 1)
        return right / sum(len(row.spans) for row in rows)

    def _states(self, rows: Sequence[_Row]) -> "Iterator[tuple[int, Tensor, Tensor]]":
        """A span's state is its last token's in a causal model, and otherwise the mean of its tokens'."""
        import torch

        checkpoint, rows = self._checkpoint, sorted(rows, key=lambda row: len(row.ids))
        counted_tokens = slice(-1, None) if checkpoint.kind in LEFT_TO_RIGHT else slice(None)
        for batch in checkpoint.layers([row.ids for row in rows]):
            part = [rows[number] for number in batch.text_ids]
            spans = [(number, span[counted_tokens]) for number, row in enumerate(part) for span in row.spans]
            places = [(owner, row, place) for owner, (row, span) in enumerate(spans) for place in span]
            owners, in_rows, columns = torch.tensor(places, device=checkpoint.device).T
            labels = torch.as_tensor(np.concatenate([row.labels for row in part]), device=checkpoint.device)
            for layer, states in enumerate(batch.hidden_states):
                tokens = states[in_rows, columns].double()
                sums = tokens.new_zeros((len(spans), tokens.shape[1])).index_add_(0, owners, tokens)
                yield layer, sums / owners.bincount()[:, None], labels
