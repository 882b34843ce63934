"""The key of a user's function, as separate processes compute it."""

import os
import subprocess
import sys

from support.keyed_script import FILES, SOURCE

PRINT = "from stepgrid.users_code import Fingerprint as F; f = F(); print(f.of(function), f.obstacles)"


def test_the_key_is_stable_between_runs_and_folders(tmp_path):
    printed = set()
    for seed in "12":
        (folder := tmp_path / seed).mkdir()
        for name, text in (FILES | {"script": SOURCE + PRINT}).items():
            (folder / f"{name}.py").write_text(text)
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed.add(
            subprocess.check_output([sys.executable, folder / "script.py"], env=environment, text=True)
        )
    assert len(printed) == 1
    assert printed.pop().endswith(" []\n")
