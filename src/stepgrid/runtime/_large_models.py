"""Models too large for their device. Each forward pass reads their matrices from the files, in turn."""

from typing import TYPE_CHECKING, Any

from stepgrid import scoring, weights
from stepgrid._support import logger
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.runtime._runtime import Runtime

if TYPE_CHECKING:
    import torch


# Why a whole model is needed, and for the first, what else can be done.
FOR_GENERATION = "Generation needs the whole model on the device", "leave out the tasks that generate"
FOR_OTHER_FORMATS = (
    "Only weights that transformers reads from its own files as they are can be scored a layer at a time"
)
_FOR_A_REFERENCE = "A reference is held whole"


def may_be_too_large(file_bytes: int, runtime: Runtime, device: "torch.device") -> bool:
    """Files take at least two bytes for each parameter. Counting the parameters takes longer than this."""
    return not runtime.room_on(device).suits(file_bytes / 2 * runtime.bytes_for_a_weight())


def check_before_download(
    spec: CheckpointSpec,
    params: int,
    runtime: Runtime,
    device: "torch.device",
    *,
    generates: bool,
    is_reference: bool,
) -> None:
    room, bytes_each = runtime.room_on(device), runtime.bytes_for_a_weight()
    if is_reference:
        room.require(spec.model_name, params, bytes_each, _FOR_A_REFERENCE)
    elif spec.base or spec.trust_remote_code or spec.config:
        room.require(spec.model_name, params, bytes_each, FOR_OTHER_FORMATS)
    elif generates:
        fewest = 2 if runtime.backend_on(device).keeps_stored_precision else bytes_each
        room.require(spec.model_name, params, fewest, *FOR_GENERATION)


def params_if_too_large(
    fetched: "weights.Fetched", config: Any, runtime: Runtime, device: "torch.device"
) -> int | None:
    part = fetched.parts.get("base") or fetched.parts["model"]
    file_bytes = sum((part.folder / name).stat().st_size for name in part.weights)
    if fetched.location.loader or not may_be_too_large(file_bytes, runtime, device):
        return None
    params = weights.count_parameters(config)
    return (
        params
        if params and not runtime.room_on(device).suits(params * runtime.bytes_for_a_weight())
        else None
    )


def load_in_place(fetched: "weights.Fetched", runtime: Runtime, device: "torch.device") -> Any:
    """Its matrices stay in their files, unless they fit as they are stored. None if it cannot be built."""
    import torch

    dtype, stored = getattr(torch, runtime.options.model_dtype), weights.stored_tensors(fetched)
    if not stored or (hollow := weights.load_hollow(fetched, stored, dtype)) is None:
        return None
    model, matrices = hollow
    scoring.replace_weights(model, lambda name, weight: weight.new_empty(0) if name in matrices else weight)
    model.to(device)
    scoring.replace_weights(
        model,
        lambda name, weight: (
            scoring.StoredWeight(matrices[name], dtype, device) if name in matrices else weight
        ),
    )
    backend, stored_bytes = (
        runtime.backend_on(device),
        sum(matrix.nbytes for matrix in set(matrices.values())),
    )
    if backend.keeps_stored_precision and runtime.room_on(device).suits(stored_bytes):
        backend.hold(model)
    else:
        logger.info(
            "%s is too large for %s, so it is scored a layer at a time.", fetched.location.source, device
        )
    return model


def weights_in_files(model: Any) -> "list[scoring.StoredWeight]":
    return [
        weight
        for weight in model.parameters()
        if isinstance(weight, scoring.StoredWeight) and weight.is_in_file
    ]
