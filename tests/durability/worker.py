"""The cluster that the tests and their workers both build. Every call is logged, and can be held or made to fail."""

import json
import os
import signal
from pathlib import Path

from durability.cases import CASES, PATIENCE, build
from langgraph.config import get_config
from langgraph.types import interrupt

from supervisor_graphs import Specialist, create_supervisor, idempotency_key
from supervisor_graphs.distributed import Cluster
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call
from support.services import wait_until


def make_cluster(broker, database, folder):
    def watch(kind, what, work):
        run = get_config()["configurable"]["thread_id"]
        with Path(folder, "calls").open("a") as log:
            log.write(json.dumps({"run": run, "kind": kind, "key": idempotency_key(), "worker": os.getpgrp()}) + "\n")
        if kind == "tool":
            wait_until(lambda: not Path(folder, f"hold {run}").exists(), PATIENCE)
        if Path(folder, f"fail {run}").exists():
            raise RuntimeError("The provider is down.")
        if Path(folder, f"crash {run}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return work()

    def ask_twice() -> str:
        answers = [interrupt("First?"), interrupt("Second?")]
        return watch("tool", "ask_twice", lambda: " then ".join(answers))

    def reply(call):
        if "<brief>" in call.text:
            return call.tool_results[0] if call.tool_results else tool_call("ask_twice")
        return finish("Asked.") if "<report>" in call.text else delegate("asker", "Ask")

    graphs = {case: build(case, None, watch=watch) for case in CASES}
    graphs["asks"] = create_supervisor(ScriptedModel(reply), [Specialist("asker", "Asks", tools=[ask_twice])])
    return Cluster(broker, database, graphs, takeover=1)


if settings := os.environ.get("TEST_CLUSTER"):
    app = make_cluster(*json.loads(settings)).app
