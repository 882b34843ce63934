"""Existing lm-eval result files, of versions 0.3 and 0.4, as records."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from stepgrid._support import Template, as_list, counted, listing, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._dataset import build
from stepgrid.results._harness_names import identify
from stepgrid.results._records import (
    CHECKPOINT,
    DIMENSIONS,
    IMPORTED,
    RESERVED,
    SHARED_METRICS,
    Record,
    TaskInfo,
    metric_name,
    to_frame,
    to_table,
    with_settings,
)
from stepgrid.results._store import ROOT, Store

Paths = str | os.PathLike[str] | list[str | os.PathLike[str]]

_PLACEHOLDERS = ("family", "size", "seed", "step", "num_fewshot", "_")
_MOST_BYTES = 500 * 10**6
_RENAMED = {"ppl": "perplexity", "ppl_stderr": "perplexity_stderr"}
_NOT_METRICS = {"sample_len", "samples"}
_HIGHER = re.compile(r"acc|em$|exact|f1|mcc|mc\d|bleu|rouge|chrf")
_LOWER = re.compile(r".*perplexity|bits_per_byte|likelihood_diff|pct_stereotype|ter$")


def read_harness(paths: Paths, *, template: str | None = None) -> xr.Dataset:
    """The Dataset of lm-eval result files, or of folders of them such as lm-checkpoints' trees.

    Model, step and shots come from each file's config, and failing that from its path. A setting
    in which the files differ is appended to the task's label. Files that are not results are
    listed in a warning and in `attrs["skipped"]`.

    Args:
        paths: Files and folders.
        template: The end of the files' paths, for labels that are found nowhere else, such as
            "{family}/{size}/seed{seed}/{step}/{_}.json". `{num_fewshot}` also works, and `{_}`
            is any text.
    """
    records, skipped = read_records(paths, template)
    variants = defaultdict(set)
    for record in records:
        variants[record["task"]].add(record["_variant"])
    labels = {}
    for task, texts in variants.items():
        own = {text: json.loads(text) for text in texts}
        for text, variant in own.items():
            differing = {k: v for k, v in variant.items() if v and any(o.get(k) != v for o in own.values())}
            labels[task, text] = with_settings(task, differing)
    records = [record | {"task": labels[record["task"], record["_variant"]]} for record in records]
    order = {"family": sorted({r["family"] for r in records}), "task": sorted(labels.values())}
    return build(to_frame([to_table(records)]), order=order).assign_attrs(skipped=json.dumps(skipped))


def import_into(store: Store, paths: Paths, template: str | None) -> tuple[int, int]:
    """Add files' cells to a store, or none if any conflicts. Returns how many are new, and old."""
    records, _ = read_records(paths, template)
    stored = store.records({(r["family"], r["size"], r["seed"]) for r in records})
    stored = stored[stored["method"] == IMPORTED]
    before = {_cell(record): record for record in sorted(store.load(stored), key=lambda r: r["_time"])}
    new = defaultdict(list)
    for record in records:
        earlier = before.get(_cell(record))
        merged = _merged(earlier, record) if earlier else record
        if not earlier or merged["metrics"] != earlier["metrics"]:
            new[tuple(record[name] for name in CHECKPOINT)].append(merged)
    for own in new.values():
        store.add(own)
    added = sum(map(len, new.values()))
    return added, len(records) - added


def read_records(paths: Paths, template: str | None) -> tuple[list[Record], list[str]]:
    """One record for each cell, and the files that were not results."""
    layout = None if template is None else Template(template, _PLACEHOLDERS)
    cells: dict[tuple[Any, ...], Record] = {}
    infos: dict[str, TaskInfo] = {}
    skipped = []
    for file in _files(paths):
        if (content := _content(file)) is None:
            skipped.append(str(file))
            continue
        records = list(_records(file, content, layout, infos))
        skipped += [] if records else [str(file)]
        for record in records:
            cell = _cell(record)
            cells[cell] = _merged(cells[cell], record) if cell in cells else record
    if not cells:
        raise InputError(
            f"Found no lm-eval results in {listing(as_list('paths', paths))}, "
            f"among {counted(len(skipped), 'file')}."
        )
    if skipped:
        warn(
            f"Skipped {counted(len(skipped), 'file')} with no usable lm-eval results: {listing(skipped, 10)}."
        )
    return list(cells.values()), skipped


