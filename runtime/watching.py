"""Running a graph to its end or its next pause, while passing on its live events."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig

from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.waiting import Waiter

OnEvent = Callable[[Any], object]


async def watch(
    wait: Waiter, graph: SupervisorGraph, input: Any, config: RunnableConfig, on_event: OnEvent | None, **options: Any
) -> dict[str, Any]:
    """Returns what `invoke` would."""
    output: dict[str, Any] = {}
    waiting: list[Any] = []
    options |= {"stream_mode": ["values", *(["custom"] if on_event else [])], "output_keys": graph.output_channels}

    def take(mode: str, chunk: Any) -> None:
        nonlocal output
        if on_event and mode == "custom":
            on_event(chunk)
        else:
            output = chunk
            waiting.extend(chunk.get("__interrupt__", ()))

    def blocking() -> None:
        for mode, chunk in graph.stream(input, config, **options):
            take(mode, chunk)

    async def native() -> None:
        async for mode, chunk in graph.astream(input, config, **options):
            take(mode, chunk)

    await wait(blocking, native)
    return {**output, "__interrupt__": waiting} if waiting else output
