"""`python train.py experiment=rings`: the same program as `plicca train`."""

import sys

from plicca.runs.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
