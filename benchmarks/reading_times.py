"""Surprisals and gains in fit on all ten Natural Stories, beside the published. Fails if they differ."""

import math
import tempfile

import numpy as np
import pandas as pd

from stepgrid import HubCheckpoints, evaluate, open_items
from stepgrid.measures import ReadingTimes

from common import SHARED, machine, require_data, table

FOLDER = SHARED / "published/reading-times"
CASES = [  # their name for the model, its repo, whether corrected, their gain, and a plain script's in sample
    ("gpt2-small", "openai-community/gpt2", True, 0.04345, None),
    ("gpt2-small", "openai-community/gpt2", False, 0.04330, None),
    ("pythia-70m", "EleutherAI/pythia-70m", True, 0.04862, 0.049073),
    ("pythia-70m", "EleutherAI/pythia-70m", False, 0.04791, 0.048352),
]


def compare(name, repo, corrected, published, in_sample):
    measure = ReadingTimes(FOLDER / "merged-natural_stories-pythia-70m.tsv", corrected=corrected)
    with tempfile.TemporaryDirectory() as folder:
        metrics = evaluate(HubCheckpoints(repo, revision="main"), measure, folder, progress=False).squeeze()
        ours = open_items(folder).compute().sort_values("doc_id")["surprisal"].to_numpy() * math.log(2)
    theirs = pd.read_csv(FOLDER / f"suprisal-natural_stories-{name}.tsv", sep="\t")
    differences = np.abs(ours - theirs["surprisal" if corrected else "surprisal_buggy"])
    is_first, gain = theirs["word_id"] == 0, metrics["delta_loglik"].item()
    assert differences.max() < 0.02
    assert abs(gain - published) < 1e-3
    assert in_sample is None or abs(metrics["delta_loglik_in_sample"] - in_sample) < 2e-5
    return {
        "Model": name,
        "Corrected": "yes" if corrected else "no",
        "Largest difference, first words": f"{differences[is_first].max():.1e}",
        "Other words": f"{differences[~is_first].max():.1e}",
        "Published gain": f"{published:.5f}",
        "stepgrid": f"{gain:.5f}",
    }


if __name__ == "__main__":
    require_data()
    table([compare(*case) for case in CASES])
    print(machine())
