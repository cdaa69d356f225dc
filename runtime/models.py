"""The metered model call: budgeted, retried where that can help, and counted whatever happens."""

import asyncio
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel, SimpleChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import SecretStr

from supervisor_graphs.runtime import providers
from supervisor_graphs.runtime.faults import OWN_ERRORS, passes_up
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.meter import OverBudget, reserve, seconds_left, settle
from supervisor_graphs.runtime.parsing import without_reasoning
from supervisor_graphs.runtime.text import describe, storable
from supervisor_graphs.runtime.waiting import Overtime
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.records import UNREPORTED_CALL, Stop, Usage, add_usage, stop
from supervisor_graphs.state.team import ModelLike

METERED = "supervisor_metered"
"""In a call's metadata, tells an observer that the call is already counted."""

RETRIES = 2
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
_BORROWED_ASYNC = (BaseChatModel._agenerate, SimpleChatModel._agenerate)


@dataclass(frozen=True)
class Response:
    """A reply and its cost or, where there is no reply, the reason to stop."""

    usage: Usage
    message: AIMessage
    stop: Stop | None = None

    @property
    def text(self) -> str:
        return str(storable(str(self.message.text)))

    @property
    def prose(self) -> str:
        return without_reasoning(self.text)

    @property
    def flaw(self) -> str | None:
        """Why the reply cannot be taken as a finished one."""
        flaw = providers.why_unfinished(self.message)
        return str(storable(flaw)) if flaw else None if self.prose.strip() else "it was empty"


class Model:
    def __init__(self, model: ModelLike, tools: Sequence[BaseTool] = (), *, one_request: bool = False) -> None:
        self._clients = [
            _Client(choice, tools, one_request) for choice in providers.choices(providers.chat_model(model))
        ]
        if one_request and len(self._clients) > 1:
            raise InputError("A review's role makes one request for each attempt, so its model cannot have fallbacks.")

    async def ask(
        self,
        io: IO,
        messages: Sequence[BaseMessage],
        *,
        schema: dict[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Response:
        deadline = None if timeout is None else time.monotonic() + timeout
        spent: list[Usage] = []
        causes = []
        for client in self._clients:
            outcome = await client.ask(io, messages, schema, deadline, spent)
            if isinstance(outcome, Response):
                return outcome
            causes.append(describe(outcome, client.secrets))
            if not isinstance(outcome, client.falls_back_on):
                break
        return _no_reply(spent, stop("failed", "model-error", " Then its fallback: ".join(causes)))


class _Client:
    def __init__(self, choice: providers.Choice, tools: Sequence[BaseTool], one_request: bool) -> None:
        chat, bindings, self.falls_back_on = choice
        self._takes_schema, retries = providers.speaks_openai(chat), RETRIES
        if self._takes_schema:
            retries = RETRIES if chat.max_retries is None else chat.max_retries
            chat = providers.with_safe_defaults(chat)
        self._retries = 0 if one_request else retries
        self.secrets = [value.get_secret_value() for value in vars(chat).values() if isinstance(value, SecretStr)]
        # LangChain would run a sync-only model on the loop's small shared pool, which queues a fan-out.
        self._is_async = getattr(type(chat), "_agenerate", None) not in _BORROWED_ASYNC
        self._runnable = _bind(chat, tools) if tools else chat
        for binding in bindings:
            if "tools" in binding.kwargs:
                if tools:
                    raise InputError("This model has tools bound, and is given more. Pass them all as `tools`.")
                self._takes_schema = False  # OpenAI's client refuses a schema beside tools that are not strict.
            self._runnable = binding.model_copy(update={"bound": self._runnable})
        self._options: Mapping[str, Any] = {}
        if isinstance(bound := self._runnable, RunnableBinding) and not (bound.config or bound.config_factories):
            # A binding would merge an empty config into ours on every call.
            self._runnable, self._options = bound.bound, bound.kwargs

    async def ask(
        self,
        io: IO,
        messages: Sequence[BaseMessage],
        schema: dict[str, Any] | None,
        deadline: float | None,
        spent: list[Usage],
    ) -> Response | BaseException:
        """Adds each request's cost to `spent`. Returns the last error where no request was answered."""
        options = {"response_format": schema} if schema and self._takes_schema else {}
        retries = 0
        while True:
            try:
                await reserve(io.scope.meters, io.wait)
            except OverBudget as over:
                return _no_reply(spent, over.stop)
            outcome = await self._attempt(io, messages, options, _until(deadline))
            if isinstance(outcome, AIMessage):
                if schema and not options:
                    self._takes_schema = False
                spent.append(usage := usage_of(outcome))
                await settle(io.scope.meters, io.wait, usage, estimate(io, usage, [*messages, outcome]))
                return Response(add_usage(*spent), outcome)
            spent.append(UNREPORTED_CALL)
            if isinstance(outcome, Overtime):
                return _no_reply(spent, stop("failed", "deadline"))
            if options and providers.may_be_refusing_schema(outcome):
                options = {}
                continue
            pause = self._pause(outcome, retries)
            if pause is None or (deadline is not None and time.monotonic() + pause >= deadline):
                return outcome
            if (left := seconds_left(io.scope.meters)) is not None:
                pause = max(0.0, min(pause, left))
            await io.wait(partial(time.sleep, pause), partial(asyncio.sleep, pause))
            retries += 1

    async def _attempt(
        self, io: IO, messages: Sequence[BaseMessage], options: dict[str, Any], timeout: float | None
    ) -> AIMessage | BaseException:
        config, options = io.child_config(**{METERED: True}), {**self._options, **options}
        native = partial(self._runnable.ainvoke, messages, config, **options) if self._is_async else None
        try:
            reply = await io.wait(partial(self._runnable.invoke, messages, config, **options), native, timeout)
        except OWN_ERRORS as error:
            if passes_up(error, io.checkpointer):
                raise
            return providers.reply_within(error) or error
        return reply if isinstance(reply, AIMessage) else AIMessage(getattr(reply, "content", reply))

    def _pause(self, error: BaseException, retries: int) -> float | None:
        """Seconds to wait before trying again, or `None` where that would not help."""
        if retries >= self._retries or not providers.is_retryable(error):
            return None
        asked = providers.retry_after(error)
        if asked is None:
            return min(LONGEST_PAUSE, FIRST_PAUSE * 2.0**retries * random.uniform(0.75, 1.25))
        return asked if asked <= LONGEST_PAUSE else None


def usage_of(message: BaseMessage) -> Usage:
    if not (reported := getattr(message, "usage_metadata", None)):
        return UNREPORTED_CALL
    return {
        "model_calls": 1,
        "input_tokens": reported["input_tokens"],
        "output_tokens": reported["output_tokens"],
        "total_tokens": reported["total_tokens"],
        "unreported_calls": 0,
    }


def estimate(io: IO, usage: Usage, messages: Sequence[BaseMessage]) -> int:
    """What a token budget counts for a call whose provider reported nothing."""
    return count_tokens_approximately(messages) if io.scope.meters and not usage["total_tokens"] else 0


def _until(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


def _no_reply(spent: list[Usage], stop: Stop) -> Response:
    return Response(add_usage(*spent), AIMessage(""), stop)


def _bind(chat: BaseChatModel, tools: Sequence[BaseTool]) -> Runnable[Any, Any]:
    try:
        return chat.bind_tools(tools)
    except NotImplementedError:
        # LangChain's own fake models reply with tool calls, but cannot bind tools.
        return chat.bind(tools=[convert_to_openai_tool(tool) for tool in tools])
