"""Assembles the output. Every run that returns a status ends here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage
from langgraph.types import Overwrite

from supervisor_graphs.nodes.delegation import summarise
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.state.records import Result, Stop, Usage, add_usage
from supervisor_graphs.state.schemas import State, Update


@dataclass(frozen=True)
class Ending:
    stop: Stop
    answer: str | None = None
    extras: Update = field(default_factory=dict)

    def as_reply(self, results: Sequence[Result]) -> str:
        """For a conversation, where nothing but the text can say that the task is not finished."""
        if self.stop["status"] == "completed" and self.answer:
            return self.answer
        cause = f"Not finished ({self.stop['reason']}). {self.stop['error'] or ''}"
        return f"{cause}\n\n{self.answer or summarise(results)}".strip()


def publish(state: State, io: IO, ending: Ending, metered: Usage | None = None) -> Update:
    """`metered` is a budget's own count, which also holds the calls that a kill kept out of the state."""
    stop = ending.stop
    io.emit("publish", status=stop["status"], stop_reason=stop["reason"])
    update = {"status": stop["status"], "stop_reason": stop["reason"], "error": stop["error"], "answer": ending.answer}
    extras = dict(ending.extras)
    if metered and metered != state["usage"]:
        extras["usage"] = Overwrite(add_usage(metered))
    if "messages" in state:
        # Under the run's id, so that the answer replaces the note that an outage left.
        extras["messages"] = [AIMessage(ending.as_reply(state["results"]), id=state["run"]["id"])]
    return {**update, **extras}
