"""The losses of prefix and seq2seq models by a plain loop."""

import numpy as np
import torch

from stepgrid.corpora._spans import Lengths, corrupt

from support import tiny


def sentinel_tokenizer():
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens(
        {"sep_token": "<sep>", "extra_special_tokens": [f"<extra_id_{i}>" for i in range(12)]}
    )
    return tokenizer


@torch.no_grad()
def span_loss_by_hand(checkpoint, tokens, length, markers):
    model, lengths, losses = checkpoint.model, Lengths.of(length), []
    for number in range((len(tokens) - 1) // lengths.raw):
        window = list(tokens[number * lengths.raw :][: lengths.raw + 1])
        inputs, targets = corrupt(window, lengths, markers, 1234, number)
        if model.config.is_encoder_decoder:
            losses.append(model(torch.tensor([inputs]), labels=torch.tensor([targets])).loss)
            continue
        mask = torch.full((len(inputs) + len(targets),) * 2, -1e30).triu(1)
        mask[:, : len(inputs)] = 0
        labels = torch.tensor([[-100] * len(inputs) + targets])
        losses.append(
            model(torch.tensor([inputs + targets]), attention_mask=mask[None, None], labels=labels).loss
        )
    return np.mean(losses)


def plain_losses(model, inputs, targets, *, prefix=True):
    """One example alone, with every logit computed."""
    ids = torch.tensor([[*inputs, *targets]]).long()
    mask = torch.full((ids.shape[1],) * 2, -1e30).triu(1)
    mask[: len(inputs), : len(inputs)] *= not prefix
    logits = model(ids, attention_mask=mask[None, None]).logits[0, len(inputs) - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[0, len(inputs) :], reduction="none")
