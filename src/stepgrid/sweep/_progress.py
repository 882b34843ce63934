"""The progress bar."""

from collections.abc import Sequence

from tqdm import tqdm

from stepgrid._support import bar_interval
from stepgrid.results._records import Record


class Progress:
    """Counts cells, on standard error. In a log file it writes only now and then."""

    def __init__(self, to_do: int, skipped: int, *, shown: bool) -> None:
        self._counts = {"done": 0, "skipped": skipped, "failed": 0}
        self._bar = tqdm(
            total=to_do or 1,
            initial=0 if to_do else 1,
            desc=self._description(),
            bar_format="{percentage:3.0f}%|{bar:20}| cells: {desc} [{elapsed}, {remaining} left]",
            disable=not shown,
            mininterval=bar_interval(),
            miniters=0,
            smoothing=0.05,
        )

    def add(self, records: Sequence[Record]) -> None:
        for record in records:
            self._counts[record["status"]] += 1
        self._bar.set_description_str(self._description(), refresh=False)
        self._bar.update(len(records))

    def close(self) -> None:
        self._bar.close()

    def _description(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self._counts.items())
