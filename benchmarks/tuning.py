"""What each piece of CPU tuning is worth: the same sweep from a copy of the source in which it is off."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from common import DATASETS, ROOT, machine, require_data, save_run, table
from contenders import contend
from speed import WORK

NO_BLOCK = '__import__("contextlib").nullcontext'
# Each piece's work, the figure that it should change, its file, and a line that turns it off there.
PIECES = {
    "The fused head": ("arc", "each", "scoring/backends/_cpu_head.py", "suits_fused_head = lambda _: False"),
    "oneDNN": ("arc-160m", "each", "scoring/backends/_onednn.py", "_onednn_is_the_faster = lambda _: False"),
    "Attention in C": ("gsm8k", "each", "scoring/backends/_cpu.py", "attend_in_cache = lambda *_: None"),
    "Releasing free memory": (
        "blimp",
        "peak",
        "_support/_allocator.py",
        "release_free_memory = lambda: None",
    ),
    "Rare garbage collection": ("blimp", "first", "_support/_process.py", f"collecting_rarely = {NO_BLOCK}"),
    "Shortcuts through `datasets`": (
        "blimp",
        "first",
        "harness/_lm_eval_internals.py",
        f"reading_rows_in_batches = reading_each_card_once = {NO_BLOCK}",
    ),
}
FIGURES = {"each": "A further checkpoint, s", "first": "The first checkpoint, s", "peak": "Peak, GB"}


def sweep(work, run, folder, file="__init__.py", line=""):
    task, limit, shots, *_ = WORK[work]
    with tempfile.TemporaryDirectory(dir=folder) as name:
        shutil.copytree(ROOT / "src", Path(name, "src"))
        with Path(name, "src/stepgrid", file).open("a") as source:
            source.write(f"{line}\n")
        options = {"limit": limit, "num_fewshot": shots, "device": "cpu", "watch_scorer": False}
        return contend("stepgrid", run, task, name, data_dir=DATASETS, release=Path(name), **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="the median of so many is given")
    rounds, rows = range(parser.parse_args().rounds), []
    require_data()
    with tempfile.TemporaryDirectory() as folder:
        for work in dict.fromkeys(piece[0] for piece in PIECES.values()):
            run = save_run(Path(folder, work), *WORK[work][3:], count=2 if work == "arc-160m" else 4)
            pieces = {name: piece[1:] for name, piece in PIECES.items() if piece[0] == work}
            reports = {name: [] for name in ["all", *pieces]}
            for _ in rounds:
                reports["all"].append(sweep(work, run, folder))
                for name, (_, file, line) in pieces.items():
                    reports[name].append(sweep(work, run, folder, file, line))
            for name, (figure, *_) in pieces.items():
                on, off = (statistics.median(each[figure] for each in reports[key]) for key in ("all", name))
                figures = {"Figure": FIGURES[figure], "With": f"{on:.2f}", "Without": f"{off:.2f}"}
                rows.append({"Piece": name, "Work": work} | figures)
    table(rows)
    print(machine())


if __name__ == "__main__":
    main()
