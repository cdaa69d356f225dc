"""The replay check, and the report that it vouches for."""

from collections.abc import Iterator, Sequence
from typing import Any

from supervisor_graphs.nodes.review.rules import Standing
from supervisor_graphs.nodes.review.task import Task
from supervisor_graphs.nodes.supervising import as_written
from supervisor_graphs.runtime.files import as_json
from supervisor_graphs.runtime.markdown import fenced, inline, quote, table, usage_table
from supervisor_graphs.state.errors import IntegrityError
from supervisor_graphs.state.records import FORMAT
from supervisor_graphs.state.review import Accepted, Attempted, Decided, Entry


def replay(task: Task, history: Sequence[Entry], status: str, stop_reason: str) -> dict[str, Any]:
    """The report, built from the history and the result files alone, if they bear out the ending claimed."""
    files, usage = task.files, task.reservations.usage
    standing = Standing(files, history)
    if strays := files.result_files() - {f"{result_id}.json" for result_id in standing.findings}:
        raise IntegrityError(f"{files.path / 'results' / min(strays)} is not a result of this review's history.")
    # An attempt that is `partial` was stopped by a budget, before its call.
    calls = standing.round + sum(attempt["record"]["status"] != "partial" for attempt in standing.attempts)
    if not calls <= usage["model_calls"] <= files.request.max_model_calls:
        raise IntegrityError(f"The history has {calls} model calls, and {usage['model_calls']} were reserved.")
    ending = standing.ending or standing.out_of_budget(task.reservations)
    if ending is None or (ending["status"], ending["reason"]) != (status, stop_reason):
        raise IntegrityError(f"The history in {files.path} does not bear out {status!r} ({stop_reason!r}).")
    conclusion = standing.conclusion
    return {
        "format": FORMAT,
        "variant": "review",
        "task": files.request.goal,
        "subject": files.subject,
        "request": files.request.model_dump(mode="json"),
        "status": status,
        "stop_reason": stop_reason,
        "error": ending["error"],
        "answer": conclusion
        and f"{files.subject}: {conclusion['verdict']}\n\nIn the model's words, unchecked: {conclusion['summary']}",
        "conclusion": conclusion,
        "results": [attempt["record"] for attempt in standing.attempts],
        "usage": usage,
        "history": list(history),
        "findings": standing.findings,
    }


def report_files(report: dict[str, Any]) -> dict[str, str]:
    """`report.json` is last, so that a pipeline that waits for it finds both."""
    return {"output/report.md": "\n\n".join(_sections(report)) + "\n", "output/report.json": as_json(report)}


def _sections(report: dict[str, Any]) -> Iterator[str]:
    request, conclusion = report["request"], report["conclusion"]
    yield f"# Review of {inline(report['subject'])}"
    verdict = conclusion["verdict"] if conclusion else "none"
    yield table(["Status", "Stop reason", "Verdict"], [[report["status"], report["stop_reason"], verdict]])
    if report["error"]:
        yield inline(report["error"])
    yield (
        "Code checked the verdicts, the ids and the quoted facts. "
        "Reasons, assignments and summaries are the model's words, which code did not check."
    )
    yield f"## Goal\n\n{quote(report['task'])}"
    if conclusion:
        yield f"## Conclusion: {inline(verdict)}\n\nThe model's summary:\n\n{quote(conclusion['summary'])}"
        yield "Evidence:\n\n" + "\n".join(f"- `results/{id}.json`" for id in conclusion["evidence_ids"])
    for entry in report["history"]:
        yield from _decision(entry) if entry["kind"] == "decision" else _outcome(entry, report["findings"])
    yield f"## Usage\n\n{usage_table(report['usage'])}"
    yield f"## Request\n\n{table(['Field', 'Value'], (row for row in sorted(request.items()) if row[0] != 'goal'))}"


def _decision(entry: Decided) -> Iterator[str]:
    decision = entry["decision"]
    if entry["refusal"]:
        yield f"## Round {entry['round']}: refused\n\n{inline(entry['refusal'])}\n\n{fenced(as_written(decision))}"
        return
    yield f"## Round {entry['round']}: {decision['action']}\n\nThe model's reason:\n\n{quote(decision['reason'])}"
    if decision["assignments"]:
        yield table(["Role", "Assignment"], ([item["agent"], item["task"]] for item in decision["assignments"]))


def _outcome(entry: Attempted, findings: dict[str, Accepted]) -> Iterator[str]:
    name = inline(entry["assignment_id"])
    if entry["result_id"] is None:
        yield f"### {name}: not accepted\n\n{quote(entry['record']['report'])}"
        return
    result = findings[entry["result_id"]]
    finding, parent = result["finding"], f"`{result['parent_id']}`" if result["parent_id"] else "none"
    yield f"### {name}: {inline(finding['verdict'])}\n\n- Result: `{entry['result_id']}`\n- Parent: {parent}"
    yield "Quoted facts:\n\n" + "\n".join(f"- {inline(fact)}" for fact in finding["citations"])
    yield f"The model's summary:\n\n{quote(finding['summary'])}"
