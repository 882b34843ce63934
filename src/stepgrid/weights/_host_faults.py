"""Errors that are down to the machine, so that another machine may well succeed."""

import errno
import os

from stepgrid.errors import InputError, NotFoundError, StepgridError, StorageError


class HostError(StepgridError):
    """The base of them all."""


class UnusableDeviceError(HostError, InputError):
    """The GPU is not there, or nothing can be put on it."""


class TooLargeError(HostError, InputError):
    """A model is needed whole, and its parameters alone take more memory than the device has."""


class DiskFullError(HostError, StorageError):
    """There is no room to download a checkpoint."""


class NotHereError(NotFoundError):
    """A local checkpoint is not on this machine. It may have been deleted from all of them."""


def means_a_full_disk(error: BaseException) -> bool:
    """Xet's errors have no number, but quote the system's words."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))