def _files(paths: Paths) -> list[Path]:
    files = []
    for path in (Path(path).expanduser() for path in as_list("paths", paths)):
        if not path.exists():
            raise NotFoundError(f"{path} does not exist. Check the path.")
        inside = (
            p
            for p in sorted(path.rglob("*"))
            if not any(n == ROOT or n[0] == "." for n in p.relative_to(path).parts)
        )
        files += [p for p in inside if p.is_file()] if path.is_dir() else [path]
    return list(dict.fromkeys(file.absolute() for file in files))


def _content(file: Path) -> dict[str, Any] | None:
    if file.suffix.lower() != ".json" or file.stat().st_size > _MOST_BYTES:
        return None
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError, OSError):
        return None
    results = content.get("results") if isinstance(content, dict) else None
    return content if isinstance(results, dict) and any(map(_metrics, results.values())) else None


def _metrics(entry: Any) -> dict[str, float]:
    metrics = {}
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if type(value) in (int, float) and key not in _NOT_METRICS and not math.isnan(value):
            metric, _, filter_name = key.partition(",")
            metrics[metric_name(_RENAMED.get(metric, metric), filter_name or "none")] = float(value)
    return metrics


def _records(
    file: Path, content: Mapping[str, Any], layout: Template | None, infos: dict[str, TaskInfo]
) -> Iterator[Record]:
    def section(name: str) -> Mapping[str, Any]:
        return content[name] if isinstance(content.get(name), dict) else {}

    given = layout.match(file.as_posix(), tail=True) if layout else {}
    if given is None:
        raise InputError(f"{file} does not match the template {layout and layout.text!r}.")
    in_path = re.findall(r"(\d+)[-_]?shot", file.as_posix())
    fallback = given.pop("num_fewshot", int(in_path[-1]) if in_path else 0)
    checkpoint, config = identify(file, content, given), section("config")
    if checkpoint is None:
        return
    for task, entry in content["results"].items():
        if not (metrics := _metrics(entry)):
            continue
        for name in RESERVED.intersection(metrics) - set(SHARED_METRICS):
            metrics[f"{name}_metric"] = metrics.pop(name)
        shots = _shots(task, section("n-shot"), section("group_subtasks"))
        shots = next(n for n in (shots, config.get("num_fewshot"), fallback) if isinstance(n, int | str))
        limit = config.get("limit")  # lm-eval's command makes it a float
        settings = {"limit": int(limit) if limit and limit >= 1 else limit, "num_fewshot": shots}
        if count := section("n-samples").get(task, {}).get("effective") or entry.get("sample_len"):
            metrics["n_items"] = float(count)
        stated = section("higher_is_better").get(task) or {}
        signature = repr((task, settings, stated, list(metrics)))
        if signature not in infos:
            variant = {name: value for name, value in settings.items() if value is not None}
            members = section("group_subtasks").get(task) or ()
            infos[signature] = TaskInfo(
                task, IMPORTED, settings, variant, None, _directions(metrics, stated), members
            )
        yield {
            **checkpoint,
            **infos[signature].fields,
            "status": "done",
            "metrics": metrics,
            "_method": IMPORTED,
            "_source": str(file),
        }


def _shots(task: str, stated: Mapping[str, Any], groups: Mapping[str, Any]) -> int | str | None:
    """A group often has no entry of its own."""
    if isinstance(stated.get(task), int):
        return stated[task]
    others = {name: members for name, members in groups.items() if name != task}
    found = {_shots(member, stated, others) for member in groups.get(task) or ()}
    return "mixed" if len(found) > 1 else next(iter(found), None)


def _directions(metrics: Mapping[str, float], stated: Mapping[str, Any]) -> dict[str, bool]:
    """Version 0.3 does not say, so its usual metrics are known by name."""
    directions = {}
    for name in (name for name in metrics if "_stderr" not in name):
        if isinstance(stated.get(name), bool):
            directions[name] = stated[name]
        elif _HIGHER.match(name) or _LOWER.match(name):
            directions[name] = bool(_HIGHER.match(name))
    return directions


def _cell(record: Record) -> tuple[Any, ...]:
    return tuple(record[name] for name in (*DIMENSIONS, "_variant"))


def _merged(first: Record, second: Record) -> Record:
    for name, value in second["metrics"].items():
        if first["metrics"].get(name, value) != value:
            raise InputError(
                f"{first['_source']} and {second['_source']} give different values for {name} of "
                f"{listing(_cell(first)[:5])}: {first['metrics'][name]} and {value}. "
                "Leave one out, or label them apart with a template."
            )
    return second | {"metrics": first["metrics"] | second["metrics"]}
