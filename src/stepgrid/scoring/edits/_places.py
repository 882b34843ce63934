"""Where a model's residual stream, heads, attention and MLPs are. Each is confirmed before it is used.

    residual --+-- attention [head, head, ...] -> projection --+--+-- MLP --+-- the next layer's residual
               +-----------------------------------------------+  +---------+

A module gives a block's output if nothing else of that block reaches the layer's output, while it does, and
if the residual stream passes it by. The heads are the slices of the projection's input.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepgrid._support import listing, logger, one_of, reason
from stepgrid.errors import InputError
from stepgrid.scoring.edits._hooks import on_input, on_output
from stepgrid.scoring.edits._probe import ROWS, TOKENS, HeadPoisoner, Probe, poison
from stepgrid.scoring.plan import PLACES

_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_OTHER_MIXERS = re.compile(r"mamba|mixer|conv|temporal|ssm", re.IGNORECASE)
_NAMES = {"residual": "residual stream", "head": "heads", "attention": "attention", "mlp": "MLP"}


class Site(NamedTuple):
    module: str
    is_input: bool  # Or else it is the module's output.
    shape: tuple[int, ...]  # Of one token's values.


class Places:
    """What can be read and edited in one model.

    Attributes:
        layers: Each layer's name among the model's modules.
        width: Of the residual stream.
    """

    def __init__(self, model: Any) -> None:
        if model.config.is_encoder_decoder:
            raise InputError(
                "An encoder-decoder has two stacks of layers, so there are no places in it to read or edit. "
                "Use hooks on checkpoint.model instead."
            )
        self._probe = Probe(model)
        self.layers = tuple(self._probe.layers)
        self.width = self._probe.outputs[0].shape[-1]
        self._sites: dict[str, dict[int, Site]] = {}

    def layers_with(self, place: str) -> list[int]:
        """The numbers of the layers in which it is confirmed. A hybrid model has heads only in some."""
        return sorted(self._sites_of(place))

    def n_heads(self, layer: int) -> int:
        return self._site("head", layer).shape[0]

    def _site(self, place: str, layer: int) -> Site:
        kind, sites = self._probe.model.config.model_type, self._sites_of(place)
        if not 0 <= layer < len(self.layers):
            raise InputError(f"There is no layer {layer}. The layers are 0 to {len(self.layers) - 1}.")
        if layer not in sites:
            others = f" They were in layers {listing(sites)}." if sites else ""
            raise InputError(
                f"No values in layer {layer} of this {kind} model could be confirmed as its {_NAMES[place]}."
                f"{others} Choose another place, or use hooks on checkpoint.model."
            )
        return sites[layer]

    def _sites_of(self, place: str) -> dict[int, Site]:
        finders: dict[str, Callable[[], dict[int, Site]]] = {
            "residual": self._find_residuals,
            "head": self._find_heads,
            "attention": partial(self._find_outputs, _is_of_attention),
            "mlp": partial(self._find_outputs, _is_of_mlp),
        }
        if one_of(*PLACES)("place", place) not in self._sites:
            try:
                self._sites[place] = finders[place]()
            except (torch.OutOfMemoryError, MemoryError):
                raise
            except Exception as error:  # Models take NaN in all manner of ways.
                logger.debug("The %s could not be confirmed. %s", _NAMES[place], reason(error))
                self._sites[place] = {}
        return self._sites[place]

    def _find_residuals(self) -> dict[int, Site]:
        """A layer's input must reach its output through no matrix."""
        probe = self._probe
        matrices = [name for layer in self.layers for name in self._with_matrices(layer, lambda _: True)]
        outputs = probe.outputs_with(self._hooks(matrices, torch.zeros_like), poisoned_inputs=True)
        return {
            number: Site(layer, True, (self.width,))
            for number, layer in enumerate(self.layers)
            if probe.inputs[number].shape == (ROWS, TOKENS, self.width) and outputs[number].isnan().all()
        }

    def _find_outputs(self, is_of_block: Callable[[str], bool]) -> dict[int, Site]:
        """The block's last matrix is tried first, and then each module around that."""
        blocks = {at: self._with_matrices(layer, is_of_block) for at, layer in enumerate(self.layers)}
        candidates = {
            at: self._candidates(self.layers[at], names[-1]) for at, names in blocks.items() if names
        }
        sites = {}
        while tried := {at: names.pop(0) for at, names in candidates.items() if names and at not in sites}:
            whole_blocks = self._hooks((name for at in tried for name in blocks[at]), poison)
            cut_off = self._probe.outputs_with(whole_blocks + self._hooks(tried.values(), torch.zeros_like))
            reached = self._probe.outputs_with(self._hooks(tried.values(), poison))
            passed = self._probe.outputs_with(
                self._hooks(tried.values(), torch.zeros_like), poisoned_inputs=True
            )
            for at, name in tried.items():
                if cut_off[at].isfinite().all() and reached[at].isnan().all() and passed[at].isnan().all():
                    sites[at] = Site(name, False, (self.width,))
        return sites

    def _find_heads(self) -> dict[int, Site]:
        """Half of the heads are poisoned at a time, until each has been told from every other."""
        projections = {at: site.module for at, site in self._sites_of("attention").items()}
        sites: dict[int, Site] = {}
        for bit in count():
            sites = self._heads_told_apart(projections, bit)
            projections = {at: site.module for at, site in sites.items()}
            if all(site.shape[0] <= 2 << bit for site in sites.values()):
                break
        return sites

    def _heads_told_apart(self, projections: dict[int, str], bit: int) -> dict[int, Site]:
        poisoner, sites = HeadPoisoner(bit), {}

        def look(layer: int, mixed: Tensor) -> Tensor:
            n_heads = poisoner.n_heads
            if n_heads and mixed.shape[:-1] == (ROWS, TOKENS) and mixed.shape[-1] % n_heads == 0:
                by_head = mixed.unflatten(-1, (n_heads, -1))
                if (by_head.isnan() == poisoner.poisoned(mixed.device)[:, None]).all():
                    sites[layer] = Site(projections[layer], True, tuple(by_head.shape[2:]))
            return mixed.nan_to_num()

        def forget(_: Tensor) -> None:
            poisoner.n_heads = 0

        hooks = [on_input(layer, forget) for layer in self._probe.modules(self.layers)]
        for layer, projection in zip(projections, self._probe.modules(projections.values()), strict=True):
            if not any(True for _ in projection.children()):
                hooks.append(on_input(projection, partial(look, layer), goes_first=True))
        with poisoner:
            self._probe.outputs_with(hooks)
        return sites

    def _with_matrices(self, layer: str, is_of_block: Callable[[str], bool]) -> list[str]:
        """The modules of a layer that have matrices of their own, in the order in which they finished."""
        inner = [name for name in self._probe.calls if name.startswith(f"{layer}.")]
        return [
            name
            for name, module in zip(inner, self._probe.modules(inner), strict=True)
            if is_of_block(name.removeprefix(layer)) and _has_matrices(module, name, inner)
        ]

    def _candidates(self, layer: str, last: str) -> list[str]:
        """One among a list of experts is none, even if the probe's tokens all went to it."""
        probe = self._probe
        names: list[str] = []
        while last != layer:
            if isinstance(probe.model.get_submodule(last), nn.ModuleList | nn.ModuleDict):
                names.clear()
            names.append(last)
            last = last.rpartition(".")[0]
        shapes = (ROWS, TOKENS, self.width), (ROWS * TOKENS, self.width)
        return [name for name in names if probe.calls.count(name) == 1 and probe.shapes[name] in shapes]

    def _hooks(self, names: Iterable[str], change: Callable[[Tensor], Tensor]) -> list[Any]:
        return [on_output(module, change) for module in self._probe.modules(dict.fromkeys(names))]


def _has_matrices(module: nn.Module, name: str, ran: list[str]) -> bool:
    """Those of a child that never runs count as its own, since it then uses their weights itself."""
    unrun = [child for part, child in module.named_children() if not _ran_within(f"{name}.{part}", ran)]
    weights = [*module.parameters(recurse=False), *(each for child in unrun for each in child.parameters())]
    return any(weight.ndim >= 2 for weight in weights)


def _ran_within(name: str, ran: list[str]) -> bool:
    return any(f"{other}.".startswith(f"{name}.") for other in ran)


def _is_of_attention(name: str) -> bool:
    return bool(_ATTENTION.search(name))


def _is_of_mlp(name: str) -> bool:
    return not _ATTENTION.search(name) and not _OTHER_MIXERS.search(name.split(".")[1])
