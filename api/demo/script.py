"""The demos' scripted model. Each reply is a function of the prompt alone, so a resumed demo carries on correctly."""

import re
from typing import Any

from supervisor_graphs.testing import ModelCall, ScriptedModel, ScriptError, delegate, finish, tool_call

_LOOK_UP = "Search for: Team plan costs per seat, year in advance"
_MISSING_FILE = "Read the file: price-list.md"
_TOPICS = ("costs per seat", "backups are kept", "support answers")
# Put in the draft on purpose, for the citation checks to catch.
_INVENTED = "The Team plan also promises 99.99% uptime [sla.md]."


def demo_model() -> ScriptedModel:
    """Plays every part in the demos of all four variants."""
    return ScriptedModel(_reply)


def _reply(call: ModelCall) -> Any:
    for tag, part in _PARTS.items():
        if f"<{tag}>" in call.text:
            return part(call)
    raise ScriptError("The demo's script has no part for this prompt.")


def _within(tag: str, text: str) -> list[str]:
    return [found.strip() for found in re.findall(f"<{tag}>(.*?)</{tag}>", text, re.DOTALL)]


def _specialist(call: ModelCall) -> Any:
    [brief] = _within("brief", call.text) or _within("objective", call.text)
    verb, _, subject = brief.partition(": ")
    if not call.tool_results:
        if verb == "Compute":
            return tool_call("run_python", code=f"round({subject}, 2)")
        return (
            tool_call("read_document", path=subject) if "Read" in verb else tool_call("search_documents", query=subject)
        )
    returned = call.tool_results[-1]
    if verb == "Compute":
        return f"{subject} = {returned}"
    if returned.startswith("Error"):
        return f"I could not do that. {returned}"
    best = returned.split("\n\n---\n\n")[0].splitlines()
    source = best[0].removeprefix("Source: ")
    return " ".join(f"{line[:-1]} [{source}]." for line in best if re.search("Team plan|in advance", line))


def _next_move(text: str) -> tuple[str, str] | None:
    """The next delegation, going by the reports in a prompt."""
    reports = " ".join(_within("report", text))
    price, discount = re.search(r"Team plan costs \$(\d+)", reports), re.search(r"takes (\d+)% off", reports)
    if not (price and discount):
        return "researcher", _LOOK_UP
    if " = " not in reports:
        seats = re.findall(r"(\d+) seats", text)[0]
        return "coder", f"Compute: {seats} * {price[1]} * 12 * (1 - {discount[1]} / 100)"
    return None


def _answer(call: ModelCall) -> str:
    *_, facts, sum_ = _within("report", call.text)
    return f"It would cost ${float(sum_.rpartition(' = ')[2]):,.2f} for the year. {facts}"


def _supervisor(call: ModelCall) -> Any:
    move = _next_move(call.text)
    return delegate(*move) if move else finish(_answer(call))


def _task_ledger(call: ModelCall) -> str:
    stalled = bool(_within("what_happened_so_far", call.text))
    return "\n".join(
        [
            "1. Facts given: the plan, the number of seats, and payment in advance."
            + " There is no price-list.md: asking for it again and again is why the last plan stalled." * stalled,
            f"2. Facts to look up: the price and the discount, {'by searching' if stalled else 'in price-list.md'}.",
            "3. Facts to derive: the total for the year.",
            "4. Educated guesses: paying in advance is cheaper.",
            f"5. Plan: the researcher {'searches the documents' if stalled else 'reads that file'}, "
            "and the coder works out the total.",
        ]
    )


def _progress_ledger(call: ModelCall) -> dict[str, Any]:
    failures = sum("could not" in report for report in _within("report", call.text))
    move = ("researcher", _MISSING_FILE) if "in price-list.md" in call.text else _next_move(call.text)
    speaker, instruction = move or (None, None)
    return {
        "is_complete": move is None,
        "is_progressing": failures == 0,
        "is_in_loop": failures > 1,
        "next_speaker": speaker,
        "instruction": instruction,
    }


def _lead(call: ModelCall) -> dict[str, Any]:
    if findings := _within("report", call.text):
        return {"action": "done", "report": "\n\n".join([*findings, _INVENTED])}
    subtasks = [
        {"objective": f"Search for: Team plan {topic}", "output": "The facts", "tools": ["search_documents"]}
        for topic in _TOPICS
    ]
    return {"action": "spawn", "subtasks": subtasks}


def _review_supervisor(call: ModelCall) -> dict[str, Any]:
    results = re.findall(r'<result id="(\w+)" role="(\w+)" verdict="(\w+)">', call.text)
    verdicts = {role: verdict for _, role, verdict in results}
    action, _, roles = _within("allowed", call.text)[0].partition(", to any of: ")
    found = ", ".join(f"{role} is {verdict}" for role, verdict in verdicts.items()) or "nothing is known"
    passed = "ready" in (verdicts.get("engineering"), verdicts.get("verification"))
    verdict = "ready" if passed and verdicts.get("operations") == "ready" else "blocked"
    return {
        "action": action,
        "reviewed_ids": [id for id, _, _ in results],
        "assignments": [{"agent": role, "task": f"Judge the {role} record."} for role in roles.split(", ") if role],
        "reason": f"So far {found}.",
        "conclusion": {"verdict": verdict, "summary": f"{found.capitalize()}."} if action == "finish" else None,
    }


def _review_role(call: ModelCall) -> dict[str, Any]:
    lines = _within("evidence", call.text)[0].splitlines()
    facts = dict(line.partition(": ")[::2] for line in lines)
    if re.search("not recorded|not established|no test ran", "\n".join(lines)):
        verdict = "unknown"
    elif "total" in facts:
        all_passed = int(facts["passed"]) + int(facts.get("skipped", 0)) == int(facts["total"])
        verdict = "ready" if all_passed and facts["open critical defects"] == "0" else "blocked"
    else:
        verdict = "blocked" if "no" in facts.values() else "ready"
    identity = dict(re.findall(r'^"(role|assignment_id|subject)": "(.*)"$', call.text, re.MULTILINE))
    return {**identity, "verdict": verdict, "summary": f"The record shows {'; '.join(lines)}.", "citations": lines}


_PARTS = {
    "verdict_rule": _review_supervisor,
    "evidence": _review_role,
    "brief": _specialist,
    "objective": _specialist,
    "results_so_far": _supervisor,
    "findings_so_far": _lead,
    "sources": lambda call: _within("report", call.text)[0],
    "all_results": _answer,
    "task_ledger": _progress_ledger,
    "task": _task_ledger,
}
