"""Building a model whose matrices stay in their files, for a checkpoint that is too large to load.

transformers is given a stand-in for each matrix, which takes the memory of one row. Where the stand-ins end
up shows which stored tensor each weight is, with all of transformers' renamings and checks.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor

from stepgrid._support import logger, reason
from stepgrid.weights._fetch import Fetched
from stepgrid.weights._lengths import without_memory_of_lengths
from stepgrid.weights._loading import check_report, load_config, quiet_transformers, without_weights
from stepgrid.weights._local_files import is_saved_model
from stepgrid.weights.formats import StoredTensor, tensors_in, unwrapped


def stored_tensors(fetched: Fetched) -> dict[str, StoredTensor] | None:
    """By name, from the files' headers. None unless it is plain weights and a config, as transformers saves.

    Whatever is wrong with a file is for the usual way of loading to explain.
    """
    location, part = fetched.location, fetched.parts["model"]
    is_usual = not (location.base or location.trust_remote_code or location.config or location.model_key)
    if not (is_usual and "config.json" in part.hashes and is_saved_model(location)):
        return None
    try:
        files = [tensors_in(part.folder / name) for name in part.weights]
    except Exception as error:  # A damaged file can make either reader raise anything.
        logger.debug("The tensors of %s cannot be read one by one. %s", location.source, reason(error))
        return None
    found = {name: tensor for file in files for name, tensor in file.items()}
    return found if len(found) == sum(map(len, files)) else None


def load_hollow(
    fetched: Fetched, stored: Mapping[str, StoredTensor], dtype: torch.dtype
) -> tuple[Any, dict[str, StoredTensor]] | None:
    """The model, on the CPU, and what each stand-in stands for, by the weight's name.

    None if transformers would have to rearrange the weights, as it does those of a mixture of experts.
    """
    config = load_config(fetched)
    empty = without_weights(config)
    shapes = {tensor.shape for tensor in stored.values()}
    if any(weight.shape not in shapes for weight in empty.parameters()):
        return None

    state, stands_for = {}, {}
    for name, tensor in stored.items():
        if len(tensor.shape) == 2 and tensor.dtype.is_floating_point:
            state[unwrapped(name)] = stand_in = torch.rand(tensor.shape[1], dtype=dtype).expand(tensor.shape)
            stands_for[_identity(stand_in)] = tensor
        else:
            state[unwrapped(name)] = tensor.read()
    options = {"config": config, "dtype": dtype, "ignore_mismatched_sizes": True, "output_loading_info": True}
    with quiet_transformers():
        model, report = type(empty).from_pretrained(None, state_dict=dict(state), **options)
        if model.can_generate():
            model.generation_config = _generation_config(fetched)
    check_report(fetched.location.source, model, report)

    weights = model.state_dict(keep_vars=True)
    matrices = {name: w for name, w in weights.items() if w.ndim == 2 and w.is_floating_point()}
    if any(_identity(matrix) not in stands_for for matrix in matrices.values()):
        return None
    model = without_memory_of_lengths(model.eval())
    return model, {name: stands_for[_identity(matrix)] for name, matrix in matrices.items()}


def _identity(tensor: Tensor) -> Hashable:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def _generation_config(fetched: Fetched) -> Any:
    """Older checkpoints keep those options in their config."""
    part = fetched.parts["model"]
    if "generation_config.json" in part.hashes:
        return transformers.GenerationConfig.from_pretrained(part.folder)
    return transformers.GenerationConfig.from_pretrained(part.folder, "config.json", _from_model_config=True)
