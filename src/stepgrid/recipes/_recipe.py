"""A recipe is its options and a way to train with them. torch is imported only when training starts."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from stepgrid._support import device_name, require_extra, require_model_libraries
from stepgrid.checkpoints import LocalCheckpoints
from stepgrid.errors import InputError
from stepgrid.recipes._options import PathLike, TrainingOptions, options_of, source

if TYPE_CHECKING:
    import torch

    from stepgrid.recipes._trainer import Trainer


class Recipe(TrainingOptions):
    _trainer_class: ClassVar[str]  # As "module:name", since that module imports torch.
    _libraries: ClassVar[tuple[str, ...]] = ()  # Those of the extra that only this recipe needs.

    def train(
        self, output_dir: PathLike, *, device: str | None = None, progress: bool = True
    ) -> LocalCheckpoints:
        """Write the run to a folder, or go on with it from where it stopped, and return its checkpoints.

        `device=None` is a GPU if there is one.
        """
        require_model_libraries()
        require_extra(self._name, "tensorboard")
        from stepgrid.recipes._run_folder import RunFolder

        folder = RunFolder(output_dir, self._name, self._settings(sources=False))
        device = device_name(device)
        for name, place in self._settings(sources=True).items():
            if place and folder.path.resolve().is_relative_to(Path(place).expanduser().resolve()):
                raise InputError(
                    f"{output_dir} lies inside the {name}, {place}, so the run would come to read its own "
                    "files. Name a folder outside it."
                )

        from stepgrid.recipes._loop import reproducible, seed_step, train
        from stepgrid.weights import choose_device, quiet_transformers

        chosen = choose_device(device)
        with quiet_transformers(), reproducible(chosen):
            seed_step(self.seed, 0)
            trainer = self._trainer(chosen)
            with folder.opened(trainer.contents, self._settings(sources=True), trainer.held_out):
                train(trainer, folder, progress=progress)
        return LocalCheckpoints(folder.path, seed=self.seed)

    def _settings(self, *, sources: bool) -> dict[str, Any]:
        options = options_of(type(self))
        return {f.name: getattr(self, f.name) for f, about in options if (about.check is source) == sources}

    def _trainer(self, device: "torch.device") -> "Trainer":
        """Read and check the data and models, and write nothing."""
        require_extra(self._name, *self._libraries)
        return pkgutil.resolve_name(self._trainer_class)(self, device)
