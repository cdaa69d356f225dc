"""The live events of `stream_mode="custom"`. They come from every depth, and are plain JSON."""

from typing import Any, Literal

from typing_extensions import TypedDict

from supervisor_graphs.state.records import Result, Status, StopReason
from supervisor_graphs.state.schemas import Ledger


class _Labelled(TypedDict):
    agent: str
    delegation: str | None
    """`"2.1"` is the first delegation made within the second. The top supervisor has `None`."""


class DecisionEvent(_Labelled):
    type: Literal["decision"]
    decision: dict[str, Any]


class RejectedEvent(_Labelled):
    type: Literal["rejected"]
    reply: str
    reason: str


class DelegationStartEvent(_Labelled):
    type: Literal["delegation_start"]
    instruction: str


class DelegationEndEvent(_Labelled, Result):
    type: Literal["delegation_end"]


class ToolCallEvent(_Labelled):
    type: Literal["tool_call"]
    tool: str
    args: dict[str, Any]


class LedgerEvent(_Labelled, Ledger):
    type: Literal["ledger"]


class StallEvent(_Labelled):
    type: Literal["stall", "replan"]
    turn: int
    stall_count: int


class PublishEvent(_Labelled):
    type: Literal["publish"]
    status: Status
    stop_reason: StopReason


Event = (
    DecisionEvent
    | RejectedEvent
    | DelegationStartEvent
    | DelegationEndEvent
    | ToolCallEvent
    | LedgerEvent
    | StallEvent
    | PublishEvent
)
