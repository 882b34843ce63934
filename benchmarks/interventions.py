"""What transforms and patching cost: beside the intact model, and beside TransformerLens or plain hooks.

Each contender runs in a process of its own. TransformerLens is timed if `--lens-python` names a Python that
has it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import DATASETS, SHARED, machine, peak_gigabytes, require_data, table

IOI = SHARED / "published" / "ioi.csv"


def ablated_blimp(folder, repeats=3):
    """Whole sweeps of two checkpoints, in turns, after one that fills the caches."""
    from stepgrid import PythiaCheckpoints, evaluate
    from stepgrid.transforms import Ablate

    (folder / "text.txt").write_text((SHARED / "corpora" / "wikitext-2-valid.txt").read_text()[:20_000])
    intact = PythiaCheckpoints("14m", [8000, 143000], 0)
    ablate = Ablate(["L3H2", "L3H3"], text=folder / "text.txt")
    seconds = {"intact": [], "ablated": []}
    for _ in range(1 + repeats):
        for name, grid in ("intact", intact), ("ablated", intact.transform(ablate)):
            start = time.perf_counter()
            dataset = evaluate(grid, "blimp", data_dir=DATASETS, limit=250, progress=False)
            seconds[name].append(time.perf_counter() - start)
            assert dataset.attrs["scoring_paths"] == "packed"
    intact, ablated = (min(times[1:]) for times in seconds.values())
    return {
        "Work": "`blimp`, limit 250, two checkpoints",
        "Intact, s": f"{intact:.1f}",
        "Ablated, s": f"{ablated:.1f}",
        "Ratio": f"{ablated / intact:.2f}",
    }


def ten_transforms(folder):
    from stepgrid import evaluate
    from stepgrid.runtime._shared_model import SharedModel
    from stepgrid.transforms import Ablate, Noise, Quantize, Steer

    from support.by_hand import Scores
    from support.stand_in import publish_tiny, stand_in_hub

    load, loads = SharedModel._load_for_scoring, []
    SharedModel._load_for_scoring = lambda shared: loads.append(shared.spec) or load(shared)
    with stand_in_hub(folder) as hub:
        one = publish_tiny(hub, [1], clean_cache=True)
        transforms = (
            Ablate("L0H0", to="zero"),
            Steer([1] * 32, [0, 1]),
            Quantize([3, 4, 8]),
            Noise([0.1, 0.2], [0, 1]),
        )
        grid = [checkpoint for transform in transforms for checkpoint in one.transform(transform)]
        evaluate(grid, Scores(), progress=False)
        return {"Transforms": len(grid), "Fetches": len(hub.downloads()), "Loads": len(loads)}


def patch_with_stepgrid():
    """The time includes loading the model, the MLPs and the residual stream, and storing the result."""
    import transformers.models.gpt2.modeling_gpt2  # noqa: F401 (No contender's imports are timed.)

    from stepgrid import HubCheckpoints, evaluate, open_arrays
    from stepgrid.measures import Patching

    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        evaluate(HubCheckpoints("gpt2", revision="main"), Patching(IOI), out, progress=False)
        return time.perf_counter() - start, open_arrays(out, "ioi")["head_effect"].values.ravel().tolist()


def _prompts(tokenizer):
    import pandas as pd
    import torch

    rows = pd.read_csv(IOI)
    clean, corrupted = (
        torch.tensor(tokenizer(list("<|endoftext|>" + rows[name]), add_special_tokens=False)["input_ids"])
        for name in ("clean", "corrupted")
    )
    answers = torch.tensor(
        [
            tokenizer.encode(f" {a} {b}", add_special_tokens=False)
            for a, b in zip(rows["answer"], rows["wrong"], strict=True)
        ]
    )
    torch.set_grad_enabled(False)
    return clean, corrupted, lambda logits: -logits[:, -1].gather(1, answers).diff().mean()


def patch_with_hooks():
    """The heads alone, with the model loaded already."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("gpt2")
    clean, corrupted, difference = _prompts(transformers.AutoTokenizer.from_pretrained("gpt2"))
    start, projections, kept, effects = (
        time.perf_counter(),
        [block.attn.c_proj for block in model.transformer.h],
        [],
        [],
    )
    hooks = [each.register_forward_pre_hook(lambda _, inputs: kept.append(inputs[0])) for each in projections]
    best = difference(model(clean).logits)
    for hook in hooks:
        hook.remove()
    worst = difference(model(corrupted).logits)
    for projection, values in zip(projections, kept, strict=True):
        for head in (slice(first, first + 64) for first in range(0, 768, 64)):

            def patch(_, inputs, values=values, head=head):
                inputs[0][..., head] = values[..., head]

            with projection.register_forward_pre_hook(patch):
                effects.append(float((difference(model(corrupted).logits) - worst) / (best - worst)))
    return time.perf_counter() - start, effects


def patch_with_lens():
    """Likewise."""
    from transformer_lens import patching
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers("gpt2", device="cpu")
    clean, corrupted, difference = _prompts(model.tokenizer)
    start = time.perf_counter()
    logits, cache = model.run_with_cache(clean)
    best, worst = difference(logits), difference(model(corrupted))
    patched = patching.get_act_patch_attn_head_out_all_pos(model, corrupted, cache, difference)
    return time.perf_counter() - start, ((patched - worst) / (best - worst)).ravel().tolist()


def patching_rows(lens_python):
    pythons = {"stepgrid": sys.executable, "hooks": sys.executable} | (
        {"lens": lens_python} if lens_python else {}
    )
    runs = {
        name: json.loads(subprocess.check_output([python, __file__, "--contender", name]).splitlines()[-1])
        for name, python in pythons.items()
    }
    ours, our_effects, _ = runs["stepgrid"]
    for name, (seconds, effects, peak) in runs.items():
        largest = max(abs(one - other) for one, other in zip(effects, our_effects, strict=True))
        yield {
            "Patching gpt2": name,
            "Seconds": f"{seconds:.1f} ({seconds / ours:.1f}x)",
            "Peak, GB": f"{peak:.2f}",
            "Largest difference": f"{largest:.1e}",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lens-python")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        print(json.dumps([*globals()[f"patch_with_{arguments.contender}"](), peak_gigabytes()]))
        return
    require_data()
    table(list(patching_rows(arguments.lens_python)))
    with tempfile.TemporaryDirectory() as folder:
        table([ablated_blimp(Path(folder))])
        table([ten_transforms(Path(folder))])
    print(machine())


if __name__ == "__main__":
    main()
