"""Trying a request to the hub again while its fault may pass, and explaining one that will not."""

import logging
from collections.abc import Callable
from typing import TypeVar

import httpx2
import tenacity
from huggingface_hub import errors

from stepgrid._support import NEVER_CANCELLED, Cancellation, quiet, reason
from stepgrid.errors import NotFoundError, StepgridError, StorageError

T = TypeVar("T")

_log = logging.getLogger(__name__)

RETRY_DELAYS = (0.5, 1, 2, 4, 8, 16)  # seconds
_RETRIES_WHEN_DOWN = 3  # A hub that cannot be connected to is given up on sooner.
_LONGEST_DELAY = 300


class UnreachableError(StorageError):
    """The hub gave no answer, as opposed to saying no."""


def ask_hub(
    what: str, call: Callable[[], T], cancellation: Cancellation = NEVER_CANCELLED, *, patient: bool = True
) -> T:
    """Call the hub, back off while its fault may pass, and put its errors in plain words."""

    def should_stop(state: tenacity.RetryCallState) -> bool:
        is_down = isinstance(_fault_of(state), httpx2.ConnectError | httpx2.ConnectTimeout)
        retries = (_RETRIES_WHEN_DOWN if patient else 0) if is_down else len(RETRY_DELAYS)
        return state.attempt_number > min(retries, len(RETRY_DELAYS))

    def log_retry(state: tenacity.RetryCallState) -> None:
        _log.info("The hub gave %s for %s. Trying again.", _brief(_fault_of(state)), what)

    backoff = tenacity.wait_chain(*(tenacity.wait_random(delay, 1.5 * delay) for delay in RETRY_DELAYS))
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _may_pass(_underlying(error))),
        stop=should_stop,
        wait=lambda state: max(backoff(state), _requested_delay(_fault_of(state))),
        before=lambda _: cancellation.check(),
        before_sleep=log_retry,
        sleep=cancellation.sleep,
        reraise=True,
    )
    try:
        with quiet():
            return retrying(call)
    except (OSError, httpx2.HTTPError) as error:
        raise _explain(what, _underlying(error)) from None


def _fault_of(state: tenacity.RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return _underlying(error)


def _underlying(error: BaseException) -> BaseException:
    """The hub client reports any failure to connect as a file that is missing from its cache."""
    return (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error


def _status(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _may_pass(error: BaseException) -> bool:
    cut_short = "Consistency check failed" in str(error)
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
