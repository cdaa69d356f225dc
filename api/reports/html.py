"""The report as HTML."""

from html import escape
from typing import Any

from supervisor_graphs.reports.markdown import markdown


def fragment(data: dict[str, Any]) -> str:
    return f"<pre>{escape(markdown(data))}</pre>"


def page(data: dict[str, Any]) -> str:
    return f'<!doctype html><meta charset="utf-8"><title>Report</title>{fragment(data)}'
