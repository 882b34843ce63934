"""Runs the cuda back end on fake `cuda` tensors, and compiles each kernel that it launches.

Fake tensors have shapes and devices but no values, and torch raises when their devices are mixed. It prints
what each compiled kernel is like, as JSON.
"""

import json

import numpy as np
import torch
import transformers
import triton
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from stepgrid.scoring import CausalScorer, Request, StoredWeight, replace_weights
from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring.backends import _cuda_products
from stepgrid.scoring.backends._cuda import CudaBackend
from stepgrid.scoring.backends._stored_weights import tables_of
from stepgrid.scoring.generation._decoder import _step
from stepgrid.scoring.generation._kv_cache import KVCache
from stepgrid.scoring.generation._rows import DecodingOptions
from stepgrid.scoring.generation._sampling import Sampler

GPU = torch.device("cuda:0")
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}
POINTERS = {torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.float32: "*fp32"}
POINTERS |= {torch.int32: "*i32", torch.int64: "*i64"}
compiled = {}


def compile_for(capability, kernel, grid, *arguments, num_warps=4, num_stages=3, **constants):
    signature, attributes = dict.fromkeys(kernel.arg_names, "constexpr"), {}
    for number, (name, value) in enumerate(zip(kernel.arg_names, arguments, strict=False)):
        if value is None:
            constants[name] = None
        elif isinstance(value, torch.Tensor):
            assert value.device == GPU and not isinstance(value, StoredWeight), (kernel, name)
            signature[name], attributes[number,] = POINTERS[value.dtype], [["tt.divisibility", 16]]
        else:
            signature[name] = {int: "i32", float: "fp32"}[type(value)]
            if type(value) is int and value % 16 == 0 and name not in kernel.do_not_specialize:
                attributes[number,] = [["tt.divisibility", 16]]
    if (key := repr([capability, kernel.__name__, signature, constants])) not in compiled:
        binary = triton.compile(
            ASTSource(kernel, signature, constants, attributes),
            target=GPUTarget("cuda", capability, 32),
            options={"num_warps": num_warps, "num_stages": num_stages},
        )
        compiled[key] = {
            "name": kernel.__name__,
            "capability": capability,
            "rows": constants.get("ROWS"),
            "shared": binary.metadata.shared,
            "instructions": [name for name in ("wgmma", "mma.sync") if name in binary.asm["ptx"]],
        }


class WithoutDriver(TorchFunctionMode):
    """Indexing and a few methods ask the driver for the device first. Those run on twins on the CPU."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        try:
            return function(*arguments, **options or {})
        except RuntimeError as error:
            if "not linked with support for cuda" not in str(error):
                raise
        if function is torch.Tensor.to:
            device, dtype, *_ = torch._C._nn._parse_to(*arguments[1:], **options or {})
            return twin(arguments[0], device or GPU, dtype)
        assert all(own.device == GPU for own in tree_leaves(arguments) if torch.is_tensor(own)), function
        on_cpu = tree_map_only(torch.Tensor, lambda own: twin(own, "cpu"), arguments)
        return tree_map_only(torch.Tensor, twin, function(*on_cpu, **options or {}))


def twin(tensor, device=GPU, dtype=None):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device=device)


class Trusting(CausalScorer):
    def confirms(self, *_, **__):
        return True


def scorer_on_fake_gpu(mode, is_mixed):
    shape = {"hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 1}
    model = transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(vocab_size=4096, **shape)).eval()
    backend = CudaBackend(GPU, is_mixed=is_mixed, splits=True)
    scorer, tables = Trusting(model, 512, backend=backend), tables_of(model)
    with mode, WithoutDriver():
        for module in model.modules():
            for name, buffer in module._buffers.items():
                module._buffers[name] = torch.empty(buffer.shape, device=GPU)
        replace_weights(model, lambda _, weight: torch.empty(weight.shape, device=GPU))
        halves = {name: torch.empty(model.get_parameter(name).shape, dtype=torch.half) for name in tables}
        replace_weights(
            model,
            lambda name, own: StoredWeight(halves[name].to(GPU), own.dtype, GPU) if name in tables else own,
        )
    return scorer


def score_and_generate(scorer):
    plan = scorer.plan([Request([1, 2, 3], [number, 5, 6]) for number in range(80)])
    with scorer.running():
        hidden = scorer.forward(scorer._kept_batch(plan, slice(None)))
        picks = scorer._pick(hidden, plan.predictions.positions, plan.predictions.targets)
        assert all(values.device == GPU for values in picks)

        cache = KVCache(scorer, 2, 16)
        cache.fill({0: [1, 2, 3], 1: [4]})
        cache.fill({1: [5, 6]})
        cache.copy(0, 1, 2)
        for sampler in None, Sampler(top_p=0.9):
            slots = np.array([0, 1])
            shape, inputs = cache.lay_out(slots, slots, cache.lengths.copy(), 0 * slots)
            tensors = to_device(inputs, GPU), to_device(np.zeros(2, np.float32), GPU)
            outputs = _step(scorer, cache, DecodingOptions(4, bool, bool, sampler, 0), shape, *tensors)
            assert all(values.device == GPU for values in outputs)


if __name__ == "__main__":
    torch.Tensor.pin_memory = lambda tensor: tensor  # That takes a driver.
    for capability, is_mixed in (80, False), (90, False), (90, True):
        _cuda_products.launch = lambda *given, on=capability, **options: compile_for(on, *given, **options)
        _cuda_products.shared_memory_of = lambda _, on=capability: SHARED_MEMORY[on]
        mode = FakeTensorMode()
        scorer = scorer_on_fake_gpu(mode, is_mixed)
        with mode, WithoutDriver():
            score_and_generate(scorer)
    print(json.dumps(list(compiled.values())))
