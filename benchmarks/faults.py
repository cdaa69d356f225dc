"""What each library returns when something goes wrong, with its default settings."""

import logging
import warnings
from collections import Counter

from contenders import (
    ask_graph,
    ask_magentic_one,
    ask_openai_agents,
    deep_agent,
    handoff_supervisor,
    langchain_agent,
    ledger,
    one_step,
)
from harness import checked_tally, require, table
from job import ANSWER, CAUSES, ENDLESS, Job

STEPS, PATIENCE = 3, 30
FAULTS = ["raising tool", "dead specialist", ENDLESS, "unknown agent"]
RUNNERS = {
    "ours, one step": lambda url: ask_graph(one_step(url)),
    "ours, ledger": lambda url: ask_graph(ledger(url)),
    "LangChain `create_agent`": lambda url: ask_graph(langchain_agent(url)),
    "deepagents": lambda url: ask_graph(deep_agent(url)),
    "langgraph-supervisor": lambda url: ask_graph(handoff_supervisor(url)),
    "AutoGen Magentic-One": ask_magentic_one,
    "openai-agents": ask_openai_agents,
}


def print_faults(server):
    logging.disable()
    with warnings.catch_warnings(action="ignore"):
        table("Faults", ["library", *FAULTS], (_row(server, name, run) for name, run in RUNNERS.items()))
    print(
        f"\nEach library has its default caps and error handling; most can be set to do otherwise. At step 2 of "
        f"{STEPS}, a tool raises once, a specialist's model gives only HTTP 500, or the supervisor once names an agent "
        f"that does not exist. The supervisor that never finishes relents after {PATIENCE} delegations."
    )


def _row(server, name, run):
    server.begin(Job(STEPS))
    require(run(server.url)["answer"] == ANSWER, f"{name} gave no answer even with no fault")
    checked_tally(server, name, STEPS)
    return [name, *(_outcome(server, run, fault) for fault in FAULTS)]


def _outcome(server, run, fault):
    server.begin(Job(PATIENCE if fault == ENDLESS else STEPS, fault))
    try:
        output = run(server.url)
    except Exception as error:
        return f"raises `{type(error).__name__}` after {server.tally()['calls']} calls"
    tally = server.tally()
    if fault == ENDLESS and tally["reports"] == PATIENCE:
        return f"still going after {tally['calls']} calls"
    if "status" in output:
        results = Counter(result["status"] for result in output["results"])
        ending = " / ".join(f"`{word}`" for word in dict.fromkeys([output["status"], output["stop_reason"]]))
        returned = f"{ending}, with {' and '.join(f'{count} {status}' for status, count in results.items())} results"
    else:
        returned = "an answer" + (
            f' and "{output["stop_reason"]}"' if fault == ENDLESS and "stop_reason" in output else ""
        )
    if fault in CAUSES:
        return f"{returned}; {'a' if tally['cause_was_told'] else 'no'} model is told the cause"
    return f"{returned} after {tally['calls']} calls"
