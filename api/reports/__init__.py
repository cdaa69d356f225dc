"""A run's output, for people to read."""

from supervisor_graphs.reports.report import Report

__all__ = ["Report"]
