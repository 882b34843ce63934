"""Real ZeRO runs in three processes, whose shards are joined by DeepSpeed's own script to compare with."""

import os

import torch
import transformers

from expected import IDS, VOCABULARY, make_lively, save_expected

PROCESSES = 3  # No weight's size is a multiple of it, so each is padded.
CASES = {"zero1": 1, "zero2": 2, "zero3": 3, "zero3-tied-and-frozen": 3, "zero3-bf16": 3}


def new_model(case):
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY + 1, tie_word_embeddings="tied" in case, **sizes)
    model = make_lively(transformers.LlamaForCausalLM(config), 0).train()
    model.model.layers[0].mlp.requires_grad_("frozen" not in case)
    return model


def train(rank):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(PROCESSES), GLOO_SOCKET_IFNAME="lo"
    )
    import deepspeed
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    meeting = f"file://{os.path.abspath('meeting')}"  # noqa: PTH100
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=PROCESSES)
    for case, stage in CASES.items():
        model = new_model(case)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        groups = [{"params": [weight for weight in trained if weight.ndim == ndim]} for ndim in (2, 1)]
        options = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": "bf16" in case}}
        options["zero_optimization"] = {"stage": stage, "sub_group_size": 500}
        engine, *_ = deepspeed.initialize(
            model=model, optimizer=torch.optim.AdamW(groups, 0.01), config=options
        )
        for _ in range(2):
            engine.backward(engine(IDS, labels=IDS).loss)
            engine.step()
            engine.save_checkpoint(case)
        if rank == 0:
            logits, joined = {}, new_model(case).eval()
            for step in 1, 2:
                joined.load_state_dict(get_fp32_state_dict_from_zero_checkpoint(case, f"global_step{step}"))
                logits[step] = joined(IDS).logits
            keys = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads".split()
            config = {
                key: getattr(joined.config, key) for key in [*keys, "model_type", "tie_word_embeddings"]
            }
            save_expected(case, logits, config)


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=PROCESSES)
