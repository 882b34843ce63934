"""Scoring items that each have a few continuations, one of which is right."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stepgrid.errors import RunError
from stepgrid.measures._choice_metrics import TIE, AnswerKey, choice_means, item_text, list_column
from stepgrid.measures._encoding import ItemError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._prompts import readable, rendered
from stepgrid.measures._result import Result
from stepgrid.scoring import offsets_of

FOLLOWS = ("limit", "dtype", "masked_scoring", "add_bos_token", "max_length")


class Item(NamedTuple):
    doc_id: int
    row: int  # As the user sees it in their file.
    context: str
    choices: Sequence[str]
    gold: int


class ItemSet:
    """The items of one file, or of one condition in it."""

    def __init__(
        self, source: str, items: Sequence[Item], rows: pd.DataFrame, settings: Mapping[str, Any]
    ) -> None:
        """`rows` is the whole table, with a row for each `doc_id`. `settings` are those of the prompts."""
        self.items, self._source, self._settings = items, source, settings
        self._own_columns = rows.iloc[[item.doc_id for item in items]]
        counts = [len(item.choices) for item in items]
        self._offsets = offsets_of(counts)
        self._pairs = [(item.context, choice) for item in items for choice in item.choices]
        golds = [[item.gold] for item in items]
        self.answer_key = AnswerKey.of([choice for _, choice in self._pairs], self._offsets, counts, golds)

    def describe(self, label: str | None = None) -> Description:
        doc_ids, _, prompts, choices, _ = zip(*self.items, strict=True)
        return Description(
            label=label,
            higher_is_better={"acc": True},
            chance=self.answer_key.chance,
            follows=FOLLOWS,
            settings=self._settings,
            content=[(item.doc_id, item.context, item.choices, item.gold) for item in self.items],
            item_text=item_text(
                doc_ids, list(map(readable, prompts)), choices, self.answer_key, self._own_columns
            ),
        )

    def corrections(self) -> set[str]:
        return {"appended tokens"} if any(item.context for item in self.items) else set()

    def score(self, checkpoint: LoadedCheckpoint) -> Result:
        pairs, template = self._pairs, self._settings.get("apply_chat_template")
        if template:
            prompts = rendered([item.context for item in self.items], checkpoint, template)
            pairs = [
                (prompt, choice)
                for prompt, item in zip(prompts, self.items, strict=True)
                for choice in item.choices
            ]
        try:
            scores = checkpoint.score(pairs)
        except ItemError as error:
            row = self.items[int(self._items_of(error.number))].row
            raise RunError(f"{self._source}, row {row}, cannot be scored: {error.problem}") from None
        table = self.answer_key.table(scores.loglikelihoods)  # [item, choice]
        is_best = table.max(1, keepdims=True) - table <= TIE
        credit = (is_best & self.answer_key.gold).sum(1) / is_best.sum(1)
        items = {
            "doc_id": np.array([item.doc_id for item in self.items]),
            "acc": credit,
            **self.answer_key.items(scores.loglikelihoods),
            "loglikelihoods": list_column(scores.loglikelihoods, self._offsets),
        }
        if template:
            items["rendered_prompt"] = prompts
        metrics = {
            "acc": credit.mean(),
            "acc_stderr": credit.std(ddof=1) / math.sqrt(len(credit)) if len(credit) > 1 else math.nan,
            **choice_means(items),
            "n_truncated": len(np.unique(self._items_of(np.flatnonzero(scores.is_truncated)))),
        }
        samples = [
            item._replace(context=pairs[self._offsets[i]][0])._asdict()
            | {"loglikelihoods": table[i, : len(item.choices)].tolist(), "acc": credit[i]}
            for i, item in enumerate(self.items if checkpoint.log_samples else ())
        ]
        return Result(metrics, items, samples=samples)

    def _items_of(self, pair_numbers: int | np.ndarray) -> np.ndarray:
        return np.searchsorted(self._offsets, pair_numbers, side="right") - 1


class Condition(Measure):
    """The items of a file that have one value in its `by` column."""

    version = 1

    def __init__(self, items: ItemSet) -> None:
        self._items = items

    def describe(self) -> Description:
        return self._items.describe()

    def _corrections(self) -> set[str]:
        return self._items.corrections()

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        return self._items.score(checkpoint)
