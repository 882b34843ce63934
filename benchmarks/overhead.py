"""What a sweep costs apart from arithmetic: all of BLiMP on a model of next to none."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from common import DATASETS, machine, require_data, table
from contenders import contend, extract_release
from support import tiny

SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def save_run(folder, steps):
    """Its vocabulary is small, and is trained on BLiMP so that sentences still have few tokens."""
    files = sorted((DATASETS / "nyu-mll/blimp").rglob("*.parquet"))
    sentences = [text for file in files for text in pd.read_parquet(file)["sentence_good"]]
    words = tiny.tokenizer().train_new_from_iterator(sentences, 1000, show_progress=False)
    return tiny.run(folder, steps, words=words, vocab_size=len(words), **SHAPE)


def measure(models, folder, release):
    shutil.copytree(models, run := folder / "run", ignore=shutil.ignore_patterns("checkpoint-4"))

    def sweep(watch_scorer=False):
        options = {"device": "cpu", "release": release, "watch_scorer": watch_scorer}
        return contend("stepgrid", run, "blimp", folder, data_dir=DATASETS, **options)

    first, again = sweep(watch_scorer=True), sweep()
    shutil.copytree(models / "checkpoint-4", run / "checkpoint-4")
    return {
        "The first checkpoint, in a new process with empty caches": first["first"],
        "A further checkpoint": first["each"],
        "Of that, outside the scorer": first["each"] - first["in_scorer"]["seconds"],
        "The same sweep again, with nothing to do, in a new process": again["whole"],
        "Adding one checkpoint, in a new process": sweep()["whole"],
    }


if __name__ == "__main__":
    require_data()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = save_run(folder / "models", range(5))
        ours = measure(models, folder / "now", None)
        released = measure(models, folder / "then", extract_release(folder / "release"))
    table(
        [
            {"Work": work, "stepgrid, s": f"{seconds:.2f}", "Latest release, s": f"{released[work]:.1f}"}
            | {"Speed-up": f"{released[work] / seconds:.1f}x"}
            for work, seconds in ours.items()
        ]
    )
    print(machine())
