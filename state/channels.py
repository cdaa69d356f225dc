"""Channels that store each value once, where LangGraph's plain ones would copy it into every checkpoint.

Writing `None` to any of them clears it, which is how a follow-up starts afresh.
"""

import sys
from collections.abc import Sequence
from typing import Any

from langgraph.channels import DeltaChannel
from langgraph.errors import EmptyChannelError
from langgraph.graph import add_messages

from supervisor_graphs.state.records import NO_USAGE, Usage, add_usage


def _append(items: list[Any], writes: Sequence[list[Any] | None]) -> list[Any]:
    items = list(items)
    for write in writes:
        if write is None:
            items.clear()
        else:
            items.extend(write)
    return items


def _replace(_: Any, writes: Sequence[Any]) -> Any:
    return writes[-1]


def _merge(messages: list[Any], writes: Sequence[list[Any]]) -> Any:
    return add_messages(messages, [message for write in writes for message in write])


class _AbsentWhenEmpty(DeltaChannel[Any]):
    """Keeps `messages` out of the output of a run that was given none."""

    def is_available(self) -> bool:
        return super().is_available() and bool(self.value)

    def get(self) -> Any:
        if not self.is_available():
            raise EmptyChannelError
        return self.value


def running_total(total: Usage, more: Usage | None) -> Usage:
    return add_usage(total or NO_USAGE, more) if more else add_usage()


# A snapshot every so many writes would make storage quadratic again.
APPENDED: DeltaChannel[Any] = DeltaChannel(_append, snapshot_frequency=sys.maxsize)
LATEST: DeltaChannel[Any] = DeltaChannel(_replace, snapshot_frequency=sys.maxsize)
CONVERSATION = _AbsentWhenEmpty(_merge, snapshot_frequency=sys.maxsize)
