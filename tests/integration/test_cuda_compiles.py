"""The cuda back end as far as it goes with no GPU: on fake tensors, and through Triton's compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """It fails if any tensor is on the wrong device, or if any kernel does not compile."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
    script = Path(__file__).parents[1] / "support" / "fake_gpu.py"
    ended = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-3000:]
    return json.loads(ended.stdout.splitlines()[-1])


@pytest.mark.parametrize("capability", [80, 90])
def test_every_product_is_on_tensor_cores(kernels, capability):
    own = [kernel for kernel in kernels if kernel["capability"] == capability]
    assert {kernel["name"] for kernel in own} == {"_split", "_multiply", "_summarise", "_attend"}
    assert all(kernel["instructions"] for kernel in own if kernel["name"] != "_split")


def test_large_products_use_hoppers_own_instructions(kernels):
    large = [own for own in kernels if own["capability"] == 90 and own["rows"] == 128]
    assert large and all("wgmma" in kernel["instructions"] for kernel in large)


def test_every_kernel_fits_in_shared_memory(kernels):
    # Ampere's and Ada's smaller GPUs have 99 KB, and Hopper has 227 KB.
    assert all(own["shared"] <= {80: 99, 90: 227}[own["capability"]] * 1024 for own in kernels)
