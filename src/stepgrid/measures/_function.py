"""A user's plain function of a checkpoint, as a measure."""

from collections.abc import Callable
from typing import Any

from stepgrid.checkpoints import Checkpoint
from stepgrid.measures._keys import key_for_one_run
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.users_code import Fingerprint, UsersCode, call_as_user, installed_releases


class Function(Measure):
    """The function gets a model of its own, so it may change it."""

    version = 1

    def __init__(self, function: Callable[[Checkpoint], Any]) -> None:
        self.function = function
        named = getattr(function, "func", function)  # A partial has no name of its own.
        self._name = getattr(named, "__name__", type(named).__name__)
        fingerprint = Fingerprint()
        self._digest = fingerprint.of(function)
        self.code = UsersCode.met_by(fingerprint, releases=installed_releases(fingerprint.libraries))
        if obstacles := [*fingerprint.obstacles, *self.code.unseen_reads]:
            self._digest = key_for_one_run(self._name, obstacles)

    def describe(self) -> Description:
        content = [self._digest, self.code.releases] if self.code.releases else [self._digest]
        return Description(label=self._name, follows=["dtype"], content=content)

    def run(self, checkpoint: LoadedCheckpoint) -> Any:
        return call_as_user(self.function, checkpoint.private_copy())
