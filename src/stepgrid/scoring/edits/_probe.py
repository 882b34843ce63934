"""Small forward passes that show what a model's layers are made of, and what flows where.

To see whether one value reaches another, the first is replaced by NaN. Unlike any number, that is not hidden
by a weight of zero, so the answer is the same at step 0 as at the last.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from stepgrid.errors import InputError
from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._calling import call_model
from stepgrid.scoring._confirming import ordinary_ids, probing, require_finite
from stepgrid.scoring.edits._hooks import PassEnded, end_pass, on_input, on_output

ROWS, TOKENS = 2, 5


def poison(values: Tensor) -> Tensor:
    return torch.full_like(values, torch.nan)


class Probe:
    """
    Attributes:
        calls: The name of each module that ran, in the order in which they finished.
        shapes: Of each module's output, by its name.
        layers: The names of the layers.
        inputs, outputs: Of each layer.
        n_outputs: How many values each layer returns, or None if it returns a bare tensor.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._ids = to_device(ordinary_ids(model, (ROWS, TOKENS)), model.device)
        self.calls: list[str] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._lengths: dict[str, int] = {}
        modules = model.named_modules()
        self._run([module.register_forward_hook(partial(self._note, name)) for name, module in modules])
        self.layers = self._find_layers()
        self.n_outputs = [self._lengths.get(name) for name in self.layers]

        self.inputs: list[Tensor] = []
        hooks = [
            on_input(layer, lambda x: self.inputs.append(x.clone())) for layer in self.modules(self.layers)
        ]
        self.outputs = self._outputs_given(hooks)
        if len(self.inputs) != len(self.layers) or len(self.outputs) != len(self.layers):
            raise self._no_layers()
        require_finite(all(output.isfinite().all() for output in self.outputs), model)

    def modules(self, names: Iterable[str]) -> list[nn.Module]:
        return list(map(self.model.get_submodule, names))

    def outputs_with(
        self, hooks: Sequence[RemovableHandle], *, poisoned_inputs: bool = False
    ) -> list[Tensor]:
        """Each layer is given its usual input, whatever the hooks have done to the layer below."""

        def usual(number: int, _: Tensor) -> Tensor:
            return poison(self.inputs[number]) if poisoned_inputs else self.inputs[number].clone()

        layers = enumerate(self.modules(self.layers))
        return self._outputs_given([*hooks, *(on_input(layer, partial(usual, at)) for at, layer in layers)])

    def _outputs_given(self, hooks: Sequence[RemovableHandle]) -> list[Tensor]:
        outputs: list[Tensor] = []
        layers = self.modules(self.layers)
        recording = [on_output(layer, lambda x: outputs.append(x.clone())) for layer in layers]
        self._run([*hooks, *recording, on_output(layers[-1], end_pass)])
        return outputs

    def _run(self, hooks: Sequence[RemovableHandle]) -> None:
        with ExitStack() as stack:
            for hook in hooks:
                stack.enter_context(hook)
            with probing(self.model), suppress(PassEnded):
                call_model(self.model, {"input_ids": self._ids})

    def _note(self, name: str, _: nn.Module, __: Any, output: Any) -> None:
        self.calls.append(name)
        if type(output) in (tuple, list):
            self._lengths[name], output = len(output), output[0]
        self.shapes[name] = tuple(getattr(output, "shape", ()))

    def _find_layers(self) -> list[str]:
        """The one outermost list of modules whose members each ran once, and in order."""
        found: list[list[str]] = []
        for name, module in self.model.named_modules():
            if isinstance(module, nn.ModuleList | nn.Sequential):
                members = [f"{name}.{member}" for member, _ in module.named_children()]
                ran = [call for call in self.calls if call in members]
                is_inner = any(name.startswith(f"{layer}.") for layers in found for layer in layers)
                are_blocks = all(any(True for _ in member.children()) for member in module)
                if ran and ran == members and are_blocks and not is_inner:
                    found.append(members)
        stated = getattr(self.model.config.get_text_config(), "num_hidden_layers", None)
        found = [layers for layers in found if len(layers) == stated] if len(found) > 1 else found
        if len(found) != 1:
            raise self._no_layers()
        return found[0]

    def _no_layers(self) -> InputError:
        return InputError(
            f"This {self.model.config.model_type} model does not hand one tensor through one list of "
            "layers, so there are no places in it to read or edit. Use hooks on checkpoint.model instead."
        )


class HeadPoisoner(TorchFunctionMode):
    """Poisons each head whose number has a given bit, wherever attention is computed."""

    def __init__(self, bit: int) -> None:
        super().__init__()
        self._bit = bit
        self.n_heads = 0  # Of the latest attention.

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        output = function(*arguments, **(options or {}))
        name = getattr(function, "__name__", "")
        is_attention = name in ("softmax", "scaled_dot_product_attention") and output.ndim in (3, 4)
        if not is_attention or output.shape[-2] != TOKENS or len(output) % ROWS:
            return output
        by_head = output.reshape(ROWS, -1, *output.shape[-2:])
        self.n_heads = by_head.shape[1]
        return by_head.masked_fill(self.poisoned(output.device)[:, None, None], torch.nan).reshape(
            output.shape
        )

    def poisoned(self, device: torch.device) -> Tensor:
        """[head]."""
        return (torch.arange(self.n_heads, device=device) >> self._bit) % 2 == 1
