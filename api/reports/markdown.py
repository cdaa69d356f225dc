"""The report as Markdown."""

import json
from collections.abc import Iterator
from typing import Any

from supervisor_graphs.reports.turns import turns
from supervisor_graphs.runtime.markdown import fenced, inline, quote, table, usage_table
from supervisor_graphs.state.records import Rejection, Result


def markdown(data: dict[str, Any]) -> str:
    return "\n\n".join(_sections(data)) + "\n"


def _sections(data: dict[str, Any]) -> Iterator[str]:
    yield "# Report"
    yield table(
        ["Status", "Stop reason", "Variant"], [[data["status"], data["stop_reason"] or "none", data["variant"]]]
    )
    yield from (inline(data[key]) for key in ("error", "note") if data.get(key))
    if data["task"]:
        yield f"## Task\n\n{quote(data['task'])}"
    for pause in data.get("waiting", ()):
        yield f"## Waiting for a person\n\n{_as_json(pause['request'])}"
    yield f"## Answer\n\n{quote(data['answer']) if data['answer'] else 'There is none.'}"
    if data.get("structured_response") is not None:
        yield _as_json(data["structured_response"])
    if data.get("plan"):
        rows = (
            [round["round"], subtask["objective"], ", ".join(subtask["tools"]), "no" if subtask["deferred"] else "yes"]
            for round in data["plan"]
            for subtask in round["subtasks"]
        )
        yield f"## Plan\n\n{table(['Round', 'Objective', 'Tools', 'Run'], rows)}"
    if data.get("ledgers") or data.get("last_rejected"):
        yield from _ledgers(data)
    elif data["results"]:
        yield "## Results"
        for number, result in enumerate(data["results"], 1):
            yield f"### {number}. {inline(result['agent'])}: {result['status']}\n\n{_result(result)}"
    yield f"## Usage\n\n{usage_table(data['usage'])}"


def _ledgers(data: dict[str, Any]) -> Iterator[str]:
    yield "## Turn by turn"
    for turn in turns(data["ledgers"], data["results"]):
        yield f"### {turn.title}"
        yield from map(_rejection, turn.ledger["rejected"])
        if turn.changes is not None:
            yield f"What changed:\n\n{fenced(turn.changes, 'diff')}\n\nThe new ledger:"
        if turn.ledger["kind"] == "task":
            yield quote(turn.ledger["text"])
        if turn.result:
            yield f"**{inline(turn.result['agent'])}**: {turn.result['status']}. {_result(turn.result)}"
    if rejected := data.get("last_rejected"):
        yield "### At the end"
        yield from map(_rejection, rejected)


def _rejection(rejection: Rejection) -> str:
    return f"A reply was rejected: {inline(rejection['reason'])}\n\n{fenced(rejection['reply'])}"


def _result(result: Result) -> str:
    tokens = "not reported" if result["tokens"] is None else result["tokens"]
    cost = f"Tool calls: {result['tool_calls']}. Tokens: {tokens}. Time: {result['duration']:.2f} s."
    return f"{cost}\n\nInstruction:\n\n{quote(result['instruction'])}\n\nReport:\n\n{quote(result['report'])}"


def _as_json(value: Any) -> str:
    return fenced(json.dumps(value, indent=2, ensure_ascii=False), "json")
