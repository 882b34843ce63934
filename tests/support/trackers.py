"""W&B in its offline mode, and what it wrote."""

import json
import struct
from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@contextmanager
def offline_wandb(folder):
    """Gives a list that holds each run once the block has ended."""
    import wandb

    runs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in "DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR":
            patch.setenv(f"WANDB_{name}", str(folder))
        try:
            yield runs
        finally:
            wandb.teardown()
    runs += map(_read_run, sorted(folder.glob("wandb/offline-run-*/*.wandb")))


def _read_run(path):
    from wandb.proto.wandb_internal_pb2 import Record

    records = [Record.FromString(data) for data in _records_in(path.read_bytes())]
    run = next(record.run for record in records if record.HasField("run"))
    return SimpleNamespace(
        name=run.display_name,
        project=run.project,
        config={item.key: json.loads(item.value_json) for item in run.config.update},
        x_axis=next(record.metric.step_metric for record in records if record.metric.glob_name),
        rows=[
            {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ],
    )


def _records_in(content):
    """It is a LevelDB log after 7 bytes of header. These small runs fit in its first block."""
    assert len(content) < 2**15
    at = 7
    while at + 7 <= len(content):
        _, length, _ = struct.unpack_from("<IHB", content, at)
        yield content[at + 7 : at + 7 + length]
        at += 7 + length
