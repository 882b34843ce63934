"""A model that rewrites paragraphs, and the probability of what it wrote."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stepgrid.errors import InputError
from stepgrid.measures._encoding import Encoder
from stepgrid.scoring import additive_mask, fast_inference, logits_at, padded, require_finite
from stepgrid.weights import kind_of, stated_max_length

Ids = Sequence[int]

_PENALTY = 1000.0
_COPIED, _REPEATED = 8, 6  # the lengths of the n-grams that are penalised


class Bans:
    """The tokens that would complete a long n-gram of the source, or repeat one of the output."""

    def __init__(self, source: Ids) -> None:
        self._output: list[int] = []
        self._after: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for last in range(_COPIED - 1, len(source)):
            self._after[tuple(source[last - _COPIED + 1 : last])].add(source[last])

    def add(self, token: int) -> None:
        if len(self._output) >= _REPEATED - 1:
            self._after[tuple(self._output[1 - _REPEATED :])].add(token)
        self._output.append(token)

    @property
    def next(self) -> list[int]:
        starts = [tuple(self._output[1 - n :]) for n in (_COPIED, _REPEATED) if len(self._output) >= n - 1]
        return sorted({token for start in starts for token in self._after.get(start, ())})


class Rewriter:
    """A decoder reads the instruction, the source and BOS; an encoder reads the first two and EOS."""

    def __init__(self, model: Any, tokenizer: Any, instruction: str, max_tokens: int) -> None:
        self.model, self._tokenizer, self._max_tokens = model, tokenizer, max_tokens
        self._kind, self._end = kind_of(model.config), tokenizer.eos_token_id
        if self._kind == "masked" or self._end is None:
            raise InputError(
                "Rewriting needs a model that can generate text, and a tokenizer with an EOS token."
            )
        self._seq2seq, self._instruction = self._kind == "seq2seq", self._ids(instruction.rstrip(" "))
        if self._instruction and len(tokenizer.decode(self._instruction + self._ids("a")).split()[-1]) > 1:
            self._instruction += self._ids(" ")  # this tokenizer starts a text with no space of its own
        self._closing = self._end if self._seq2seq else Encoder(tokenizer, max_tokens).start
        needed = len(self._instruction) + max_tokens * (1 if self._seq2seq else 2) + 1
        most = stated_max_length(model.config)
        if most and needed > most:
            raise InputError(
                f"A source and its rewrite need {needed} tokens, but the model takes {most}. "
                "Lower max_tokens."
            )

    def source(self, text: str) -> list[int]:
        return self._ids(text)[: self._max_tokens]

    def shortened(self, text: str) -> str:
        """As much of it as the model is shown."""
        return text if len(self._ids(text)) <= self._max_tokens else self.text(self.source(text))

    def copy(self, source: Ids) -> list[int]:
        """The output of a rewriter that changes nothing."""
        return [*source, self._end]

    def text(self, output: Ids) -> str:
        """On one line. Spaces are counted by the reward, so runs of them must not count."""
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return " ".join(self._tokenizer.decode(output, **options).split())

    def write(self, sources: Sequence[Ids], temperature: float | None = None) -> list[list[int]]:
        """Greedily, or sampled at a temperature. An output includes its EOS, unless it ran out of room."""
        # Padding would shift the positions of a decoder that cannot be told them, unless it uses ALiBi.
        is_relative = self._seq2seq or self.model.config.model_type in ("bloom", "mpt")
        takes_padding = is_relative or "position_ids" in inspect.signature(self.model.forward).parameters
        if not takes_padding and len(set(map(len, sources))) > 1:
            return [self.write([source], temperature)[0] for source in sources]
        outputs: list[list[int]] = [[] for _ in sources]
        bans, writing = [Bans(source) for source in sources], set(range(len(sources)))
        with fast_inference(self.model, hot=self.model.get_output_embeddings()):
            inputs, real = self._first_inputs(sources)
            for _ in range(self._max_tokens):
                result = self.model(**inputs, use_cache=True)
                logits = result.logits[:, -1].float()
                require_finite(bool(logits.amax(1).isfinite().all()), self.model)
                logits = _penalised(logits, [ban.next for ban in bans])
                chosen = _drawn(logits / temperature) if temperature else logits.argmax(1, keepdim=True)
                for row, [token] in enumerate(chosen.tolist()):
                    if row in writing:
                        outputs[row].append(token)
                        bans[row].add(token)
                        if token == self._end:
                            writing.remove(row)
                if not writing:
                    break
                inputs["cache"] = result["cache"]
                if self._seq2seq:
                    inputs["decoder_input_ids"] = chosen
                else:
                    real = torch.cat([real, torch.ones_like(real[:, :1])], 1)
                    positions = inputs["position_ids"][:, -1:] + 1
                    inputs |= {"input_ids": chosen, "attention_mask": real, "position_ids": positions}
        return outputs

    def log_probabilities(
        self, sources: Sequence[Ids], outputs: Sequence[Ids], temperature: float | None = None
    ) -> Tensor:
        """Of each whole output. With a temperature, under just the distribution that `write` drew from."""
        device, banned = self.model.device, []
        targets, is_output = padded(outputs, self._end, device)
        logits = self._output_logits(sources, outputs)
        if temperature:
            for source, output in zip(sources, outputs, strict=True):
                bans = Bans(source)
                for token in output:
                    banned.append(bans.next)
                    bans.add(token)
            logits = _penalised(logits, banned) / temperature
        losses = torch.nn.functional.cross_entropy(logits, targets[is_output], reduction="none")
        return -losses.new_zeros(targets.shape).masked_scatter(is_output, losses).sum(1)

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def _prompts(self, sources: Sequence[Ids]) -> list[list[int]]:
        return [[*self._instruction, *source, self._closing] for source in sources]

    def _encoded(self, sources: Sequence[Ids]) -> dict[str, Any]:
        """The encoder reads a source once, however many samples it gets."""
        distinct = list(dict.fromkeys(map(tuple, sources)))
        ids, real = padded(self._prompts(distinct), self._end, self.model.device)
        states = self.model.get_encoder()(input_ids=ids, attention_mask=real).last_hidden_state
        rows = torch.tensor([distinct.index(tuple(source)) for source in sources], device=ids.device)
        return {"encoder_outputs": (states.index_select(0, rows),), "attention_mask": real[rows]}

    def _first_inputs(self, sources: Sequence[Ids]) -> tuple[dict[str, Any], Tensor]:
        if self._seq2seq:
            inputs = self._encoded(sources)
            start = torch.full((len(sources), 1), self.model.config.decoder_start_token_id)
            return inputs | {"decoder_input_ids": start.to(self.model.device)}, inputs["attention_mask"]
        reversed_ = [prompt[::-1] for prompt in self._prompts(sources)]  # for padding on the left
        ids, real = (tensor.flip(1) for tensor in padded(reversed_, self._end, self.model.device))
        mask = real
        if self._kind == "prefix":
            mask = additive_mask(real[:, None].expand(-1, ids.shape[1], -1), self.model.dtype)
        positions = (real.cumsum(1) - 1).clamp(min=0)
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "logits_to_keep": 1}
        return inputs, real

    def _output_logits(self, sources: Sequence[Ids], outputs: Sequence[Ids]) -> Tensor:
        """[token, word], for the outputs back to back."""
        model = self.model
        if self._seq2seq:
            rows = [[model.config.decoder_start_token_id, *output[:-1]] for output in outputs]
            ids, real = padded(rows, self._end, model.device)
            return logits_at(model, real, decoder_input_ids=ids, use_cache=False, **self._encoded(sources))
        prompts = self._prompts(sources)
        rows = [[*prompt, *output[:-1]] for prompt, output in zip(prompts, outputs, strict=True)]
        ids, real = padded(rows, self._end, model.device)
        columns = torch.arange(ids.shape[1], device=ids.device)
        lengths = torch.tensor([[len(prompt)] for prompt in prompts], device=ids.device)
        mask = real
        if self._kind == "prefix":
            mask = additive_mask((columns <= columns[:, None]) | (columns < lengths)[:, None], model.dtype)
        wanted = real & (columns >= lengths - 1)
        return logits_at(model, wanted, input_ids=ids, attention_mask=mask, use_cache=False)


def _penalised(logits: Tensor, banned: Sequence[Sequence[int]]) -> Tensor:
    places = [(row, token) for row, tokens in enumerate(banned) for token in tokens]
    rows, tokens = torch.tensor(places, dtype=torch.long, device=logits.device).reshape(-1, 2).T
    return logits.index_put((rows, tokens), logits.new_tensor(-_PENALTY), accumulate=True)


def _drawn(logits: Tensor) -> Tensor:
    return torch.multinomial(logits.softmax(1), 1)
