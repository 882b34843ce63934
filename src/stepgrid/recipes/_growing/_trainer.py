"""Rounds of training, each with its own vocabulary, optimizer and schedule."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
import transformers

from stepgrid._support import digest, listing
from stepgrid.checkpoints import fetch_named
from stepgrid.corpora import cut_windows, existing, read_documents, window_count
from stepgrid.errors import InputError
from stepgrid.recipes._growing import _merging
from stepgrid.recipes._growing._recipe import GrowingTokens
from stepgrid.recipes._growing._vocabulary import Vocabulary, normalised_lines
from stepgrid.recipes._trainer import Diverged, Logs, Split, Trainer, epoch_order
from stepgrid.scoring import fast_inference
from stepgrid.weights import load_tokenizer, tokenizer_id

_ROUNDS = 10
_VALIDATION_LINES = 2000


class GrowingTrainer(Trainer):
    recipe: GrowingTokens

    def __init__(self, recipe: GrowingTokens, device: torch.device) -> None:
        super().__init__(recipe, device)
        self._read()
        self._plan_rounds()
        self._first_vocabulary()
        self.model = new_model(recipe, self.tokenizer).to(device)
        self._begin_round(0)
        if not window_count(len(self._stream), recipe.sequence_length):
            raise InputError(
                f"{recipe.corpus} gives {len(self._stream):,} tokens to train on, too few for one row of "
                f"{recipe.sequence_length + 1}. Lower sequence_length, or give more text."
            )

    def _read(self) -> None:
        recipe = self.recipe
        documents = read_documents(existing(recipe.corpus), recipe.field, recipe.encoding)
        if not (spaced := normalised_lines(documents, drop_titles=recipe.drop_titles)):
            raise InputError(f"{recipe.corpus} holds no text once it is normalised and titles are dropped.")
        lines = [line.replace(" ", "") for line in spaced] if recipe.across_spaces else spaced
        split = Split.of(len(lines), recipe.split, "line")
        self._lines, self._validation = lines[split.train], lines[split.validation][:_VALIDATION_LINES]
        self.contents = {"corpus": digest(spaced)}
        forms = {"": lines, "-spaced": spaced} if recipe.across_spaces else {"": lines}
        self.held_out = {
            f"{name}{suffix}.txt": "\n".join(text[part]).encode()
            for name, part in split.held_out.items()
            for suffix, text in forms.items()
        }

    def _plan_rounds(self) -> None:
        recipe = self.recipe
        characters = sum(len(line) + 1 for line in self._round_lines(0))
        epoch = max(1, math.ceil(characters // recipe.sequence_length / recipe.batch_size))
        default_round = math.ceil(recipe.steps / _ROUNDS) if recipe.steps else epoch
        self._round_steps = recipe.vocab_update_steps or default_round
        self.steps = recipe.steps or _ROUNDS * self._round_steps
        self.milestones = range(0, self.steps, self._round_steps)
        self._rounds = len(self.milestones)
        if recipe._changes_vocabulary and self._rounds < 2:
            raise InputError(
                f"In {self.steps} steps, with a round of {self._round_steps}, the vocabulary would never "
                "grow. Raise steps, or lower vocab_update_steps."
            )
        if recipe.warmup_steps >= self._round_steps:
            raise InputError(
                f"warmup_steps={recipe.warmup_steps} would take up a whole round of {self._round_steps}. "
                "Lower it, or raise vocab_update_steps."
            )

    def _first_vocabulary(self) -> None:
        recipe = self.recipe
        self._vocabulary = Vocabulary(across_spaces=recipe.across_spaces, bpe="bpe" in recipe.vocabulary)
        self._alphabet_size = len(self._vocabulary)
        if recipe.tokenizer:
            with fetch_named(recipe.tokenizer, weights=False) as fetched:
                self.tokenizer = load_tokenizer(fetched)
                self.contents["tokenizer"] = tokenizer_id(fetched)
            return
        if recipe.vocabulary == "bpe":
            _merging.continue_bpe(self._vocabulary, self._lines, recipe.max_vocab_size, recipe.min_frequency)
        elif recipe.vocabulary.startswith("bpe"):
            self._grow_by_bpe(0)
        self.tokenizer = self._vocabulary.tokenizer()

    def step(self, done: int) -> Logs:
        recipe, logs = self.recipe, {}
        round_, within = divmod(done, self._round_steps)
        if round_ and not within:
            logs = self._grow(round_) if recipe._changes_vocabulary else {}
            self._begin_round(round_)
        began = time.perf_counter()
        rows = self._batch(round_, within)
        with self.precision():
            logits = self.model.train()(input_ids=rows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), rows[:, 1:].flatten())
        round_steps = min(self._round_steps, self.steps - round_ * self._round_steps)
        logs |= self.update(loss, self.cosine(within, round_steps))
        tokens = rows[:, 1:].numel()
        return logs | {
            "tokens": tokens,
            "vocab_size": len(self.tokenizer),
            "seconds/epoch": (time.perf_counter() - began) * len(self._stream) / tokens,
        }

    def validate(self) -> Logs:
        if not self._validation:
            return {}
        nats = -sum(logs.sum() for *_, logs in self._predictions(self._encode(self._validation)))
        return {"bits_per_byte": nats / len("\n".join(self._validation)) / math.log(2)}

    def state(self) -> dict[str, Any]:
        return super().state() | {"merges": self._vocabulary.merges}

    def restore(self, state: dict[str, Any], done: int) -> None:
        for pair in state["merges"][len(self._vocabulary.merges) :]:
            self._vocabulary.merge(*pair)
        if self.recipe._changes_vocabulary:
            self._adopt_vocabulary()
        self._begin_round((done - 1) // self._round_steps)
        super().restore(state, done)

    def _round_lines(self, round_: int) -> Sequence[str]:
        count = self.recipe.lines_per_round
        if not count or count >= len(self._lines):
            return self._lines
        drawn = np.random.default_rng([self.recipe.seed, round_]).choice(len(self._lines), count, False)
        return [self._lines[number] for number in np.sort(drawn)]

    def _begin_round(self, round_: int) -> None:
        self._stream = self._encode(self._round_lines(round_))
        self.optimizer = self.adamw()

    def _encode(self, lines: Sequence[str]) -> np.ndarray:
        """What the tokenizer gives for the lines as one text, after the token that starts a text."""
        if not self.recipe.tokenizer:
            return np.fromiter(chain.from_iterable(self._vocabulary.encode(lines)), np.int64)
        texts = [lines[0], *(f"\n{line}" for line in lines[1:])]
        encoded = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return np.fromiter(chain([self.model.config.bos_token_id], *encoded), np.int64)

    def _batch(self, round_: int, within: int) -> torch.Tensor:
        recipe = self.recipe
        length = min(recipe.sequence_length, len(self._stream) - 1)  # merging shortens a small corpus
        count = window_count(len(self._stream), length)
        numbers = epoch_order(count, recipe.batch_size, within, [recipe.seed, round_])
        return torch.tensor(cut_windows(self._stream, length, numbers), device=self.device)

    def _predictions(self, stream: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each token but the last, the one after it, and the log-probability given to that one."""
        length, size = self.recipe.sequence_length, self.recipe.batch_size
        for start in range(0, len(stream) - 1, length * size):
            part = stream[start : start + length * size + 1]
            padded = torch.tensor(np.pad(part, (0, -(len(part) - 1) % length)), device=self.device)
            with fast_inference(self.model.eval()):
                logits = self.model(input_ids=padded[:-1].view(-1, length)).logits.flatten(0, 1)
                logs = logits.log_softmax(1).gather(1, padded[1:, None])[: len(part) - 1, 0]
            if not logs.isfinite().all():
                raise Diverged
            yield part[:-1], part[1:], logs.cpu().double().numpy()

    def _grow(self, round_: int) -> Logs:
        vocabulary, recipe = self._vocabulary, self.recipe
        began, before, logs = time.perf_counter(), len(vocabulary), {}
        if recipe.vocabulary != "grown":
            self._grow_by_bpe(round_)
        elif before < recipe.max_vocab_size:
            batches = ((a, b, np.exp(given)) for a, b, given in self._predictions(self._stream))
            scores = _merging.association_scores(vocabulary.tokens, batches)
            _merging.merge_best(vocabulary, scores, min(before + recipe.merges, recipe.max_vocab_size))
            logs["merge_tokens"] = float(len(self._stream) - 1)
        self._adopt_vocabulary()
        new = listing(vocabulary.tokens[before:], 12) or "none"
        self.remarks.append(f"Round {round_} has {len(vocabulary):,} tokens. New: {new}")
        return logs | {"seconds/merging": time.perf_counter() - began}

    def _grow_by_bpe(self, round_: int) -> None:
        recipe = self.recipe
        size = self._alphabet_size + _merging.stepwise_merges(round_, recipe.growth, recipe.merges)
        disjoint = recipe.vocabulary == "bpe-slices"
        lines = _merging.stepwise_lines(self._lines, round_, self._rounds, disjoint=disjoint)
        _merging.continue_bpe(self._vocabulary, lines, min(size, recipe.max_vocab_size), recipe.min_frequency)

    @torch.no_grad()
    def _adopt_vocabulary(self) -> None:
        """A new token's embedding is the mean of its parents'. The head stays tied."""
        self.tokenizer, known = self._vocabulary.tokenizer(), self.model.config.vocab_size
        rows = self.model.resize_token_embeddings(len(self._vocabulary), mean_resizing=False).weight
        for token in range(known, len(rows)):
            rows[token] = rows[list(self._vocabulary.parents[token])].mean(0)


def new_model(recipe: GrowingTokens, tokenizer: Any) -> Any:
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise InputError(f"{recipe.tokenizer} has neither a BOS nor an EOS token. Use one that has.")
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=recipe.sequence_length,
        n_embd=recipe.width,
        n_layer=recipe.layers,
        n_head=recipe.heads,
        activation_function="gelu",
        **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], recipe.dropout),
        bos_token_id=start,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return transformers.GPT2LMHeadModel(config)
