"""A model whose float32 weights are three times a cap on memory, scored under that cap and with none.

The cap is the memory limit of a Dask worker, which is killed if it goes over. stepgrid is not told of it. The
model has the shape of pythia-1.4b, and random weights.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, local_cluster, open_items

from common import machine, peak_gigabytes, table


def score(run, task, output, cap):
    with local_cluster(workers=1, device="cpu", memory_limit=cap) as cluster, Client(cluster) as client:
        start = time.time()
        evaluate(LocalCheckpoints(run), task, output, progress=False)
        [peak] = client.run(peak_gigabytes).values()
    return {
        "Cap, GB": f"{cap / 1e9:.2f}" if cap else "none",
        "Seconds": round(time.time() - start),
        "Peak, GB": f"{peak:.2f}",
    }


def main(folder):
    from made_up import Language, save_run  # Each worker imports this file, and has no use for these.

    language = Language(50_304)
    save_run(folder / "run", "1.4b", language.tokenizer, 1)
    task = language.work("arc", folder, 0.04).file
    weights = 2 * sum(file.stat().st_size for file in (folder / "run").rglob("*.safetensors"))
    caps = 0, weights // 3
    table([score(folder / "run", task, folder / str(cap), cap) for cap in caps])
    scores = [
        np.concatenate(open_items(folder / str(cap)).compute()["loglikelihoods"].tolist()) for cap in caps
    ]
    print(f"\nThe weights take {weights / 1e9:.2f} GB in float32.")
    print(f"The largest difference in a log-likelihood is {np.abs(np.subtract(*scores)).max():.1e}.")
    print(machine())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
