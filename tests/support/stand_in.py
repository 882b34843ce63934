"""Points this process at the stand-in hub. Fixtures that outlive one test use these directly."""

from contextlib import contextmanager

import pytest
from huggingface_hub import constants

from stepgrid import HubCheckpoints
from stepgrid.weights.hub import _faults

from support import tiny
from support.hub import Hub


@contextmanager
def stand_in_hub(home):
    """A stand-in that this process and its children take for the hub, with its cache under `home`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        server = Hub()
        for name, value in server.environment(home).items():
            monkeypatch.setenv(name, value)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HOME", str(home))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
        monkeypatch.setattr(_faults, "RETRY_DELAYS", (0.01, 0.01, 0.01))
        try:
            yield server
        finally:
            server.close()


def publish_tiny(hub, steps=(2, 10, 200), **options):
    """Puts tiny checkpoints on the stand-in hub as lab/tiny, and returns their grid."""
    for step in steps:
        if f"step{step}" not in hub.branches.get("lab/tiny", {}):
            hub.publish("lab/tiny", f"step{step}", tiny.files(step))
    return HubCheckpoints("lab/tiny", step=list(steps), **options)
