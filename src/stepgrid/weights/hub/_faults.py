"""Trying a request to the hub again while its fault may pass, and explaining one that will not."""

import logging
import random
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx2
from huggingface_hub import errors

from stepgrid._support import NEVER_CANCELLED, Cancellation, announce, quiet, reason, redact
from stepgrid.errors import NotFoundError, StepgridError, StorageError
from stepgrid.weights._host_faults import means_a_full_disk

T = TypeVar("T")

_log = logging.getLogger(__name__)

RETRY_DELAYS: tuple[float, ...] = (0.5, 1, 2, 4, 8, 16)  # seconds
_RETRIES_WHEN_DOWN = 3  # A hub that cannot be connected to is given up on sooner.
_LONGEST_DELAY = 300
_RATE_LIMITED = (
    "The hub is limiting the rate of requests, so stepgrid is waiting, for five minutes at most each time. "
    "Logging in raises the limit: run `hf auth login` or set HF_TOKEN, on the workers too."
)


class UnreachableError(StorageError):
    """The hub gave no answer, as opposed to saying no."""


class AllowanceError(StorageError):
    """The account has downloaded all that the hub allows it, so every further download would fail too."""


class XetError(OSError):
    """Xet, the hub's route for large files, gave up. Its own errors are built-ins that hold only text."""

    @property
    def status(self) -> int:
        found = re.search(r"HTTP status \w+ error \((\d{3})", str(self))
        return int(found[1]) if found else 0


def ask_hub(
    what: str, call: Callable[[], T], cancellation: Cancellation = NEVER_CANCELLED, *, patient: bool = True
) -> T:
    """Call the hub, back off while its fault may pass, and put its errors in plain words."""
    retries = 0
    with quiet(), _announcing_the_clients_waits():
        while True:
            cancellation.check()
            try:
                return call()
            except (OSError, httpx2.HTTPError) as error:
                fault = _underlying(error)
            delays = RETRY_DELAYS
            if isinstance(fault, httpx2.ConnectError | httpx2.ConnectTimeout):
                delays = RETRY_DELAYS[: _RETRIES_WHEN_DOWN if patient else 0]
            if not _may_pass(fault) or retries >= len(delays):
                raise _explain(what, fault) from None
            _log.info("The hub gave %s for %s. Trying again.", _brief(fault), what)
            if _status(fault) == 429:
                announce(_RATE_LIMITED)
            jitter = random.SystemRandom().uniform(1, 1.5)  # The global generator may be a running cell's.
            cancellation.sleep(max(delays[retries] * jitter, _requested_delay(fault)))
            retries += 1


@contextmanager
def _announcing_the_clients_waits() -> Iterator[None]:
    """For files, the hub client waits out a rate limit by itself, and only its log says so."""
    this_thread = threading.get_ident()

    def notice(record: logging.LogRecord) -> bool:
        if record.thread == this_thread and record.getMessage().startswith("HTTP Error 429"):
            announce(_RATE_LIMITED)
        return True

    clients_log = logging.getLogger("huggingface_hub.utils._http")
    clients_log.addFilter(notice)
    try:
        yield
    finally:
        clients_log.removeFilter(notice)


def _underlying(error: BaseException) -> BaseException:
    """The hub client reports any failure to connect as a file that is missing from its cache."""
    return (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error


def _status(error: BaseException) -> int:
    if isinstance(error, XetError):
        return error.status
    return getattr(getattr(error, "response", None), "status_code", 0)


def _may_pass(error: BaseException) -> bool:
    if means_a_full_disk(error):
        return False
    cut_short = "Consistency check failed" in str(error) or (isinstance(error, XetError) and not error.status)
    busy = _status(error) in (408, 429) or _status(error) >= 500
    return cut_short or busy or isinstance(error, httpx2.TransportError)


def _requested_delay(error: BaseException) -> float:
    """Seconds for which the hub asked to be left alone."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    seconds = headers.get("Retry-After") or headers.get("RateLimit", "").rpartition("t=")[2]
    return min(float(seconds), _LONGEST_DELAY) if seconds.isdecimal() else 0


def _brief(error: BaseException) -> str:
    return f"HTTP {_status(error)}" if _status(error) else reason(error).splitlines()[0]


def _explain(what: str, error: BaseException) -> StepgridError:
    login = "log in with `hf auth login` or set HF_TOKEN, on the workers too"
    if _status(error) == 402:
        explanation = getattr(error, "server_message", None) or "The account's download allowance is used up."
        return AllowanceError(
            f"The hub refuses further downloads (HTTP 402, for {what}). {redact(explanation)}"
        )
    if _status(error) == 429:
        return UnreachableError(f"The hub's rate limit kept {what} back (HTTP 429). To raise it, {login}.")
    if isinstance(error, XetError) and not means_a_full_disk(error):
        return (UnreachableError if _may_pass(error) else StorageError)(
            f"Xet, the hub's route for large files, did not give {what} ({_brief(error)}). Try again later, "
            "or set HF_HUB_DISABLE_XET=1 to download over plain HTTPS."
        )
    if _may_pass(error):
        return UnreachableError(f"The hub did not answer for {what} ({_brief(error)}). Try again later.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return UnreachableError(
            f"HF_HUB_OFFLINE is set, so the hub cannot be asked for {what}. "
            "`stepgrid download` fills the cache on a machine that is online."
        )
    if isinstance(error, errors.GatedRepoError):
        return StorageError(f"Access to {what} is gated. Accept its terms on the hub, then {login}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return NotFoundError(f"The hub has no such branch: {what}.")
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) == 404:
        return NotFoundError(f"The hub does not have {what}. If it is private, {login}.")
    if _status(error) in (401, 403):
        return StorageError(f"The hub refused {what} ({_brief(error)}). If it is private, {login}.")
    return StorageError(f"Could not fetch {what}: {_brief(error)}")
