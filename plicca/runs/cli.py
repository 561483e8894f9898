"""The `plicca` command. It loads a command's libraries only once that command is to run."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from plicca._version import __version__
from plicca.core.errors import InputError, suggestion
from plicca.runs.failures import explain
from plicca.runs.usage import COMMANDS, command_help, general_help

_HELP = {"-h", "--help"}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def program(*leading: str) -> NoReturn:
    """Run the process's command line, after any `leading` arguments, and exit."""
    # The libraries make millions of lasting objects. Searching those for garbage, as they are
    # imported and again at the exit, would take a quarter of a small run's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main([*leading, *sys.argv[1:]])
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    command, *rest = arguments or ["--help"]
    if command in _HELP:
        print(general_help())
    elif command == "--version":
        print(f"plicca {__version__}")
    elif command in COMMANDS and _HELP.intersection(rest):
        print(command_help(command))
    else:
        return _run(command, rest)
    return 0


def _run(command: str, arguments: list[str]) -> int:
    try:
        if command not in COMMANDS:
            raise InputError(
                f"There is no command {command!r}; use one of {', '.join(COMMANDS)}."
                f"{suggestion(command, COMMANDS)}"
            )
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            import_module(f"plicca.runs.{command}").main(arguments)
    except KeyboardInterrupt:
        resume = " The same command resumes the run." if command == "train" else ""
        print(f"Interrupted.{resume}", file=sys.stderr)
        return 130
    except Exception as error:
        message = explain(error)
        if message is None or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print("Error:", " ".join(message.splitlines()), file=sys.stderr)
        return 1
    return 0


def _show_warning(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        print(f"Warning: {message}", file=sys.stderr)
