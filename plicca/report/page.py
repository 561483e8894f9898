"""Writing the report: what all kinds of model share, around what each adds."""

import base64
import hashlib
import platform
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.base import BaseEstimator

from plicca._version import __version__
from plicca.core.errors import InputError
from plicca.core.files import PathLike, atomic
from plicca.report.blocks import Block, Content, Section, Table, Text
from plicca.report.canonical import canonical_content
from plicca.report.completion import completion_content
from plicca.report.graphs import graph_content
from plicca.report.results import (
    CanonicalResults,
    CompletionResults,
    GraphResults,
    Results,
    Study,
)
from plicca.report.wording import counted, sentence

_LIBRARIES = ("torch", "lightning", "scikit-learn", "numpy", "scipy", "pandas", "matplotlib")
_LONGEST_SETTING = 300
_SOURCES = {
    "Buenfil 2025": "Buenfil, J. (2025). Integrative Analysis of Non-Euclidean Data. PhD thesis, "
    "University of Washington.",
    "Waghmare 2023": "Waghmare, K. (2023). Positive Definite Completions and Continuous Graphical "
    "Models. PhD thesis, EPFL.",
}


def write_report(path: PathLike, results: Results, study: Study | None = None) -> Path:
    """Write `results` to `path` as one HTML file that needs no other, and return the path."""
    study = study or Study()
    with warnings.catch_warnings():
        # A letter that matplotlib's font lacks is a box in a figure, and right in the tables.
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")
        content = _content(results)
    n_used = content.n_subjects if study.n_subjects is None else study.n_subjects
    n_dropped = sum(len(ids) for ids in study.dropped.values())
    facts = (
        [] if n_used is None else [(f"{n_used:,}", f"{content.unit} used, {n_dropped:,} dropped")]
    )
    sections = [
        *content.sections,
        _subjects(study, n_used, n_dropped),
        _methods(study, content, n_dropped),
        _settings(study, content),
    ]
    script = (resources.files("plicca.report") / "templates" / "report.js").read_text("utf-8")
    templates = Environment(
        loader=PackageLoader("plicca.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        study=study,
        content=content,
        facts=facts + content.facts,
        sections=sections,
        version=__version__,
        today=date.today().isoformat(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return Path(path)


def _content(results: Results) -> Content:
    match results:
        case CanonicalResults():
            return canonical_content(results)
        case CompletionResults():
            return completion_content(results)
        case GraphResults():
            return graph_content(results)
    raise InputError(
        f"results is a {type(results).__name__}; wrap the model in CanonicalResults, "
        "CompletionResults or GraphResults."
    )


def _subjects(study: Study, n_used: int | None, n_dropped: int) -> Section:
    used = "The number of subjects was not given" if n_used is None else f"Used: {n_used:,}"
    blocks: list[Block] = [Text(f"{used}. Dropped: {n_dropped:,}.")]
    if n_dropped:
        rows = [[reason, f"{len(ids):,}", _each_once(ids)] for reason, ids in study.dropped.items()]
        blocks.append(Table("Dropped subjects", ["Reason", "Number", "IDs"], rows, words=(0, 2)))
    return Section("Subjects", blocks)


def _each_once(ids: Sequence[str]) -> str:
    """IDs in their order; a placeholder that many rows share is given once, with its count."""
    return ", ".join(f"{one} (×{n})" if n > 1 else str(one) for one, n in Counter(ids).items())


def _methods(study: Study, content: Content, n_dropped: int) -> Section:
    sentences = [*map(sentence, study.notes), *content.methods]
    if n_dropped:
        sentences.insert(0, f"Before the fit, we left out {counted(n_dropped, 'record')}.")
    text = " ".join([*sentences, f"The analysis used plicca {__version__}."])
    sources = [Text(source, "source") for key, source in _SOURCES.items() if key in text]
    return Section("Methods", [Text(text, "paper"), *sources])


def _settings(study: Study, content: Content) -> Section:
    listings = {f"Settings of {name}": model for name, model in content.models.items()}
    if study.settings:
        listings["Settings of the run"] = study.settings
    blocks: list[Block] = [
        Table(caption, ["Setting", "Value"], list(_flatten(settings)), folded=True, words=(0, 1))
        for caption, settings in listings.items()
    ]
    versions = [("plicca", __version__), ("Python", platform.python_version())]
    versions += [(name, metadata.version(name)) for name in _LIBRARIES]
    blocks.append(Table("Versions", ["Software", "Version"], versions, folded=True, words=(0, 1)))
    return Section("Settings and versions", blocks)


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as dotted names and short text."""
    if isinstance(value, BaseEstimator):
        yield name or "class", type(value).__name__
        value = value.get_params(deep=False)
    if isinstance(value, Mapping) and value:
        for key, part in value.items():
            yield from _flatten(part, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "shape") and value.shape:
        yield name, f"an array of shape {tuple(value.shape)}"
    elif isinstance(value, list | tuple) and not all(isinstance(part, str) for part in value):
        yield name, str(value) if len(str(value)) < _LONGEST_SETTING else f"{len(value):,} entries"
    else:
        yield name, str(value)
