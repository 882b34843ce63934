"""What stepgrid raises and warns. Catch `StepgridError`, or the built-in that an error extends."""


class StepgridError(Exception):
    """The base of every error that stepgrid raises."""


class StepgridWarning(UserWarning):
    """The base of every warning that stepgrid gives."""


class InputError(StepgridError, ValueError):
    """An argument or a user's file cannot be used."""


class NotFoundError(StepgridError, FileNotFoundError):
    """A file, folder, repo or branch does not exist."""


class ExistsError(StepgridError, FileExistsError):
    """A result exists, and may be neither skipped nor replaced."""


class StorageError(StepgridError, OSError):
    """A disk or the hub would not take or give data."""


class RunError(StepgridError, RuntimeError):
    """A checkpoint could not be loaded or scored, or a sweep could not go on."""
