"""Advancing a graph one step at a time, to see what each step does and to change its course."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt
from pydantic_core import to_jsonable_python

from supervisor_graphs.reports.events import one_line, what_happened
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.diagram import edges
from supervisor_graphs.runtime.text import clip, printable
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.events import Event

_BOOKKEEPING = ("run", "earlier", "usage", "request_digest", "history_start", "fruitful")


@dataclass(frozen=True, repr=False)
class Step:
    nodes: tuple[str, ...]
    """What ran. Parallel branches are one step, and so is a specialist's whole loop."""
    changes: dict[str, Any]
    """What was written to the state. For a list, that is the new items."""
    events: list[Event]
    next: tuple[str, ...]
    waiting: tuple[Interrupt, ...]
    config: RunnableConfig
    """The checkpoint after this step."""

    def __repr__(self) -> str:
        changes = [f"{key}: {one_line(text)}" for key, text in self._shown_changes()]
        return "\n  ".join([self._title(), *self._happenings(), *changes])

    def _repr_html_(self) -> str:
        lines = "".join(f'<div style="opacity:.75">{escape(line)}</div>' for line in self._happenings())
        changes = "".join(
            f'<div style="display:flex;gap:1em;margin-top:.3em"><b style="flex:0 0 9em">{escape(key)}</b>'
            f'<pre style="margin:0;white-space:pre-wrap;min-width:0">{escape(printable(clip(text, 1500)))}</pre></div>'
            for key, text in self._shown_changes()
        )
        return (
            '<div class="mathjax_ignore tex2jax_ignore" style="border-left:3px solid #64748b;padding:.3em .8em">'
            f"<b>{escape(self._title())}</b>{lines}{changes}</div>"
        )

    def _title(self) -> str:
        return f"{', '.join(self.nodes)} → {'a person' if self.waiting else ', '.join(self.next) or 'end'}"

    def _happenings(self) -> list[str]:
        return [f"{event['agent']} {line}" for event in self.events if (line := what_happened(event))]

    def _shown_changes(self) -> Iterator[tuple[str, str]]:
        shown = {
            key: value for key, value in self.changes.items() if key not in _BOOKKEEPING and value not in (None, [])
        }
        if self.waiting:
            shown["waiting"] = [pause.value for pause in self.waiting]
        for key, value in to_jsonable_python(shown, fallback=str).items():
            yield key, value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


class Stepper:
    """Runs `graph` a step at a time. A graph with no checkpointer is given one in memory."""

    def __init__(self, graph: SupervisorGraph, input: Any = None, config: RunnableConfig | None = None) -> None:
        self.graph = graph if graph.checkpointer else graph.copy({"checkpointer": InMemorySaver()})
        settings = {"thread_id": uuid4().hex, **(config or {}).get("configurable", {})}
        self.config: RunnableConfig = {**(config or {}), "configurable": settings}
        self.steps: list[Step] = []
        self._input = input

    @property
    def state(self) -> dict[str, Any]:
        return dict(self.graph.get_state(self.config).values)

    @property
    def output(self) -> dict[str, Any]:
        """What `invoke` would return at this point."""
        return {key: value for key, value in self.state.items() if key in self.graph.output_channels}

    @property
    def done(self) -> bool:
        return self._input is None and not self.graph.get_state(self.config).tasks

    def step(self) -> Step:
        if self.done:
            raise InputError("The run has ended. To go on from an earlier step, use fork.")
        nodes: list[str] = []
        changes: dict[str, Any] = {}
        events: list[Event] = []
        chunks = self.graph.stream(self._input, self.config, stream_mode=["updates", "custom"], interrupt_after="*")
        for mode, chunk in chunks:
            if mode == "custom":
                events.append(chunk)
                continue
            for node in (name for name in chunk if not name.startswith("__")):
                nodes.append(node)
                for key, value in (chunk[node] or {}).items():
                    changes[key] = changes.get(key, []) + value if isinstance(value, list) else value
        self._input = None
        self._follow_the_thread()
        saved = self.graph.get_state(self.config)
        self.steps.append(Step(tuple(nodes or saved.next), changes, events, saved.next, saved.interrupts, saved.config))
        return self.steps[-1]

    def __iter__(self) -> Iterator[Step]:
        """The remaining steps, up to the end or to a pause for a person."""
        while not self.done:
            yield (step := self.step())
            if step.waiting:
                return

    def answer(self, answer: Any) -> Step:
        """Answers a pause, and takes the step that was waiting."""
        self._input = Command(resume=answer)
        try:
            return self.step()
        finally:
            self._input = None

    def edit(self, decision: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Replaces the decision that awaits validation, or some of its fields. It is then validated like any other."""
        saved = self.graph.get_state(self.config)
        if saved.next != ("validate",):
            raise InputError("A decision can be edited between the step that makes it and `validate`. Fork from there.")
        current = {} if "unreadable" in saved.values["decision"] else saved.values["decision"]
        edited = {**(current if decision is None else decision), **fields}
        decider = next(source for source, target, _ in edges(self.graph.builder) if target == "validate")
        self.graph.update_state(self.config, {"decision": edited}, as_node=decider)
        self._follow_the_thread()

    def fork(self, step: Step) -> None:
        """Goes back to just after `step`. The later steps stay in the thread's history, and are not run again."""
        self.steps = self.steps[: self.steps.index(step) + 1]
        self.config = {**self.config, "configurable": {**self.config["configurable"], **step.config["configurable"]}}

    def _follow_the_thread(self) -> None:
        settings = {
            key: value for key, value in self.config["configurable"].items() if not key.startswith("checkpoint_")
        }
        self.config = {**self.config, "configurable": settings}
