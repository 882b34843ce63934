"""The parts of the reward that ask a model. Padding is always masked, so no score depends on its batch."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from stepgrid.measures._encoding import Encoder
from stepgrid.measures.simplification._english import STOP_WORDS, WORD_OR_MARK, sentences
from stepgrid.measures.simplification._formulas import coverage_score
from stepgrid.scoring import CausalScorer, Request, fast_inference, logits_at, padded

NUMBER = "NUMBER"  # the kind of what `numbers_in` finds
_SPELLED = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_DIGITS = {name: str(n) for n, name in [*enumerate(_SPELLED), *zip(range(20, 100, 10), _TENS, strict=True)]}
_NUMERAL = rf"(?:\d+(?:[.,]\d+)*\w*|(?:{'|'.join(_DIGITS)}|hundred|thousand|million|billion|trillion)\b)"
_QUANTITY = re.compile(rf"\b{_NUMERAL}(?:[ -]{_NUMERAL})*", re.IGNORECASE)
_FILLERS = {"about", "around", "almost", "nearly", "roughly", "some", "over", "under", "more", "less", "than"}
_ALWAYS_ALLOWED = {"1", "united states", "army"}
_AT_ONCE = 16


class Entity(NamedTuple):
    text: str
    kind: str


def numbers_in(text: str) -> list[Entity]:
    return [Entity(found, NUMBER) for found in _QUANTITY.findall(text)]


def new_entities(
    source: str, of_source: Sequence[Entity], of_rewrite: Sequence[Entity], exempt: Collection[str]
) -> list[Entity]:
    """Matching is by whole words, so "Iran" is not in "Miranda", nor 19 in 1990."""
    text = _words(source)
    names = [set(_words(entity.text)) for entity in of_source]

    def known(entity: Entity) -> bool:
        words = _words(entity.text)
        words = words[1:] if words[:1] == ["the"] else words
        if not words or " ".join(words) in _ALWAYS_ALLOWED or any(name.issuperset(words) for name in names):
            return True
        if _QUANTITY.search(entity.text):
            return set(words) - _FILLERS <= set(text)
        *start, last = words
        # A plural, or India for Indian.
        singular = last.removesuffix("s")
        forms = {last, f"{last}s", f"{last}n", singular, singular.removesuffix("n")}
        return any(f" {' '.join([*start, form])} " in f" {' '.join(text)} " for form in forms)

    return [entity for entity in of_rewrite if entity.kind not in exempt and not known(entity)]


def _words(text: str) -> list[str]:
    """Lower case, with no quotes, possessives or hyphens, and with small numbers as digits."""
    text = re.sub(r"['\u2019]s\b|(?<=\d),(?=\d{3})", "", text.lower())
    return [_DIGITS.get(word, word) for word in re.findall(r"\d+(?:\.\d+)+|\w+", text)]


class Coverage:
    """How well a masked model fills in the source's words once it has read the rewrite."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._most = min(250, (longest(model) - 3) // 2)

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return [score for batch in _batches(pairs) for score in self._scores(batch)]

    def _scores(self, pairs: Sequence[tuple[str, str]]) -> Iterator[float]:
        tokenizer, device = self._tokenizer, self._model.device
        rows, answers = [], []
        for source, rewrite in pairs:
            masked, hidden = self._masked(source)
            read = _ids(tokenizer, rewrite)[: self._most]
            rows.append(
                [tokenizer.cls_token_id, *read, tokenizer.sep_token_id, *masked, tokenizer.sep_token_id]
            )
            answers.append(hidden)
        ids, real = padded(rows, tokenizer.pad_token_id, device)
        truth = torch.tensor(list(chain.from_iterable(answers)), dtype=torch.long, device=device)
        ratios: Iterator[float] = iter(())
        if len(truth):
            with fast_inference(self._model):
                is_masked = ids == tokenizer.mask_token_id
                logits = logits_at(self._model, is_masked, input_ids=ids, attention_mask=real)
                ratios = iter((logits.gather(1, truth[:, None])[:, 0] - logits.amax(1)).exp().tolist())
        return (coverage_score(list(islice(ratios, len(hidden)))) for hidden in answers)

    def _masked(self, source: str) -> tuple[list[int], list[int]]:
        """The source's ids with masks in them, and the ids that those hide."""
        to_hide = np.zeros(len(source), bool)
        for start, stop in masked_words(source):
            to_hide[start:stop] = True
        encoded = self._tokenizer(
            source, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        ids = np.array(encoded["input_ids"][: self._most], int)
        hide = np.array([to_hide[a:b].any() for a, b in encoded["offset_mapping"][: self._most]], bool)
        return np.where(hide, self._tokenizer.mask_token_id, ids).tolist(), ids[hide].tolist()


def masked_words(source: str) -> list[tuple[int, int]]:
    """Every second word or mark of each sentence, unless it is a stop word."""
    return [
        word.span()
        for start, stop in sentences(source)
        for word in islice(WORD_OR_MARK.finditer(source, start, stop), 1, None, 2)
        if word[0].lower() not in STOP_WORDS
    ]


class Fluency:
    """A causal model's mean loss on the start of each text and an end token."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._most, self._tokenizer = min(80, longest(model)), tokenizer
        self._scorer, self._start = CausalScorer(model, self._most), Encoder(tokenizer, self._most).start

    def __call__(self, texts: Sequence[str]) -> list[float]:
        end = self._tokenizer.eos_token_id
        requests = [Request([self._start], [*_ids(self._tokenizer, t)[: self._most - 1], end]) for t in texts]
        scores = self._scorer.score(self._scorer.plan(requests))
        return (-scores.totals / np.diff(scores.offsets)).tolist()


class Discriminator:
    """The probability that a text is a source, which is class 1, and not a rewrite."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    def __call__(self, texts: Sequence[str]) -> list[float]:
        with fast_inference(self.model.eval()):
            return [p for batch in _batches(texts) for p in self.logits(batch).softmax(1)[:, 1].tolist()]

    def logits(self, texts: Sequence[str]) -> torch.Tensor:
        most = min(200, longest(self.model))
        rows = self.tokenizer(list(texts), truncation=True, max_length=most, split_special_tokens=True)
        ids, real = padded(rows["input_ids"], self.tokenizer.pad_token_id, self.model.device)
        return self.model(input_ids=ids, attention_mask=real).logits.float()


class Entities:
    """Names from a token classifier, and numbers by a pattern."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        tokenizer.model_max_length, self._model = longest(model), model
        self._tag = transformers.TokenClassificationPipeline(
            model=model, tokenizer=tokenizer, aggregation_strategy="first", device=model.device
        )

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]:
        filled = [text for text in texts if text.strip()]
        with fast_inference(self._model):
            tagged = dict(zip(filled, self._tag(filled, batch_size=_AT_ONCE) if filled else [], strict=True))
        found = []
        for text in texts:
            tags = tagged.get(text, [])
            names = [Entity(text[tag["start"] : tag["end"]], tag["entity_group"]) for tag in tags]
            found.append(names + numbers_in(text))
        return found


def longest(model: Any) -> int:
    """RoBERTa's positions start at 2."""
    return getattr(model.config, "max_position_embeddings", 514) - 2


def _ids(tokenizer: Any, text: str) -> list[int]:
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]


def _batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[first : first + _AT_ONCE] for first in range(0, len(items), _AT_ONCE))
