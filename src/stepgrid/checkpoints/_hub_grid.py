"""Grids over any repo on the hub."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from stepgrid import weights
from stepgrid._support import as_list, listing
from stepgrid.checkpoints._grid import Checkpoints
from stepgrid.checkpoints._spec import CheckpointSpec, Count, in_two_stages, with_counts
from stepgrid.errors import InputError, NotFoundError, StepgridError
from stepgrid.labels import (
    LABELS,
    Labelling,
    Names,
    Numbers,
    Steps,
    Template,
    Tokens,
    one_label,
    select,
    step_rules,
)
from stepgrid.weights import Branch, is_repo_id, source_named


class HubCheckpoints(Checkpoints):
    """Checkpoints in any hub repo, or in several that are named alike.

    Args:
        repo: A repo's id, which may hold `{family}`, `{size}`, `{seed}` and `{step}`. Any other placeholder
            is a hyperparameter.
        revision: A branch, tag or commit, with the same placeholders: "chck_{step}M",
            "ckpt_{step:03d}", or "main" for a single model.
        family, size, seed, step: Select where there is such a placeholder, and otherwise only label.
            Left out, those in `revision` are read from the repo's branches and tags. The family is by
            default the repo's name.
        tokenizer: A folder, `repo` or `repo@revision`, where the checkpoints lack their own.
        params: The number of parameters, or a dict with one for each size. By default, the model's
            are counted when it is loaded.
        tokens_per_step: The tokens in one training step, or a dict with a number for each size.
            They give the `tokens` and `flops` coordinates.
        **hyperparameters: Their values, as in `lr=["3e-4", "1e-3"]`.

    Other arguments are as in `PythiaCheckpoints`.
    """

    def __init__(
        self,
        repo: str,
        *,
        revision: str = "step{step}",
        family: Names = None,
        size: Names = None,
        seed: Numbers = None,
        step: Steps = None,
        tokens: Tokens = None,
        tokenizer: str | Path | None = None,
        params: Count = None,
        tokens_per_step: Count = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
        **hyperparameters: Any,
    ) -> None:
        repos, revisions = Template(str(repo)), Template(str(revision))
        labelling = Labelling(
            {"family": family, "size": size, "seed": seed, "step": step, **hyperparameters},
            dict.fromkeys([*repos.fields, *revisions.fields]),
            _default_family(repos.text, repos.fields),
        )
        tokenizer_at = source_named(tokenizer) if tokenizer else None
        specs = [
            CheckpointSpec(
                **labelling.labels_of(values), source=branch, model_name=branch.repo, tokenizer=tokenizer_at
            )
            for values, branch in _branches(repos, revisions, labelling.selectors | labelling.hyperparameters)
        ]
        first, later = in_two_stages(labelling.selectors, tokens)
        specs = select(specs, **first, hyperparameters=labelling.hyperparameters)
        specs = select(with_counts(specs, params, tokens_per_step), **later)
        self._fill(specs, device, clean_cache, trust_remote_code)


def _default_family(repo: str, fields: Sequence[str]) -> str:
    """The repo's name without its placeholders: "lab/gpt-{size}-seed{seed}" gives "gpt"."""
    words = "|".join(["seed", "step", *(name for name in fields if name not in LABELS)])
    return re.sub(rf"[-_]?({words})?[-_]?\{{[^}}]*\}}k?", "", repo.rpartition("/")[2]) or repo


def _branches(
    repos: Template, revisions: Template, selectors: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], Branch]]:
    known = {}
    for name, selector in selectors.items():
        if (values := _spelled_out(name, selector, name in repos.fields)) is not None:
            known[name] = values
        elif name in repos.fields:
            raise InputError(f"The hub cannot list repos by pattern, so give each {name} of {repos.text}.")
    for combination in product(*known.values()):
        labels = dict(zip(known, combination, strict=True))
        repo = repos.fill(labels)
        if not is_repo_id(repo):
            raise InputError(f"{repo!r} is not a repo's id, which looks like 'EleutherAI/pythia-14m'.")
        if len(known) == len(selectors):
            yield labels, Branch(repo, revisions.fill(labels))
        else:
            yield from _discover(repo, revisions, labels)


def _spelled_out(name: str, selector: Any, is_in_repo: bool) -> list[Any] | None:
    """A selector's values, or None if it takes the repo's refs to tell."""
    if selector is None:
        return None
    if name not in LABELS and any(isinstance(value, float) for value in as_list(name, selector)):
        if is_in_repo:  # 3e-4 could be spelt in many ways.
            raise InputError(f"Give {name} as text, spelt as in the repo's name, such as {name}='3e-4'.")
        return None
    if name != "step":
        return list(dict.fromkeys(one_label(name, value) for value in as_list(name, selector)))
    steps: list[int] = []
    for rule in step_rules(selector):
        if isinstance(rule, int):
            steps.append(rule)
        elif isinstance(rule, range) and is_in_repo and len(rule) <= 100_000:
            steps.extend(rule)
        else:
            return None
    return list(dict.fromkeys(steps))


def _discover(repo: str, revisions: Template, labels: dict[str, Any]) -> list[tuple[dict[str, Any], Branch]]:
    remedy = "Give step=[...], or revision='main' for a single model."
    try:
        refs = weights.ref_names(repo)
    except StepgridError as error:
        raise type(error)(f"{error} {remedy}") from None
    matches = [(match, Branch(repo, ref)) for ref in refs if (match := revisions.match(ref)) is not None]
    if not matches:
        raise NotFoundError(f"No branch of {repo} is like {revisions.text!r}: {listing(refs)}. {remedy}")
    agreeing = [(labels | read, branch) for read, branch in matches if read | labels == labels | read]
    names = sorted({*labels, *revisions.fields}, key=lambda name: (name == "step", name))  # Run by run.
    return sorted(agreeing, key=lambda pair: [pair[0][name] for name in names])
