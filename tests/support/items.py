"""Tables of item scores, as `open_items` gives them, from arrays."""

import numpy as np
import pandas as pd


def table(values, steps=None, family="f", metric="acc"):
    """From [seed, step, task, item]."""
    frame = pd.DataFrame(
        np.indices(values.shape).reshape(4, -1).T, columns=["seed", "step", "task", "doc_id"]
    )
    frame["step"] = np.array(steps or range(values.shape[1]))[frame["step"]]
    return frame.astype({"task": str}).assign(family=family, size="s", **{metric: values.ravel()})


def families(metric="acc", **by_family):
    """Each from [seed, task, item], at one step."""
    return pd.concat(
        [table(values[:, None], None, name, metric) for name, values in by_family.items()], ignore_index=True
    )


def covered(found, truth):
    return ((found["ci_low"] <= truth) & (truth <= found["ci_high"])).mean()
