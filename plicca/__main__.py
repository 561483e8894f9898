"""`python -m plicca`: the same command as `plicca`."""

from plicca.runs.cli import program

if __name__ == "__main__":
    program()
