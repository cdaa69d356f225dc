import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor_graphs.testing import ScriptedModel, ScriptError, tool_call
from support.teams import TASK, echo, solo


async def later(call):
    await asyncio.sleep(0)
    return {"heard": call.text}


def test_every_kind_of_reply(run):
    model = ScriptedModel(
        ["text", {"a": 1}, [tool_call("echo", text="x")] * 2, KeyError("k"), lambda call: call.text, later]
    )

    assert [run(model, "hi").text for _ in range(2)] == ["text", '{"a": 1}']
    first, second = run(model.bind_tools([echo]), "hi").tool_calls
    assert (first["args"], first["id"] != second["id"], model.calls[2].tools) == ({"text": "x"}, True, ["echo"])
    with pytest.raises(KeyError):
        run(model, "hi")
    assert [run(model, "hi").text for _ in range(2)] == ["hi", '{"heard": "hi"}']


def test_usage_is_reported_unless_turned_off():
    assert ScriptedModel(["x" * 400]).invoke("hi").usage_metadata["output_tokens"] >= 100
    assert ScriptedModel(["x"], report_usage=False).invoke("hi").usage_metadata is None


def test_unused_replies_and_unexpected_calls_fail():
    model = ScriptedModel(["one"])
    with pytest.raises(ScriptError, match="1 replies, and 0"):
        model.assert_finished()
    model.invoke("first")
    model.assert_finished()
    with pytest.raises(ScriptError, match=r"(?s)Unexpected call 2.*second"):
        model.invoke("second")


def test_an_assertion_in_a_script_fails_the_test_and_not_the_specialist(run):
    def reply(call):
        assert "another brief" in call.text

    with pytest.raises(ScriptError, match="another brief"):
        run(solo([reply])[0], TASK)


def test_in_parallel_each_reply_is_given_once():
    model = ScriptedModel(map(str, range(200)))

    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(model.invoke, ["hi"] * 200))

    assert sorted(int(reply.text) for reply in replies) == list(range(200))
