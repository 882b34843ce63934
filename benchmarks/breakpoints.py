"""How often `breakpoints` raises a false alarm on smooth curves, and finds a planted break."""

import numpy as np

from common import table
from support.curves import ALL_STEPS, PAPER_STEPS, SHAPES, breaks_in, smooth

CURVES, PLANTED_AT = 200, 33_000


def row(shape, steps):
    curves, noise = smooth(shape, steps, CURVES, seed=1)
    is_after = steps >= PLANTED_AT

    def found(change, within):
        breaks = breaks_in(curves + noise * change, steps)
        is_near = abs(np.log(breaks["step"].astype(float) / PLANTED_AT)) <= np.log(within)
        return f"{breaks.loc[is_near, 'seed'].nunique() / CURVES:.0%}"

    return {
        "Shape": shape,
        "Steps": len(steps),
        "False alarms": f"{breaks_in(curves, steps)['seed'].nunique() / CURVES:.1%}",
        "Jump of 5": found(5 * is_after, 1.05),
        "Jump of 10": found(10 * is_after, 1.05),
        "Corner": found(100 * is_after * np.log10((steps + 1) / PLANTED_AT), 1.5),
    }


if __name__ == "__main__":
    table([row(shape, steps) for steps in (ALL_STEPS, PAPER_STEPS) for shape in SHAPES])
