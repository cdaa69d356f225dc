"""A scripted chat model, for testing a team with no provider."""

import inspect
import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

from supervisor_graphs.runtime.waiting import Waiter, run_now, wait_async, wait_blocking
from supervisor_graphs.state.errors import ScriptError

__all__ = ["ModelCall", "ScriptError", "ScriptedModel", "delegate", "finish", "tool_call"]


@dataclass(frozen=True)
class ModelCall:
    messages: list[BaseMessage]
    tools: list[str]
    """The names of the tools on offer."""

    @property
    def text(self) -> str:
        """All of the messages, as one text."""
        return "\n".join(message.text for message in self.messages)

    @property
    def tool_results(self) -> list[str]:
        return [str(message.text) for message in self.messages if message.type == "tool"]


def tool_call(name: str, /, **args: Any) -> ToolCall:
    """A reply that calls a tool. A list of them is one parallel batch."""
    return {"type": "tool_call", "name": name, "args": args, "id": None}


def delegate(agent: str, instruction: str) -> dict[str, str]:
    return {"action": "delegate", "agent": agent, "instruction": instruction}


def finish(answer: str) -> dict[str, str]:
    return {"action": "finish", "answer": answer}


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, or asks one function for every reply.

    A reply is text, a dict (sent as JSON), a `tool_call` or a list of them, an `AIMessage`, an exception to raise,
    or a function, sync or async, from the `ModelCall` to any of these. A call beyond the script raises `ScriptError`,
    which no graph of this package turns into a status, and so does an `assert` that fails in a function.
    Usage is reported at about four characters a token.
    """

    report_usage: bool = True
    _script: Callable[[ModelCall], Any] | list[Any] = PrivateAttr()
    _calls: list[ModelCall] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Iterable[Any] | Callable[[ModelCall], Any] = (), /, **fields: Any) -> None:
        if isinstance(script, str | Mapping | BaseMessage):
            raise TypeError("A script is a list of replies, or one function.")
        super().__init__(**fields)
        self._script = script if callable(script) else list(script)

    @property
    def calls(self) -> list[ModelCall]:
        return self._calls

    def assert_finished(self) -> None:
        """Fails unless every reply in the script was asked for, and no more."""
        if isinstance(self._script, list) and len(self._calls) != len(self._script):
            raise ScriptError(f"The script has {len(self._script)} replies, and {len(self._calls)} were asked for.")

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return run_now(self._reply(messages, kwargs, wait_blocking))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await self._reply(messages, kwargs, wait_async)

    async def _reply(self, messages: list[BaseMessage], options: dict[str, Any], wait: Waiter) -> ChatResult:
        call = ModelCall(list(messages), [tool["function"]["name"] for tool in options.get("tools", ())])
        reply = self._next(call)
        try:
            if inspect.iscoroutinefunction(reply):
                reply = await wait(None, partial(reply, call))
            elif callable(reply) and not isinstance(reply, type):
                reply = await wait(partial(reply, call))
        except ScriptError:
            raise
        except AssertionError as error:
            raise ScriptError(f"An assertion in the script failed: {error}") from error
        message = _as_message(reply)
        if self.report_usage and message.usage_metadata is None:
            read, written = count_tokens_approximately(messages), count_tokens_approximately([message])
            message.usage_metadata = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _next(self, call: ModelCall) -> Any:
        with self._lock:
            self._calls.append(call)
            number = len(self._calls)
        if not isinstance(self._script, list):
            return self._script
        if number > len(self._script):
            raise ScriptError(f"Unexpected call {number}, past the end of the script:\n{call.text[-1000:]}")
        return self._script[number - 1]


def _as_message(reply: Any) -> AIMessage:
    match reply:
        case BaseException() | type():
            raise reply
        case AIMessage():
            return reply.model_copy()
        case str():
            return AIMessage(reply)
        case {"type": "tool_call"}:
            return _as_message([reply])
        case [{"type": "tool_call"}, *_]:
            return AIMessage(
                "", tool_calls=[{**call, "id": call.get("id") or f"call_{uuid4().hex[:12]}"} for call in reply]
            )
        case dict() | list():
            return AIMessage(json.dumps(reply, ensure_ascii=False))
    raise ScriptError(f"A scripted reply cannot be {reply!r}.")
