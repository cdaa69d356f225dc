"""A small run of each variant. Each scripted reply is a function of its prompt, so any process can carry a run on."""

import re
import time
from pathlib import Path

from supervisor_graphs import (
    Budget,
    Specialist,
    create_ledger_supervisor,
    create_research_supervisor,
    create_review_supervisor,
    create_supervisor,
    release_policy,
)
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call

CASES = ("one-step", "research", "ledger", "review", "nested")
TASK = "Count the stock"
APPROVE = {"decisions": [{"type": "approve"}]}
THREAD = {"configurable": {"thread_id": "run"}}
PATIENCE = 300
"""Seconds after which a wait is taken for a hang. Long, since a busy machine is no fault."""


def unwatched(kind, what, work):
    return work()


def build(case, checkpointer, directory=None, calls=None, watch=unwatched, approve=()):
    """`watch(kind, what, work)` is around every model call and tool call. The nested team always needs approval."""
    reviewer = demo_model()

    def reply(call):
        return watch("model", call.text, lambda: reviewer.invoke(call.messages) if case == "review" else script(call))

    def count(shelf: str) -> str:
        """Counts a shelf."""

        def work():
            time.sleep(0.01 * shelf.endswith("top"))  # So that siblings finish out of order.
            return f"https://stock.test/{shelf} says that {shelf} holds 12 boxes."

        return watch("tool", shelf, work)

    model = ScriptedModel(reply)
    if case == "review":
        budget = {"max_model_calls": calls} if calls else {}
        where = {"sources": SCENARIOS["recheck"], "directory": directory and Path(directory, "review")}
        return create_review_supervisor(model, release_policy, checkpointer=checkpointer, **where, **budget)
    options = {"checkpointer": checkpointer, "budget": Budget(model_calls=calls) if calls else None}
    if case == "research":
        return create_research_supervisor(model, [count], approve=approve, **options)
    team = [Specialist("clerk", "Counts", tools=[count], approve=["count"] if case == "nested" else approve)]
    if case == "ledger":
        return create_ledger_supervisor(model, team, stall_threshold=0, **options)
    if case == "nested":
        team = [Specialist.from_graph("store", "A whole team", create_supervisor(model, team))]
    return create_supervisor(model, team, **options)


def script(call):
    text = call.text
    reports = " ".join(_within("report", text))
    if briefs := _within("brief", text) or _within("objective", text):
        if call.tool_results:
            return " ".join(call.tool_results)
        aisle = briefs[0].split()[0]
        levels = ("top", "low") if aisle == "north" else ("only",)
        return [tool_call("count", shelf=f"{aisle}-{level}") for level in levels]
    if "<results_so_far>" in text:
        if reports:
            return finish(f"Done: {reports}")
        return delegate("store", "Count the north") if "A whole team" in text else delegate("clerk", "north")
    if "<findings_so_far>" in text:
        subtasks = [{"objective": aisle} for aisle in ("north", "south")]
        return {"action": "done", "report": reports} if reports else {"action": "spawn", "subtasks": subtasks}
    if "<sources>" in text:
        return re.sub(r"(https://\S+) (says .*? boxes)\.", r"\1 \2 [\1].", reports)
    if "<all_results>" in text:
        return f"Done: {reports}"
    if "<task_ledger>" in text:
        flags = {"is_complete": "A second plan" in text, "is_progressing": False, "is_in_loop": False}
        return {**flags, "next_speaker": "clerk", "instruction": "south"}
    return f"A second plan, knowing: {reports}" if reports else "A first plan"


def comparable(output):
    """An output without what differs between any two runs: times, places, ids and a budget's own count."""
    match output:
        case dict():
            varying = ("started", "duration", "directory", "usage", "findings")
            return {key: comparable(value) for key, value in output.items() if key not in varying}
        case list():
            return [comparable(item) for item in output]
        case str():
            return re.sub(r"[0-9a-f]{64}", "HASH", output)
    return [output.type, output.text] if hasattr(output, "text") else output


def _within(tag, text):
    return [found.strip() for found in re.findall(f"<{tag}>(.*?)</{tag}>", text, re.DOTALL)]
