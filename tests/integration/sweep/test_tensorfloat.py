"""TensorFloat-32 is off within a sweep, and the caller's switches work as before once it has ended."""

import subprocess
import sys

SCRIPT = """
import itertools, os, torch
from stepgrid.scoring import default_torch_state

backends = torch.backends
cudnn, mkldnn = backends.cudnn, backends.mkldnn
LEAVES = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
WAYS = [
    "pass",
    "backends.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
]

def switches():
    return [leaf.fp32_precision for leaf in LEAVES]

def now_and_switched_off():
    now, root = switches(), backends.fp32_precision
    backends.fp32_precision = "ieee"
    off, backends.fp32_precision = switches(), root
    return now, off

for by_caller, by_task in itertools.product(WAYS, WAYS):
    if not os.fork():  # The switches' first state cannot be set again.
        exec(by_caller)
        expected = now_and_switched_off()
        with default_torch_state(torch.device("cpu")):
            assert set(switches()) == {"ieee"} and not backends.cuda.matmul.allow_tf32, by_caller
            exec(by_task)
        assert now_and_switched_off() == expected, (by_caller, by_task)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_it_is_off_however_it_was_turned_on_and_all_is_put_back():
    ended = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
