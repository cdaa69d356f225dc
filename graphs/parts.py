"""The wiring that variants share: how a run starts and ends, and a team's nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from langchain_core.runnables import Runnable
from langgraph.graph import END, START

from supervisor_graphs.graphs.specialist import create_tool_loop
from supervisor_graphs.nodes.delegation import run_graph, run_tool_loop
from supervisor_graphs.nodes.specialist import ToolLoop
from supervisor_graphs.nodes.supervising import Supervising
from supervisor_graphs.nodes.team import TeamSupervising, Work
from supervisor_graphs.runtime.compiled import Builder, SupervisorGraph
from supervisor_graphs.runtime.io import Node
from supervisor_graphs.runtime.toolbox import toolbox
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import require_counts
from supervisor_graphs.state.schemas import Input, State
from supervisor_graphs.state.team import ModelLike, Specialist


def start(steps: Supervising[Any], state: type, output: type, *nodes: str) -> Builder:
    """A graph with `intake`, the steps named, and `publish`. The first step named follows `intake`."""
    graph = Builder(state, input_schema=Input, output_schema=output)
    graph.limits = steps.limits
    graph.add_node("intake", Node(partial(steps.intake, graph.nodes)))
    for node in (*nodes, *(["structure"] if steps.response_format else []), "publish"):
        graph.add_node(node, Node(getattr(steps, node)))
    graph.add_edge(START, "intake")
    graph.add_edge("intake", nodes[0])
    if steps.response_format:
        graph.route("structure", after_writing, {"retry": "structure", "written": "publish", "stopped": "publish"})
    graph.add_edge("publish", END)
    return graph


def when_answered(graph: Builder) -> str:
    return "structure" if "structure" in graph.nodes else "publish"


def after_asking(state: State) -> Literal["replied", "stopped"]:
    return "stopped" if state.get("stop") else "replied"


def after_writing(state: State) -> Literal["written", "retry", "stopped"]:
    return "stopped" if state.get("stop") else "retry" if state.get("rejected") else "written"


def ask(agent: str) -> str:
    """The label of the edge to a specialist."""
    return f"ask {agent}"


def add_agent(graph: Builder, name: str, body: Callable[..., Any], subgraph: Runnable[Any, Any]) -> str:
    """Adds a node under an agent's name, or near it where a step has that name."""
    node = name
    while node in (*graph.nodes, START, END):
        node += " (agent)"
    graph.add_node(node, Node(body, subgraph))
    return node


def add_team(graph: Builder, steps: TeamSupervising[Any], model: ModelLike, max_tool_calls: int) -> dict[str, str]:
    """Adds a node for each specialist, and returns the paths to them."""
    require_counts(0, max_tool_calls=max_tool_calls)
    paths = {}
    for member in steps.team:
        cap = max_tool_calls if member.max_tool_calls is None else member.max_tool_calls
        subgraph, work = _put_to_work(member, steps, model, cap)
        paths[ask(member.name)] = add_agent(graph, member.name, partial(steps.hand_over, member.name, work), subgraph)
        graph.needs_checkpointer |= bool(member.approve)
        if isinstance(subgraph, SupervisorGraph):
            graph.needs_checkpointer |= subgraph.builder.needs_checkpointer
            graph.depth = max(graph.depth, subgraph.builder.depth + 1)
    if graph.depth > graph.limits.depth:
        raise InputError(f"Teams are nested {graph.depth} deep, and the limit is {graph.limits.depth} (Limits.depth).")
    return paths


def _put_to_work(
    member: Specialist, steps: TeamSupervising[Any], model: ModelLike, max_tool_calls: int
) -> tuple[Runnable[Any, Any], Work]:
    if (own := member.graph) is not None:
        _check_graph(member)
        return own, lambda instruction, io: run_graph(own, instruction, max_tool_calls, io)
    loop = ToolLoop(
        member.model or model,
        toolbox(member.tools),
        prompts=steps.prompts,
        prompt="specialist",
        limits=steps.limits,
        max_tool_calls=max_tool_calls,
        instructions=member.instructions,
        approve=member.approve,
        variables={"role": f"{member.name}: {member.description}"},
    )
    subgraph = create_tool_loop(loop, member.name)
    return subgraph, lambda instruction, io: run_tool_loop(
        subgraph, {"kind": "brief", "variables": {"instruction": instruction}}, io
    )


def _check_graph(member: Specialist) -> None:
    is_ours, saver = isinstance(member.graph, SupervisorGraph), getattr(member.graph, "checkpointer", None)
    if saver is True:
        raise InputError(f"With checkpointer=True, {member.name!r} would remember earlier briefs. Leave it out.")
    if is_ours and saver is False:
        raise InputError(f"{member.name!r} is saved with the team above it. Leave out its checkpointer=False.")
    if is_ours and member.max_tool_calls is not None:
        raise InputError(f"{member.name!r} is a team. Give max_tool_calls to its own builder.")
