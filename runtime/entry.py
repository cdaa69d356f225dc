"""What an input means on a thread: a new task, or the continuation of what is there."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langgraph.constants import START
from langgraph.types import Command, StateSnapshot

from supervisor_graphs.runtime.text import storable
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import Limits
from supervisor_graphs.state.records import FORMAT

_NOT_ENDED = dict.fromkeys(("stop", "status", "stop_reason", "error", "answer"))


def read_input(given: Any, limits: Limits) -> dict[str, Any]:
    """Checked before the graph starts, so that a bad input leaves its thread as it was."""
    if not isinstance(given, Mapping):
        raise InputError(f'The input is {{"task": "..."}} or {{"messages": [...]}}, not {type(given).__name__}.')
    messages = given.get("messages") or []
    try:
        messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
    except (NotImplementedError, ValueError, TypeError) as error:
        raise InputError(f"The messages cannot be read: {str(error).splitlines()[0]}") from error
    task = given.get("task")
    if task is None and (asked := last_human(messages)):
        task = str(asked.text)
    if not isinstance(task, str):
        raise InputError('There is no task: give {"task": "..."}, or {"messages": [...]} with a human message.')
    if not task.strip():
        raise InputError("The task is blank.")
    if len(task) > limits.task:
        raise InputError(f"The task has {len(task):,} characters, and the limit is {limits.task:,} (Limits.task).")
    messages = [message.model_copy(update={"content": storable(message.content)}) for message in messages]
    return {"task": storable(task), **({"messages": messages} if messages else {})}


def last_human(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    return next((message for message in reversed(messages) if isinstance(message, HumanMessage)), None)


def continue_thread(input: Any, saved: StateSnapshot, nodes: Collection[str]) -> Any:
    """No input, or the same task again, carries on a thread that a kill, a pause or an outage left unfinished."""
    if input is None and saved.created_at is None:
        raise InputError("This thread holds nothing to carry on. Give a task.")
    is_new, resume_at = isinstance(input, Mapping) and _is_new(input, saved), _resume_at(saved)
    require_readable_thread(saved, None if is_new else nodes)
    if is_new:
        return input
    if isinstance(input, Command):
        return input if input.resume is None else _addressed(input, saved)
    if is_under_way(saved):
        return None
    return Command(goto=resume_at, update=_NOT_ENDED) if resume_at else input


def require_readable_thread(saved: StateSnapshot, nodes: Collection[str] | None) -> None:
    """`nodes` are those of the graph that is to carry the thread on, if any is."""
    run = saved.values.get("run") or {}
    if (stored := run.get("format", FORMAT)) > FORMAT:
        raise InputError(f"This thread is in format {stored}, from a later release. This one reads format {FORMAT}.")
    is_unfinished = is_under_way(saved) or _resume_at(saved)
    if nodes and is_unfinished and (lost := [node for node in run.get("nodes", ()) if node not in nodes]):
        raise InputError(f"This thread was begun by a graph with {lost[0]!r} in it, which this graph does not have.")


def _resume_at(saved: StateSnapshot) -> Any:
    return (saved.values.get("stop") or {}).get("resume_at")


def _is_new(input: Mapping[str, Any], saved: StateSnapshot) -> bool:
    task = saved.values.get("task")
    heard = {("human", task), *((message.type, message.text) for message in saved.values.get("messages", ()))}
    # A system message may hold the time, and so differ on every attempt at the same task.
    turns = (message for message in input.get("messages", ()) if message.type != "system")
    says_more = any((message.type, message.text) not in heard for message in turns)
    return input["task"] != task or says_more or START in saved.next


def is_under_way(saved: StateSnapshot) -> bool:
    # Reopened after an outage, a thread lists no task until its next checkpoint, but it has lost its status.
    return bool(saved.tasks or (saved.values.get("run") and not saved.values.get("status")))


def _addressed(command: Command[Any], saved: StateSnapshot) -> Command[Any]:
    """Ties an answer to its pause. LangGraph keeps an unaddressed one, and would later give it to another pause."""
    waiting = [interrupt.id for interrupt in saved.interrupts]
    answer = command.resume
    if not waiting:
        raise InputError("Nothing on this thread is waiting for an answer.")
    if isinstance(answer, dict) and answer and all(_looks_like_an_id(key) for key in answer):
        if unknown := [key for key in answer if key not in waiting]:
            raise InputError(f"No pause has the id {unknown[0]}. Waiting now: {', '.join(waiting)}.")
        return command
    if len(waiting) > 1:
        raise InputError(f"{len(waiting)} pauses are waiting. Answer by id, as Command(resume={{id: answer}}).")
    return Command(update=command.update, goto=command.goto, resume={waiting[0]: answer})


def _looks_like_an_id(key: object) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")
