"""What the terminal shows: live progress while a run goes, and its result."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from supervisor_graphs.cli.exits import exit_code, say
from supervisor_graphs.nodes.delegation import summarise
from supervisor_graphs.reports.events import one_line, what_happened
from supervisor_graphs.runtime.files import as_json
from supervisor_graphs.runtime.text import printable

_STYLES = {"tool_call": "dim", "rejected": "yellow", "stall": "yellow", "replan": "yellow"}


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")


logging.getLogger("supervisor_graphs").addHandler(_Warnings(logging.WARNING))


@contextmanager
def live() -> Iterator[Callable[[Any], None]]:
    """A function that shows an event. In a pipe it shows nothing."""
    if not sys.stderr.isatty():
        yield lambda event: None
        return
    console, working = Console(stderr=True), dict[str, str]()

    def show(event: Any) -> None:
        if not (line := what_happened(event)):
            return
        agent, delegation = one_line(event["agent"], 30), event["delegation"] or ""
        if event["type"] == "delegation_start":
            working[delegation] = agent
        elif event["type"] == "delegation_end":
            working.pop(delegation, None)
        style = _STYLES.get(event["type"], "" if event.get("status", "completed") == "completed" else "yellow")
        indent = "  " * (delegation.count(".") + bool(delegation))
        text = Text.assemble(indent, (agent, "bold green" if delegation else "bold blue"), " ", (line, style))
        console.print(text, no_wrap=True, overflow="ellipsis")
        spinner.update(Text(f"waiting for {one_line(', '.join(working.values()), 60) or 'the supervisor'}", "dim"))

    with console.status(Text("waiting for the supervisor", "dim")) as spinner:
        yield show


def conclude(report: Mapping[str, Any], directory: Path, json: bool, go_on: str) -> int:
    if json:
        print(as_json(report), end="")
    elif shown := report["answer"] or summarise(report["results"]):
        print("\n" * sys.stdout.isatty() + printable(shown), end="\n" * (1 + sys.stdout.isatty()), flush=True)
    reason = report["stop_reason"]
    cause = "" if reason in (None, report["status"]) else f" ({reason}). {report['error'] or ''}"
    say(f"Status: {report['status']}{cause}".strip())
    if unfinished := sum(result["status"] != "completed" for result in report["results"]):
        say(f"Delegations that did not finish: {unfinished} of {len(report['results'])}.")
    if expiry := report.get("expires_at"):
        say(f"The deadline passes at {expiry}.")
    if (directory / "output/report.md").exists():
        say(f"Report: {directory / 'output/report.md'} (also .html and .json)")
    if report["status"] == "paused" or reason == "model-error":
        say(f"To go on: {go_on}")
    return exit_code(report)
