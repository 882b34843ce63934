"""A sweep leaves its caller as it was. A fresh process is watched, once it has made its imports."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, json, logging, os, sys, warnings

import bokeh, dask, datasets, distributed, jinja2, lm_eval.api.task, lm_eval.evaluator, lm_eval.utils
import urllib3, dask.dataframe, torch._dynamo, transformers.generation, transformers.modeling_utils

from stepgrid import LocalCheckpoints, evaluate, local_cluster
from stepgrid._support import _allocator


def state():
    names = ["", "stepgrid", "transformers", "datasets", "lm_eval", "huggingface_hub", "distributed"]
    loggers = map(logging.getLogger, names)
    return {
        "environment": dict(os.environ),
        "warnings filters": list(map(repr, warnings.filters)),
        "Dask config": json.loads(json.dumps(dask.config.config, default=repr)),
        "allocator": list(tuned),
        "Jinja": sorted(vars(lm_eval.utils.env)),
        "logging": [(one.level, [len(h.filters) for h in one.handlers]) for one in loggers],
        "progress bars": [transformers.logging.is_progress_bar_enabled(), datasets.is_progress_bar_enabled()],
        "torch": [torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.mkldnn.enabled],
        "patches": [id(datasets.load_dataset), id(lm_eval.utils.apply_template), id(warnings.showwarning)],
        "path": list(sys.path),
    }


class Libc:
    mallopt = staticmethod(lambda *setting: tuned.append(setting))
    malloc_trim = staticmethod(lambda _: None)


if __name__ == "__main__":
    tuned, _allocator._glibc = [], Libc
    grid, states = LocalCheckpoints(sys.argv[1]), {"before": state()}
    evaluate(grid, ["agreement", lambda c: c.model.num_parameters()], "results", limit=2)
    states["in process"] = state()
    with local_cluster(workers=1, device="cpu") as cluster, distributed.Client(cluster) as client:
        client.restart()
        evaluate(grid[:1], lambda c: c.step)
    states["on a cluster"] = state()
    print(json.dumps(states))
"""
PARTS = [
    "environment",
    "warnings filters",
    "Dask config",
    "allocator",
    "Jinja",
    "logging",
    "progress bars",
    "torch",
    "patches",
    "path",
]


@pytest.fixture(scope="module")
def states(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caller")
    (folder / "caller.py").write_text(SCRIPT)
    command = [sys.executable, "caller.py", run._specs[0].source.parent]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("sweep", ["in process", "on a cluster"])
@pytest.mark.parametrize("part", PARTS)
def test_it_is_unchanged(states, sweep, part):
    assert states[sweep][part] == states["before"][part]
