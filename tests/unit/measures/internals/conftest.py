import json
from functools import cache

import pytest

from stepgrid import LocalCheckpoints

from support import tiny


@pytest.fixture(scope="package")
def documents():
    """Of several lengths, so that batches are padded and the longest takes several windows."""
    return [tiny.TEXT, "The cat sat.", " ".join(reversed(tiny.TEXT.split())), "We think so, again and again."]


@pytest.fixture(scope="package")
def text(documents, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "held.jsonl"
    path.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    return path


@pytest.fixture(scope="package")
def run_of(tmp_path_factory):
    """Two checkpoints of an architecture, at steps 0 and 10, which no test may change."""

    @cache
    def make(kind, **changes):
        return LocalCheckpoints(tiny.run(tmp_path_factory.mktemp(kind) / kind, (0, 10), kind, **changes))

    return make
