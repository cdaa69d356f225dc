"""Counts what a run spends while it spends it, so that parallel and nested work share one budget."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointMetadata, empty_checkpoint

from supervisor_graphs.runtime.waiting import Waiter
from supervisor_graphs.state.limits import Budget
from supervisor_graphs.state.records import NO_USAGE, UNREPORTED_CALL, Stop, Usage, add_usage, stop

UNLIMITED = Budget()
_counting = threading.Lock()


class OverBudget(Exception):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop["error"])
        self.stop = stop


@dataclass(frozen=True)
class Journal:
    """A meter's place on disk: a namespace of its own beside the thread's checkpoints.

    Graph state cannot serve. It is saved only after a step, and siblings cannot see each other's.
    """

    saver: BaseCheckpointSaver  # type: ignore[type-arg]
    thread: str
    key: str

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": f"meter:{self.key}"}}


class Meter:
    def __init__(self, budget: Budget = UNLIMITED, journal: Journal | None = None) -> None:
        self.budget = budget
        self.journal = journal
        self.usage = NO_USAGE
        self._estimated_tokens = 0
        self._began = time.monotonic()

    async def load(self, wait: Waiter) -> "Meter":
        if self.journal:
            saver, config = self.journal.saver, self.journal.config
            if saved := await wait(partial(saver.get_tuple, config), partial(saver.aget_tuple, config)):
                self.usage, self._estimated_tokens, seconds = json.loads(str(saved.metadata.get("meter")))
                self._began = time.monotonic() - seconds
        return self

    async def save(self, wait: Waiter) -> None:
        if self.journal:
            # Ids rise with time, so under the lock the latest id always carries the highest count.
            with _counting:
                checkpoint = empty_checkpoint()
                reading = json.dumps([self.usage, self._estimated_tokens, round(time.monotonic() - self._began, 3)])
            metadata: CheckpointMetadata = {"source": "update", "step": -1, "meter": reading}  # type: ignore[typeddict-unknown-key]
            saver, config = self.journal.saver, self.journal.config
            await wait(
                lambda: saver.put(config, checkpoint, metadata, {}),
                lambda: saver.aput(config, checkpoint, metadata, {}),
            )

    def seconds_left(self) -> float | None:
        return None if self.budget.seconds is None else self.budget.seconds - (time.monotonic() - self._began)

    def exhausted(self) -> Stop | None:
        calls, tokens, seconds = self.budget.model_calls, self.budget.tokens, self.seconds_left()
        if calls is not None and self.usage["model_calls"] >= calls:
            return stop("partial", "max-model-calls", f"The budget of {calls} model calls is spent.")
        if tokens is not None and (self.usage["total_tokens"] or 0) + self._estimated_tokens >= tokens:
            return stop("partial", "max-tokens", f"The budget of {tokens} tokens is spent.")
        if seconds is not None and seconds <= 0:
            return stop("partial", "deadline", f"The budget of {self.budget.seconds:g} seconds is spent.")
        return None

    def add(self, usage: Usage, estimated_tokens: int = 0) -> None:
        self.usage = add_usage(self.usage, usage)
        self._estimated_tokens += estimated_tokens


async def reserve(meters: Sequence[Meter], wait: Waiter) -> None:
    """Counts one call on every meter, on disk, before it is made. Raises `OverBudget` if any is spent."""
    with _counting:
        for meter in meters:
            if spent := meter.exhausted():
                raise OverBudget(spent)
        for meter in meters:
            meter.add(UNREPORTED_CALL)
    for meter in meters:
        await meter.save(wait)


async def settle(meters: Sequence[Meter], wait: Waiter, usage: Usage, estimated_tokens: int = 0) -> None:
    """Replaces a reservation with what was really used."""
    beyond = Usage(
        **{**usage, "model_calls": usage["model_calls"] - 1, "unreported_calls": usage["unreported_calls"] - 1}
    )
    with _counting:
        for meter in meters:
            meter.add(beyond, estimated_tokens)
    for meter in meters:
        await meter.save(wait)


def seconds_left(meters: Sequence[Meter]) -> float | None:
    return min((left for meter in meters if (left := meter.seconds_left()) is not None), default=None)
