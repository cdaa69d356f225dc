import asyncio
import sqlite3
import sys
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime

from supervisor_graphs import Limits, open_storage
from supervisor_graphs.testing import ScriptError, tool_call
from support.teams import TASK, above, echo, one_call_then_report, recording, solo, thread


def only_result(run, graph, *config):
    result = run(graph, TASK, *config)
    assert result["status"] == "completed"
    return result["results"][0]


@pytest.mark.parametrize(("asked", "status"), [(10, "completed"), (11, "partial")])
def test_ten_tool_calls_and_never_one_more(run, asked, status):
    note, seen = recording()
    call = AIMessage("found so far", tool_calls=[tool_call("note")])

    record = only_result(run, solo([*[call] * asked, "report"], [note])[0])

    assert (len(seen), record["tool_calls"], record["status"]) == (10, 10, status)
    assert record["report"] == "report" if asked == 10 else "max_tool_calls" in record["report"]
    assert asked == 10 or "found so far" in record["report"]


def test_of_three_calls_with_one_left_one_runs_and_all_are_answered(run):
    note, seen = recording()
    graph, model = solo([[tool_call("note", text=text) for text in "abc"], "report"], [note], max_tool_calls=1)

    record = only_result(run, graph)

    assert (seen, record["tool_calls"], record["status"]) == (["a"], 1, "partial")
    _, asked, *answers = model.calls[1].messages
    assert [answer.tool_call_id for answer in answers] == [call["id"] for call in asked.tool_calls]
    assert [answer.status for answer in answers] == ["success", "error", "error"]


def test_a_batch_runs_at_once_and_is_answered_in_order(run):
    barrier = threading.Barrier(10, timeout=20)

    def meet(n: int) -> int:
        barrier.wait()
        return n

    graph, model = solo([[tool_call("meet", n=n) for n in range(10)], "met"], [meet], max_tool_calls=11)

    only_result(run, graph)

    assert model.calls[1].tool_results == [str(n) for n in range(10)]


@pytest.mark.parametrize(
    "error", [RuntimeError("boom"), sqlite3.OperationalError("boom"), SystemExit("boom"), StopIteration("boom")]
)
def test_a_tools_error_goes_back_to_the_specialist(run, error):
    def broken(text: str):
        raise error

    graph, _ = solo(one_call_then_report("broken"), [broken], checkpointer=InMemorySaver())

    record = only_result(run, graph, thread())

    assert record["status"] == "completed"
    assert record["report"].startswith("saw Error")
    assert "boom" in record["report"]


def test_odd_calls_get_errors_and_count(run):
    odd = AIMessage(
        "",
        tool_calls=[tool_call("no such.tool"), tool_call("echo", text=[1]), tool_call("echo", text="fine")],
        invalid_tool_calls=[{"name": "echo", "args": "{broken", "id": None, "error": None}],
    )
    graph, model = solo([odd, '<tool_call>{"name": "echo", </tool_call>', "report"], [echo])

    record = only_result(run, graph)

    unknown, mistyped, fine, unparsed, as_text = model.calls[2].tool_results
    assert "no tool named 'no such.tool'" in unknown
    assert "text" in mistyped
    assert fine == "echo:fine"
    assert "{broken" in unparsed
    assert "could not be read" in as_text
    assert (record["tool_calls"], record["report"]) == (5, "report")


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (RuntimeError("the model died"), "the model died"),
        ("", "empty"),
        ("<think>Hmm</think>", "empty"),
        (AIMessage("", tool_calls=[tool_call("echo")], response_metadata={"finish_reason": "length"}), "cut off"),
    ],
)
def test_a_specialists_failure_is_its_report_with_what_it_had(run, last, cause):
    graph, _ = solo([AIMessage("the first clue", tool_calls=[tool_call("echo")]), last], [echo])

    record = only_result(run, graph)

    assert (record["status"], record["tool_calls"]) == ("failed", 1)
    assert cause in record["report"]
    assert "the first clue" in record["report"]


def test_a_call_past_the_script_fails_the_test_and_not_the_specialist(run):
    with pytest.raises(ScriptError, match="Unexpected call 1"):
        run(above(solo([])[0]), TASK)


