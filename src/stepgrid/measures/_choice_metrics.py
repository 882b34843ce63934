"""What tasks of choice share: smooth metrics that move long before accuracy does, pooling, and item text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.results import CHOICE_METRICS, COUNTS, apart_from
from stepgrid.scoring import Bools, Floats, Ints, cells_of

TIE = 1e-6  # nats


@dataclass(frozen=True)
class AnswerKey:
    """Which requests are each item's choices, and which of those are right."""

    index: Ints  # [item, choice] -> request
    real: Bools  # [item, choice]
    gold: Bools  # [item, choice]; an item may have several right choices, or none
    sizes: Ints  # [item, choice], in UTF-8 bytes of the scored text

    @classmethod
    def of(
        cls, texts: Sequence[str], offsets: Ints, counts: Sequence[int], golds: Sequence[Sequence[int]]
    ) -> "AnswerKey":
        """An item's choices are the first `counts[item]` of the requests from `offsets[item]` on."""
        index, real = cells_of(offsets, slice(None))
        real &= np.arange(index.shape[1]) < np.array(counts)[:, None]
        gold = np.zeros_like(real)
        for item, right in enumerate(golds):
            gold[item, list(right)] = True
        return cls(index, real, gold, np.array([len(text.encode()) or 1 for text in texts])[index])

    @property
    def chance(self) -> float | None:
        return float((self.gold.sum(1) / self.real.sum(1)).mean()) if self.gold.any() else None

    def table(self, loglikelihoods: Floats) -> Floats:
        return np.where(self.real, loglikelihoods[self.index], -np.inf)

    def items(self, loglikelihoods: Floats) -> dict[str, Floats]:
        """Each item's `choice` and smooth measures, which are NaN where it has no right answer."""
        table = self.table(loglikelihoods)
        best = table.max(1, keepdims=True)
        columns = {
            "choice": table.argmax(1).astype(float),
            "tie_rate": ((best - table <= TIE).sum(1) > 1).astype(float),
        }
        if not self.gold.any():
            return columns
        weights = np.exp(table - best)
        right, wrong = np.where(self.gold, table, -np.inf), np.where(self.gold, -np.inf, table)
        size = np.take_along_axis(self.sizes, right.argmax(1, keepdims=True), 1)[:, 0]
        measures = {
            "gold_prob": (weights * self.gold).sum(1) / weights.sum(1),
            "margin": right.max(1) - wrong.max(1),
            "gold_bpb": -right.max(1) / size / math.log(2),
        }
        answerable = self.gold.any(1)
        return columns | {
            name: np.where(answerable & np.isfinite(values), values, np.nan)
            for name, values in measures.items()
        }


def choice_means(items: dict[str, Floats]) -> dict[str, float]:
    known = {name: items[name][~np.isnan(items[name])] for name in CHOICE_METRICS if name in items}
    return {name: float(values.mean()) for name, values in known.items() if len(values)}


def pooled(metrics: Sequence[Mapping[str, float]], *, by_size: bool | None) -> dict[str, float]:
    """Members' counts added up and, unless `by_size` is None, their choice measures averaged."""
    totals = {name: float(sum(m[name] for m in metrics)) for name in COUNTS}
    if by_size is None:
        return totals
    shares = np.array([m["n_items"] if by_size else 1 for m in metrics], dtype=float)
    shares /= shares.sum()
    for name in (name for name in CHOICE_METRICS if all(name in m for m in metrics)):
        totals[name] = float(shares @ [m[name] for m in metrics])
        errors = [m.get(f"{name}_stderr", math.nan) for m in metrics]
        totals[f"{name}_stderr"] = float(np.linalg.norm(shares * errors))
    return totals


def list_column(values: Floats, offsets: Ints) -> pa.Array:
    """An item table's column with a run of values for each item."""
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)


def item_text(
    doc_ids: Sequence[int],
    prompts: Sequence[str],
    choices: Sequence[Sequence[str]],
    answer_key: AnswerKey | None,
    columns: pd.DataFrame,
) -> pd.DataFrame:
    """`columns` are the data's own. Where several choices are right, `gold` is the first."""
    text = pd.DataFrame({"doc_id": doc_ids, "prompt": pd.Series(prompts, dtype=object)})
    if any(choices):
        text["choices"] = list(map(list, choices))
    if answer_key and answer_key.gold.any():
        text["gold"] = np.where(answer_key.gold.any(1), answer_key.gold.argmax(1), np.nan)
    columns = columns.rename(columns=str).reset_index(drop=True)
    columns = columns.loc[:, ~columns.columns.duplicated()]
    return text.join(
        columns.rename(columns=apart_from(["doc_id", "prompt", "choices", "gold"], columns.columns))
    )
