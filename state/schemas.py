"""The input, state and output of the graphs."""

from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict

from supervisor_graphs.state.channels import APPENDED, CONVERSATION, LATEST, running_total
from supervisor_graphs.state.records import Passage, Rejection, Result, Status, Stop, StopReason, Usage

Update = dict[str, Any]


class Input(TypedDict, total=False):
    task: Annotated[str, LATEST]
    messages: Annotated[list[AnyMessage], CONVERSATION]


class Output(TypedDict):
    status: Status
    stop_reason: StopReason
    error: str | None
    answer: str | None
    results: Annotated[list[Result], APPENDED]
    usage: Annotated[Usage, running_total]
    structured_response: NotRequired[dict[str, Any] | None]
    messages: NotRequired[Annotated[list[AnyMessage], CONVERSATION]]


class Run(TypedDict):
    format: int
    id: str
    nodes: list[str]
    """Of the graph that began it. LangGraph would drop a step that is due at a node that is gone, and say nothing."""


class Exchange(TypedDict):
    task: str
    answer: str


class State(Output):
    """What every variant keeps. A key that was never written is absent, and a cleared one is `None`."""

    task: Annotated[str, LATEST]
    run: Annotated[Run, LATEST]
    earlier: Annotated[list[Exchange], APPENDED]
    decision: Annotated[dict[str, Any], LATEST]
    rejected: NotRequired[list[Rejection] | None]
    """The unusable replies to the question now being asked."""
    stop: NotRequired[Stop | None]


class PlannedSubtask(TypedDict):
    objective: str
    output: str
    tools: list[str]
    boundaries: str
    deferred: bool
    """Past `max_subagents`, so it went back to the lead."""


class Round(TypedDict):
    round: int
    subtasks: list[PlannedSubtask]


class ResearchOutput(Output):
    plan: Annotated[list[Round], APPENDED]
    sources: list[dict[str, Any]]
    unsupported_claims: list[dict[str, str]]


class ResearchState(State, ResearchOutput):
    passages: Annotated[list[Passage], APPENDED]
    fruitful: Annotated[list[int], APPENDED]
    """The delegations that brought something back."""
    draft: Annotated[str, LATEST]
    cited: Annotated[str, LATEST]
    citation_error: NotRequired[str | None]
    setback: NotRequired[Stop | None]
    """A reason to end `partial` that did not halt the run."""


class Ledger(TypedDict):
    """One version of either ledger. A progress ledger with no usable reply has `None` in its five fields."""

    kind: Literal["task", "progress"]
    turn: int
    stall_count: int
    rejected: list[Rejection]
    text: NotRequired[str]
    is_complete: NotRequired[bool | None]
    is_progressing: NotRequired[bool | None]
    is_in_loop: NotRequired[bool | None]
    next_speaker: NotRequired[str | None]
    instruction: NotRequired[str | None]


class LedgerOutput(Output):
    task_ledger: Annotated[str, LATEST]
    ledgers: Annotated[list[Ledger], APPENDED]
    last_rejected: list[Rejection]
    """The unusable replies that came after the last ledger."""


class LedgerState(State, LedgerOutput):
    turn: int
    stall_count: int
    replans: int
    history_start: int
    """How many results came before the latest plan."""
    rejected_answers: NotRequired[list[Rejection] | None]
    draft: Annotated[str, LATEST]
