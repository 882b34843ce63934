"""Scoring items that each have a few continuations, one of which is right."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepgrid._support import digest
from stepgrid.errors import RunError
from stepgrid.measures._choice_metrics import TIE, ChoiceKey, choice_means, lists, pooled
from stepgrid.measures._options import Options
from stepgrid.measures._task import ItemError, Outcome, Summary, Task
from stepgrid.results._records import Record, TaskInfo
from stepgrid.scoring import offsets_of

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject


class Item(NamedTuple):
    doc_id: int
    row: int  # as the user sees it
    context: str
    choices: Sequence[str]
    gold: int


class ChoiceTask(Task):
    def __init__(self, label: str, source: str, items: Sequence[Item], options: Options) -> None:
        self._source, self.items = source, items[: options.count(len(items))]
        counts = [len(item.choices) for item in self.items]
        self._offsets = offsets_of(counts)
        texts = [text for item in self.items for text in item.choices]
        self._key = ChoiceKey.of(texts, self._offsets, counts, [[item.gold] for item in self.items])
        content = [(item.doc_id, item.context, item.choices, item.gold) for item in self.items]
        settings, variant = options.settings("limit", "dtype", "masked_scoring")
        key = digest("choices", settings, content)
        self.info = TaskInfo(label, key, settings, variant, self._key.chance, {"acc": True})

    def run(self, subject: "Subject") -> Outcome:
        try:
            scored = subject.score(
                self.info.key,
                lambda encoder: encoder.pairs([(i.context, c) for i in self.items for c in i.choices]),
            )
        except ItemError as error:
            row = self.items[self._item_of(error.request)].row
            raise RunError(f"{self._source}, row {row}, cannot be scored: {error}") from None
        totals = scored.scores.totals
        table = self._key.table(totals)
        best = table.max(1, keepdims=True) - table <= TIE
        credit = (best & self._key.gold).sum(1) / best.sum(1)
        items = {
            "doc_id": np.array([item.doc_id for item in self.items]),
            "acc": credit,
            **self._key.items(totals),
            "loglikelihoods": lists(totals, self._offsets),
        }
        metrics = {
            "acc": credit.mean(),
            "acc_stderr": credit.std(ddof=1) / math.sqrt(len(credit)) if len(credit) > 1 else math.nan,
            **choice_means(items),
            "n_items": len(credit),
            "n_truncated": len({self._item_of(request) for request in scored.truncated}),
        }
        samples = [
            json.dumps(
                item._asdict() | {"loglikelihoods": table[i, : len(item.choices)].tolist(), "acc": credit[i]}
            )
            for i, item in enumerate(self.items if subject.options.log_samples else ())
        ]
        return subject.outcome(metrics, items=items, samples=samples)

    def _item_of(self, request: int) -> int:
        return int(np.searchsorted(self._offsets, request, side="right")) - 1


class Pooled(Summary):
    """All conditions' items taken together."""

    def __init__(self, label: str, parts: Sequence[ChoiceTask]) -> None:
        infos = [part.info for part in parts]
        chance = np.average([info.chance or 0 for info in infos], weights=[len(part.items) for part in parts])
        key, members = digest([info.key for info in infos]), [info.label for info in infos]
        self.info = TaskInfo(
            label, key, infos[0].settings, infos[0].variant, float(chance), {"acc": True}, members
        )

    def combine(self, members: Sequence[Record]) -> Outcome:
        sizes, means, errors = np.array(
            [[m["metrics"][k] for k in ("n_items", "acc", "acc_stderr")] for m in members]
        ).T
        total, mean = sizes.sum(), np.average(means, weights=sizes)
        squares = np.nansum(errors**2 * sizes * (sizes - 1)) + (sizes * (means - mean) ** 2).sum()
        error = math.sqrt(squares / (total - 1) / total) if total > 1 else math.nan
        metrics = {"acc": mean, "acc_stderr": error} | pooled(members, by_size=True)
        return Outcome(metrics, method=members[0]["_method"])
