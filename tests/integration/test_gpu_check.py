"""The command that checks a GPU, in miniature, so that it works on the day that there is one."""

import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_check_runs_with_no_network_and_no_test_data(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "STEPGRID_TEST_DATA": str(tmp_path),
        "OMP_NUM_THREADS": "1",
    }
    printed = subprocess.check_output([sys.executable, script, "--device", "cpu"], env=environment, text=True)
    rows = re.findall(r"\| (\w+), miniature \|.* [\d.]+x \| (\d+)% \| (\S+)", printed)
    assert [work for work, _, _ in rows] == ["pairs", "choices", "generation"]
    assert all(0 < int(busy) <= 100 for _, busy, _ in rows)
    assert all(0 < float(error) < 1e-4 for _, _, error in rows[:2])
