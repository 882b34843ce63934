"""Kill a compaction or a merge at a random one of its writes, and check that nothing was lost."""

import random
import shutil
import signal
import subprocess
import sys

from stepgrid import open_items, open_results, store

from support import lab

VICTIMS = ["compaction", "merge"]

# It runs a command line, and is killed just before it creates, renames or removes a file for the nth time.
_DOOMED = """
import os, signal, sys
from stepgrid.cli import main

changes = 0

def count(event, arguments):
    global changes
    is_change = event in ("os.rename", "os.remove") or event == "open" and arguments[2] & os.O_CREAT
    if is_change and "_store" in str(arguments[0]):
        changes += 1
        if changes == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
assert main(sys.argv[2:]) == 0
print(changes)
"""


class Scene:
    """Two stores that share some cells. Each has two runs, and a history of failures and edits."""

    def __init__(self, folder):
        self.ours, self.theirs = folder / "ours", folder / "theirs"
        for weights, family in enumerate("ab"):
            run = lab.new_run(folder / family, range(1, 7), weights)
            lab.sweep(run, {"f": lab.task(1), "g": lab.task(2, fails_at=(2,))}, self.ours, step=[1, 2, 3, 4])
            lab.sweep(run, {"g": lab.task(3)}, self.ours, step=[1, 2, 3, 4])
            lab.sweep(run, {"f": lab.task(1), "h": lab.task(4)}, self.theirs, step=[3, 4, 5, 6])
        self.before, self.after, self.changes = _contents(self.ours), {}, {}
        for victim in VICTIMS:
            self.changes[victim] = int(self._run(victim, folder / victim, dies_at=0).stdout.split()[-1])
            self.after[victim] = _contents(folder / victim)
        assert self.after["compaction"] == self.before < self.after["merge"]
        assert self.after["merge"] == self.before | _contents(self.theirs)

    def one_round(self, seed, victim, output):
        """Returns the number of the write at which it was killed."""
        moment = random.Random(seed).randint(1, self.changes[victim])
        assert self._run(victim, output, dies_at=moment).returncode == -signal.SIGKILL
        assert self.before <= _contents(output) <= self.after[victim]
        if victim == "merge":
            assert store.merge(self.theirs, output).empty
        store.compact(output)
        assert _contents(output) == self.after[victim]
        return moment

    def _run(self, victim, output, dies_at):
        shutil.copytree(self.ours, output)
        words = ["compact", output] if victim == "compaction" else ["merge", self.theirs, "--into", output]
        command = [sys.executable, "-c", _DOOMED, dies_at, "store", *words]
        return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)


def _contents(folder):
    """The labels and number of each cell, which its one item must have too."""
    with lab.unwarned():
        assert store.check(folder).empty
        cells = open_results(folder)["value"].to_series().dropna().reset_index()
        items = open_items(folder).compute()
    cells, items = (
        sorted(table[["family", "step", "task", "value"]].itertuples(index=False, name=None))
        for table in (cells, items)
    )
    assert cells == items
    return set(cells)
