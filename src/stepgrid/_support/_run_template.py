"""A path that names a run's folder, or several by a template."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from stepgrid._support._template import Template

STEP_NAME = re.compile(
    r"(?:checkpoint|ckpt|step|global_step|iter)[-_]?(\d+)"
)  # As trainers name checkpoints.


class RunTemplate:
    """A path that exists is never a template, whatever braces it has."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links' names)
        is_plain = self.root.exists() or "{" not in str(self.root)
        self._template = None if is_plain else Template(self.root.as_posix())

    @property
    def is_plain(self) -> bool:
        return self._template is None

    @property
    def fields(self) -> list[str]:
        return self._template.fields if self._template else []

    @property
    def folder(self) -> Path:
        """The run's folder, or the last one before the first placeholder."""
        if self.is_plain:
            return self.root.parent if self.root.is_file() else self.root
        return next(path for path in self.root.parents if "{" not in str(path))

    def matches(self) -> list[tuple[dict[str, Any], Path]]:
        """The paths that exist now, each with what fills its placeholders."""
        if self._template is None:
            return [({}, self.root)] if self.root.exists() else []
        paths = map(Path, sorted(glob.glob(self._template.glob)))  # noqa: PTH207 (the pattern is absolute)
        return [
            (values, path) for path in paths if (values := self._template.match(path.as_posix())) is not None
        ]
