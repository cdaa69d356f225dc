"""Users' tools, ready to call: checked at build time, with LangGraph's injected arguments worked out once."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Annotated, Any, get_args, get_origin

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.types import Command
from pydantic_core import to_json

from supervisor_graphs.runtime.waiting import Waiter, wait_async
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.team import ToolLike

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    def __init__(self, given: ToolLike, *, keep_sources: bool) -> None:
        self.tool = tool = _awaiting(given if isinstance(given, BaseTool) else _from_function(given))
        self.keeps_sources = keep_sources
        if not TOOL_NAME.fullmatch(tool.name):
            raise InputError(f"Providers refuse the tool name {tool.name!r}: use up to 64 letters, digits, _ or -.")
        function, coroutine = getattr(tool, "func", True), getattr(tool, "coroutine", True)
        self._is_sync = bool(function)
        self._is_async = bool(coroutine) and type(tool)._arun is not BaseTool._arun
        hints = get_all_basemodel_annotations(tool.get_input_schema())
        self._injected = {name: marker for name, hint in hints.items() if (marker := _injection(hint))}
        # Given a whole tool call, LangChain flattens returned `Document`s into text, and their sources are lost.
        wants_id = InjectedToolCallId in self._injected.values()
        self._bare = keep_sources and tool.response_format == "content" and not wants_id
        if self._bare:
            self.tool = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    async def call(
        self, wait: Waiter, call_id: str, args: dict[str, Any], config: RunnableConfig, timeout: float | None
    ) -> Any:
        args = args | {
            name: _injected_value(marker, call_id, config)
            for name, marker in self._injected.items()
            if marker is not InjectedToolCallId
        }
        request = args if self._bare else {"type": "tool_call", "name": self.tool.name, "id": call_id, "args": args}
        output = await wait(
            partial(self.tool.invoke, request, config) if self._is_sync else None,
            partial(self.tool.ainvoke, request, config) if self._is_async else None,
            timeout,
        )
        if isinstance(output, Command):
            raise TypeError("A specialist's tool returns a value. It cannot steer the graph with a Command.")
        return output


def toolbox(tools: Iterable[ToolLike], *, keep_sources: bool = False) -> dict[str, Tool]:
    box: dict[str, Tool] = {}
    for given in tools:
        tool = Tool(given, keep_sources=keep_sources)
        if box.setdefault(tool.tool.name, tool) is not tool:
            raise InputError(f"Two tools are named {tool.tool.name!r}.")
    return box


def as_text(output: Any) -> str:
    """What a tool returned, as the model will read it."""
    match output:
        case str():
            return output
        case ToolMessage():
            return as_text(output.content)
        case Document():
            return f"[{output.metadata.get('source', output.id)}]\n{output.page_content}"
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "image_url" | "audio" | "file" as kind} if output.keys() & {"base64", "image_url"}:
            return f"[{kind} left out]"
        case [_, *_]:
            return "\n\n".join(map(as_text, output))
    return to_json(output, fallback=str).decode()


def _from_function(function: Callable[..., Any]) -> BaseTool:
    if not callable(function) or not hasattr(function, "__name__"):
        raise InputError(f"A tool is a LangChain tool or a named function, not {function!r}.")
    description = inspect.getdoc(function) or function.__name__
    if inspect.iscoroutinefunction(function):
        return StructuredTool.from_function(coroutine=function, description=description)
    return StructuredTool.from_function(function, description=description)


def _awaiting(tool: BaseTool) -> BaseTool:
    """An async function behind a plain decorator looks sync, and its coroutine would be taken for its result."""
    function: Any = getattr(tool, "func", None)
    if getattr(tool, "coroutine", None) or not inspect.iscoroutinefunction(inspect.unwrap(function)):
        return tool

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        result = await wait_async(partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    return tool.model_copy(update={"func": None, "coroutine": call})


def _injection(hint: Any) -> Any:
    if ToolRuntime in (hint, get_origin(hint)):
        return ToolRuntime
    for marker in get_args(hint)[1:] if get_origin(hint) is Annotated else ():
        for kind in (InjectedStore, InjectedToolCallId, InjectedState):
            if marker is kind or isinstance(marker, kind):
                if kind is InjectedState:
                    raise InputError("A specialist is isolated, so its tools cannot take InjectedState.")
                return kind
    return None


def _injected_value(marker: Any, call_id: str, config: RunnableConfig) -> Any:
    runtime = get_runtime()
    if marker is InjectedStore:
        return runtime.store
    return ToolRuntime(
        state={},
        context=runtime.context,
        config=config,
        stream_writer=runtime.stream_writer,
        tool_call_id=call_id,
        store=runtime.store,
        execution_info=runtime.execution_info,
    )
