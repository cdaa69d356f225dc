"""Turns a specialist's run, of whatever kind, into a record."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.runtime import get_runtime

from supervisor_graphs.nodes.conversation import last_text
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.faults import OWN_ERRORS, passes_up
from supervisor_graphs.runtime.io import IO, idempotency_key
from supervisor_graphs.runtime.meter import UNLIMITED, OverBudget, reserve, settle
from supervisor_graphs.runtime.models import Response, usage_of
from supervisor_graphs.runtime.observer import GraphObserver, ToolCapReached
from supervisor_graphs.runtime.text import clip, describe, storable
from supervisor_graphs.runtime.toolbox import as_text
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import Limits
from supervisor_graphs.state.records import NO_USAGE, UNREPORTED_CALL, Passage, Result, ResultStatus, Usage, add_usage
from supervisor_graphs.state.transcript import Brief, Step, calls_made, seconds_spent

log = logging.getLogger("supervisor_graphs")

_LANGGRAPH_STEP_LIMIT = 10_007


@dataclass(frozen=True)
class Outcome:
    status: ResultStatus
    text: str = ""
    cause: str = ""
    tool_calls: int = 0
    usage: Usage = field(default_factory=NO_USAGE.copy)
    seconds: float = 0.0
    """The time that it knows it has worked, which after a pause is more than this invocation saw."""
    passages: Sequence[Passage] = ()


async def delegate(
    io: IO, agent: str, number: int, instruction: str, work: Callable[[IO], Awaitable[Outcome]], limits: Limits
) -> tuple[Result, Outcome]:
    io, began = io.delegated(agent, number), time.monotonic()
    io.emit("delegation_start", instruction=instruction)
    outcome = await work(io)
    status, report = outcome.status, clip(outcome.text, limits.report)
    if status != "completed":
        report = f"Not finished. {outcome.cause}" + (f"\n\nWhat it had by then:\n{report}" if report else "")
    elif len(outcome.text) > limits.report:
        status = "partial"
    duration = max(time.monotonic() - began, outcome.seconds)
    result: Result = {
        "agent": agent,
        "instruction": instruction,
        "report": report,
        "status": status,
        "tool_calls": outcome.tool_calls,
        "tokens": outcome.usage["total_tokens"],
        "started": round(time.time() - duration, 6),
        "duration": round(duration, 6),
    }
    io.emit("delegation_end", **result)
    labels = {**result, "delegation": io.scope.delegation}
    log.info("Delegation %s to %s: %s in %.1f s", io.scope.delegation, agent, status, duration, extra=labels)
    return result, outcome


async def run_tool_loop(graph: Runnable[Any, Any], brief: Brief, io: IO) -> Outcome:
    """Nothing is caught here: the loop's steps record their own errors, so what escapes them must pass up."""
    # Unlike v1, this does not stream each update to itself.
    steps: list[Step] = (await io.invoke(graph, {"steps": [brief]}, io.child_config(), version="v2")).value["steps"]
    last, made = steps[-1], calls_made(steps)
    status: ResultStatus = "completed"
    cause = ""
    if last["kind"] == "halted":
        status, cause = last["status"], last["cause"]
    elif any("over_cap" in call for step in steps if step["kind"] == "said" for call in step["calls"]):
        status, cause = "partial", _tool_cap(made)
    usage = add_usage(*(step["usage"] for step in steps if step["kind"] != "brief" and "usage" in step))
    passages = [passage for step in steps if step["kind"] == "returned" for passage in step.get("passages", ())]
    return Outcome(status, last_text(steps), cause, made, usage, seconds_spent(steps), passages)


