"""One task of the bag: fetch, load, score and release a checkpoint, and return its records."""

import json
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from stepgrid._support import quiet, reason, tidy_heap
from stepgrid.checkpoints import Spec
from stepgrid.errors import InputError, RunError
from stepgrid.measures._task import Outcome, Summary, Task
from stepgrid.results._records import CHECKPOINT, Record, TaskInfo, software
from stepgrid.sweep._turns import admission, this_worker, turn_on_device
from stepgrid.sweep._workload import Job, Workload

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject
    from stepgrid.weights import Fetched

_OF_THE_CHECKPOINT = ("device", "_version", "_commit", "_weights", "_params", "_software")


def run_job(job: Job, workload: Workload | str) -> list[Record]:
    """`workload` may be the name of the worker plugin that holds it. Faults become records."""
    if isinstance(workload, str):
        workload = this_worker().plugins[workload].workload
    assert isinstance(workload, Workload)
    labels = workload.labels(job)
    records = {record["task"]: record for record in job.finished}
    facts: dict[str, Any] = {}
    try:
        with admission(workload.cancellation), quiet(), ExitStack() as held:
            early = workload.prefetched.get(job.spec)
            fetched = early.result() if early else fetch(job, workload)
            if fetched:
                held.enter_context(fetched)
                if fetched.version != job.version:  # it moved just now, so nothing stored applies
                    labels, records = list(workload.infos), {}
                facts = _facts(fetched)
                with turn_on_device(workload.cancellation):
                    records |= _score(job.spec, fetched, labels, workload, facts)
                fetched.check_unchanged()
    except Exception as error:
        return failed(job.spec, [workload.infos[label] for label in labels], error, facts)
    for label in labels:
        if workload.infos[label].members:
            records[label] = _summarise(job.spec, label, records, workload)
    return [records[label] for label in labels]


def fetch(job: Job, workload: Workload) -> "Fetched | None":
    """None if only summaries are left to do."""
    from stepgrid.weights import Fetcher, choose_device

    infos = [workload.infos[label] for label in workload.labels(job)]
    if all(info.members for info in infos):
        return None
    choose_device(job.spec.device)  # a missing GPU should cost no download
    fetcher = partial(
        Fetcher,
        job.spec,
        budget=workload.disk_budget,
        known_version=job.version,
        cancellation=workload.cancellation,
    )
    if workload.need_weights.isdisjoint(workload.labels(job)):
        fetched = fetcher(weights=False).fetch()
        if fetched.version == job.version or not workload.need_weights:
            return fetched
        fetched.release()  # it has just moved, so the finished tasks are to do again
    return fetcher().fetch()


def failed(spec: Spec, infos: Sequence[TaskInfo], error: Exception, facts: dict[str, Any]) -> list[Record]:
    failure = {"status": "failed", "error": reason(error), "_bad_input": isinstance(error, InputError)}
    return [_record(spec, info) | facts | failure for info in infos]


def _record(spec: Spec, info: TaskInfo) -> Record:
    return {
        **dict(zip(CHECKPOINT, spec.labels, strict=True)),
        "task": info.label,
        "status": "done",
        "error": "",
        "metrics": {},
        "host": socket.gethostname(),
        "device": "",
        "seconds": 0.0,
        **info.fields,
        "_source": spec.origin,
        "_params": spec.params,
        "_tokens": spec.tokens,
    }


def _facts(fetched: "Fetched") -> dict[str, Any]:
    listing = fetched.listings.get("model")
    return {
        "_version": fetched.version,
        "_commit": listing.commit if listing else "",
        "_weights": " ".join(fetched.weight_hashes),
        "_software": software(),
        "_notices": fetched.notices,
    }


def _score(
    spec: Spec, fetched: "Fetched", labels: Sequence[str], workload: Workload, facts: dict[str, Any]
) -> dict[str, Record]:
    from stepgrid.measures._loaded_checkpoint import Subject
    from stepgrid.weights import choose_device, describe_device

    device = choose_device(spec.device)
    facts["device"] = describe_device(device)
    subject = Subject(spec, fetched, device, workload.options, workload.memory, workload.cancellation)
    try:
        order = sorted(labels, key=lambda label: label in workload.run_last)
        records = [_run(label, subject, workload) for label in order if not workload.infos[label].members]
    finally:
        subject.unload()
    facts["_params"] = spec.params or subject.params
    return {record["task"]: record | facts for record in records}


def _run(label: str, subject: "Subject", workload: Workload) -> Record:
    workload.cancellation.check()
    tidy_heap()
    spec, info, start = subject.spec, workload.infos[label], time.perf_counter()
    try:
        task = workload.task(label)
        assert isinstance(task, Task)
        record = _done(spec, info, task.run(subject), workload)
    except Exception as error:
        [record] = failed(spec, [info], error, {})
    return record | {"seconds": time.perf_counter() - start}


def _summarise(spec: Spec, label: str, records: dict[str, Record], workload: Workload) -> Record:
    info = workload.infos[label]
    members = [records[member] for member in info.members]
    facts = {name: members[0].get(name) for name in _OF_THE_CHECKPOINT}
    try:
        for member in members:
            if member["status"] != "done":
                raise RunError(f"Its member {member['task']} failed. {member['error']}")
        summary = workload.task(label)
        assert isinstance(summary, Summary)
        return _done(spec, info, summary.combine(members), workload) | facts
    except Exception as error:
        return failed(spec, [info], error, facts)[0]


def _done(spec: Spec, info: TaskInfo, outcome: Outcome, workload: Workload) -> Record:
    return _record(spec, info) | {
        "metrics": {name: float(value) for name, value in outcome.metrics.items()},
        "_method": outcome.method,
        "_path": outcome.path,
        "_harness": outcome.harness and json.dumps(outcome.harness),
        "_items": outcome.items if workload.options.items else None,
        "_samples": outcome.samples if workload.options.log_samples else None,
    }
