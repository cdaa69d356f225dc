"""A live event as one line of plain text."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from supervisor_graphs.runtime.text import printable


def as_plain_data(value: Any) -> Any:
    """Valid JSON data, whatever a tool paused with or a schema let through."""
    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")


def one_line(text: object, width: int = 100) -> str:
    line = printable(" ".join(str(text)[: 20 * width].split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def what_happened(event: Mapping[str, Any]) -> str | None:
    """`None` for an event that others already tell of, and for one that is not ours."""
    match event:
        case {"type": "decision", "decision": {"action": "spawn", "subtasks": subtasks}}:
            return f"plans {len(subtasks)} subtask{'s' * (len(subtasks) != 1)}"
        case {"type": "decision", "decision": {"action": "delegate", "assignments": assignments}}:
            return f"delegates to {one_line(', '.join(item['agent'] for item in assignments))}"
        case {"type": "decision", "decision": {"action": "delegate", "agent": agent}}:
            return f"delegates to {one_line(agent)}"
        case {"type": "decision", "decision": {"action": action}}:
            return "escalates" if action == "escalate" else "finishes"
        case {"type": "rejected", "reason": reason}:
            return f"reply rejected: {one_line(reason)}"
        case {"type": "delegation_start", "instruction": instruction}:
            return f"starts: {one_line(instruction)}"
        case {"type": "tool_call", "tool": tool, "args": args}:
            return f"calls {one_line(f'{tool} {json.dumps(args, ensure_ascii=False, default=str)}')}"
        case {"type": "delegation_end", "status": status, "duration": duration, "report": report}:
            return f"{status} in {duration:.1f} s: {one_line(report)}"
        case {"type": "ledger", "kind": "task"}:
            return "writes the task ledger"
        case {"type": "ledger", "turn": turn, "next_speaker": speaker, "is_complete": complete}:
            move = f"asks {one_line(speaker)}" if speaker else "no usable reply"
            return f"turn {turn}: {'complete' if complete else move}"
        case {"type": "stall", "stall_count": count}:
            return f"no progress: stall count {count}"
        case {"type": "replan", "turn": turn}:
            return f"stalled, so plans again after turn {turn}"
        case {"type": "publish", "status": status, "stop_reason": reason}:
            return f"publishes: {status}" + (f" ({reason})" if reason != status else "")
    return None
