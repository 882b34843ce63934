"""Seeded sweeps of odd models and meddling tasks, with each cell compared with that cell computed alone."""

import argparse
import tempfile
from collections import Counter

from distributed import Client

from stepgrid import local_cluster

from common import machine, table


def main():
    from support.differential import Draw, World  # Each worker imports this file.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first draw's seed")
    arguments, counts = parser.parse_args(), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(workers=2, device="cpu") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        world = World(folder)
        for seed in range(arguments.first, arguments.first + arguments.draws):
            differences = (draw := Draw(world, seed)).differences(client)
            print(f"draw {seed}: {differences or 'agrees'}", flush=True)
            counts.update({"Draws": 1, **draw.counts(), "Draws that differ": int(bool(differences))})
    table([counts])
    print(machine())
    return bool(counts["Draws that differ"])


if __name__ == "__main__":
    raise SystemExit(main())
