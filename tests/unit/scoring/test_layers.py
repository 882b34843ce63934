"""Each layer's states, when memory is short."""

import torch

from stepgrid.scoring import CausalScorer, read_layers

from support import tiny
from support.scoring import run_out_of_memory_above


def test_running_out_of_memory_halves_the_batch_and_loses_no_row():
    model, rows = tiny.model(), [[number] * 8 for number in range(20)]

    def read():
        return list(read_layers(CausalScorer(model, 128), rows, list(range(20)), attention=False))

    [whole] = read()
    run_out_of_memory_above(model, 32)
    batches = read()
    assert [number for batch in batches for number in batch.text_ids] == list(range(20))
    torch.testing.assert_close(torch.cat([own.hidden_states[-1] for own in batches]), whole.hidden_states[-1])
