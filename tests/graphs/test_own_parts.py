"""Users' own graphs and tools, in and around ours."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from functools import wraps

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from supervisor_graphs import Budget, InputError
from supervisor_graphs.testing import ScriptedModel, tool_call
from support.teams import TASK, above, echo, one_call_then_report, recording, solo, thread


def around(node, state=MessagesState, **options):
    return StateGraph(state).add_node("inner", node).add_edge(START, "inner").compile(**options)


@pytest.mark.parametrize("own_checkpointer", [None, False])
def test_a_create_agent_graph_is_a_specialist(run, own_checkpointer):
    model = ScriptedModel(one_call_then_report("echo"))
    agent = create_agent(model, [echo], checkpointer=own_checkpointer)

    result = run(above(agent, checkpointer=InMemorySaver()), TASK, thread())

    [record] = result["results"]
    assert (record["report"], record["status"], record["tool_calls"]) == ("saw echo:x", "completed", 1)
    assert [message.text for message in model.calls[0].messages] == ["the brief"]
    assert (result["usage"]["model_calls"], result["usage"]["unreported_calls"]) == (4, 0)


@pytest.mark.parametrize(("options", "runs"), [({"max_tool_calls": 3}, 3), ({"budget": Budget(model_calls=3)}, 2)])
def test_it_is_held_to_the_cap_and_the_budget(run, options, runs):
    note, seen = recording()

    result = run(above(create_agent(ScriptedModel(lambda call: tool_call("note")), [note]), **options), TASK)

    assert (len(seen), result["results"][0]["tool_calls"], result["results"][0]["status"]) == (runs, runs, "partial")


@pytest.mark.parametrize(
    "update", [sqlite3.OperationalError("its own database"), Command(graph=Command.PARENT, goto="publish")]
)
def test_it_cannot_crash_or_steer_the_run(run, update):
    def node(state):
        if isinstance(update, Exception):
            raise update
        return update

    result = run(above(around(node), checkpointer=InMemorySaver()), TASK, thread())

    assert (result["status"], result["results"][0]["status"]) == ("completed", "failed")


def test_a_graph_that_says_nothing_has_failed(run):
    assert run(above(around(lambda state: {})), TASK)["results"][0]["status"] == "failed"


def test_its_pause_passes_up_and_its_usage_survives(run):
    send, sent = recording("send")
    model = ScriptedModel(one_call_then_report("send"))
    graph = above(
        create_agent(model, [send], middleware=[HumanInTheLoopMiddleware({"send": True})]), checkpointer=InMemorySaver()
    )

    run(graph, TASK, thread())
    result = run(graph, Command(resume={"decisions": [{"type": "approve"}]}), thread())

    assert (sent, result["results"][0]["report"], result["usage"]["model_calls"]) == (["x"], "saw noted:x", 4)


def test_ours_inside_theirs_inside_ours_is_counted_once(run):
    result = run(above(around(solo(one_call_then_report("echo"), [echo])[0])), TASK)

    assert (result["results"][0]["report"], result["usage"]["model_calls"]) == ("done", 6)


def test_ours_is_a_node_in_a_users_graph_and_pauses_through_it(run):
    send, sent = recording("send")
    graph = around(solo(one_call_then_report("send"), [send], approve=["send"])[0], checkpointer=InMemorySaver())

    run(graph, {"messages": [("user", "hello")]}, thread())
    result = run(graph, Command(resume={"decisions": [{"type": "approve"}]}), thread())

    assert ([message.text for message in result["messages"]], sent) == (["hello", "done"], ["x"])


def test_ours_takes_task_and_gives_answer_in_a_users_own_state(run):
    from typing import TypedDict

    class Own(TypedDict):
        task: str
        answer: str
        status: str

    assert run(around(solo(["ok"])[0], Own), TASK) == {**TASK, "answer": "done", "status": "completed"}


def test_a_graph_that_would_break_isolation_or_saving_is_refused():
    with pytest.raises(InputError, match="remember earlier briefs"):
        above(around(lambda state: {}, checkpointer=True))
    with pytest.raises(InputError, match="checkpointer=False"):
        above(solo([], checkpointer=False)[0])


async def cancelled_within():
    asyncio.get_running_loop().call_soon((other := asyncio.Future()).cancel)
    await other


def cancelled_in_its_own_loop():
    asyncio.run(cancelled_within())


def own_checkpointer_fails():
    with closing(sqlite3.connect(":memory:")) as connection:
        saver = SqliteSaver(connection)
    saver.get_tuple(thread())


@pytest.mark.parametrize("budget", [None, Budget(seconds=600)])
@pytest.mark.parametrize("tool", [cancelled_within, cancelled_in_its_own_loop, own_checkpointer_fails])
def test_a_tools_own_cancellation_or_storage_fault_is_only_its_error(run, tool, budget):
    graph, model = solo([tool_call(tool.__name__), "ok"], [tool], budget=budget, checkpointer=InMemorySaver())

    assert run(graph, TASK, thread())["results"][0]["status"] == "completed"
    assert model.calls[1].tool_results[0].startswith("Error: ")


@pytest.mark.parametrize("finish_call", [lambda call: call, asyncio.run])
def test_an_async_tool_behind_a_plain_decorator_is_awaited(run, finish_call):
    async def shout(text: str) -> str:
        return text.upper()

    decorated = wraps(shout)(lambda **arguments: finish_call(shout(**arguments)))

    assert run(solo(one_call_then_report("shout"), [decorated])[0], TASK)["results"][0]["report"] == "saw X"


SERVER = """
import os
from fastmcp import FastMCP

server = FastMCP("test")

@server.tool
def process_id() -> str:
    "Names the server's process."
    return str(os.getpid())

@server.tool
def broken() -> str:
    "Fails."
    raise ValueError("no luck")

server.run(show_banner=False)
"""


@pytest.mark.filterwarnings("ignore:.*beta")
def test_tools_of_a_real_mcp_server_work_on_one_process(run, tmp_path, monkeypatch):
    pytest.importorskip("fastmcp")
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    (tmp_path / "server.py").write_text(SERVER)
    environment = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    server = StdioTransport(sys.executable, [str(tmp_path / "server.py")], environment, log_file=tmp_path / "log")
    tools = asyncio.run(MCPAdapter(server).list_tools())
    graph, model = solo([tool_call("process_id"), [tool_call("process_id"), tool_call("broken")], "ok"], tools)

    run(graph, TASK)

    first, second, failure = model.calls[2].tool_results
    assert first.isdigit()
    assert first == second
    assert "no luck" in failure
