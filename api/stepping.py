"""Advancing a graph one step at a time, to see what each step does and to change its course."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from supervisor_graphs.graphs.review import ReviewGraph
from supervisor_graphs.reports.events import as_plain_data, one_line, what_happened
from supervisor_graphs.reports.tags import NO_MATH, tag
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.diagram import edges
from supervisor_graphs.runtime.text import clip, storable
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.events import Event
from supervisor_graphs.state.records import add_usage
from supervisor_graphs.state.replies import Decision, LeadDecision, Progress
from supervisor_graphs.state.review import ReviewDecision

# The other keys are bookkeeping, or the step's events already tell of them.
_SHOWN = ("decision", "task_ledger", "draft", "cited", "citation_error", "answer", "error", "structured_response")
# Each variant's decision, under a key that only its output has.
_DECISIONS: dict[str, type[BaseModel]] = {"ledgers": Progress, "plan": LeadDecision, "conclusion": ReviewDecision}


@dataclass(frozen=True, repr=False, eq=False)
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
    previous: "Step | None" = None

    def __repr__(self) -> str:
        changes = [f"{key}: {one_line(text)}" for key, text in self._shown_changes()]
        return "\n  ".join([self._title(), *self._happenings(), *changes])

    def _repr_html_(self) -> str:
        # No colours of its own, so that it suits a light or a dark notebook.
        text = "white-space:pre-wrap;overflow-wrap:anywhere;min-width:0"
        lines = (tag("div", line, style="opacity:.75") for line in self._happenings())
        changes = (
            tag(
                "div",
                tag("code", key, style="flex:0 0 10em;background:none;color:inherit;opacity:.75"),
                tag("div", clip(value, 1000), style=text),
                style="display:flex;align-items:baseline;gap:1em",
            )
            for key, value in self._shown_changes()
        )
        frame = "border-left:3px solid #6485e0;padding:.1em .8em;margin:.3em 0"
        return str(tag("div", tag("b", self._title()), lines, changes, cls=NO_MATH, style=frame))

    def _title(self) -> str:
        return f"{_listed(self.nodes)} → {'a person' if self.waiting else _listed(self.next) or 'end'}"

    def _happenings(self) -> list[str]:
        return [f"{event['agent']} {line}" for event in self.events if (line := what_happened(event))]

    def _shown_changes(self) -> Iterator[tuple[str, str]]:
        shown = [(key, self.changes.get(key)) for key in _SHOWN] + [("waiting", it.value) for it in self.waiting]
        for key, value in as_plain_data(shown):
            for name, part in (
                value.items() if key in ("decision", "waiting") and type(value) is dict else [(key, value)]
            ):
                if part not in (None, [], "") and name != "review_configs":
                    yield one_line(name), part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)


class Stepper:
    """Runs `graph` a step at a time. A graph with no checkpointer is given one in memory."""

    def __init__(self, graph: SupervisorGraph, input: Any = None, config: RunnableConfig | None = None) -> None:
        if not isinstance(graph, SupervisorGraph):
            raise InputError(f"Stepper takes one of this package's graphs, not {type(graph).__name__}.")
        self.graph = graph if graph.checkpointer else graph.copy({"checkpointer": InMemorySaver()})
        settings = {"thread_id": uuid4().hex, **(config or {}).get("configurable", {})}
        self.config: RunnableConfig = {**(config or {}), "configurable": settings}
        self._input = input
        self._last: Step | None = None

    @property
    def steps(self) -> list[Step]:
        """The steps that led here."""
        steps, step = [], self._last
        while step:
            steps.append(step)
            step = step.previous
        return steps[::-1]

    @property
    def state(self) -> dict[str, Any]:
        return dict(self.graph.get_state(self.config).values)

    @property
    def output(self) -> dict[str, Any]:
        """What `invoke` would return at this point."""
        saved = self.graph.get_state(self.config)
        output = {key: value for key, value in saved.values.items() if key in self.graph.output_channels}
        return output | ({"__interrupt__": list(self._waiting)} if self._waiting else {})

    @property
    def done(self) -> bool:
        return self._input is None and not self.graph.get_state(self.config).tasks

    @property
    def _waiting(self) -> tuple[Interrupt, ...]:
        if self._last:
            return self._last.waiting
        return self.graph.get_state(self.config).interrupts if self._input is None else ()

    def step(self) -> Step:
        if self.done:
            raise InputError("The run has ended. To go on from an earlier step, use fork.")
        if self._waiting:
            raise InputError("The run is waiting for a person. Use answer.")
        return self._take(self._input)

    def __iter__(self) -> Iterator[Step]:
        """The remaining steps, up to the end or to a pause for a person."""
        while not (self.done or self._waiting):
            yield self.step()

    def answer(self, answer: Any) -> Step:
        """Answers a pause, and takes the step that was waiting."""
        return self._take(Command(resume=answer))

    def edit(self, decision: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Replaces the decision that awaits validation, or some of its fields. It is then validated like any other."""
        saved = self.graph.get_state(self.config)
        if saved.next != ("validate",):
            raise InputError("A decision can be edited between the step that makes it and `validate`. Fork from there.")
        known = next((kind for key, kind in _DECISIONS.items() if key in self.graph.output_channels), Decision)
        if unknown := [name for name in fields if name not in known.model_fields]:
            raise InputError(f"A decision has no field {unknown[0]!r}. It has: {', '.join(known.model_fields)}.")
        current = {} if "unreadable" in saved.values["decision"] else saved.values["decision"]
        edited = storable(to_jsonable_python({**(current if decision is None else decision), **fields}))
        decider = next(edge.source for edge in edges(self.graph.builder) if edge.target == "validate")
        self.graph.update_state(self.config, {"decision": edited}, as_node=decider)
        self._follow_the_thread()

    def fork(self, step: Step) -> None:
        """Goes to just after `step`, on any branch taken so far. What was spent of a budget stays spent."""
        if isinstance(self.graph, ReviewGraph):
            raise InputError("A review cannot be forked, since its findings are written once. Start a new one.")
        checkpoint = step.config["configurable"]
        if str(checkpoint["thread_id"]) != str(self.config["configurable"]["thread_id"]):
            raise InputError("That step is not one of this stepper's.")
        if step.waiting:
            raise InputError("That step paused midway. To answer otherwise, fork from the step before it.")
        self._last, self._input = step, None
        self.config = {**self.config, "configurable": {**self.config["configurable"], **checkpoint}}

    def _take(self, input: Any) -> Step:
        updates: list[tuple[str, Any]] = []
        events: list[Event] = []
        for mode, chunk in self.graph.stream(
            input, self.config, stream_mode=["updates", "custom"], interrupt_after="*"
        ):
            if mode == "custom":
                events.append(chunk)
            else:
                updates += [(node, update) for node, update in chunk.items() if node in self.graph.builder.nodes]
        self._input = None
        self._follow_the_thread()
        saved = self.graph.get_state(self.config)
        nodes = tuple(node for node, _ in updates) or saved.next
        changes = _merged([update or {} for _, update in updates])
        self._last = Step(nodes, changes, events, saved.next, saved.interrupts, saved.config, self._last)
        return self._last

    def _follow_the_thread(self) -> None:
        settings = {
            key: value for key, value in self.config["configurable"].items() if not key.startswith("checkpoint_")
        }
        self.config = {**self.config, "configurable": settings}


def _merged(updates: list[dict[str, Any]]) -> dict[str, Any]:
    """Parallel branches write only lists and their usage."""
    if len(updates) == 1:
        return updates[0]
    changes: dict[str, Any] = {}
    for update in updates:
        for key, value in update.items():
            if key == "usage":
                changes[key] = add_usage(changes.get(key) or add_usage(), value)
            else:
                changes.setdefault(key, []).extend(value)
    return changes


def _listed(nodes: Sequence[str]) -> str:
    return ", ".join(node if count == 1 else f"{count} of {node}" for node, count in Counter(nodes).items())
