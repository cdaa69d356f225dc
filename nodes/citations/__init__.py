"""Check a report's citations against what the tools returned. Pure functions: no model and no graph."""

from supervisor_graphs.nodes.citations.check import CheckedReport, check_report
from supervisor_graphs.nodes.citations.passages import list_sources, passages_of

__all__ = ["CheckedReport", "check_report", "list_sources", "passages_of"]
