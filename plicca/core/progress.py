"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True)


@contextmanager
def progress(description: str, total: int, verbose: bool | int) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`, which moves a bar if `verbose`. Leaving the block fills it."""
    if not verbose:
        yield lambda steps=1: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description:<28}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=_console()) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps=1: bar.advance(task, steps)
        bar.update(task, completed=total)
