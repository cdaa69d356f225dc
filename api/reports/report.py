"""One run's report, in its three forms."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from supervisor_graphs.reports.events import as_plain_data
from supervisor_graphs.reports.html import fragment, page
from supervisor_graphs.reports.markdown import markdown
from supervisor_graphs.runtime.files import as_json, write_atomically
from supervisor_graphs.runtime.text import storable
from supervisor_graphs.state.records import FORMAT, NO_USAGE


class Report:
    """The output of any of the four graphs. As the last value of a notebook cell, it shows itself.

    `note` is put at its head: that the model was scripted, say.
    """

    def __init__(self, output: Mapping[str, Any], task: str | None = None, *, note: str | None = None) -> None:
        fields = {key: value for key, value in output.items() if key not in ("messages", "__interrupt__")}
        data = {"format": FORMAT, "variant": _variant(output), "task": None, "results": [], **fields}
        data |= {key: data.get(key) for key in ("stop_reason", "error", "answer")}
        data |= {key: value for key, value in (("task", task), ("note", note)) if value}
        data |= {"status": data.get("status") or "paused", "usage": data.get("usage") or NO_USAGE}
        if pauses := output.get("__interrupt__"):
            data["waiting"] = [{"id": pause.id, "request": pause.value} for pause in pauses]
        self.data: dict[str, Any] = storable(as_plain_data(data))

    def json(self) -> str:
        return as_json(self.data)

    def markdown(self) -> str:
        return markdown(self.data)

    def html(self) -> str:
        """A whole page, which loads nothing."""
        return page(self.data)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.md`, `report.html` and `report.json`."""
        for suffix, text in (("md", self.markdown()), ("html", self.html()), ("json", self.json())):
            write_atomically(Path(folder, f"report.{suffix}"), text)

    def _repr_html_(self) -> str:
        return fragment(self.data)

    def __repr__(self) -> str:
        return f"<Report: {self.data['status']}, {len(self.data['results'])} results>"


def _variant(output: Mapping[str, Any]) -> str:
    marks = {"ledgers": "ledger", "plan": "research", "history": "review"}
    return next((variant for key, variant in marks.items() if key in output), "one-step")
