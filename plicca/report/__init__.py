"""The HTML report of a fitted model: one file that needs no other."""

from plicca.report.page import write_report
from plicca.report.results import CanonicalResults, CompletionResults, GraphResults, Study

__all__ = ["CanonicalResults", "CompletionResults", "GraphResults", "Study", "write_report"]
