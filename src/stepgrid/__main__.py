"""`python -m stepgrid`."""

import sys

from stepgrid.cli._main import main

if __name__ == "__main__":
    sys.exit(main())
