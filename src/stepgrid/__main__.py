"""`python -m stepgrid`."""

import sys

from stepgrid.cli import main

if __name__ == "__main__":
    sys.exit(main())
