"""Only the tests in this folder may ask the real hub for a model."""

import pytest

from support import refusals
from support.inside import download


@pytest.fixture(scope="session")
def real():
    """Hands back a grid of the real hub once its files are cached, or skips."""

    def cached(grid):
        for spec, refusal in download(grid._specs):
            if refusal:
                refusals.skip(spec.source, refusal)
        return grid

    return cached
