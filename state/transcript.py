"""One specialist's run, as the list of steps that its subgraph saves."""

from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypedDict

from supervisor_graphs.state.channels import APPENDED
from supervisor_graphs.state.records import Passage, ResultStatus, Usage


class Brief(TypedDict):
    kind: Literal["brief"]
    variables: dict[str, str]
    tools: NotRequired[list[str]]
    """Where absent, the specialist has all of its tools."""


class Call(TypedDict):
    id: str
    name: str
    args: str
    """As JSON text, which holds numbers that a checkpoint's own encoding does not."""
    error: NotRequired[str]
    over_cap: NotRequired[bool]


class Said(TypedDict):
    kind: Literal["said"]
    content: str | list[Any]
    calls: list[Call]
    usage: Usage
    seconds: float
    extra: NotRequired[dict[str, Any]]
    """What a provider needs sent back with its own message, such as a reasoning signature."""


class Returned(TypedDict):
    kind: Literal["returned"]
    call: str
    text: str
    seconds: float
    failed: NotRequired[bool]
    usage: NotRequired[Usage]
    passages: NotRequired[list[Passage]]


class Halted(TypedDict):
    kind: Literal["halted"]
    status: ResultStatus
    cause: str
    usage: Usage
    seconds: float


Step = Brief | Said | Returned | Halted


class Transcript(TypedDict):
    steps: Annotated[list[Step], APPENDED]


def admitted(step: Step) -> list[Call]:
    """The calls of a step that fit under the cap."""
    return [call for call in step["calls"] if "over_cap" not in call] if step["kind"] == "said" else []


def calls_made(steps: list[Step]) -> int:
    return sum(len(admitted(step)) for step in steps)


def seconds_spent(steps: list[Step]) -> float:
    """Working time: a batch of tools counts as its slowest call, and pauses do not count."""
    total = batch = 0.0
    for step in steps:
        if step["kind"] == "returned":
            batch = max(batch, step["seconds"])
        elif step["kind"] != "brief":
            total, batch = total + batch + step["seconds"], 0.0
    return total + batch
