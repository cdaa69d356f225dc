"""LangGraph's server is not a dependency, so these hold the graphs to what it asks of them, and stand in for it."""

import asyncio
import importlib
import io
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from durability.cases import CASES, TASK, THREAD, build, comparable
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel.remote import RemoteGraph

from supervisor_graphs import Budget, Specialist, SupervisorGraph, create_supervisor
from supervisor_graphs.testing import ScriptedModel, delegate, finish
from support.provider import KEY


def test_langgraph_json_names_four_graphs_on_the_model_in_the_environment(provider, monkeypatch):
    for name, value in {"OPENAI_MODEL": "chosen", "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delitem(sys.modules, "supervisor_graphs.server", raising=False)
    named = json.loads((Path(__file__).parents[2] / "langgraph.json").read_text())["graphs"]
    places = {name: place.split(":") for name, place in named.items()}
    graphs = {name: getattr(importlib.import_module(module), variable) for name, (module, variable) in places.items()}
    assert list(graphs) == ["one_step", "research", "ledger", "review"]
    for graph in graphs.values():
        assert isinstance(graph, SupervisorGraph) and graph.checkpointer is None
        assert "task" in graph.get_input_jsonschema()["properties"]
        assert "status" in graph.get_output_jsonschema()["properties"]
    provider.script = [finish("Done")]
    assert graphs["one_step"].invoke({"task": TASK})["answer"] == "Done"
    assert provider.requests[0]["model"] == "chosen"


@pytest.mark.parametrize("case", CASES[:4])
def test_astream_events_runs_the_whole_graph(case, tmp_path):
    async def events():
        return [event async for event in build(case, None, tmp_path / "a").astream_events({"task": TASK})]

    state = asyncio.run(events())[-1]["data"]["output"]
    output = build(case, None, tmp_path / "b").invoke({"task": TASK})
    assert comparable({key: state[key] for key in output}) == comparable(output)


def test_a_review_touches_no_file_on_the_event_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, threads = build("review", InMemorySaver()), set()

    def spy(call):
        return lambda *args, **options: threads.add(threading.current_thread()) or call(*args, **options)

    async def run_and_replay():
        with monkeypatch.context() as patch:
            for module, name in ((io, "open"), (os, "stat"), (os, "getcwd"), (os, "mkdir")):
                patch.setattr(module, name, spy(getattr(module, name)))
            return [(await graph.ainvoke({"task": TASK}, THREAD))["status"] for _ in range(2)]

    build("review", None).invoke({"task": TASK})  # Imports read files too.
    assert asyncio.run(run_and_replay()) == ["completed", "completed"]
    assert threads and threading.main_thread() not in threads


class Stub(BaseHTTPRequestHandler):
    """Answers a run with the server's `events`."""

    def do_POST(self):
        self.server.requests.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event, data in self.server.events:
            self.wfile.write(f"event: {event}\ndata: {json.dumps(data)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def stub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def ask_remote(run, stub, events, calls=20):
    stub.events = events
    remote = RemoteGraph("far", url=f"http://127.0.0.1:{stub.server_port}", api_key="none")
    graph = create_supervisor(
        ScriptedModel([delegate("far", "Count the north"), finish("Done")]),
        [Specialist.from_graph("far", "On another server", remote)],
        budget=Budget(model_calls=calls),
        checkpointer=InMemorySaver(),
    )
    output = run(graph, {"task": TASK}, {"configurable": {"thread_id": "run", "private": "ours"}})
    return output["results"][0], output["usage"]["model_calls"]


def test_a_remote_graph_gets_only_its_brief(run, stub):
    reply = AIMessage("12 boxes", usage_metadata={"input_tokens": 7, "output_tokens": 2, "total_tokens": 9})
    result, calls = ask_remote(run, stub, [("values", {"messages": [reply.model_dump()]})])
    assert (result["status"], result["report"], result["tokens"], calls) == ("completed", "12 boxes", 9, 3)
    [(path, request)] = stub.requests
    assert path == "/runs/stream"
    assert [message["content"] for message in request["input"]["messages"]] == ["Count the north"]
    assert TASK not in str(request) and "ours" not in str(request)


def test_a_remote_team_reports_its_status_and_its_calls(run, stub):
    result, calls = ask_remote(run, stub, [("values", build("one-step", None, calls=3).invoke({"task": TASK}))])
    assert (result["status"], result["tool_calls"], calls) == ("partial", 2, 5)
    assert "max-model-calls" in result["report"]


@pytest.mark.parametrize(
    ("events", "status", "cause"),
    [
        ([("error", {"error": "ValueError", "message": "No such aisle"})], "failed", "No such aisle"),
        ([("values", {"messages": [], "__interrupt__": [{"id": "1", "value": "Sure?"}]})], "partial", "It paused"),
        ([], "failed", "no report"),
    ],
)
def test_a_remote_graph_that_does_not_finish_says_why(run, stub, events, status, cause):
    result, _ = ask_remote(run, stub, events)
    assert result["status"] == status and cause in result["report"]


def test_a_spent_budget_starts_no_remote_run(run, stub):
    result, calls = ask_remote(run, stub, [], calls=1)
    assert (result["status"], calls, stub.requests) == ("partial", 1, [])