async def run_graph(graph: Runnable[Any, Any], instruction: str, max_tool_calls: int, io: IO) -> Outcome:
    if isinstance(graph, SupervisorGraph):
        try:
            return _team_outcome(await io.invoke(graph, {"task": instruction}, io.child_config()))
        except InputError as error:
            return Outcome("failed", cause=describe(error))

    meter = await io.meter(idempotency_key(), UNLIMITED)
    observer = GraphObserver(io.metered(meter), max_tool_calls)
    status: ResultStatus = "partial"
    try:
        outcome = _read_output(await _invoke_other(graph, instruction, observer))
        if _is_remote(graph):
            await settle(observer.io.scope.meters, io.wait, outcome.usage)
        return Outcome(outcome.status, outcome.text, outcome.cause, outcome.tool_calls, meter.usage)
    except ToolCapReached:
        cause = _tool_cap(max_tool_calls)
    except (OverBudget, GraphRecursionError) as error:
        cause = str(error)
    except OWN_ERRORS as error:
        if passes_up(error, io.checkpointer):
            raise
        status, cause = "failed", describe(error)
    return Outcome(status, storable(observer.last_text), cause, observer.tool_calls, meter.usage)


def summarise(results: Sequence[Result]) -> str:
    return "\n\n".join(f"{result['agent']} ({result['status']}): {result['report']}" for result in results)


async def _invoke_other(graph: Runnable[Any, Any], instruction: str, observer: GraphObserver) -> Any:
    io, config, options = observer.io, observer.config(), {}
    own = getattr(graph, "config", None) or {}
    config["recursion_limit"] = own.get("recursion_limit", _LANGGRAPH_STEP_LIMIT)
    if _is_remote(graph):
        # Its calls cannot be seen from here. With no thread, the server remembers nothing between delegations.
        await reserve(io.scope.meters, io.wait)
        config["configurable"], config["metadata"] = {}, {}
    elif getattr(graph, "checkpointer", None) is False:
        # It would inherit durability="sync", which crashes a graph that saves nothing. Naming a thread detaches it.
        config["configurable"], options = {"thread_id": str(uuid4())}, {"context": get_runtime().context}
    return await io.invoke(graph, {"messages": [HumanMessage(instruction)]}, config, **options)


def _is_remote(graph: Runnable[Any, Any]) -> bool:
    return not isinstance(graph, Pregel) and hasattr(graph, "assistant_id")


def _read_output(output: Any) -> Outcome:
    if isinstance(output, Mapping) and output.get("__interrupt__"):
        return Outcome("partial", cause="It paused where this run cannot answer it.", usage=UNREPORTED_CALL)
    if isinstance(output, Mapping) and output.get("stop_reason") and "results" in output:
        return _team_outcome(output)
    messages = convert_to_messages(output["messages"] if isinstance(output, Mapping) else [output or ""])
    replies = [message for message in messages if isinstance(message, AIMessage)]
    # A tool that returns directly has the last word.
    last = messages[-1] if messages and messages[-1].type == "tool" else replies[-1] if replies else AIMessage("")
    response = Response(
        add_usage(*map(usage_of, replies)), last if isinstance(last, AIMessage) else AIMessage(last.content)
    )
    text, flaw = response.prose, response.flaw
    if isinstance(output, Mapping) and (structured := output.get("structured_response")) is not None:
        text, flaw = storable(as_text(structured)), None
    tool_calls = sum(message.type == "tool" for message in messages)
    return Outcome(
        "failed" if flaw else "completed", text, f"Its reply is no report: {flaw}.", tool_calls, response.usage
    )


def _team_outcome(output: Mapping[str, Any]) -> Outcome:
    results: list[Result] = output["results"]
    return Outcome(
        "partial" if output["status"] == "needs-human" else output["status"],
        output["answer"] or summarise(results),
        f"The team stopped as {output['status']} ({output['stop_reason']}). {output['error'] or ''}".strip(),
        sum(result["tool_calls"] for result in results),
        output["usage"],
        max((result["duration"] for result in results), default=0.0),
    )


def _tool_cap(cap: int) -> str:
    return f"It reached its cap of {cap} tool calls (max_tool_calls)."
