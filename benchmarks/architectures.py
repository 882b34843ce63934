"""Every causal and masked architecture that transformers can build, against a plain forward pass.

Each is shrunk from its default config, given random weights, saved, and scored by `evaluate`. The exit
status is 1 if any gives a wrong number, or fails with no clear message.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter, defaultdict

import transformers

from common import machine, table
from support.architectures import KINDS, Findings, build, compare
from support.edited_architectures import CHECKS, compare_edits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--edits", action="store_true", help="check the places to read and edit instead")
    arguments, rows, is_sound = parser.parse_args(), [], True
    names = arguments.names
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    for kind, (known, _) in KINDS.items():
        by_check = defaultdict(list)
        for name in (name for name in known if name in names or not names):
            with tempfile.TemporaryDirectory() as folder:
                if not (model := build(name, kind)):
                    findings = dict.fromkeys(CHECKS if arguments.edits else ["scores"], Findings("not built"))
                elif arguments.edits:
                    findings = compare_edits(model, kind, folder)
                else:
                    findings = {"scores": compare(model, kind, folder)}
            for check, found in findings.items():
                by_check[check].append(found)
                print(f"{kind} {name}, {check}: {found.verdict} {found.detail}", file=sys.stderr)
        for check, found in by_check.items():
            counts = Counter(one.verdict for one in found)
            row = {verdict: counts[verdict] for verdict in ("agrees", "refused", "WRONG", "not built")}
            largest = max(one.error for one in found)
            rows.append({"Kind": kind, "Check": check, **row, "Largest difference": f"{largest:.1e}"})
            is_sound &= not counts["WRONG"]
    table(rows)
    print(machine())
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
