"""Two processes shard a model between them, take a step, and save as torchtitan does."""

import sys

import torch
import transformers
from torch import distributed
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard


def train(rank, model, folder):
    distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    fully_shard(model, mesh=distributed.init_device_mesh("cpu", (2,)))
    optimizer, ids = torch.optim.AdamW(model.parameters(), lr=0.01), torch.arange(40, 52)[None]
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({**weights, "optimizer": moments, "train_state": {"step": 1}}, checkpoint_id=f"{folder}/step-1")
    with torch.no_grad():
        torch.save(model.eval()(ids).logits, f"{folder}/logits{rank}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    start = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
    torch.multiprocessing.start_processes(train, (start, sys.argv[2]), 2, start_method="fork")
