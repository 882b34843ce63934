"""What the tests of training runs share."""

import pytest


@pytest.fixture(scope="session")
def unbroken(kitchen, tmp_path_factory):
    """Gives the folder of a recipe's undisturbed run, which no test may change."""
    folder = tmp_path_factory.mktemp("unbroken")

    def run(name):
        kitchen.train(name, folder / name)
        return folder / name

    return run
