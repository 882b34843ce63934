"""Seeded rounds of kills, seeded walks through all that can befall a store, and how downloads overlap.

Kills and downloads use real worker processes and a stand-in hub on loopback.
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

STEPS_OF_A_WALK = 100


def kill_and_resume(hub, folder, rounds):
    from distributed import Client

    from stepgrid import local_cluster

    from support import chaos, killed_housekeeping

    expected, stores, victims = chaos.publish(hub), killed_housekeeping.Scene(folder), Counter()
    in_turn = [*chaos.VICTIMS, *killed_housekeeping.VICTIMS]
    with (
        local_cluster(workers=2, device="cpu", silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
    ):
        for seed in range(rounds):
            victim, output = in_turn[seed % len(in_turn)], folder / f"round{seed}"
            if victim in chaos.VICTIMS:
                when = f"with {chaos.one_round(seed, victim, hub, client, output, expected)} of 10 stored"
            else:
                when = f"at write {stores.one_round(seed, victim, output)} of {stores.changes[victim]}"
            print(f"round {seed}: killed the {victim} {when}; resumed whole", flush=True)
            victims[victim] += 1
    table([{"Killed": victim, "Rounds passed": count} for victim, count in victims.items()])


def walk(folder, steps):
    from support.store_model import Walk

    actions = Counter()
    for seed in range(steps // STEPS_OF_A_WALK):
        actions += Walk(folder / f"walk{seed}", seed).take(STEPS_OF_A_WALK)
        print(f"walk {seed}: {actions.total():,} steps agree with the model", flush=True)
    table([{"Action": action, "Steps": count} for action, count in actions.most_common()])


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
    parser.add_argument("part", choices=["kill", "walk", "overlap"])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--steps", type=int, default=10_000)
    arguments = parser.parse_args()
    hub = Hub()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(hub.environment(Path(folder, "home")))  # before the hub client is imported
        if arguments.part == "kill":
            kill_and_resume(hub, Path(folder), arguments.rounds)
        elif arguments.part == "walk":
            walk(Path(folder), arguments.steps)
        else:
            overlap(hub, Path(folder))
    print(machine())
