"""The dictionaries that nanoGPT and gigaGPT save."""

import re

from support import tiny


def as_dictionary(model, style, bias, step):
    """A GPT-2 under the names and shapes of nanoGPT or gigaGPT."""
    state = {}
    for name, tensor in model.state_dict().items():
        tensor = tensor.T.contiguous() if re.search(r"c_\w+\.weight", name) else tensor
        if not bias and name.endswith("bias") and (style == "nanoGPT" or "ln_" not in name):
            continue
        if style == "nanoGPT":
            state[f"_orig_mod.{name}"] = tensor
            continue
        name = name.removeprefix("transformer.").replace("h.", "decoder.", name.startswith("transformer.h."))
        for theirs, ours in (
            ("attn.proj_output", "attn.c_proj"),
            ("ffn.fc", "mlp.c_fc"),
            ("ffn.proj", "mlp.c_proj"),
        ):
            name = name.replace(ours, theirs)
        if "c_attn" in name:
            state |= {
                name.replace("c_attn", f"proj_{p}"): t for p, t in zip("qkv", tensor.chunk(3), strict=True)
            }
        else:
            state[name] = tensor
    shared = {"vocab_size": tiny.VOCABULARY, "bias": bias, "dropout": 0.5}
    if style == "nanoGPT":
        sizes = {"n_layer": 2, "n_head": 4, "n_embd": 32, "block_size": 128}
        return {"model": state, "model_args": shared | sizes, "iter_num": step}
    sizes = {"depth": 2, "heads": 4, "width": 32, "max_position_embeddings": 128}
    return {"model": state, "model_config": shared | sizes, "global_step": step}
