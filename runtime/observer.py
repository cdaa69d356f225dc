"""Meters the model calls that others' code makes for a run: within a tool, or within a graph that is not ours."""

import threading
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig

from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.meter import reserve, settle
from supervisor_graphs.runtime.models import METERED, estimate, usage_of
from supervisor_graphs.runtime.waiting import run_now, wait_blocking

OBSERVED_BY = "supervisor_observer"


class ToolCapReached(Exception):
    pass


class Observer(BaseCallbackHandler):
    """Raising from a callback is the only way to stop a call that other code is about to make."""

    raise_error = True
    ignore_chain = True
    ignore_agent = True

    def __init__(self, io: IO) -> None:
        self.io = io
        self.last_text = ""
        self._prompts: dict[UUID, list[BaseMessage]] = {}

    def config(self) -> RunnableConfig:
        config = self.io.child_config(**{OBSERVED_BY: id(self)})
        callbacks = config["callbacks"]
        assert isinstance(callbacks, BaseCallbackManager)
        config["callbacks"] = callbacks = callbacks.copy()
        callbacks.add_handler(self)
        return config

    def is_mine(self, metadata: dict[str, Any] | None) -> bool:
        """Where observers nest, the innermost counts a call, on all the meters above it."""
        return metadata is not None and metadata.get(OBSERVED_BY) == id(self) and METERED not in metadata

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        if self.is_mine(kwargs.get("metadata")):
            run_now(reserve(self.io.scope.meters, wait_blocking))
            self._prompts[run_id] = messages[0]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        prompt = self._prompts.pop(run_id, None)
        if prompt is not None and isinstance(reply := response.generations[0][0], ChatGeneration):
            self.last_text = reply.text if reply.text.strip() else self.last_text
            usage = usage_of(reply.message)
            estimated = estimate(self.io, usage, [*prompt, reply.message])
            run_now(settle(self.io.scope.meters, wait_blocking, usage, estimated))


class GraphObserver(Observer):
    """Also holds a graph to the cap on tool calls."""

    ignore_agent = False

    def __init__(self, io: IO, max_tool_calls: int) -> None:
        super().__init__(io)
        self.max_tool_calls = max_tool_calls
        self.tool_calls = 0
        self._refused = False
        self._counting = threading.Lock()

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        if self.is_mine(kwargs.get("metadata")):
            with self._counting:
                self._refused = self.tool_calls >= self.max_tool_calls
                self._stop_if_refused()
                self.tool_calls += 1
            self.io.emit("tool_call", tool=serialized["name"], args=kwargs.get("inputs") or {})

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        # A graph that hands tool errors back to its model would otherwise go round for ever.
        self._stop_if_refused()
        super().on_chat_model_start(*args, **kwargs)

    def _stop_if_refused(self) -> None:
        if self._refused:
            raise ToolCapReached
