import pytest

from support import lab


@pytest.fixture
def folder(tmp_path, out):
    """A run of three steps, on which the task f has been scored."""
    lab.sweep(folder := lab.new_run(tmp_path / "run"), {"f": lab.task(1)}, out)
    return folder
