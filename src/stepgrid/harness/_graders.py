"""Whether a task's graders can run on any thread.

Some set an alarm, which only a main thread may do, or start processes, which a Dask worker may not. Several
catch the error and mark the answer wrong. So a grader counts as plain only if all that it calls is known.
"""

from typing import Any

from stepgrid.harness._lm_eval_internals import grading_code
from stepgrid.measures.private_api import Fingerprint, is_library

_PLAIN_MODULES = (
    *(
        "abc",
        "ast",
        "builtins",
        "collections",
        "copy",
        "copyreg",
        "dataclasses",
        "decimal",
        "enum",
        "fractions",
    ),
    *(
        "functools",
        "_functools",
        "itertools",
        "json",
        "logging",
        "math",
        "operator",
        "re",
        "regex",
        "statistics",
    ),
    *("string", "sys", "typing", "unicodedata", "warnings"),
    *("datasets", "numpy", "pandas", "sacrebleu", "scipy", "sklearn"),
    *("lm_eval.api", "lm_eval.config", "lm_eval.filters", "lm_eval.utils"),
)
_SUSPECT_NAMES = {"eval", "exec", "random"}


def has_plain_graders(task: Any) -> bool:
    fingerprint = Fingerprint(is_library=_is_not_a_tasks_code)
    fingerprint.of(grading_code(task))
    are_known = (
        any(f"{name}.".startswith(f"{plain}.") for plain in _PLAIN_MODULES) for name in fingerprint.libraries
    )
    return all(are_known) and not fingerprint.obstacles and not fingerprint.names & _SUSPECT_NAMES


def _is_not_a_tasks_code(filename: str | None) -> bool:
    """The code of lm-eval's own tasks is installed, but must be looked into like a user's."""
    return is_library(filename) and "lm_eval/tasks/" not in (filename or "").replace("\\", "/")