def test_long_text_is_clipped_with_a_marker(run):
    def flood(text: str):
        return "x" * 1_000_000

    graph, model = solo(one_call_then_report("flood"), [flood], limits=Limits(tool_result=100, report=50))

    record = only_result(run, graph)

    assert model.calls[1].tool_results == ["x" * 100 + "\n[clipped: 999,900 more characters]"]
    assert record["status"] == "partial"
    assert record["report"].startswith("saw " + "x" * 46 + "\n[clipped")


def test_what_a_checkpoint_cannot_encode_does_not_crash_the_run(run, tmp_path):
    def odd(n: int):
        return f"{n} \udc80 \0"

    with open_storage(tmp_path / "db") as storage:
        graph, model = solo([tool_call("odd", n=10**30), "lone \ud800"], [odd], checkpointer=storage)
        result = run(graph, {"task": "\udcff"}, thread())

    assert model.calls[1].tool_results == [f"{10**30} \ufffd \ufffd"]
    assert result["results"][0]["report"] == "lone \ufffd"


def test_async_only_tools_share_one_loop(run):
    loops = []

    async def where(text: str):
        loops.append(asyncio.get_running_loop())
        return "here"

    only_result(run, solo([tool_call("where", text="a"), tool_call("where", text="b"), "ok"], [where])[0])

    assert len(loops) == 2
    assert loops[0] is loops[1]


def test_invoke_works_inside_a_running_loop_as_in_jupyter():
    async def later(text: str):
        await asyncio.sleep(0)
        return "later"

    async def cell():
        return solo(one_call_then_report("later"), [later])[0].invoke(TASK)

    assert asyncio.run(cell())["results"][0]["report"] == "saw later"


def test_an_async_tool_that_exits_does_not_stop_the_shared_loop():
    async def leave(text: str):
        sys.exit(3)

    graph, _ = solo(one_call_then_report("leave"), [leave])

    assert [graph.invoke(TASK)["results"][0]["report"] for _ in range(2)] == ["saw Error: SystemExit: 3"] * 2


def test_tools_get_runtime_context_and_their_call_id_at_any_depth(run):
    @dataclass
    class Context:
        user: str

    @tool
    def whoami(runtime: ToolRuntime[Context], call_id: Annotated[str, InjectedToolCallId]):
        """Names the user."""
        return f"{runtime.context.user} {runtime.tool_call_id == call_id}"

    inner, model = solo([tool_call("whoami", runtime="forged"), "ok"], [whoami])

    run(above(inner), TASK, context=Context("user-7"))

    assert model.calls[1].tool_results == ["user-7 True"]


def test_callbacks_see_every_model_and_tool_call(run):
    class Seen(BaseCallbackHandler):
        def __init__(self):
            self.calls = []

        def on_chat_model_start(self, *args, metadata, **kwargs):
            self.calls.append(("model", metadata["agent"], metadata["delegation"]))

        def on_tool_start(self, *args, metadata, **kwargs):
            self.calls.append(("tool", metadata["agent"], metadata["delegation"]))

    seen = Seen()

    run(solo(one_call_then_report("echo"), [echo])[0], TASK, {"callbacks": [seen]})

    lead, thinks = ("model", "supervisor", None), ("model", "worker", "1")
    assert seen.calls == [lead, thinks, ("tool", "worker", "1"), thinks, lead]


def test_a_providers_own_blocks_and_signatures_go_back_to_it():
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "sig"}, {"type": "text", "text": "looking"}]
    first = AIMessage(blocks, tool_calls=[tool_call("echo")], additional_kwargs={"thought_signature": "abc"})
    graph, model = solo([first, AIMessage([{"type": "text", "text": "report"}])], [echo])

    assert graph.invoke(TASK)["results"][0]["report"] == "report"
    sent_back = model.calls[1].messages[1]
    assert (sent_back.content, sent_back.additional_kwargs) == (blocks, {"thought_signature": "abc"})


def test_a_reply_is_on_disk_before_its_tool_runs(run, tmp_path):
    def peek(text: str):
        with open_storage(tmp_path / "db") as other:
            return any("THE-REPLY" in str(saved.pending_writes) for saved in other.list(None))

    with open_storage(tmp_path / "db") as storage:
        script = [AIMessage("THE-REPLY", tool_calls=[tool_call("peek", text="")]), "ok"]
        graph, model = solo(script, [peek], checkpointer=storage)
        run(graph, TASK, thread())

    assert model.calls[1].tool_results == ["true"]
