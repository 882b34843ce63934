"""Seeded rounds of killing a worker or the client, and how well downloads overlap with scoring.

Both use real worker processes and a stand-in hub on loopback.
"""

import argparse
import logging
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import machine, table
from support.hub import Hub


def kill_and_resume(hub, folder, rounds):
    from distributed import Client

    from stepgrid import local_cluster

    from support import chaos

    expected, victims = chaos.publish(hub), Counter()
    with (
        local_cluster(workers=2, device="cpu", silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
    ):
        for seed in range(rounds):
            victim, stored = chaos.one_round(seed, hub, client, folder / f"round{seed}", expected)
            print(f"round {seed}: killed the {victim} with {stored} of 10 stored; resumed whole", flush=True)
            victims[victim] += 1
    table([{"Killed": victim, "Rounds passed": count} for victim, count in victims.items()])


def overlap(hub, folder):
    from distributed import Client

    from stepgrid import HubCheckpoints, evaluate, local_cluster, to_bag

    from support import tiny

    for step in range(12):
        hub.publish("lab/wide", f"step{step}", tiny.files(step, hidden_size=256, intermediate_size=1024))
    grid = HubCheckpoints("lab/wide", step=range(12), clean_cache=True)
    tasks = {str(i): "agreement" for i in range(6)}

    def measure(where):
        def sweep(name, part=grid):
            start = time.perf_counter()
            evaluate(part, tasks, folder / f"{where}-{name}", progress=False)
            return time.perf_counter() - start

        hub.seconds_per_download = 0
        sweep("warm-up", grid[:1])
        scoring = sum(record["seconds"] for record in to_bag(grid, tasks).compute())
        hub.seconds_per_download = scoring / len(grid)
        both = sweep("throttled")
        return {
            "Where": where,
            "Scoring, s": f"{scoring:.1f}",
            "Throttle, s": f"{scoring:.1f}",
            "Sweep, s": f"{both:.1f}",
            "Ratio": f"{both / scoring:.2f}",
        }

    rows = [measure("in process")]
    with local_cluster(workers=1, device="cpu") as cluster, Client(cluster):
        rows.append(measure("one worker with one thread"))
    table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["kill", "overlap"])
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    hub = Hub()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(hub.environment(Path(folder, "home")))  # before the hub client is imported
        if arguments.part == "kill":
            kill_and_resume(hub, Path(folder), arguments.rounds)
        else:
            overlap(hub, Path(folder))
    print(machine())
