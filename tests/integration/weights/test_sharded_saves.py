"""A checkpoint that several real processes saved."""

import os
import subprocess
import sys

import torch

from stepgrid import LocalCheckpoints

from support import sharded_save, tiny


def test_the_shards_of_two_processes_give_the_models_own_logits(tmp_path):
    start, run = tiny.save(tmp_path / "start", tiny.model("llama")), tmp_path / "run"
    run.mkdir()
    on_loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([sys.executable, "-P", sharded_save.__file__, start, run], check=True, env=on_loopback)
    assert len(list(run.glob("step-1/*.distcp"))) == 2
    [checkpoint] = LocalCheckpoints(run, config=start)
    logits = checkpoint.model(torch.arange(40, 52)[None]).logits
    torch.testing.assert_close(logits, torch.load(run / "logits0"))
