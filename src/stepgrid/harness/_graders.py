"""Whether a task's code is plain: its graders, so that any thread can run them, and what makes its prompts.

Some graders set an alarm, which only a main thread may do, or start processes, which a Dask worker may not.
Several catch the error and mark the answer wrong. So code counts as plain only if all that it calls is known.
"""

from typing import Any

from stepgrid.harness._lm_eval_internals import grading_code
from stepgrid.users_code import Fingerprint, is_library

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
_NAMES_THAT_READ = {"open", "load_dataset", "load_from_disk", "read_csv", "read_json", "read_parquet"}


def has_plain_graders(task: Any) -> bool:
    return _is_plain(grading_code(task), _SUSPECT_NAMES)


def reads_only_its_dataset(task: Any) -> bool:
    """Whether the code that makes a task's prompts is known to consult nothing else."""
    config = {name: value for name, value in vars(task.config).items() if name != "custom_dataset"}
    loader = task.config.custom_dataset
    has_known_loader = loader is None or loader.__module__ == "stepgrid.harness._agreement"
    return (
        has_known_loader
        and not task.config.use_prompt
        and _is_plain(config, _SUSPECT_NAMES | _NAMES_THAT_READ)
    )


def _is_plain(code: Any, suspect_names: set[str]) -> bool:
    fingerprint = Fingerprint(is_library=_is_not_a_tasks_code)
    fingerprint.of(code)
    are_known = (
        any(f"{name}.".startswith(f"{plain}.") for plain in _PLAIN_MODULES) for name in fingerprint.libraries
    )
    return all(are_known) and not fingerprint.obstacles and not fingerprint.names & suspect_names


def _is_not_a_tasks_code(filename: str | None) -> bool:
    """The code of lm-eval's own tasks is installed, but must be looked into like a user's."""
    return is_library(filename) and "lm_eval/tasks/" not in (filename or "").replace("\\", "/")
