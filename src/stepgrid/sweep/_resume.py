"""Which of a sweep's cells the store already holds, and so which are left to do."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from stepgrid._support import listing, warn
from stepgrid.checkpoints import Spec
from stepgrid.measures._options import Options
from stepgrid.results._records import CHECKPOINT, Record, TaskInfo, current, to_frame
from stepgrid.results._store import Store
from stepgrid.sweep._workload import Job


class Resumption:
    def __init__(
        self,
        store: Store | None,
        specs: Sequence[Spec],
        infos: Mapping[str, TaskInfo],
        options: Options,
        *,
        overwrite: bool,
    ) -> None:
        self._store, self._specs, self._infos = store, specs, infos
        stored = current(store.records({spec.run for spec in specs})) if store else to_frame([])
        labels = pd.MultiIndex.from_tuples([spec.labels for spec in specs])
        stored["number"] = (
            labels.get_indexer(pd.MultiIndex.from_frame(stored[CHECKPOINT])) if len(stored) else 0
        )
        stored = stored[(stored["number"] >= 0) & (stored["status"] == "done") & (stored["version"] != "")]

        newest = stored.sort_values("time", kind="stable").drop_duplicates("number", keep="last")
        self.versions: dict[Spec, str] = {
            specs[row.number]: row.version
            for row in newest.itertuples()
            if row.source == specs[row.number].origin
        }
        stored = stored[:0] if overwrite or not store else stored[self._usable(stored, store, options)]
        if len(stored):
            from stepgrid.checkpoints import current_versions

            candidates = [specs[number] for number in stored["number"].unique()]
            self.versions |= current_versions({spec: self.versions.get(spec) for spec in candidates})
            now = stored["version"].cat.categories.get_indexer([self.versions.get(s, "?") for s in specs])
            stored = stored[stored["version"].cat.codes == now[stored["number"]]]

        self._warn_of_other_sources(newest, stored)

        columns = {label: column for column, label in enumerate(infos)}
        place = stored["number"].to_numpy(), stored["task"].map(columns).to_numpy(dtype=int)
        self.todo = np.ones((len(specs), len(infos)), dtype=bool)  # [checkpoint, task]
        self.todo[place] = False
        for label, info in infos.items():
            self.todo[:, columns[label]] |= self.todo[:, [columns[m] for m in info.members]].any(1)
        self.finished = stored[~self.todo[place]]
        self._rows = self.finished.groupby("number").indices
        self._numbers = {spec: number for number, spec in enumerate(specs)}

    def _warn_of_other_sources(self, newest: pd.DataFrame, finished: pd.DataFrame) -> None:
        """Two runs can easily get one default label, such as 'checkpoints'."""
        others = newest[~newest["number"].isin(finished["number"])]
        pairs = [(row.source, self._specs[row.number].origin) for row in others.itertuples()]
        if clashes := [f"{new} follows {old}" for old, new in pairs if old != new]:
            warn(
                f"Under the same labels as stored results from elsewhere, {listing(clashes, 2)}. "
                "open_results shows only the newest: if these are different runs, give each a family."
            )

    def _usable(self, stored: pd.DataFrame, store: Store, options: Options) -> pd.Series:
        """Rows of the same tasks under the same settings, with every output that is now wanted."""
        wanted = [(f["task"], f["_key"], f["_variant"]) for f in (i.fields for i in self._infos.values())]
        usable = pd.Series(
            pd.MultiIndex.from_frame(stored[["task", "key", "variant"]]).isin(wanted), stored.index
        )
        runs = {spec.run for spec in self._specs}
        if options.items:
            exists = stored["file"].isin(store.files("items", runs))
            usable &= (stored["item_columns"] == "{}") | ((stored["item_columns"] != "") & exists)
        if options.log_samples:
            exists = stored["file"].isin(store.files("samples", runs))
            usable &= (stored["n_samples"] == 0) | ((stored["n_samples"] > 0) & exists)
        return usable

    def labels_left(self, spec: Spec) -> list[str]:
        left = self.todo[self._numbers[spec]].tolist()
        return [label for label, todo in zip(self._infos, left, strict=True) if todo]

    def cells(self, spec: Spec) -> pd.DataFrame:
        """A checkpoint's finished rows."""
        return self.finished.iloc[self._rows.get(self._numbers[spec], [])]

    def records(self, spec: Spec, *, samples: bool = False) -> list[Record]:
        if self._store is None or self._numbers[spec] not in self._rows:
            return []
        return self._store.load(self.cells(spec), samples=samples)

    def jobs(self, specs: Sequence[Spec]) -> Iterator[Job]:
        for spec in specs:
            labels = self.labels_left(spec)
            summarises = any(self._infos[label].members for label in labels)
            yield Job(
                spec,
                None if len(labels) == len(self._infos) else labels,
                self.versions.get(spec),
                self.records(spec) if summarises else (),
            )
