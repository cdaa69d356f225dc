"""The specialist subgraph: a model and its tools, saved after every reply and every result."""

from typing import Any

from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Send

from supervisor_graphs.nodes.specialist import ToolLoop, jobs
from supervisor_graphs.runtime.compiled import Builder
from supervisor_graphs.runtime.io import IO, Node
from supervisor_graphs.state.transcript import Step, Transcript


def create_tool_loop(loop: ToolLoop, name: str) -> CompiledStateGraph[Any, Any, Any, Any]:
    async def model(transcript: Transcript, io: IO) -> Command[Any]:
        # Routed here, since a conditional edge would copy every channel, on the step that runs most often.
        update = await loop.model(transcript, io)
        return Command(update=update, goto=after_model(transcript["steps"] + update["steps"]))

    graph = Builder(Transcript)
    graph.add_node("model", Node(model), destinations={"tools": "within max-tool-calls", END: "report"})
    graph.add_node("tools", Node(loop.tool))
    graph.add_edge(START, "model")
    graph.add_edge("tools", "model")
    return graph.compile(name=name)


def after_model(steps: list[Step]) -> str | list[Send]:
    batch = jobs(steps)
    if len(batch) > 1:
        # A task for each call, so that each is saved, paused and resumed by itself.
        return [Send("tools", job) for job in batch]
    return "tools" if batch else END
