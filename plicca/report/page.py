"""Writing the report."""

from pathlib import Path

from jinja2 import Template

from plicca.core.files import PathLike, atomic
from plicca.report.results import Results, Study


def write_report(path: PathLike, results: Results, study: Study | None = None) -> Path:
    """Write `results` to `path` as one HTML file that needs no other, and return the path."""
    page = Template("<!doctype html><h1>{{ study.title }}</h1>", autoescape=True)
    with atomic(path) as partial:
        partial.write_text(page.render(study=study or Study()), encoding="utf-8")
    return Path(path)
