"""The plain JSON values that runs store and return."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

FORMAT = 1
"""The version of everything that is stored: checkpoints, run directories and review directories."""

Status = Literal["completed", "partial", "failed", "needs-human"]
ResultStatus = Literal["completed", "partial", "failed"]
StopReason = Literal[
    "completed",
    "max-delegations",
    "max-rounds",
    "max-turns",
    "max-replans",
    "max-model-calls",
    "max-tokens",
    "deadline",
    "invalid-supervisor-decision",
    "supervisor-escalated",
    "model-error",
    "no-findings",
    "citation-failed",
]


class Usage(TypedDict):
    """Token counts sum what providers reported, and `unreported_calls` counts the calls with no report."""

    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    unreported_calls: int


class Result(TypedDict):
    """One delegation. `started` is a Unix time, and `duration` is in seconds."""

    agent: str
    instruction: str
    report: str
    status: ResultStatus
    tool_calls: int
    tokens: int | None
    started: float
    duration: float


class Stop(TypedDict):
    """Why a run ends. `resume_at` is the node that carries it on after an outage."""

    status: Status
    reason: StopReason
    error: str | None
    resume_at: NotRequired[str]


class Rejection(TypedDict):
    reply: str
    reason: str


class Passage(TypedDict):
    """Text that a tool returned, with the URL or path that it came from."""

    source: str
    text: str


def stop(status: Status, reason: StopReason, error: str | None = None) -> Stop:
    return {"status": status, "reason": reason, "error": error}


COMPLETED = stop("completed", "completed")
NO_USAGE = Usage(model_calls=0, input_tokens=None, output_tokens=None, total_tokens=None, unreported_calls=0)
UNREPORTED_CALL = Usage(model_calls=1, input_tokens=None, output_tokens=None, total_tokens=None, unreported_calls=1)


def add_usage(*parts: Usage) -> Usage:
    def tokens(key: Literal["input_tokens", "output_tokens", "total_tokens"]) -> int | None:
        counts = [count for part in parts if (count := part[key]) is not None]
        return sum(counts) if counts else None

    return {
        "model_calls": sum(part["model_calls"] for part in parts),
        "input_tokens": tokens("input_tokens"),
        "output_tokens": tokens("output_tokens"),
        "total_tokens": tokens("total_tokens"),
        "unreported_calls": sum(part["unreported_calls"] for part in parts),
    }
