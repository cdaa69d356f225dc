"""Telling a specialist's own errors, which become its report, from those that must reach the caller."""

from traceback import walk_tb

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp, ParentCommand

from supervisor_graphs.state.errors import ScriptError

OWN_ERRORS = (Exception, SystemExit)


def passes_up(error: BaseException) -> bool:
    """True of a pause, a drain, a misused script and a storage fault."""
    if isinstance(error, GraphBubbleUp | ScriptError):
        # A handoff is a specialist trying to steer its supervisor's graph.
        return not isinstance(error, ParentCommand)
    # By origin and not by type, since a tool's own database may raise the same errors as a checkpointer's.
    return any(isinstance(frame.f_locals.get("self"), BaseCheckpointSaver) for frame, _ in walk_tb(error.__traceback__))
