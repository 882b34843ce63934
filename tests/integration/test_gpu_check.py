"""The command that checks a GPU, in miniature, so that it works on the day that there is one."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.full


def test_the_check_runs_with_no_network_and_no_test_data(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "STEPGRID_TEST_DATA": str(tmp_path),
        "OMP_NUM_THREADS": "1",
    }
    printed = subprocess.check_output([sys.executable, script, "--device", "cpu"], env=environment, text=True)
    rows = re.findall(
        r"\| (\w+), miniature \| (.+) \| [\d.]+ \| [\d.]+x \| (\S+).* \| (\d+)% \| [\d.]+% \|", printed
    )
    assert Counter(work for work, *_ in rows) == {"blimp": 4, "arc": 4, "lambada": 4, "generation": 5}
    assert all(0 < int(busy) <= 100 for *_, busy in rows)
    errors = {(work, name.partition(", batch")[0]): float(error) for work, name, error, _ in rows}
    for work in "blimp", "arc", "lambada":
        assert errors[work, "stepgrid"] < errors[work, "stepgrid, mixed"] < errors[work, "lm-eval, float16"]
        assert max(errors[work, "stepgrid"], errors[work, "lm-eval, float32"]) < 1e-4
    assert errors["generation", "stepgrid"] == 0 and errors["generation", "continuous batching"] < 3
