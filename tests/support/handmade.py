"""A language model that owes nothing to transformers."""

import torch
from torch import nn

from support import tiny


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(tiny.VOCABULARY, 16)
        self.memory = nn.GRU(16, 16, batch_first=True)
        self.out = nn.Linear(16, tiny.VOCABULARY)
        self.register_buffer(
            "turn", torch.polar(torch.ones(8), torch.arange(8.0))
        )  # As Llama's rotary table.

    def forward(self, tokens):
        states = self.memory(self.words(tokens))[0].unflatten(-1, (8, 2)).contiguous()
        return 9 * self.out(torch.view_as_real(torch.view_as_complex(states) * self.turn).flatten(-2))


def load(path):
    model = Recurrent()
    model.load_state_dict(torch.load(path, weights_only=True))
    return model


def run(folder, steps=(5, 50)):
    tiny.tokenizer().save_pretrained(folder)
    for step in steps:
        with torch.random.fork_rng():
            torch.manual_seed(step)
            torch.save(Recurrent().state_dict(), folder / f"step{step}.pt")
    return folder
