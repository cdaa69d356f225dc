"""One step at a time: the supervisor delegates, reads the report, and decides again."""

from collections.abc import Mapping, Sequence
from typing import Literal

from langgraph.types import Checkpointer
from pydantic import BaseModel

from supervisor_graphs.graphs.parts import add_team, after_asking, ask, start, when_answered
from supervisor_graphs.nodes.one_step import OneStep
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.providers import chat_model
from supervisor_graphs.state.limits import Budget, Limits, require_counts
from supervisor_graphs.state.schemas import Output, State
from supervisor_graphs.state.team import ModelLike, Specialist


def create_supervisor(
    model: ModelLike,
    team: Sequence[Specialist],
    *,
    max_delegations: int = 8,
    max_tool_calls: int = 10,
    response_format: type[BaseModel] | None = None,
    budget: Budget | None = None,
    limits: Limits | None = None,
    prompts: Mapping[str, str] | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
) -> SupervisorGraph:
    """A supervisor that hands one brief at a time to a member of `team`, until it can answer or reaches a cap."""
    require_counts(1, max_delegations=max_delegations)
    model = chat_model(model)
    steps = OneStep(team, model, prompts, budget, limits, response_format)

    def after_specialist(state: State) -> Literal["report", "max-delegations"]:
        return "max-delegations" if len(state["results"]) >= max_delegations else "report"

    graph = start(steps, State, Output, "supervisor", "validate")
    specialists = add_team(graph, steps, model, max_tool_calls)
    graph.route("supervisor", after_asking, {"replied": "validate", "stopped": "publish"})
    graph.route(
        "validate",
        after_validation,
        {**specialists, "finish": when_answered(graph), "retry": "supervisor", "invalid twice": "publish"},
    )
    for specialist in specialists.values():
        graph.route(specialist, after_specialist, {"report": "supervisor", "max-delegations": "publish"})
    return graph.build(SupervisorGraph, checkpointer, name or "supervisor")


def after_validation(state: State) -> str:
    if state.get("rejected"):
        return "invalid twice" if state.get("stop") else "retry"
    decision = state["decision"]
    return "finish" if decision["action"] == "finish" else ask(decision["agent"])
