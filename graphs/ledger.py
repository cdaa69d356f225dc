"""The ledger orchestrator: a plan, a judgement of progress each turn, and a new plan when the team stalls."""

from collections.abc import Mapping, Sequence

from langgraph.types import Checkpointer
from pydantic import BaseModel

from supervisor_graphs.graphs.parts import add_team, after_asking, after_writing, ask, start, when_answered
from supervisor_graphs.nodes.ledger import Caps, Orchestrator
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.providers import chat_model
from supervisor_graphs.state.limits import Budget, Limits
from supervisor_graphs.state.schemas import LedgerOutput, LedgerState
from supervisor_graphs.state.team import ModelLike, Specialist


def create_ledger_supervisor(
    model: ModelLike,
    team: Sequence[Specialist],
    *,
    stall_threshold: int = 2,
    max_turns: int = 20,
    max_replans: int = 3,
    max_tool_calls: int = 10,
    response_format: type[BaseModel] | None = None,
    budget: Budget | None = None,
    limits: Limits | None = None,
    prompts: Mapping[str, str] | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
) -> SupervisorGraph:
    """An orchestrator that keeps a task ledger and a progress ledger, and plans again when `team` stalls."""
    caps, model = Caps(stall_threshold, max_turns, max_replans), chat_model(model)
    steps = Orchestrator(caps, team, model, prompts, budget, limits, response_format)

    def after_turn(state: LedgerState) -> str:
        if cap := caps.reached(state):
            return cap["reason"]
        return "over stall threshold" if caps.is_stalled(state) else "next turn"

    graph = start(steps, LedgerState, LedgerOutput, "plan", "progress", "validate", "end_turn", "final_answer")
    workers = add_team(graph, steps, model, max_tool_calls)
    graph.route("plan", after_writing, {"written": "progress", "retry": "plan", "stopped": "publish"})
    graph.route("progress", after_asking, {"replied": "validate", "stopped": "publish"})
    graph.route(
        "validate",
        after_validation,
        {**workers, "complete": "final_answer", "retry": "progress", "invalid twice": "end_turn"},
    )
    for worker in workers.values():
        graph.add_edge(worker, "end_turn")
    graph.route(
        "end_turn",
        after_turn,
        {
            "next turn": "progress",
            "over stall threshold": "plan",
            "max-turns": "final_answer",
            "max-replans": "final_answer",
        },
    )
    graph.route(
        "final_answer", after_writing, {"written": when_answered(graph), "retry": "final_answer", "stopped": "publish"}
    )
    return graph.build(SupervisorGraph, checkpointer, name or "ledger_supervisor")


def after_validation(state: LedgerState) -> str:
    if state.get("rejected"):
        return "retry"
    progress = state["ledgers"][-1]
    if progress["is_complete"]:
        return "complete"
    return ask(speaker) if (speaker := progress["next_speaker"]) else "invalid twice"
