"""Seeded walks through all that can happen to a store, beside a simple model of what it should show."""

import random
import re
import shutil
import warnings
from collections import Counter
from contextlib import suppress

import pyarrow.parquet as pq

from stepgrid import StepgridError, open_items, open_results, store
from stepgrid.results import metric_values
from stepgrid.store import Store

from support import lab
from support.lab import Score

STEPS = range(1, 6)
DAMAGES = {
    "flip": lambda content, at: content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :],
    "cut": lambda content, at: content[:at],
    "zero": lambda content, at: content[:at] + bytes(len(content) - at),
}


class Model:
    """It knows nothing of records, files or times. Every task has definitions of its own."""

    def __init__(self):
        self.stored = set()  # Scores.
        self.weights = {}  # By step, those that a sweep last saw.
        self.definition = {}  # By task, the one that a sweep last used.
        self.asked, self.perhaps_asked = set(), set()  # Steps and definitions.
        self.task_of = {}  # By definition.

    def may_show(self, step, task):
        """None stands for a cell with no number."""
        own = {s for s in self.stored if (s.step, self.task_of[s.definition]) == (step, task)}
        valid = {score for score in own if score.weights == self.weights[step]}
        cell = step, self.definition.get(task)
        if latest := {score for score in valid if score.definition == cell[1]}:
            return latest
        if cell in self.asked or not valid:
            return {None}
        return valid | {None} if cell in self.perhaps_asked else valid

    def forget(self, is_lost):
        """What hides behind the cells that are shown may or may not go with what is lost."""
        self.stored = {s for s in self.stored if not is_lost(s) and s.weights == self.weights[s.step]}
        self.perhaps_asked |= self.asked
        self.asked = {(score.step, score.definition) for score in self.stored}


