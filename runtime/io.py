"""What a node's body is given to work with, and the adapters that make bodies and routers into runnables."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_stream_writer
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.runtime import get_runtime
from langgraph.types import StreamWriter

from supervisor_graphs.runtime.meter import Journal, Meter
from supervisor_graphs.runtime.waiting import Waiter, run_now, wait_async, wait_blocking
from supervisor_graphs.state.limits import Budget

T = TypeVar("T")

SCOPE = "__supervisor_scope"


@dataclass(frozen=True)
class Scope:
    """What an invocation hands down to every depth. It travels in the config, and is never stored."""

    cleanup: ExitStack
    opened: dict[Hashable, Any] = field(default_factory=dict)
    agent: str = "supervisor"
    delegation: str | None = None
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """What the steps of one run or delegation would each work out again. It is empty after a resume."""
    meters: tuple[Meter, ...] = ()
    writer: StreamWriter | None = None
    """The top graph's, since LangGraph drops a subgraph's events unless the caller asks for all of its output."""


@dataclass(frozen=True)
class IO:
    wait: Waiter
    config: RunnableConfig
    scope: Scope

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[Any] | None":
        return cast("BaseCheckpointSaver[Any] | None", self.config["configurable"].get(CONFIG_KEY_CHECKPOINTER))

    def emit(self, type: str, /, **fields: Any) -> None:
        write = self.scope.writer or get_stream_writer()
        write({"type": type, "agent": self.scope.agent, "delegation": self.scope.delegation, **fields})

    def within(self, **changes: Any) -> "IO":
        return IO(self.wait, self.config, replace(self.scope, **changes))

    def delegated(self, agent: str, number: int) -> "IO":
        above = self.scope.delegation
        delegation = f"{above}.{number}" if above else str(number)
        return self.within(agent=agent, delegation=delegation, memo={}, writer=self.scope.writer or get_stream_writer())

    def metered(self, meter: Meter) -> "IO":
        return self.within(meters=(*self.scope.meters, meter))

    def child_config(self, **metadata: Any) -> RunnableConfig:
        """The config for a call made from this node, labelled so that streams and traces say who made it."""
        labels = {"agent": self.scope.agent, "delegation": self.scope.delegation, **metadata}
        return {
            **self.config,
            "configurable": {**self.config["configurable"], SCOPE: self.scope},
            "metadata": {**self.config.get("metadata", {}), **labels},
        }

    async def invoke(self, graph: Runnable[Any, Any], input: Any, config: RunnableConfig, **options: Any) -> Any:
        return await self.wait(
            partial(graph.invoke, input, config, **options), partial(graph.ainvoke, input, config, **options)
        )

    async def once(self, key: Hashable, open: Callable[[], Awaitable[T]]) -> T:
        """One object for the whole invocation, however many nodes ask for it."""
        if key not in self.scope.opened:
            self.scope.opened.setdefault(key, await open())
        return cast("T", self.scope.opened[key])

    async def meter(self, key: str, budget: Budget) -> Meter:
        """The meter with this key, which survives a kill wherever the run has a checkpointer."""
        saver = self.checkpointer
        journal = Journal(saver, str(self.config["configurable"]["thread_id"]), key) if saver else None
        return await self.once((Meter, key), partial(Meter(budget, journal).load, self.wait))


def idempotency_key() -> str:
    """Called in a tool: a key that is unique to this call, and the same if a kill makes the call run again."""
    info = get_runtime().execution_info
    assert info is not None
    return info.task_id


class Node(RunnableLambda[Any, Any]):
    """A graph node, sync and async, from one body. LangGraph traces the node, so this opens no run of its own."""

    def __init__(
        self, body: Callable[[Any, IO], Coroutine[Any, Any, Any]], subgraph: Runnable[Any, Any] | None = None
    ) -> None:
        super().__init__(lambda state: state, name="node")
        self.body = body
        # Where LangGraph looks for subgraphs, for `xray` and `get_state(subgraphs=True)`.
        self.deps = [subgraph] if subgraph else []

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config is not None
        return run_now(self.body(input, IO(wait_blocking, config, config["configurable"][SCOPE])))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config is not None
        return await self.body(input, IO(wait_async, config, config["configurable"][SCOPE]))

    # What `astream_events` calls. The base class's would run its placeholder function in place of the body.
    stream, transform = Runnable.stream, Runnable.transform
    astream, atransform = Runnable.astream, Runnable.atransform


class Router(Runnable[Any, Any]):
    """A pure function of the state. Given as a plain function, it would cost a traced run and, if async, a thread."""

    def __init__(self, route: Callable[[Any], Any]) -> None:
        self.route = route
        self.name = "route"

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.route(input)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.route(input)
