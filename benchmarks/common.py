"""What the benchmarks share: their data, their checkpoints, and how they print."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("STEPGRID_TEST_DATA", ROOT.parent / "shared")).resolve()
DATASETS = SHARED / "datasets"
sys.path.append(str(ROOT / "tests"))  # for `support`: slow references and the stand-in hub


def require_data():
    if not DATASETS.is_dir():
        raise SystemExit(f"{DATASETS} is missing. Set STEPGRID_TEST_DATA: see docs/development.md.")


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "transformers", "lm_eval"))
    return f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}; {libraries}"


def peak_gigabytes():
    """This process's peak resident memory. ru_maxrss would count its parent's too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e6


def table(rows):
    """Print a list of dicts as Markdown."""
    print()
    for cells in [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def save_run(folder, size, revision, count):
    """A real Pythia checkpoint and slightly perturbed copies, in the dtype that it is published in."""
    import torch

    from stepgrid import HubCheckpoints

    checkpoint = HubCheckpoints(f"EleutherAI/pythia-{size}", revision=revision)[0]
    model = checkpoint.model.half()
    torch.manual_seed(0)
    for step in range(count):
        model.save_pretrained(folder / f"checkpoint-{step}")
        checkpoint.tokenizer.save_pretrained(folder / f"checkpoint-{step}")
        for weight in model.parameters():
            weight.data *= 1 + 1e-3 * torch.randn(weight.shape[-1])
    return folder