class Walk:
    def __init__(self, folder, seed):
        self.chance, self.folder = random.Random(seed), folder
        self.run, self.out, self.family = folder / "run", folder / "out", "lab"
        self.model, self.counter = Model(), iter(range(1, 10_000))
        self.on_disk, self.earlier_weights, self.deleted = {}, {}, set()
        self.without_items, self.last_seen = set(), ({}, {})
        self.code, self.fails_at = {}, {}  # By task, its definitions, the current one last.
        for step in STEPS[:3]:
            self.train(step)
        for task in "fg":
            self.edit(task, may_revert=False)

    def take(self, count):
        weights = {"evaluate": 9, "edit": 3, "train": 3, "rotate": 1, "damage": 2}
        weights |= {"merge": 1, "drop": 2, "compact": 1, "rename": 1}
        actions = ["evaluate", *self.chance.choices(list(weights), list(weights.values()), k=count - 1)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for action in actions:
                getattr(self, action)()
                self.compare()
        return Counter(actions)

    def shown(self):
        """The store is opened again only if one of its files has changed."""
        files = {path: path.stat().st_mtime_ns for path in self.out.glob("_store/**/*.*")}
        if files != self.last_seen[0]:
            self.last_seen = files, {}
            with suppress(FileNotFoundError):  # It has no results.
                self.last_seen = files, lab.cells_of(open_results(self.out))
        return self.last_seen[1]

    def compare(self):
        shown = self.shown()
        assert {task for _, task in shown} <= set(self.code)
        for step in STEPS:
            for task in self.code:
                cell = shown.get((step, task))
                assert (cell if isinstance(cell, Score) else None) in self.model.may_show(step, task), (
                    step,
                    task,
                )

    def train(self, step=None):
        """The run then writes again the later steps that it had deleted, so that none is abandoned."""
        step = step or self.chance.choice(STEPS)
        for own in [step, *sorted(later for later in self.deleted if later > step)]:
            self.save(own)

    def save(self, step):
        self.deleted.discard(step)
        earlier = self.earlier_weights.setdefault(step, [])
        earlier.append(
            self.chance.choice(earlier) if earlier and self.chance.random() < 0.3 else next(self.counter)
        )
        self.on_disk[step] = earlier[-1]
        lab.train(self.run, step, earlier[-1])

    def rotate(self):
        if len(self.on_disk) > 1:
            del self.on_disk[step := min(self.on_disk)]
            self.deleted.add(step)
            lab.rotate(self.run, step)

    def edit(self, task=None, may_revert=True):
        task = task or self.chance.choice(sorted(self.code))
        if may_revert and self.chance.random() < 0.5:
            self.code[task].append(self.chance.choice(self.code[task]))
            return
        self.code.setdefault(task, []).append(definition := next(self.counter))
        self.model.task_of[definition] = task
        self.fails_at[definition] = self.chance.choice([(), (), (), tuple(STEPS), (2, 4)])

    def some(self, things):
        return sorted(self.chance.sample(sorted(things), self.chance.randint(1, len(things))))

    def sweep(self, out, steps, tasks, budget=-1, **options):
        definitions = {task: self.code[task][-1] for task in tasks}
        functions = {task: lab.task(d, self.fails_at[d]) for task, d in definitions.items()}
        wanted = {
            (step, task): Score(step, d, self.on_disk[step])
            for step in steps
            for task, d in definitions.items()
        }
        dataset, computed = None, []
        with suppress(StepgridError):  # Every cell failed.
            dataset, computed = lab.sweep(
                self.run, functions, out, budget=budget, step=steps, family=self.family, **options
            )
        return wanted, dataset, computed

    def evaluate(self, tasks=None):
        model, steps = self.model, self.some(self.on_disk)
        budget = self.chance.choice([-1, -1, -1, 0, 1, 3])
        overwrite = self.chance.random() < 0.1
        wanted, dataset, computed = self.sweep(
            self.out, steps, tasks or self.some(self.code), budget, overwrite=overwrite
        )
        shown = self.shown()
        for (step, task), score in wanted.items():
            model.weights[step], model.definition[task] = score.weights, score.definition
            model.asked.add((step, score.definition))
            fails = step in self.fails_at[score.definition]
            if score in model.stored or (budget < 0 and not fails):
                assert shown[step, task] == score
            else:
                assert shown[step, task] in (
                    ["failed", "pending"][: 1 + (budget >= 0)] if fails else [score, "pending"]
                )
            if score in model.stored and not overwrite and score not in self.without_items:
                assert score not in computed, "A stored result was computed again."
            if shown[step, task] == score:
                model.stored.add(score)
        if dataset is not None:
            assert lab.cells_of(dataset) == {cell: shown[cell] for cell in wanted}

    def still_stored(self):
        found = metric_values(Store(self.out).records()).get("value")
        return set(map(Score.of, found.values if found else ()))

    def damage(self):
        files = sorted(p for p in (self.out / "_store").rglob("*.*") if "set-aside" not in p.parts)
        victim, before = self.chance.choice(files), self.shown()
        content = victim.read_bytes()
        is_only_copy = re.search(r"records/\w+/\d", victim.as_posix())
        held = self.scores_in(victim)
        if self.chance.random() < 0.2:
            victim, held, is_only_copy = victim.with_name("desktop.ini"), set(), False
            victim.write_text("[.ShellClassInfo]")
        else:
            how = "cut" if victim.name == "format.json" else self.chance.choice(sorted(DAMAGES))
            victim.write_bytes(DAMAGES[how](content, self.chance.randrange(len(content))))
        assert victim.relative_to(self.out / "_store").as_posix() in store.check(self.out)["file"].tolist()
        if is_only_copy:
            kept = self.still_stored()
            assert self.model.stored - kept <= held
            self.after_loss(lambda score: score not in kept)
        else:
            assert self.shown() == before
            self.without_items.update(held)
        store.compact(self.out)

    def scores_in(self, path):
        if "items" in path.parts:
            return (
                set(map(Score.of, pq.ParquetFile(path).read()["value"].to_pylist()))
                if self.is_whole(path)
                else set()
            )
        if "records" in path.parts:
            rows = pq.ParquetFile(path).read()["metrics"].to_pylist()
            return {Score.of(dict(row)["value"]) for row in rows if row}
        return set()

    def is_whole(self, path):
        return path.relative_to(self.out / "_store").as_posix() not in store.check(self.out)["file"].tolist()

    def merge(self):
        model, other = self.model, self.folder / "other"
        shutil.rmtree(other, ignore_errors=True)
        settled = {score.step for score in model.stored if score.weights == model.weights[score.step]}
        if not (steps := [step for step in self.on_disk if step in settled or step not in model.weights]):
            return
        wanted, *_ = self.sweep(other, self.some(steps), self.some(self.code))
        before, theirs = self.shown(), lab.cells_of(open_results(other))
        conflicts = store.merge(other, self.out)
        for (step, task), score in wanted.items():
            model.weights.setdefault(step, score.weights)
            model.definition.setdefault(task, score.definition)
            model.asked.add((step, score.definition))
        model.stored |= {score for score in theirs.values() if isinstance(score, Score)}
        after = self.shown()
        hidden = {
            cell
            for side in (before, theirs)
            for cell, s in side.items()
            if isinstance(s, Score) and after[cell] != s
        }
        assert set(zip(conflicts["step"], conflicts["task"], strict=True)) == hidden

    def drop(self):
        if not (before := self.shown()):
            return
        (step, task), model = self.chance.choice(sorted(before)), self.model
        selector = self.chance.choice([{"step": step}, {"task": task}, {"status": ["failed", "pending"]}])
        dropped = store.drop(self.out, yes=True, **selector)
        cells, after = set(zip(dropped["step"], dropped["task"], strict=True)), self.shown()
        self.accept_revived_weights(before, after, cells)
        if "status" in selector:
            assert cells == {cell for cell, shown in before.items() if not isinstance(shown, Score)}
            assert all(isinstance(after[cell], Score) for cell in cells & set(after))
            self.after_loss(lambda _: False)
        else:
            assert cells == {
                cell for cell in before if cell[0] == selector.get("step") or cell[1] == selector.get("task")
            }
            assert not cells & set(after)
            self.after_loss(lambda score: (score.step, model.task_of[score.definition]) in cells)

    def accept_revived_weights(self, before, after, dropped):
        """Once all that was of a checkpoint's later weights has gone, its earlier ones stand again."""
        shown = {cell: score for cell, score in after.items() if isinstance(score, Score)}
        for step, weights in {step: score.weights for (step, _), score in shown.items()}.items():
            if weights != self.model.weights[step]:
                assert not any(
                    c[0] == step and isinstance(s, Score) for c, s in before.items() if c not in dropped
                )
                self.model.weights[step] = weights
                self.model.stored |= {
                    s for s in self.still_stored() if (s.step, s.weights) == (step, weights)
                }

    def after_loss(self, is_lost):
        """A task that has no result left under its latest definition is given one again, by a sweep."""
        self.model.forget(is_lost)
        self.earlier_weights = {}
        for step in self.on_disk:
            if self.on_disk[step] != self.model.weights.get(step):
                self.train(step)
        backed = {score.definition for score in self.model.stored}
        if unsure := [task for task, latest in self.model.definition.items() if latest not in backed]:
            self.evaluate(unsure)

    def compact(self):
        before = self.shown()
        store.compact(self.out)
        assert self.shown() == before
        numbers = {s for s in before.values() if isinstance(s, Score)}
        if whole := numbers - self.without_items:
            assert whole <= set(map(Score.of, open_items(self.out)["value"].compute())) <= numbers

    def rename(self):
        if not (before := self.shown()):
            return
        old, model = self.chance.choice(sorted(before))[1], self.model
        if self.chance.random() < 0.5:
            new = self.chance.choice([name for name in ("lab", "other", "third") if name != self.family])
            store.rename(self.out, family=self.family, to=new)
            self.family = new
            assert self.shown() == before
            return
        new = self.chance.choice([name for name in "fghi" if name not in self.code])
        store.rename(self.out, task=old, to=new)
        self.code[new], model.definition[new] = self.code.pop(old), model.definition.pop(old)
        model.task_of |= dict.fromkeys(self.code[new], new)
        assert self.shown() == {(step, new if task == old else task): s for (step, task), s in before.items()}
