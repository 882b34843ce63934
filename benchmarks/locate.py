"""How often bisection finds the step that `emergence` does, on the curves of the Pythia paper."""

import numpy as np
import pandas as pd

from stepgrid import read_harness
from stepgrid.analysis import Level

from common import SHARED, require_data, table
from support.bisection import bisect

CLEARLY_LEARNED = 8  # Standard errors between chance, or the first value, and the last value.


def searches(dataset):
    """A row for each curve of accuracy, by the default rule."""
    emerged = dataset.dynamics.emergence("acc")["step"]
    frame = dataset[["acc", "acc_stderr"]].to_dataframe().dropna(subset="acc")
    for labels, curve in frame.groupby(["family", "size", "seed", "task"], observed=True):
        values, steps = curve["acc"].to_numpy(), curve.index.get_level_values("step")
        chance = curve["chance"].iloc[0]
        search, (_, first), dissenting = bisect(values, Level(None, 0.5, chance, up=1, in_logs=False))
        expected = emerged.sel(dict(zip(["family", "size", "seed", "task"], labels, strict=True))).item()
        gain = values[-1] - (values[0] if np.isnan(chance) else chance)
        yield {
            "is_learned": gain > CLEARLY_LEARNED * curve["acc_stderr"].iloc[-1],
            "length": len(values),
            "scored": search.n_scored,
            "agrees": np.isnan(expected) if first is None else steps[first] == expected,
            "warns": bool(dissenting),
        }


def summary(name, found):
    wrong = found[~found["agrees"]]
    return {
        "Curves": name,
        "Number": len(found),
        "Checkpoints scored": f"{found['scored'].mean():.1f} of {found['length'].mean():.0f}",
        "Agrees": f"{found['agrees'].mean():.0%}",
        "Warns where it differs": f"{wrong['warns'].sum()} of {len(wrong)}",
        "Warns where it agrees": f"{found.loc[found['agrees'], 'warns'].mean():.0%}",
    }


if __name__ == "__main__":
    require_data()
    found = pd.DataFrame(searches(read_harness(SHARED / "published" / "pythia")))
    table(
        [
            summary("Clearly learned", found[found["is_learned"]]),
            summary("The rest", found[~found["is_learned"]]),
        ]
    )
