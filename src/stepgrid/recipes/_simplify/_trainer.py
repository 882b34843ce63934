"""Steps that teach the model to copy, and then steps of k-SCST."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from stepgrid._support import counted, digest, printable, warn
from stepgrid.checkpoints import fetch_named
from stepgrid.corpora import existing, lines_of, read_documents
from stepgrid.errors import InputError
from stepgrid.measures import UNTRAINED_DISCRIMINATOR, Reward, Rewriter, model_versions, total
from stepgrid.recipes._simplify._adversary import Adversary, Rollback, k_scst_loss, next_temperature
from stepgrid.recipes._simplify._recipe import Simplify
from stepgrid.recipes._trainer import Diverged, Logs, Split, Trainer, epoch_order
from stepgrid.scoring import NotFiniteError
from stepgrid.weights import kind_of, load_classifier, load_config, load_model, load_tokenizer

_EPOCHS = 30
_SPACES = 35  # in the line that stands for an article
_VALIDATION_PARAGRAPHS = 16


class SimplifyTrainer(Trainer):
    recipe: Simplify

    def __init__(self, recipe: Simplify, device: torch.device) -> None:
        super().__init__(recipe, device)
        self._read()
        epochs = math.ceil(_EPOCHS * len(self._paragraphs) / recipe.batch_size)
        self.steps, self.milestones = recipe.copy_steps + (recipe.steps or epochs), [recipe.copy_steps]
        settings = recipe._reward_settings()
        versions = model_versions(settings)
        self.contents |= versions
        with fetch_named(recipe.model) as fetched:
            self.model = load_model(fetched, device)
            self.tokenizer = load_tokenizer(fetched)
            self.contents["model"] = fetched.version
        self.model.requires_grad_().config.simplify_instruction = recipe.instruction
        self._rewriter = Rewriter(self.model, self.tokenizer, recipe.instruction, recipe.max_tokens)
        self._shorten()
        self._adversary = self._new_adversary()
        self._reward = Reward(settings, versions, device)
        self._rollback, self._temperature = Rollback(recipe.rollback_window, recipe.rollback_steps), 1.0
        self._seconds: dict[str, float] = {}
        self.optimizer = self.adamw()

    def _read(self) -> None:
        documents = read_documents(existing(self.recipe.corpus), self.recipe.field, self.recipe.encoding)
        articles = [[" ".join(line.split()) for line in lines_of([document])] for document in documents]
        if len(articles) == 1:
            articles = [[line] for line in articles[0]]
        split = Split.of(len(articles), self.recipe.split, "article")
        paragraphs = [min(lines, key=lambda line: abs(line.count(" ") - _SPACES)) for lines in articles]
        self._paragraphs, self._validation = paragraphs[split.train], paragraphs[split.validation]
        self._to_copy = [line for lines in articles[split.train] for line in lines]
        self.contents = {"corpus": digest(articles)}
        self.held_out = {
            f"{name}.txt": "\n".join(paragraphs[part]).encode() for name, part in split.held_out.items()
        }

    def _new_adversary(self) -> Adversary:
        name = self.recipe.discriminator_model
        with fetch_named(name) as fetched:
            if kind_of(load_config(fetched)) != "masked":
                raise InputError(f"discriminator_model must be an encoder such as BERT, and {name} is not.")
            self.contents["discriminator_model"] = fetched.version
            encoder = load_classifier(fetched, self.device)
            return Adversary(encoder, load_tokenizer(fetched), self.recipe.discriminator_texts)

    def _shorten(self) -> None:
        """A rewrite is scored against only what the model was shown."""
        whole = self._paragraphs + self._validation
        self._paragraphs = list(map(self._rewriter.shortened, self._paragraphs))
        self._validation = list(map(self._rewriter.shortened, self._validation))
        if cut := sum(a != b for a, b in zip(whole, self._paragraphs + self._validation, strict=True)):
            warn(
                f"{cut:,} of {counted(len(whole), 'paragraph')} will be cut to "
                f"max_tokens={self.recipe.max_tokens}."
            )

    def step(self, done: int) -> Logs:
        if done < self.recipe.copy_steps:
            return self._copy_step(done)
        if done == self.recipe.copy_steps:
            self.optimizer = self._scst_optimizer()
        return self._scst_step(done - self.recipe.copy_steps)

    def _copy_step(self, done: int) -> Logs:
        recipe, rewriter = self.recipe, self._rewriter
        numbers = epoch_order(len(self._to_copy), recipe.copy_batch_size, done, [recipe.seed, 0])
        sources = [rewriter.source(self._to_copy[number]) for number in numbers]
        copies = list(map(rewriter.copy, sources))
        with self.precision():
            loss = -rewriter.log_probabilities(sources, copies).sum() / sum(map(len, copies))
        rate = recipe.copy_learning_rate * self.warmth(done)
        return self.update(loss, rate) | {"tokens": sum(map(len, sources + copies))}

    def _scst_step(self, done: int) -> Logs:
        recipe, rewriter, temperature = self.recipe, self._rewriter, self._temperature
        numbers = epoch_order(len(self._paragraphs), recipe.batch_size, done, [recipe.seed, 1])
        texts = [self._paragraphs[number] for number in numbers for _ in range(recipe.k)]
        sources = list(map(rewriter.source, texts))
        with self._timed("sampling"):
            outputs = self._write(sources, temperature)
        rewrites = list(map(rewriter.text, outputs))
        scores = self._scores(texts, rewrites)
        rewards = torch.tensor([score["reward"] for score in scores], device=self.device)
        with self._timed("update"):
            with self.precision():
                log_probabilities = rewriter.log_probabilities(sources, outputs, temperature)
            loss = k_scst_loss(rewards.view(-1, recipe.k), log_probabilities.view(-1, recipe.k))
            logs = self.update(loss, recipe.learning_rate * self.warmth(done))
        with self._timed("discriminator_training"), self.precision():
            if (held_out_loss := self._adversary.add(texts, rewrites)) is not None:
                logs["discriminator_loss"] = held_out_loss
        seconds = self._seconds | self._reward.seconds
        if recipe.print_steps and done % recipe.print_steps == 0:
            step, best = recipe.copy_steps + done + 1, int(rewards.argmax())
            self.remarks.append(describe(step, texts[best], rewrites[best], scores[best], seconds))
        logs |= _means(scores) | {"temperature": temperature, "tokens": sum(map(len, sources + outputs))}
        logs |= {f"seconds/{name}": value for name, value in seconds.items()}
        return logs | self._steer(done, rewrites, scores)

    def _steer(self, done: int, rewrites: Sequence[str], scores: Sequence[Logs]) -> Logs:
        """Set the next temperature, and go back to the best state after a collapse."""
        k, step = self.recipe.k, self.recipe.copy_steps + done + 1
        distinct = fmean(len(set(rewrites[first : first + k])) / k for first in range(0, len(rewrites), k))
        self._temperature = next_temperature(self._temperature, distinct, self.recipe.max_temperature)
        reward = fmean(map(self._steady_reward, scores))
        if best := self._rollback.observe(done + 1, reward, super().state):
            super().restore(best, step)
            self.remarks.append(f"Step {step}: the reward has collapsed, so the best state is restored.")
        return {"distinct": distinct, "rolled_back": float(bool(best))}

    def _steady_reward(self, scores: Logs) -> float:
        """With the discriminator held still: a better one lowers the reward though nothing has collapsed."""
        parts = scores | {"discriminator": UNTRAINED_DISCRIMINATOR}
        return total(parts, self.recipe.total, self.recipe.guardrail_weight)

    def validate(self) -> Logs:
        if not (texts := self._validation[:_VALIDATION_PARAGRAPHS]):
            return {}
        outputs = self._write(list(map(self._rewriter.source, texts)))
        return _means(self._scores(texts, list(map(self._rewriter.text, outputs))))

    def _write(self, sources: Sequence[Sequence[int]], temperature: float | None = None) -> list[list[int]]:
        try:
            return self._rewriter.write(sources, temperature)
        except NotFiniteError:
            raise Diverged from None

    def _scores(self, texts: Sequence[str], rewrites: Sequence[str]) -> list[Logs]:
        self._reward.discriminator = self._adversary.trained
        return self._reward(list(zip(texts, rewrites, strict=True)))

    def _scst_optimizer(self) -> torch.optim.Optimizer:
        if self.recipe.optimizer == "adam":
            return self.adamw()
        from pytorch_optimizer import Lamb

        # Despite its name, adam_debias turns the bias correction off.
        options: dict[str, Any] = {"eps": 1e-6, "weight_decouple": False, "adam_debias": True}
        return Lamb(self.parameter_groups(), betas=self.recipe.betas, **options)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "temperature": self._temperature,
            "rollback": vars(self._rollback),
            "adversary": self._adversary.state(),
        }

    def restore(self, state: dict[str, Any], done: int) -> None:
        if done > self.recipe.copy_steps:
            self.optimizer = self._scst_optimizer()
        super().restore(state, done)
        self._temperature, self._rollback = state["temperature"], Rollback(**state["rollback"])
        self._adversary.restore(state["adversary"])

    def save(self, folder: Path, done: int) -> None:
        super().save(folder, done)
        if done == self.steps and (trained := self._adversary.trained):
            for part in trained.model, trained.tokenizer:
                part.save_pretrained(folder / "discriminator")

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[name] = time.perf_counter() - began


def _means(scores: Sequence[Logs]) -> Logs:
    return {name: fmean(score[name] for score in scores) for name in scores[0]}


def edits(source: str, rewrite: str) -> str:
    """In the notation of `git diff --word-diff`."""
    old, new, shown = source.split(), rewrite.split(), []
    matcher = SequenceMatcher(a=old, b=new, autojunk=False)
    for kind, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        removed, added = " ".join(old[old_start:old_stop]), " ".join(new[new_start:new_stop])
        marked = (f"[-{removed}-]" if removed else "") + (f"{{+{added}+}}" if added else "")
        shown.append(added if kind == "equal" else marked)
    return " ".join(shown)


def describe(
    step: int, source: str, rewrite: str, scores: Mapping[str, float], seconds: Mapping[str, float]
) -> str:
    changes = printable(edits(source, rewrite))
    parts = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
    times = ", ".join(f"{name} {value:.1f}" for name, value in seconds.items() if value >= 0.05)
    return f"Step {step}, the best sample:\n  {changes}\n  {parts}\n  seconds: {times}"
