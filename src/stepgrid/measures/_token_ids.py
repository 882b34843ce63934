"""The check that ids from a token file can be a model's."""

import numpy as np

from stepgrid.errors import InputError


def require_ids_below(vocabulary_size: int | None, ids: np.ndarray, file_name: str) -> None:
    """Any id passes if the size is not known."""
    if vocabulary_size and (strays := ids[(ids < 0) | (ids >= vocabulary_size)]).size:
        raise InputError(
            f"{file_name} has id {strays[0]}, outside the model's vocabulary of {vocabulary_size}. It was "
            "made with another tokenizer, or needs another token_dtype."
        )
