"""`python -m plicca`: the same command as `plicca`."""

import sys

from plicca.runs.cli import main

if __name__ == "__main__":
    sys.exit(main())
