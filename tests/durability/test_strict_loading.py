"""LangGraph reads LANGGRAPH_STRICT_MSGPACK when it is imported, so each check runs this file in a new process."""

import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from durability.cases import APPROVE, CASES, TASK, build
from langgraph.types import Command

from supervisor_graphs import open_storage


@dataclass
class Stranger:
    """Of a type that strict loading blocks."""


def pause_load_and_finish(database, directory):
    for case in CASES:
        config = {"configurable": {"thread_id": case}}
        input, pause = {"messages": [("user", TASK)]}, {"interrupt_before": ["engineering"]} if case == "review" else {}
        for stage in ("pauses", "finishes"):
            with open_storage(database) as storage:
                graph = build(case, storage, directory, calls=20, approve=["count"])
                output = graph.invoke(input, config, **pause)
                assert (output.get("status") == "completed") == (stage == "finishes")
                assert graph.get_state(config, subgraphs=True).values["messages"] == output["messages"]
                assert list(graph.get_state_history(config)) and list(storage.list(config))
            answers = {waiting.id: APPROVE for waiting in output.get("__interrupt__", ())}
            input, pause = Command(resume=answers) if answers else None, {}
    print("All loaded.", file=sys.stderr)
    storage.serde.loads_typed(storage.serde.dumps_typed(Stranger()))


def test_paused_and_finished_threads_load_with_no_warning(database, tmp_path):
    strict = {**os.environ, "LANGGRAPH_STRICT_MSGPACK": "true", "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-W", "error", __file__, database, tmp_path]
    done = subprocess.run(command, env=strict, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, *later = done.stderr.splitlines()
    assert first == "All loaded.", done.stderr
    assert len(later) == 1 and "Blocked" in later[0] and "Stranger" in later[0]


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    pause_load_and_finish(*sys.argv[1:])
