"""stepgrid's own loop of generation. A finished prompt's slot in the cache goes to the next at once."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._drafts import Drafter
from stepgrid.scoring._kv_cache import PROMPT, KVCache, Step
from stepgrid.scoring._sampling import Sampler
from stepgrid.scoring._scorer import Scorer, require_finite
from stepgrid.scoring._softmax import BITS_PER_NAT

_SAMPLES_IN_A_SLOT = 8  # Each attends over the tokens of the others too, though they are masked.
_LEAST_SHARED = 1 / 4  # Of a prompt. Reading only the rest needs a mask, which is slower.


@dataclass(frozen=True)
class Rules:
    max_new_tokens: int
    is_finished: Callable[[list[int]], bool]  # It is given a row's new tokens.
    sampler: Sampler | None  # With none, decoding is greedy.
    seed: int  # A prompt's number is added to it.


@dataclass
class _Row:
    numbers: list[int]  # Of the prompts that it answers. Equal prompts have one greedy answer.
    generator: torch.Generator | None = None
    drafter: Drafter | None = None
    written: list[int] = field(default_factory=list)
    draft: list[int] = field(default_factory=list)
    is_finished: bool = False


@dataclass
class _Group:
    """A prompt, and the rows that share its slot."""

    prompt: tuple[int, ...]
    rows: list[_Row]


def decode(scorer: Scorer, prompts: Mapping[int, Sequence[int]], rules: Rules) -> dict[int, list[int]]:
    """The tokens that follow each prompt, by its number."""
    outputs: dict[int, list[int]] = {}

    def widest() -> None:
        left = {number: prompt for number, prompt in prompts.items() if number not in outputs}
        _Decoder(scorer, left, rules).run(outputs)

    while len(outputs) < len(prompts):
        scorer.budget.attempt(widest)
    return outputs


class _Decoder:
    """It takes the widest of the prompts, down to half their width, so that little of the cache is idle."""

    def __init__(self, scorer: Scorer, prompts: Mapping[int, Sequence[int]], rules: Rules) -> None:
        self._scorer, self._rules, self._budget = scorer, rules, scorer.budget
        groups = self._groups_of(prompts)
        width = max(map(self._width_of, groups))
        # In the order of their text, prompts that start alike are in the cache together.
        self._waiting = deque(group for group in groups if 2 * self._width_of(group) > width)
        most_rows = min(self._budget.rows or self._budget.tokens, self._budget.tokens)
        n_slots = min(
            self._budget.cached_tokens // width,
            most_rows // max(len(group.rows) for group in self._waiting),
            len(self._waiting),
        )
        self._slots: list[_Group | None] = [None] * max(1, n_slots)
        self._cache = KVCache(scorer, len(self._slots), width)
        self._held = np.full((len(self._slots), width), -1)  # Each slot's prompt, as far as it has been read.

    def _groups_of(self, prompts: Mapping[int, Sequence[int]]) -> list[_Group]:
        by_prompt, groups = defaultdict(list), []
        for number, prompt in prompts.items():
            by_prompt[tuple(prompt)].append(number)
        for prompt, numbers in sorted(by_prompt.items()):
            rows = [_Row([number]) for number in numbers] if self._rules.sampler else [_Row(numbers)]
            room = (self._budget.cached_tokens - len(prompt)) // self._rules.max_new_tokens
            size = max(1, min(_SAMPLES_IN_A_SLOT, room, self._budget.rows or room, self._budget.tokens))
            groups += [_Group(prompt, rows[start : start + size]) for start in range(0, len(rows), size)]
        return groups

    def _width_of(self, group: _Group) -> int:
        return len(group.prompt) + len(group.rows) * self._rules.max_new_tokens

    def run(self, outputs: dict[int, list[int]]) -> None:
        """Each row is added to `outputs` as it finishes."""
        while self._slots:
            self._scorer.cancellation.check()
            if self._waiting and None in self._slots:
                self._read_prompts(self._admit())
            else:
                self._write_next_tokens()
            for slot, group in enumerate(self._slots):
                if group and all(row.is_finished for row in group.rows):
                    outputs |= {number: list(row.written) for row in group.rows for number in row.numbers}
                    self._slots[slot] = None
            if not self._waiting:
                self._close_gaps()

    def _admit(self) -> dict[int, _Group]:
        """As many prompts as fill a forward pass. The very first goes alone, so that others can share it."""
        admitted, room = {}, self._budget.tokens if self._cache.lengths.any() else 1
        for slot in (slot for slot, group in enumerate(self._slots) if group is None):
            if not self._waiting or room <= 0:
                break
            admitted[slot] = self._slots[slot] = group = self._waiting.popleft()
            room -= len(group.prompt) - self._share_prefix(slot, group.prompt)
            for row in group.rows:
                if self._rules.sampler:
                    row.generator = torch.Generator(self._scorer.model.device)
                    row.generator.manual_seed(self._rules.seed + row.numbers[0])
                else:
                    row.drafter = Drafter(group.prompt)
        return admitted

    def _share_prefix(self, slot: int, prompt: Sequence[int]) -> int:
        """Copy the longest start of the prompt that some slot holds."""
        common = (self._held[:, : len(prompt) - 1] == prompt[:-1]).cumprod(1).sum(1)
        source = slot if common[slot] == common.max() else int(common.argmax())
        length = int(common[source]) if common[source] >= _LEAST_SHARED * len(prompt) else 0
        self._cache.copy(source, slot, length)
        self._held[slot, :length], self._held[slot, length:] = prompt[:length], -1
        return length

    def _read_prompts(self, groups: dict[int, _Group]) -> None:
        """All but their last tokens, which each row reads for itself."""
        lengths = self._cache.lengths
        while unread := {
            slot: rest for slot, group in groups.items() if (rest := group.prompt[lengths[slot] : -1])
        }:
            steps: list[Step] = []
            room = self._budget.tokens
            for slot, rest in unread.items():
                if not steps or len(rest) <= room:
                    size = min(len(rest), room)
                    steps.append(
                        Step(slot, rest[:size], range(lengths[slot], lengths[slot] + size), [PROMPT] * size)
                    )
                    room -= size
            self._cache.fill(steps)
            self._scorer.cancellation.check()
        for slot, group in groups.items():
            self._held[slot, : len(group.prompt) - 1] = group.prompt[:-1]

    def _write_next_tokens(self) -> None:
        groups = dict(enumerate(filter(None, self._slots)))
        steps, rows, longest_draft = [], [], self._budget.tokens // len(groups) - 1
        for slot, group in groups.items():
            tokens, positions, owners = list[int](), list[int](), list[int]()
            for owner, row in enumerate(group.rows):
                if row.is_finished:
                    continue
                position = len(group.prompt) + len(row.written) - 1
                if row.drafter:
                    row.draft = row.drafter.draft(
                        min(longest_draft, self._rules.max_new_tokens - len(row.written) - 1)
                    )
                    self._cache.lengths[slot] = position  # This forgets what was wrong of its last draft.
                tokens += [(row.written or group.prompt)[-1], *row.draft]
                positions += range(position, position + 1 + len(row.draft))
                owners += [owner] * (1 + len(row.draft))
                rows.append(row)
            steps.append(Step(slot, tokens, positions, owners))
        self._choose(rows, self._cache.read(steps))

    def _choose(self, rows: Sequence[_Row], hidden: Tensor) -> None:
        """`hidden` has a state for each row's last token, and one for each token of its draft."""
        chosen = (
            self._sample(rows, hidden) if self._rules.sampler else self._scorer.head.softmax.argmax(hidden)
        ).tolist()
        require_finite(min(chosen) >= 0, self._scorer.model)
        following = iter(chosen)
        for row in rows:
            before = len(row.written)
            for token, guess in zip(
                list(islice(following, len(row.draft) + 1)), [*row.draft, None], strict=True
            ):
                row.written.append(token)
                row.is_finished = len(row.written) >= self._rules.max_new_tokens or self._rules.is_finished(
                    row.written
                )
                if row.is_finished or token != guess:
                    break
            if row.drafter:
                row.drafter.learn(row.written[before:], len(row.draft))

    def _sample(self, rows: Sequence[_Row], hidden: Tensor) -> Tensor:
        head, sampler = self._scorer.head, self._rules.sampler
        assert sampler is not None
        size = max(1, 4 * self._budget.block_rows * self._budget.block_columns // head.vocabulary)
        generators = iter(row.generator for row in rows if row.generator)
        return torch.cat(
            [
                sampler.draw(
                    head.softmax.logits(part).div_(BITS_PER_NAT), list(islice(generators, len(part)))
                )
                for part in hidden.split(size)
            ]
        )

    def _close_gaps(self) -> None:
        """The last slot moves into each free one, so that attention covers only those in use."""
        while None in self._slots:
            if last := self._slots.pop():
                gap, source = self._slots.index(None), len(self._slots)
                self._slots[gap] = last
                self._cache.copy(source, gap, int(self._cache.lengths[source]))
