import subprocess
import sys
import textwrap

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from supervisor_graphs import InputError, create_research_supervisor
from supervisor_graphs.testing import ScriptedModel, tool_call
from support.teams import TASK, above, done, echo, one_call_then_report, recording, solo, spawn, thread


def decide(type, **fields):
    return {"decisions": [{"type": type, **fields}]}


@pytest.fixture
def guarded():
    send, sent = recording("send")
    inner, model = solo(one_call_then_report("send"), [send], approve=["send"])
    return above(above(inner), checkpointer=InMemorySaver()), model, sent


@pytest.mark.parametrize(
    ("answer", "ran", "told"),
    [
        (decide("approve"), ["x"], "noted:x"),
        (decide("edit", edited_action={"name": "send", "args": {"text": "y"}}), ["y"], "A person changed this call"),
        (decide("reject", message="too risky"), [], "too risky"),
    ],
)
def test_a_tool_two_teams_deep_waits_for_a_person(run, guarded, answer, ran, told):
    graph, model, sent = guarded

    paused = run(graph, TASK, thread())
    assert (sent, paused.get("status")) == ([], None)
    assert paused["__interrupt__"][0].value == {
        "action_requests": [{"name": "send", "args": {"text": "x"}, "description": "worker wants to call send"}],
        "review_configs": [{"action_name": "send", "allowed_decisions": ["approve", "edit", "reject"]}],
    }
    result = run(graph, Command(resume=answer), thread())

    assert (result["status"], sent, len(model.calls), result["usage"]["model_calls"]) == ("completed", ran, 2, 8)
    assert told in model.calls[1].tool_results[0]


def test_the_paused_specialist_shows_in_the_state(guarded):
    graph, _, _ = guarded
    graph.invoke(TASK, thread())

    state = graph.get_state(thread(), subgraphs=True)
    for _ in range(3):
        state = state.tasks[0].state

    assert (state.next, state.values["steps"][-1]["calls"][0]["name"]) == (("tools",), "send")


@pytest.mark.parametrize(
    ("answer", "error"),
    [("yes", ValidationError), (decide("maybe"), ValidationError), ({"0" * 32: decide("approve")}, InputError)],
)
def test_a_bad_answer_is_refused_and_the_pause_stays_open(run, guarded, answer, error):
    graph, _, sent = guarded
    run(graph, TASK, thread())

    with pytest.raises(error):
        run(graph, Command(resume=answer), thread())

    assert sent == []
    assert run(graph, Command(resume=decide("approve")), thread())["status"] == "completed"


def test_one_approval_never_answers_a_later_pause(run):
    send, sent = recording("send")
    script = [tool_call("send", text="first"), tool_call("send", text="second"), "ok"]
    graph, _ = solo(script, [send], approve=["send"], checkpointer=InMemorySaver())
    run(graph, TASK, thread())
    run(graph, Command(resume=decide("approve")), thread())

    for again in (None, TASK):
        assert run(graph, again, thread())["__interrupt__"][0].value["action_requests"][0]["args"] == {"text": "second"}
    assert sent == ["first"]


def test_two_pauses_at_once_each_get_their_own_answer_and_siblings_run_once(run):
    def ask(text: str):
        return f"{text}={interrupt(text)}"

    note, seen = recording()
    batch = [tool_call("ask", text="a"), tool_call("note"), tool_call("ask", text="b")]
    inner, model = solo([batch, "ok"], [ask, note])
    graph = above(inner, checkpointer=InMemorySaver())

    ids = {pause.value: pause.id for pause in run(graph, TASK, thread())["__interrupt__"]}
    with pytest.raises(InputError, match="2 pauses"):
        run(graph, Command(resume="which?"), thread())
    half = run(graph, Command(resume={ids["b"]: "B"}), thread())
    run(graph, Command(resume="A"), thread())

    assert [pause.value for pause in half["__interrupt__"]] == ["a"]
    assert (model.calls[1].tool_results, seen) == (["a=A", "noted:", "b=B"], [""])


def test_subagents_pause_too(run):
    fetch, fetched = recording("fetch")
    graph = create_research_supervisor(
        ScriptedModel([spawn("a", "b"), done("Done"), "Done"]),
        [fetch],
        subagent_model=ScriptedModel(one_call_then_report("fetch")),
        approve=["fetch"],
        checkpointer=InMemorySaver(),
    )

    first, second = run(graph, TASK, thread())["__interrupt__"]
    result = run(graph, Command(resume={first.id: decide("approve"), second.id: decide("reject")}), thread())

    assert (result["status"], fetched) == ("completed", ["x"])


def test_with_no_checkpointer_it_is_an_error_before_any_call(run):
    inner, model = solo([], [recording()[0]], approve=["note"])

    with pytest.raises(InputError, match="checkpointer"):
        run(above(inner), TASK)
    assert model.calls == []


def test_an_answer_with_no_pause_is_refused():
    graph, _ = solo(["ok"], checkpointer=InMemorySaver())
    graph.invoke(TASK, thread())

    with pytest.raises(InputError, match="Nothing"):
        graph.invoke(Command(resume="yes"), thread())


def test_a_deep_pause_survives_a_restart_and_repeats_nothing(tmp_path, pytestconfig):
    program = """
        import sys
        from langgraph.types import Command
        from supervisor_graphs import open_storage
        from supervisor_graphs.testing import tool_call
        from support.teams import TASK, above, solo, thread

        def look(): print("look")
        def send(): print("send")
        def model(call):
            print("model")
            return "sent" if call.tool_results else [tool_call("look"), tool_call("send")]

        inner, _ = solo(model, [look, send], approve=["send"])
        graph = above(above(inner), checkpointer=open_storage(sys.argv[1]))
        input = TASK if sys.argv[2] == "start" else Command(resume={"decisions": [{"type": "approve"}]})
        result = graph.invoke(input, thread())
        print(result.get("status"), result["usage"]["model_calls"])
    """

    def printed(stage):
        command = [sys.executable, "-c", textwrap.dedent(program), tmp_path / "db", stage]
        return subprocess.check_output(command, cwd=pytestconfig.rootpath / "tests", text=True).split()

    assert printed("start") == ["model", "look", "None", "1"]
    assert printed("resume") == ["send", "model", "completed", "8"]


def test_updating_a_paused_specialists_state_keeps_its_call():
    graph, _ = solo(one_call_then_report("echo"), [echo], approve=["echo"], checkpointer=InMemorySaver())
    graph.invoke(TASK, thread())

    graph.update_state(graph.get_state(thread(), subgraphs=True).tasks[0].state.config, {"steps": []})

    assert graph.invoke(None, thread())["__interrupt__"][0].value["action_requests"][0]["name"] == "echo"
