"""stepgrid's own loop of generation. A finished prompt's slot in the cache goes to the next at once.

Python runs once for a step, once for a prompt, and once for a word that may end a row. All else is arrays.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._confirming import require_finite
from stepgrid.scoring._softmax import BITS_PER_NAT
from stepgrid.scoring.generation._kv_cache import KVCache, Shape
from stepgrid.scoring.generation._rows import Answer, DecodingOptions, Rows
from stepgrid.scoring.likelihood import Scorer

_SAMPLES_IN_A_SLOT = 8  # Each attends over the tokens of the others too, though they are masked.
_LEAST_SHARED = 1 / 4  # Of a prompt. Reading only the rest needs a mask, which is slower.


class _Group(NamedTuple):
    """A prompt, and the rows that share its slot."""

    prompt: tuple[int, ...]
    rows: list[list[int]]  # The numbers of the prompts that each answers. Equal ones have one greedy answer.


def decode(
    scorer: Scorer, prompts: Mapping[int, Sequence[int]], options: DecodingOptions
) -> dict[int, Answer]:
    """What follows each prompt, by its number."""
    answers: dict[int, Answer] = {}
    with scorer.running():
        while left := {number: prompt for number, prompt in prompts.items() if number not in answers}:
            with scorer.batch_limits.halving_if_out_of_memory():
                _Decoder(scorer, left, options).run(answers)
    return answers


class _Decoder:
    """It takes the widest of the prompts, down to half their width, so that little of the cache is idle."""

    def __init__(
        self, scorer: Scorer, prompts: Mapping[int, Sequence[int]], options: DecodingOptions
    ) -> None:
        self._scorer, self._options, self._limits = scorer, options, scorer.batch_limits
        groups = self._groups_of(prompts)
        width = max(map(self._width_of, groups))
        # In the order of their text, prompts that start alike are in the cache together.
        self._waiting = deque(group for group in groups if 2 * self._width_of(group) > width)
        self._rows_in_slot = max(len(group.rows) for group in self._waiting)
        most_rows = min(self._limits.rows or self._limits.tokens, self._limits.tokens)
        fitting = min(self._limits.cached_tokens // width, most_rows // self._rows_in_slot)
        n_slots = max(1, min(fitting, len(self._waiting)))

        self._slots: list[_Group | None] = [None] * n_slots
        self._cache = KVCache(scorer, n_slots, width)
        self._held = np.full((n_slots, width), -1)  # Each slot's prompt, as far as it has been read.
        longest_prompt = max(len(group.prompt) for group in self._waiting)
        self._rows = Rows(n_slots * self._rows_in_slot, longest_prompt, scorer.head.vocabulary, options)
        self._step = scorer.backend.repeating(partial(_step, scorer, self._cache, options))

    def _groups_of(self, prompts: Mapping[int, Sequence[int]]) -> list[_Group]:
        by_prompt, groups = defaultdict(list), []
        for number, prompt in prompts.items():
            by_prompt[tuple(prompt)].append(number)
        for prompt, numbers in sorted(by_prompt.items()):
            rows = [[number] for number in numbers] if self._options.sampler else [numbers]
            room = (self._limits.cached_tokens - len(prompt)) // self._options.max_new_tokens
            size = max(1, min(_SAMPLES_IN_A_SLOT, room, self._limits.rows or room, self._limits.tokens))
            groups += [_Group(prompt, rows[start : start + size]) for start in range(0, len(rows), size)]
        return groups

    def _width_of(self, group: _Group) -> int:
        return len(group.prompt) + len(group.rows) * self._options.max_new_tokens

    def _rows_of(self, slot: int) -> range:
        return range(slot * self._rows_in_slot, (slot + 1) * self._rows_in_slot)

    def run(self, answers: dict[int, Answer]) -> None:
        """Each slot's answers are added as it finishes."""
        while self._slots:
            self._scorer.cancellation.check()
            if self._waiting and None in self._slots:
                self._read_prompts(self._admit())
                continue
            self._write_next_tokens()
            is_live = self._rows.is_live.reshape(-1, self._rows_in_slot)[: len(self._slots)].any(1)
            for slot in np.flatnonzero(~is_live).tolist():
                answers |= self._take_answers(slot)
            if not self._waiting:
                self._close_gaps()

    def _take_answers(self, slot: int) -> dict[int, Answer]:
        group, self._slots[slot] = self._slots[slot], None
        rows = zip(self._rows_of(slot), group.rows if group else (), strict=False)
        return {number: self._rows.answer(row) for row, numbers in rows for number in numbers}

    def _admit(self) -> dict[int, _Group]:
        """As many prompts as fill a forward pass. The very first goes alone, so that others can share it."""
        admitted, room = {}, self._limits.tokens if self._cache.lengths.any() else 1
        for slot in (slot for slot, group in enumerate(self._slots) if group is None):
            if not self._waiting or room <= 0:
                break
            admitted[slot] = self._slots[slot] = group = self._waiting.popleft()
            room -= len(group.prompt) - self._share_prefix(slot, group.prompt)
            for row, numbers in zip(self._rows_of(slot), group.rows, strict=False):
                self._rows.start(row, group.prompt, numbers[0])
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
        while pieces := self._next_pieces(groups):
            self._cache.fill(pieces)
            self._scorer.cancellation.check()
        for slot, group in groups.items():
            self._held[slot, : len(group.prompt) - 1] = group.prompt[:-1]

    def _next_pieces(self, groups: dict[int, _Group]) -> dict[int, Sequence[int]]:
        pieces: dict[int, Sequence[int]] = {}
        room = self._limits.tokens
        for slot, group in groups.items():
            unread = group.prompt[self._cache.lengths[slot] : -1]
            if unread and (not pieces or len(unread) <= room):
                pieces[slot] = unread[:room]
                room -= len(pieces[slot])
        return pieces

    def _write_next_tokens(self) -> None:
        may_draft = not (self._options.sampler or self._scorer.backend.fixes_shapes)
        unread = self._rows.unread(self._limits.tokens // len(self._slots) - 1 if may_draft else 0)
        slots, owners = np.divmod(unread.rows, self._rows_in_slot)
        if may_draft:  # This forgets what was wrong of the last drafts.
            np.minimum.at(self._cache.lengths, slots, unread.positions)
        shape, inputs = self._cache.lay_out(slots, unread.ids, unread.positions, owners)
        numbers = np.pad(unread.random_numbers, (0, inputs.shape[1] - len(slots)))

        device = self._scorer.model.device
        outputs = self._step(shape, to_device(inputs, device), to_device(numbers, device))
        words, logprobs = (output[: len(slots)].cpu().numpy() for output in outputs)
        require_finite(bool(words.min() >= 0), self._scorer.model)
        self._rows.write(unread, words, logprobs)

    def _close_gaps(self) -> None:
        """The last slot moves into each free one, so that attention covers only those in use."""
        while None in self._slots:
            if last := self._slots.pop():
                gap, source = self._slots.index(None), len(self._slots)
                self._slots[gap] = last
                self._cache.copy(source, gap, int(self._cache.lengths[source]))
                self._rows.move(self._rows_of(source), self._rows_of(gap))


def _step(
    scorer: Scorer,
    cache: KVCache,
    options: DecodingOptions,
    shape: Shape,
    inputs: Tensor,
    random_numbers: Tensor,
) -> tuple[Tensor, Tensor]:
    """The word after each token, or -1, and its log-probability if a guard is going to ask for that."""
    hidden = cache.read(shape, inputs)
    backend, limits, sampler = scorer.backend, scorer.batch_limits, options.sampler
    logprobs = torch.zeros_like(random_numbers)
    if not (sampler or backend.is_guarded):
        return scorer.softmax.argmax(hidden), logprobs
    words = torch.empty_like(inputs[0])
    size = max(1, 4 * limits.block_rows * limits.block_columns // scorer.head.vocabulary)
    for part in (slice(start, start + size) for start in range(0, len(hidden), size)):
        logits = scorer.softmax.logits(hidden[part]).div_(BITS_PER_NAT)
        if sampler:
            words[part] = sampler.draw(logits, random_numbers[part], may_wait=not backend.fixes_shapes)
        else:
            peaks, best = logits.max(1)
            words[part] = torch.where(peaks.isfinite(), best, -1)
        if backend.is_guarded:
            logprobs[part] = logits.log_softmax(1).gather(1, words[part, None].clamp(min=0))[:, 0]
    return words, logprobs
