"""Find out which version of its weights each checkpoint has now, without downloading them."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from stepgrid import weights
from stepgrid._support import counted, digest, hash_files, listing, warn
from stepgrid.checkpoints._given_transforms import GivenTransform, with_keys
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.errors import StepgridError
from stepgrid.labels import ingredients_of
from stepgrid.suites import Labels
from stepgrid.users_code import Fingerprint
from stepgrid.weights import Branch, is_being_deleted, local_files

_WORTH_LISTING = 8  # branches of one repo, above which one listing beats asking for each


def current_versions(stored: Mapping[CheckpointSpec, str | None]) -> dict[CheckpointSpec, str]:
    """Each checkpoint's version now. `stored` has the one last scored, which stands if the hub is silent.

    It also stands for a checkpoint that a trainer has deleted since. One that is not known is left out.
    """
    if not any(spec.derivation for spec in stored):
        return _of_intact(stored)
    of_ingredients: dict[CheckpointSpec, str | None] = {}
    for spec, version in stored.items():
        before = ingredients_of(version or "")
        known = before if len(before) == len(spec.ingredients) else before[:1]
        for ingredient, last_scored in zip_longest(spec.ingredients, known):
            of_ingredients[ingredient] = of_ingredients.get(ingredient) or last_scored
    now = _of_intact(of_ingredients)
    return {
        spec: spec.version_from(now[each] for each in spec.ingredients)
        for spec in stored
        if all(each in now for each in spec.ingredients)
    }


def _of_intact(stored: Mapping[CheckpointSpec, str | None]) -> dict[CheckpointSpec, str]:
    branches = {source for spec in stored for source in spec.parts.values() if isinstance(source, Branch)}
    commits = _commits(branches)
    if silent := branches - set(commits):
        warn(
            f"The hub did not say where {counted(len(silent), 'revision')} now point, so their "
            f"stored commits stand: {listing(sorted(map(str, silent)), 3)}."
        )
    versions, moved = {}, []
    for spec, version in stored.items():
        before, now = spec.split_version(version), []
        for role, source in spec.parts.items():
            if isinstance(source, Path):
                is_gone = before.get(role) and role == "model" and is_being_deleted(spec)
                found = "" if is_gone else _local_version(spec, role)
                now.append(found or before.get(role, ""))
            else:
                now.append(commits.get(source) or before.get(role, ""))
                if before.get(role) and before[role] != now[-1]:
                    moved.append(f"{source} ({before[role][:7]} to {now[-1][:7]})")
        if all(now):
            versions[spec] = spec.join_versions(now)
    if moved:
        warn(f"Moved since they were scored, and so scored again: {listing(dict.fromkeys(moved))}.")
    return versions


def changed_weights(scored: Sequence[tuple[str, str]]) -> dict[tuple[str, str], tuple[bool, str]]:
    """For each stored `source` and `version`, whether it has changed since, and any remark."""
    parts = {each: _parts_of(*each) for each in scored}
    commits = _commits({place for own in parts.values() for place, _ in own if isinstance(place, Branch)})
    found = {}
    for (source, version), own in parts.items():
        changed, unknown = list[Branch | Path](), list[Branch | Path]()
        for number, (place, before) in enumerate(own):
            now = {commits.get(place)} if isinstance(place, Branch) else _digests_of(place, version, number)
            if before not in now:
                (changed if any(now) else unknown).append(place)
        if changed:
            found[source, version] = True, "the checkpoint's files have changed"
        elif unknown:
            is_on_hub = isinstance(unknown[0], Branch)
            found[source, version] = (
                False,
                "the hub did not say if its weights have changed"
                if is_on_hub
                else "its checkpoint is not here to check",
            )
    return found


def _parts_of(source: str, version: str) -> list[tuple[Branch | Path, str]]:
    """Where each part of a stored cell's checkpoint is, and its commit or digest then."""
    versions = [each for each in ingredients_of(version)[0].split("+") if "-" not in each and each != "code"]
    return [
        (Path(place) if Path(place).is_absolute() else Branch(*place.split("@", 1)), before)
        for place, before in zip(source.split(" + "), versions, strict=False)
    ]


def _digests_of(path: Path, version: str, number: int) -> set[str | None]:
    """A record does not say whether its second part is a tokenizer or a base model, so both are tried."""
    own = ingredients_of(version)[0]
    # Which files count depends only on whether there is a loader or a config, and not on what they are.
    stand_ins: dict[str, Any] = {
        "loader": "+load-" in own or None,
        "config": "{}" if "+config-" in own else None,
    }
    location = weights.Location(
        source=path, tokenizer=path, base=path, trust_remote_code="+code" in own, **stand_ins
    )
    try:
        if not path.exists() or (number == 0 and is_being_deleted(location)):
            return set()
        return {_local_version(location, role) for role in (["tokenizer", "base"] if number else ["model"])}
    except StepgridError:
        return set()


def versions_for_key(specs: Sequence[CheckpointSpec]) -> list[tuple[Labels, str]]:
    """The labels and current version of checkpoints that a user's code holds."""
    cached = {each: _cached_version(each) for spec in specs for each in spec.ingredients}
    versions = cached | current_versions(dict(cached))
    keyed = map(partial(with_keys, key_of=_key_by_code), specs)
    return [(spec.labels, spec.version_from(versions[each] for each in spec.ingredients)) for spec in keyed]


def _key_by_code(given: GivenTransform) -> str:
    fingerprint = Fingerprint(paths_by_content=True)
    with given.surroundings():
        key = fingerprint.of(given.transform)
    return uuid.uuid4().hex if fingerprint.obstacles else key


def _cached_version(spec: CheckpointSpec) -> str:
    """The commits that the hub cache has, which are what would be loaded if the hub were silent."""
    listings = (
        weights.cached_listing(source.repo, source.revision) if isinstance(source, Branch) else None
        for source in spec.parts.values()
    )
    return spec.join_versions([found.commit if found else "" for found in listings])


def _local_version(spec: weights.Location, role: str) -> str:
    try:
        return digest(hash_files(*local_files(spec, role)))
    except OSError:  # the worker will say what is wrong
        return ""


def _commits(branches: set[Branch]) -> dict[Branch, str]:
    by_repo = defaultdict(list)
    for branch in branches:
        by_repo[branch.repo].append(branch)
    commits: dict[Branch, str] = {}
    unreachable = False  # then no more is asked: each question could take a timeout

    def ask(repo: str, group: list[Branch]) -> None:
        nonlocal unreachable
        if unreachable:
            return
        try:
            if len(group) > 1:
                refs = weights.branch_commits(repo, patient=False)
                commits.update({b: refs[b.revision] for b in group if refs.get(b.revision)})
            else:
                commits[group[0]] = weights.branch_commit(repo, group[0].revision)
        except weights.UnreachableError:
            unreachable = True
        except StepgridError:
            pass  # Mirrors do not list refs, and branches get deleted.

    with ThreadPoolExecutor(8) as pool:
        large = {repo: group for repo, group in by_repo.items() if len(group) > _WORTH_LISTING}
        list(pool.map(ask, large, large.values()))
        list(pool.map(lambda branch: ask(branch.repo, [branch]), branches - set(commits)))
    return commits
