"""Every causal and masked architecture that transformers can build, against a plain forward pass.

Each is shrunk from its default config, given random weights, saved, and scored by `evaluate`. The exit
status is 1 if any gives a wrong number, or fails with no clear message.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter

import transformers

from common import machine, table
from support.architectures import KINDS, Findings, build, compare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    names, rows, is_sound = parser.parse_args().names, [], True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    for kind, (known, _) in KINDS.items():
        found = []
        for name in (name for name in known if name in names or not names):
            with tempfile.TemporaryDirectory() as folder:
                model = build(name, kind)
                found.append(compare(model, kind, folder) if model else Findings("not built"))
            print(f"{kind} {name}: {found[-1].verdict} {found[-1].detail}", file=sys.stderr)
        counts = Counter(one.verdict for one in found)
        largest = max((one.error for one in found), default=0)
        row = {verdict: counts[verdict] for verdict in ("agrees", "refused", "WRONG", "not built")}
        rows.append({"Kind": kind, **row, "Largest difference": f"{largest:.1e}"})
        is_sound &= not counts["WRONG"]
    table(rows)
    print(machine())
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
