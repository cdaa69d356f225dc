"""Between a specialist's saved steps and the messages that a provider will accept."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from supervisor_graphs.runtime.parsing import without_reasoning
from supervisor_graphs.runtime.text import clip, storable
from supervisor_graphs.runtime.toolbox import TOOL_NAME
from supervisor_graphs.state.transcript import Call, Returned, Said, Step, calls_made

OUT_OF_CALLS = "You have no tool calls left. Write your report now."
_TEXT_CALL_MARKS = ("<tool_call>", "[TOOL_CALLS]", "<function=")


def read_calls(message: AIMessage, steps: list[Step], offered: Collection[str], cap: int) -> list[Call]:
    """Every call that a reply asks for, however malformed, in a form that can be answered and sent back."""
    asked: list[tuple[Any, Any, Any]] = [
        (call.get("id"), call.get("name"), call.get("args"))
        for call in (*message.tool_calls, *message.invalid_tool_calls)
    ]
    if not asked and offered and without_reasoning(message.text).lstrip().startswith(_TEXT_CALL_MARKS):
        asked = [(None, None, None)]  # A call that the server could not parse, and passed on as text.
    ids = {call["id"] for step in steps if step["kind"] == "said" for call in step["calls"]}
    room = cap - calls_made(steps)
    calls: list[Call] = []
    for id, name, args in asked:
        if not id or id in ids:
            id = f"call{len(ids):05}"
        ids.add(id)
        call: Call = {
            "id": storable(id),
            "name": name if TOOL_NAME.fullmatch(name or "") else "unknown",
            "args": json.dumps(storable(args), default=str) if isinstance(args, dict) else "{}",
        }
        if len(calls) >= room:
            call["over_cap"] = True
        elif name not in offered:
            wrong = f"There is no tool named {name!r}" if name else "That tool call could not be read"
            call["error"] = f"{clip(wrong, 200)}. Your tools are: {', '.join(offered) or 'none'}."
        elif not isinstance(args, dict):
            call["error"] = f"The arguments are not a JSON object: {clip(repr(args), 200)}"
        calls.append(call)
    return calls


def provider_extras(message: AIMessage) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    if kwargs := {key: value for key, value in message.additional_kwargs.items() if value and key != "tool_calls"}:
        extra["additional_kwargs"] = storable(kwargs)
    if isinstance(message.content, list):
        # Content blocks are read back by the rules of whoever wrote them.
        kept = ("model_provider", "output_version", "id")
        extra |= {
            "id": message.id,
            "response_metadata": {k: v for k, v in message.response_metadata.items() if k in kept},
        }
    return extra


def replay(steps: list[Step], calls_left: int) -> Iterator[BaseMessage]:
    """These steps as messages. Every call gets its answer, in the order asked, whether or not it ran."""
    returned = {step["call"]: step for step in steps if step["kind"] == "returned"}
    made = 0
    for step in steps:
        if step["kind"] == "said":
            yield _as_message(step)
            for call in step["calls"]:
                made += 1
                yield _answer(call, returned.get(call["id"]), is_last=made == calls_left)


def last_text(steps: list[Step]) -> str:
    said = (step["content"] for step in reversed(steps) if step["kind"] == "said")
    texts = (without_reasoning(content if isinstance(content, str) else AIMessage(content).text) for content in said)
    return next((str(text) for text in texts if text.strip()), "")


def _as_message(step: Said) -> AIMessage:
    calls = [{"id": call["id"], "name": call["name"], "args": json.loads(call["args"])} for call in step["calls"]]
    return AIMessage(step["content"], tool_calls=calls, **step.get("extra", {}))


def _answer(call: Call, returned: Returned | None, *, is_last: bool) -> ToolMessage:
    if returned is None:
        return ToolMessage(f"Not run. {OUT_OF_CALLS}", tool_call_id=call["id"], name=call["name"], status="error")
    return ToolMessage(
        f"{returned['text']}\n\n[{OUT_OF_CALLS}]" if is_last else returned["text"],
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if "failed" in returned else "success",
    )
