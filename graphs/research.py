"""Parallel research: a lead plans, subagents search at once, and code checks the citations."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Literal

from langgraph.types import Checkpointer, Send
from pydantic import BaseModel

from supervisor_graphs.graphs.parts import add_agent, after_asking, after_writing, start, when_answered
from supervisor_graphs.graphs.specialist import create_tool_loop
from supervisor_graphs.nodes.research import Research, assignments
from supervisor_graphs.nodes.specialist import ToolLoop
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.providers import chat_model
from supervisor_graphs.runtime.toolbox import toolbox
from supervisor_graphs.state.limits import Budget, Limits, require_counts, require_seconds
from supervisor_graphs.state.schemas import ResearchOutput, ResearchState
from supervisor_graphs.state.team import ModelLike, ToolLike


def create_research_supervisor(
    model: ModelLike,
    tools: Sequence[ToolLike],
    *,
    subagent_model: ModelLike | None = None,
    citation_model: ModelLike | None = None,
    max_subagents: int = 4,
    max_rounds: int = 3,
    max_tool_calls: int = 15,
    subagent_timeout: float | None = 300,
    citation_chars: int = 300_000,
    approve: Collection[str] = (),
    response_format: type[BaseModel] | None = None,
    budget: Budget | None = None,
    limits: Limits | None = None,
    prompts: Mapping[str, str] | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
) -> SupervisorGraph:
    """A lead that runs rounds of subagents over `tools`, and publishes a report whose citations code has checked."""
    require_counts(1, max_subagents=max_subagents, max_rounds=max_rounds, citation_chars=citation_chars)
    require_counts(0, max_tool_calls=max_tool_calls)
    require_seconds(subagent_timeout=subagent_timeout)
    model, box = chat_model(model), toolbox(tools, keep_sources=True)
    shared = model, prompts, budget, limits, response_format
    steps = Research(box, Model(citation_model or model), citation_chars, max_subagents, max_rounds, *shared)
    loop = ToolLoop(
        subagent_model or model,
        box,
        prompts=steps.prompts,
        prompt="subagent",
        variables={"max_tool_calls": str(max_tool_calls)},
        limits=steps.limits,
        max_tool_calls=max_tool_calls,
        timeout=subagent_timeout,
        approve=approve,
    )
    subagent = create_tool_loop(loop, "subagent")

    def after_subagent(state: ResearchState) -> Literal["findings", "max-rounds"]:
        return "max-rounds" if len(state["plan"]) >= max_rounds else "findings"

    graph = start(steps, ResearchState, ResearchOutput, "lead", "validate", "forced_report", "cite")
    graph.needs_checkpointer = bool(approve)
    add_agent(graph, "subagent", partial(steps.subagent, subagent), subagent)
    graph.route("lead", after_asking, {"replied": "validate", "stopped": "publish"})
    graph.route(
        "validate",
        after_validation,
        {
            "spawn up to max-subagents at once": "subagent",
            "done": "cite",
            "retry": "lead",
            "invalid twice": "forced_report",
        },
    )
    graph.route("subagent", after_subagent, {"findings": "lead", "max-rounds": "forced_report"})
    graph.route("forced_report", after_writing, {"written": "cite", "retry": "forced_report"})
    graph.add_edge("cite", when_answered(graph))
    return graph.build(SupervisorGraph, checkpointer, name or "research_supervisor")


def after_validation(state: ResearchState) -> Literal["done", "retry", "invalid twice"] | list[Send]:
    if state.get("rejected"):
        return "retry"
    if state.get("setback"):
        return "invalid twice"
    return "done" if state["draft"] else [Send("subagent", assignment) for assignment in assignments(state)]
