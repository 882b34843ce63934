"""Doing the same work under each of many edits, as when every head is ablated in turn.

Once a plan is asked for under a second edit, it is scored under the edits to come as well, all at once.
"""

import copy
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from stepgrid.scoring.edits._editor import Editor
from stepgrid.scoring.edits._places import Places
from stepgrid.scoring.edits._reruns import Reruns
from stepgrid.scoring.likelihood import Scored, Scorer
from stepgrid.scoring.plan import Edit, RowPlan, TokenLogprobs, offsets_of
from stepgrid.scoring.states import MOST_TOKENS_WITH_STATES

_MOST_PREDICTIONS = 2**24  # Of one plan, over all of the edits that it is scored under at once.


class EditsInTurn:
    def __init__(self, scorer: Scorer, places: Places, edits: Sequence[Edit]) -> None:
        """`scorer` is that of the model with none of the edits."""
        self._scorer, self._places, self._edits = scorer, places, edits
        self._asked_at: dict[int, tuple[RowPlan, int]] = {}  # Each plan and its latest turn, by its id.
        self._ahead: dict[tuple[int, int], Scored] = {}  # By the plan's id and the turn.

    def scorer_at(self, turn: int, editor: Editor) -> Scorer:
        """`editor` has that turn's edit, and is attached to the model."""
        self._asked_at = {key: last for key, last in self._asked_at.items() if last[1] == turn - 1}
        self._ahead = {key: scored for key, scored in self._ahead.items() if key[0] in self._asked_at}
        scorer = copy.copy(self._scorer)
        scorer._confirmed = dict(scorer._confirmed)
        scorer.scored_ahead = partial(self._scored_ahead, turn, editor)
        return scorer

    def _scored_ahead(self, turn: int, editor: Editor, plan: RowPlan) -> TokenLogprobs | None:
        _, last_turn = self._asked_at.get(id(plan), (None, None))
        self._asked_at[id(plan)] = plan, turn
        if last_turn == turn - 1 and (id(plan), turn) not in self._ahead:
            n_edits = max(1, _MOST_PREDICTIONS // len(plan.predictions.targets))
            editor.is_on = False
            try:
                scored = self._score(plan, self._edits[turn : turn + n_edits])
            finally:
                editor.is_on = True
            self._ahead |= {(id(plan), turn + later): each for later, each in enumerate(scored)}
        found = self._ahead.pop((id(plan), turn), None)
        return found and found.logprobs_of(plan)

    def _score(self, plan: RowPlan, edits: Sequence[Edit]) -> list[Scored]:
        scorer = self._scorer

        def work() -> list[Scored]:
            while True:
                with scorer.batch_limits.halving_if_out_of_memory():
                    return self._score_all(plan, edits)

        def check(scored: list[Scored]) -> None:
            with closing(Editor(self._places, edits[-1:]).attach(scorer.model)):
                scorer.check_sample(plan, scored[-1])

        return scorer.guarded(work, check)

    def _score_all(self, plan: RowPlan, edits: Sequence[Edit]) -> list[Scored]:
        scorer, predictions = self._scorer, plan.predictions
        reruns = Reruns(scorer, self._places, edits)
        limits = replace(scorer.batch_limits, tokens=min(scorer.batch_limits.tokens, MOST_TOKENS_WITH_STATES))
        batches, counts, by_batch, first = list(plan.batches_within(limits.take)), [], [], 0
        with scorer.running():
            for rows in batches:
                batch = scorer.batch_of(*plan.batch(rows))
                part = predictions.between(first, first + len(batch.scored))
                positions, targets = predictions.positions[part] - first, predictions.targets[part]
                by_batch.append(reruns.picks(batch, positions, targets, seen=slice(None)))
                counts.append(batch.counts)
                first += len(batch.scored)
        offsets = offsets_of(np.concatenate(counts))
        return [Scored(scorer.read(picks), batches, offsets) for picks in zip(*by_batch, strict=True)]
