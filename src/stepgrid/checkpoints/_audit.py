"""Find published checkpoints that are not what their labels say."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

import pandas as pd

from stepgrid import weights
from stepgrid._support import listing, quiet, reason
from stepgrid.checkpoints._checkpoint import Checkpoint
from stepgrid.checkpoints._grid import specs_of
from stepgrid.checkpoints._spec import CheckpointSpec, intact_specs
from stepgrid.errors import NotFoundError, StepgridError
from stepgrid.suites import SUITES, is_a_shared_start
from stepgrid.weights import Branch, Source, has_tokenizer, tokenizer_files

if TYPE_CHECKING:
    from stepgrid.weights import Inventory


Finding = tuple[CheckpointSpec, str, str]
Run = Mapping[CheckpointSpec, "Inventory"]  # in order of step

_BOOKKEEPING = {"_name_or_path", "name_or_path", "transformers_version", "use_cache"}
_GAP = 20  # times the usual distance between branches


def audit(checkpoints: Iterable[Checkpoint]) -> pd.DataFrame:
    """Check a grid's files for known kinds of defect, downloading no weights.

    Returns a row for each finding, with `family`, `size`, `seed`, `step`, `finding` and `detail`.
    A clean grid gives no rows. docs/checkpoints.md lists the findings.
    """
    order = {spec: i for i, spec in enumerate(intact_specs(specs_of(checkpoints)))}
    specs = sorted(order, key=lambda spec: spec.step)
    mains = {Branch(s.source.repo) for s in specs if isinstance(s.source, Branch)}
    sources = list({*(spec.source for spec in specs), *mains})
    with quiet(), ThreadPoolExecutor(8) as pool:
        found = dict(zip(sources, pool.map(_inventory, sources), strict=True))
        findings: list[Finding] = []
        runs: dict[tuple[str, str, int], dict[CheckpointSpec, Inventory]] = defaultdict(dict)
        for spec in specs:
            files = found[spec.source]
            if isinstance(files, Exception):
                missing = isinstance(files, NotFoundError)
                findings.append((spec, "missing" if missing else "unchecked", reason(files)))
            else:
                runs[spec.run][spec] = files
                findings += _alone(spec, files)
        findings += _twins({spec: files for run in runs.values() for spec, files in run.items()})
        for run in runs.values():
            findings += [*_odd_sizes(run), *_changes(run), *_against_the_repo(run, found)]
    rows = [(*spec.labels, *rest) for spec, *rest in sorted(findings, key=lambda f: order[f[0]])]
    return pd.DataFrame(rows, columns=["family", "size", "seed", "step", "finding", "detail"])


def _inventory(source: Source) -> "Inventory | Exception":
    try:
        return weights.Inventory.of(source)
    except (StepgridError, OSError) as error:
        return error


def _alone(spec: CheckpointSpec, files: "Inventory") -> Iterator[Finding]:
    loaded = files.weights
    if not loaded:
        yield spec, "no_weights", f"It holds only {listing(files.sizes) or 'an empty folder'}."
        return
    if unknown := [name for name in loaded if name not in files.ids]:
        remedy = "Run `stepgrid download`, then audit again."
        yield spec, "unchecked", f"The hub gives no hash of {listing(unknown, 2)}. {remedy}"
    total = re.search(r"-of-(\d+)\.", loaded[0])
    if total and len(loaded) < int(total[1]):
        yield spec, "missing_shards", f"It has {len(loaded)} of {int(total[1])} shards."
    if len(loaded) == 1 and (shards := [names for names in files.weight_sets if len(names) > 1]):
        yield spec, "shadowed_shards", f"{loaded[0]} is loaded, and hides {listing(shards[0], 2)}."
    if files.listing and not spec.tokenizer and not has_tokenizer(files.sizes):
        yield spec, "no_tokenizer", "It has no tokenizer files. Name some with tokenizer=."


def _hashes(files: "Inventory") -> dict[str, str]:
    """Of weight files in every format, since whichever one is stale, some tool loads it."""
    return {name: files.ids[name] for names in files.weight_sets for name in names if name in files.ids}


def _sameness(files: "Inventory", names: list[str]) -> str:
    whole = any(set(one) <= set(names) for one in files.weight_sets)
    return "identical_weights" if whole else "identical_shard"


def _twins(grid: Run) -> Iterator[Finding]:
    holders = defaultdict(list)
    at_step_0 = {spec.run for spec, files in grid.items() if spec.step == 0 and _hashes(files)}
    for spec, files in grid.items():
        for file_hash in set(_hashes(files).values()):
            holders[file_hash].append(spec)
    for spec, files in grid.items():
        shared = {name: holders[h] for name, h in _hashes(files).items() if len(holders[h]) > 1}
        if others := list(dict.fromkeys(o for specs in shared.values() for o in specs if o is not spec)):
            names = (f"step {o.step}" if o.run == spec.run else o.name for o in others)
            detail = f"{listing(shared, 2)}: the same as in {listing(names, 4)}."
            if max(other.step for other in [spec, *others]) > 1:
                yield spec, _sameness(files, list(shared)), detail
            elif not is_a_shared_start([spec.labels, *(o.labels for o in others if o.step == 0)], at_step_0):
                cause = "It differs from its own step 0, so the run began elsewhere."
                yield spec, "foreign_start", f"{detail} {cause}"
            else:
                yield spec, "expected", f"{detail} That is expected of steps 0 and 1."


def _odd_sizes(run: Run) -> Iterator[Finding]:
    """A file that was cut short, among steps that agree on its size and have the same config."""
    sizes: dict[tuple[str, str | None], dict[CheckpointSpec, int]] = defaultdict(dict)
    for spec, files in run.items():
        for name in files.weights:
            if (size := files.sizes[name]) is not None:
                sizes[name, files.ids.get("config.json")][spec] = size
    for (name, _), by_spec in sizes.items():
        counts = Counter(by_spec.values())
        usual = max(counts, key=lambda size: (counts[size], size))
        for spec, size in by_spec.items():
            if abs(size - usual) > 0.01 * usual:
                yield spec, "odd_size", f"{name} has {size:,} bytes, but {usual:,} at other steps."


def _changes(run: Run) -> Iterator[Finding]:
    usable = [(spec, files) for spec, files in run.items() if files.weights]
    for (earlier, old), (spec, new) in pairwise(usable):
        since = f"since step {earlier.step}"
        if keys := _differences("config.json", old, new):
            yield spec, "changed_config", f"Changed {since}: {listing(keys)}."
        if has_tokenizer(old.sizes) and has_tokenizer(new.sizes) and not spec.tokenizer:
            names = tokenizer_files({*old.sizes, *new.sizes})
            if changed := [name for name in names if _differences(name, old, new)]:
                yield spec, "changed_tokenizer", f"Changed {since}: {listing(changed)}."


def _differences(name: str, old: "Inventory", new: "Inventory") -> list[str]:
    """The keys in which a small file differs, or its name if no more can be said."""
    if (name in old.sizes) != (name in new.sizes):
        return [name]
    if name not in old.ids or name not in new.ids or old.ids[name] == new.ids[name]:
        return []
    before, after = (files.read_json(name) if "config" in name else None for files in (old, new))
    if before is None or after is None:
        return [name]
    return sorted(key for key in {*before, *after} - _BOOKKEEPING if before.get(key) != after.get(key))


def _against_the_repo(run: Run, found: Mapping[Source, "Inventory | Exception"]) -> Iterator[Finding]:
    """Only a run's final step may equal `main`, and its branches should leave no hole."""
    last = list(run)[-1]
    if not isinstance(last.source, Branch) or last.source.revision == "main":
        return
    steps = _published_steps(last, last.source)
    main = found[Branch(last.source.repo)]
    of_main = set() if isinstance(main, Exception) else set(_hashes(main).values())
    for spec, files in run.items():
        shared = [name for name, file_hash in _hashes(files).items() if file_hash in of_main]
        if shared and spec.step < steps[-1]:
            yield spec, _sameness(files, shared), f"{listing(shared, 2)}: the same as in main."
    gaps = [after - before for before, after in pairwise([0, *steps])]
    for i, gap in enumerate(gaps):
        # It is compared with three gaps on each side. The first, from step 0, has only those after it.
        around = gaps[max(1, i - 3) : i] + gaps[i + 1 : i + 4]
        if len(around) == (6 if i else 3) and gap > _GAP * max(around):
            start = steps[i - 1] if i else 0
            spec = next((spec for spec in run if spec.step >= steps[i]), last)
            yield spec, "gap", f"The repo has no branch between steps {start} and {steps[i]}."


def _published_steps(spec: CheckpointSpec, branch: Branch) -> list[int]:
    """All steps of this run, in the grid or not, as far as can be told."""
    for row in SUITES.get(spec.family, ()):
        if row.steps and row.size == spec.size and spec.step in row.steps:
            return list(row.steps)
    steps = {spec.step}
    # Branches that are named alike up to the step. What follows it, such as a token count, may vary.
    if start := re.match(rf"(.*?\D|)0*{spec.step}(?=$|[^\d-]|-tokens)", branch.revision):
        with suppress(StepgridError):
            pattern = re.compile(rf"{re.escape(start[1])}(\d+)")
            alike = map(pattern.match, weights.ref_names(branch.repo))
            steps |= {int(match[1]) for match in alike if match}
    return sorted(steps)
