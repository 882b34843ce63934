"""What each writer leaves beside a run, for the test to compare with."""

import torch

VOCABULARY = 96
IDS = torch.randint(VOCABULARY, (2, 24), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def make_lively(model, seed):
    """At their start, norms are all ones and attention is nearly even, which would hide a mix-up."""
    torch.manual_seed(seed)
    for weight in model.parameters():
        weight.copy_((1.0 if weight.ndim == 1 else 0.0) + 0.2 * torch.randn(weight.shape))
    return model.eval()


def save_expected(case, logits, config=None):
    """`logits` are by step. `config` is what a user would have to give."""
    logits = {step: own.detach().float() for step, own in logits.items()}
    torch.save({"ids": IDS, "logits": logits, "config": config}, f"{case}.expected")
