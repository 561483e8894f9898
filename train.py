"""`python train.py experiment=rings`: the same program as `plicca train`."""

from plicca.runs.cli import program

if __name__ == "__main__":
    program("train")
