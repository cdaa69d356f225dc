"""LangGraph's compiled graph, with the defaults that this package's guarantees need."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any, ClassVar, TypeVar

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Command, StateSnapshot

from supervisor_graphs.runtime import diagram
from supervisor_graphs.runtime.entry import continue_thread, read_input, require_readable_thread
from supervisor_graphs.runtime.io import SCOPE, Router, Scope
from supervisor_graphs.runtime.storage import Storage
from supervisor_graphs.runtime.waiting import Waiter, run_now, wait_async, wait_blocking
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import Limits

G = TypeVar("G", bound="SupervisorGraph")


class Builder(StateGraph[Any, Any, Any, Any]):
    """Holds what a compiled graph must know of itself: copies, as made by `with_config`, keep only their builder."""

    limits = Limits()
    depth = 1
    needs_checkpointer = False

    def route(self, source: str, router: Callable[[Any], Any], paths: Mapping[str, str]) -> None:
        """Conditional edges, each labelled with the reason for taking it."""
        labelled: dict[Hashable, str] = {label: node for label, node in paths.items()}  # noqa: C416  # Widens the key.
        self.add_conditional_edges(source, Router(router), labelled)

    def build(self, kind: type[G], checkpointer: Checkpointer, name: str) -> G:
        compiled = self.compile(checkpointer, name=name)
        return kind(**{key: value for key, value in vars(compiled).items() if not key.startswith("_")})


class SupervisorGraph(CompiledStateGraph[Any, Any, Any, Any]):
    builder: Builder

    # The caps end every run, and LangGraph's own limit drops to 25 under `batch` and in a pipe.
    max_steps: ClassVar[int] = 1_000_000_000
    # Threads start only when needed. LangGraph's own pool would run six branches at a time on two cores.
    max_branches: ClassVar[int] = 4096
    # Whether checking an input reads files, which must then be done off the event loop.
    opens_files: ClassVar[bool] = False

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        with ExitStack() as cleanup:
            input, config = run_now(self._begin(input, config, options, cleanup, wait_blocking))
            yield from super().stream(input, config, **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        with ExitStack() as cleanup:
            input, config = await self._begin(input, config, options, cleanup, wait_async)
            async with aclosing(super().astream(input, config, **options)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield chunk

    async def _begin(
        self, input: Any, given: RunnableConfig | None, options: dict[str, Any], cleanup: ExitStack, wait: Waiter
    ) -> tuple[Any, RunnableConfig]:
        merged = merge_configs(self.config, given)
        settings = merged.get("configurable", {})
        if "thread_id" not in settings:
            settings = ensure_config()["configurable"] | settings
        saver = settings.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        is_saved = isinstance(saver, BaseCheckpointSaver)
        if self.builder.needs_checkpointer and not is_saved:
            raise InputError("A specialist has tools to approve, and pausing needs a checkpointer.")
        if is_saved and settings.get("thread_id") is None:
            raise InputError('A checkpointer needs a thread: pass {"configurable": {"thread_id": ...}} as the config.')
        if input is None and not is_saved:
            raise InputError("With no checkpointer there is nothing to carry on. Give a task.")

        # A graph that a tool runs on a thread of its own is a new invocation, whatever config it was handed.
        is_nested = bool(settings.get("checkpoint_ns"))
        inherited = settings.get(SCOPE) if is_nested else None
        scope = inherited or Scope(cleanup)
        if is_saved and not inherited and options.get("durability") is None:
            options["durability"] = "sync"
        config: RunnableConfig = {**(given or {}), "recursion_limit": self.max_steps}
        config["configurable"] = {**config.get("configurable", {}), SCOPE: scope}
        config["max_concurrency"] = min(merged.get("max_concurrency") or self.max_branches, self.max_branches)

        check = wait if self.opens_files else wait_blocking
        input = await check(partial(self._admit, input, scope))
        if is_saved and not is_nested:
            if isinstance(saver, Storage):
                cleanup.enter_context(saver.claim(str(settings["thread_id"])))
            thread: RunnableConfig = {"configurable": settings}
            saved = await wait(partial(self.get_state, thread), partial(self.aget_state, thread))
            if settings.get("checkpoint_id"):
                require_readable_thread(saved, None if isinstance(input, Mapping) else self.builder.nodes)
            else:
                input = await check(partial(self._continue, input, saved, scope))
        return input, config

    def _admit(self, input: Any, scope: Scope) -> Any:
        """Checks the input before the thread is read or changed."""
        return input if input is None or isinstance(input, Command) else read_input(input, self.builder.limits)

    def _continue(self, input: Any, saved: StateSnapshot, scope: Scope) -> Any:
        return continue_thread(input, saved, self.builder.nodes)

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        # LangGraph keeps one label where two caps lead to the same node.
        graph = super().get_graph(config, xray=xray)
        labels = {(edge.source, edge.target): edge.label for edge in diagram.edges(self.builder) if edge.label}
        graph.edges = [edge._replace(data=labels.get((edge.source, edge.target), edge.data)) for edge in graph.edges]
        return graph

    def draw(self, format: diagram.Format = "mermaid", *, subgraphs: bool = True) -> str | bytes:
        """The graph as Mermaid or SVG text, or as PNG bytes. Nothing is sent anywhere."""
        return diagram.draw(self.builder, format, subgraphs=subgraphs)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        # LangGraph's own sends the graph to a web service.
        bundle = {"text/plain": f"<{self.name}: {', '.join(self.builder.nodes)}>"}
        try:
            # Jupyter shows no SVG in a notebook that is not yet trusted.
            return {**bundle, "image/svg+xml": self.draw("svg"), "image/png": self.draw("png")}
        except ImportError:
            return {**bundle, "text/vnd.mermaid": self.draw()}
