"""What the benchmarks share: the model, the check that a run did its job, and Markdown."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from job import TOOL_CALLS
from langchain_openai import ChatOpenAI

KEY, MODEL = "scripted", "scripted"


def stay_local():
    """Turns tracing off and keeps the user's key and proxy out of it. Call it before any contender is built."""
    os.environ.update(
        LANGSMITH_TRACING_V2="false",
        OPENAI_AGENTS_DISABLE_TRACING="true",
        AUTOGEN_DISABLE_RUNTIME_TRACING="true",
        OPENAI_API_KEY=KEY,
        no_proxy="*",
    )


def chat(url):
    return ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)


def require(holds, complaint):
    if not holds:
        raise SystemExit(f"No result, because {complaint}.")


def checked_tally(server, name, steps):
    tally = server.tally()
    done = tally["tool_results"], tally["reports"]
    require(done == (TOOL_CALLS * steps, steps), f"{name} passed on {done} tool results and reports in {steps} steps")
    return tally


def machine(*packages):
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = ("supervisor-graphs", "langgraph", "langchain-core", "langchain-openai", "openai", *packages)
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}. {', '.join(f'{name} {version(name)}' for name in packages)}. "
        "The model is scripted."
    )


def size(count):
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def table(title, heads, rows):
    """Prints each row as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
