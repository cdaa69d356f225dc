"""The specialist subgraph: a model and its tools, saved after every reply and every result."""

from typing import Any, Literal

from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send

from supervisor_graphs.nodes.specialist import ToolLoop, jobs
from supervisor_graphs.runtime.compiled import Builder
from supervisor_graphs.runtime.io import Node
from supervisor_graphs.state.transcript import Transcript


def create_tool_loop(loop: ToolLoop, name: str) -> CompiledStateGraph[Any, Any, Any, Any]:
    graph = Builder(Transcript)
    graph.add_node("model", Node(loop.model))
    graph.add_node("tools", Node(loop.tool))
    graph.add_edge(START, "model")
    graph.route("model", after_model, {"within max-tool-calls": "tools", "report": END})
    graph.add_edge("tools", "model")
    return graph.compile(name=name)


def after_model(transcript: Transcript) -> Literal["within max-tool-calls", "report"] | list[Send]:
    batch = jobs(transcript)
    if len(batch) > 1:
        # A task for each call, so that each is saved, paused and resumed by itself.
        return [Send("tools", job) for job in batch]
    return "within max-tool-calls" if batch else "report"
