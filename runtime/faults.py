"""Telling a specialist's own errors, which become its report, from those that must reach the caller."""

from traceback import walk_tb
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp, ParentCommand

from supervisor_graphs.state.errors import ScriptError

OWN_ERRORS = (Exception, SystemExit)


def passes_up(error: BaseException, saver: "BaseCheckpointSaver[Any] | None") -> bool:
    """True of a pause, a drain, a misused script and a fault of this run's storage."""
    if isinstance(error, GraphBubbleUp | ScriptError):
        # A handoff is a specialist trying to steer its supervisor's graph.
        return not isinstance(error, ParentCommand)
    # By origin and not by type, since a tool's own database may raise the same errors as a checkpointer's.
    owners = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
    return saver is not None and any(_is_same_storage(owner, saver) for owner in owners)


def _is_same_storage(owner: object, saver: object) -> bool:
    # LangGraph may work on a shallow copy of a saver.
    return type(owner) is type(saver) and getattr(owner, "conn", None) is getattr(saver, "conn", None)
