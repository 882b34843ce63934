"""Geometry, Similarity and TextLoss on one text: together, apart, and beside a plain transformers script.

Each figure is from a new process. Seconds are for each checkpoint after the first, from load to stored
result. The reference is the first checkpoint, and both sides compute its states only once.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepgrid import LocalCheckpoints, PythiaCheckpoints, evaluate
from stepgrid.measures import Geometry, Similarity, TextLoss

from common import SHARED, machine, peak_gigabytes, require_data, table

WINDOW, STEPS = 500, [1000, 8000, 143000]
METRICS = ["effective_rank", "rankme", "spectral_slope", "anisotropy", "cka", "kl", "top1_agreement", "loss"]


def with_stepgrid(run, text, names):
    measures = {
        "Geometry": Geometry(text, sequence_length=WINDOW),
        "Similarity": Similarity(text, "first", sequence_length=WINDOW),
        "TextLoss": TextLoss(text, sequence_length=WINDOW),
    }
    with tempfile.TemporaryDirectory() as folder:
        dataset = evaluate(LocalCheckpoints(run), [measures[name] for name in names], folder, progress=False)
        first, ended = min(path.stat().st_mtime for path in Path(folder).rglob("results_*.json")), time.time()
    values = {name: float(dataset[name].sel(step=STEPS[-1]).max()) for name in METRICS if name in dataset}
    return (ended - first) / (len(STEPS) - 1), values


@torch.inference_mode()
def plainly(run, text):
    """One window a pass. Everything but the logits is held in memory."""
    folders = [Path(run, f"checkpoint-{step}") for step in STEPS]
    ids = AutoTokenizer.from_pretrained(folders[0]).encode(Path(text).read_text())
    rows = torch.tensor([0, *ids]).unfold(0, WINDOW + 1, WINDOW)[:, None]
    reference = AutoModelForCausalLM.from_pretrained(folders[0], dtype=torch.float32)
    theirs = torch.stack(
        [torch.cat(reference.base_model(row, output_hidden_states=True).hidden_states) for row in rows], 1
    )
    start = time.time()
    for folder in folders[1:]:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        states, sums = [], []
        for row, last in zip(rows, theirs[-1], strict=True):
            output = model(row, output_hidden_states=True)
            states.append(torch.cat(output.hidden_states)[:, 1:])
            q, p = (
                output.logits[0, :-1].log_softmax(1),
                reference.get_output_embeddings()(last[:-1]).log_softmax(1),
            )
            loss = -q.gather(1, row[0, 1:, None]).mean()
            sums.append(
                [(p.exp() * (p - q)).sum(1).mean(), (p.argmax(1) == q.argmax(1)).float().mean(), loss]
            )
        layers = zip(torch.cat(states, 1), theirs[:, :, 1:].flatten(1, 2), strict=True)
        by_layer = np.array([layer_statistics(x.double(), y.double()) for x, y in layers])
    values = [*by_layer[-1, :4], by_layer[:, 4].mean(), *np.mean(sums, 0, dtype=float)]
    return (time.time() - start) / (len(STEPS) - 1), dict(zip(METRICS, values, strict=True))


def layer_statistics(x, y):
    n, units = len(x), torch.nn.functional.normalize(x)
    x, y = x - x.mean(0), y - y.mean(0)
    variances, ranks = torch.linalg.eigvalsh(x.T @ x).flip(0).clamp(min=0), np.arange(12, 101)

    def rank(values):
        return torch.special.entr(values / values.sum()).sum().exp()

    def hsic(a, b):
        of_a, of_b = a.square().sum(1), b.square().sum(1)
        return (
            (a.T @ b).square().sum() - n / (n - 2) * of_a @ of_b + of_a.sum() * of_b.sum() / (n - 1) / (n - 2)
        )

    slope = -np.polyfit(np.log(ranks), variances[11:100].log(), 1, w=ranks**-0.5)[0]
    anisotropy = (units.sum(0).square().sum() - n) / (n * (n - 1))
    return [
        rank(variances.sqrt()),
        rank(variances),
        slope,
        anisotropy,
        hsic(x, y) / (hsic(x, x) * hsic(y, y)).sqrt(),
    ]


def in_new_process(run, text, names):
    """With no names, the plain script."""
    output = subprocess.check_output([sys.executable, __file__, run, text, *names], stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def compare(folder):
    for checkpoint in PythiaCheckpoints("14m", step=STEPS, seed=0):
        for part in checkpoint.model, checkpoint.tokenizer:
            part.save_pretrained(folder / f"run/checkpoint-{checkpoint.step}")
    ids = checkpoint.tokenizer.encode((SHARED / "corpora/shakespeare.txt").read_text())
    names, rows = ["Geometry", "Similarity", "TextLoss"], []
    for count in 10_000, 100_000:
        (text := folder / f"{count}.txt").write_text(checkpoint.tokenizer.decode(ids[:count]))
        together, plain = (in_new_process(folder / "run", text, own) for own in (names, []))
        apart = [in_new_process(folder / "run", text, [name])["seconds"] for name in names]
        worst = max(abs(together["values"][name] / plain["values"][name] - 1) for name in METRICS)
        rows.append(
            {
                "Tokens": f"{count:,}",
                "Together, s": f"{together['seconds']:.1f}",
                "Apart, s": " + ".join(f"{seconds:.1f}" for seconds in apart),
                "Share": f"{together['seconds'] / sum(apart):.2f}",
                "Plain, s": f"{plain['seconds']:.1f} ({plain['seconds'] / together['seconds']:.1f}x)",
                "Peak, GB": f"{together['peak']:.2f} / {plain['peak']:.2f}",
                "Largest relative difference": f"{worst:.0e}",
            }
        )
    table(rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run, text, *names = sys.argv[1:]
        seconds, values = with_stepgrid(run, text, names) if names else plainly(run, text)
        print(json.dumps({"seconds": seconds, "values": values, "peak": peak_gigabytes()}))
    else:
        require_data()
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch))
        print(machine())
