"""Run a model's Python in pydantic-monty, an interpreter with no access to files or the network."""

import ast
import math
import os
import threading
import warnings

from langchain_core.tools import BaseTool, StructuredTool, ToolException

MAX_CODE_CHARS = 100_000
MAX_OUTPUT_CHARS = 8_000
PARSED_NAME = "<run_python>"
PARSING = threading.Lock()  # early releases of Python 3.11 cannot parse on two threads at once
MODULES = (
    "math, statistics, decimal, random, re, json, csv, datetime, collections, itertools, functools, bisect, "
    "dataclasses, hashlib"
)
DESCRIPTION = (
    "Run Python code. Returns what it prints and the value of its last line. Each call starts afresh. "
    f"Only these modules: {MODULES}. No files, network, input(), yield, del, @property or custom exceptions."
)


def python_tool(*, seconds: float = 10, memory: int = 256_000_000) -> BaseTool:
    """Return `run_python`. Each call gets a process of its own, `seconds` of time and `memory` bytes."""
    if not (0 < seconds < math.inf and 0 < memory < math.inf):
        raise ValueError(f"seconds and memory must be positive and finite, not {seconds} and {memory}.")
    warnings.filterwarnings("ignore", module=PARSED_NAME)  # a model's loose escapes are no news to the user
    # More at once would multiply the memory, and use up each other's time.
    slots = threading.Semaphore(os.cpu_count() or 1)

    def run_python(code: str) -> str:
        if len(code) > MAX_CODE_CHARS:
            raise ToolException(f"The code is over {MAX_CODE_CHARS:,} characters long.")
        with slots:
            return _run(code, seconds, int(memory))

    return StructuredTool.from_function(run_python, description=DESCRIPTION)


def _run(code: str, seconds: float, memory: int) -> str:
    from pydantic_monty import Monty, MontyError, MontyRuntimeError, MontySyntaxError

    showing = _showing_last_value(code)
    printed = ""

    def collect(_stream: str, text: str) -> None:
        nonlocal printed
        printed += text[: MAX_OUTPUT_CHARS + 1 - len(printed)]

    try:
        # A process starts in milliseconds, so no pool is kept that would have to be closed.
        with (
            Monty(max_processes=1, request_timeout=seconds + 2) as pool,
            pool.checkout(
                limits={"max_feed_duration_secs": seconds, "max_memory": memory}, os_policy={"sleep": "zero"}
            ) as session,
        ):
            value = session.feed_run(showing or code, print_callback=collect)
    except MontyError as error:
        cause = error.display() if isinstance(error, MontyRuntimeError | MontySyntaxError) else str(error)
        raise ToolException(_joined(printed, cause)) from error
    shown = value if showing and isinstance(value, str) else ""
    return _joined(printed, shown) or "The code ran and printed nothing. Use print() to see a result."


def _showing_last_value(code: str) -> str | None:
    """The code, changed to end in its last value's repr. A small value can have a vast one, so the sandbox makes it."""
    try:
        with PARSING:
            statements = ast.parse(code, PARSED_NAME).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # the sandbox will say what is wrong
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return None
    lines = code.encode().splitlines()
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + b"_ = " + line[last.col_offset :]
    return b"\n".join(lines).decode() + f"\nNone if _ is None else f'{{_!r}}'[:{MAX_OUTPUT_CHARS + 1}]"


def _joined(*parts: str) -> str:
    marker = f"\n[cut at {MAX_OUTPUT_CHARS:,} characters]"
    clipped = (part[:MAX_OUTPUT_CHARS] + marker if len(part) > MAX_OUTPUT_CHARS else part for part in parts)
    return "\n".join(part.removesuffix("\n") for part in clipped if part)
