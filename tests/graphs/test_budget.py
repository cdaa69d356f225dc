import threading
import time

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from supervisor_graphs import Budget, InputError, Specialist, create_research_supervisor, create_supervisor
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call
from support.teams import TASK, above, echo, ending, one_call_then_report, solo, spawn, thread

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def costing(tokens, text):
    return AIMessage(text, usage_metadata={"input_tokens": tokens - 1, "output_tokens": 1, "total_tokens": tokens})


@pytest.mark.parametrize(("calls", "reason"), [(0, "max-model-calls"), (3, "max-model-calls"), (4, "completed")])
def test_model_calls_at_the_budget_and_one_over(run, calls, reason):
    result = run(solo(one_call_then_report("echo"), [echo], budget=Budget(model_calls=calls))[0], TASK)

    assert (result["stop_reason"], result["usage"]["model_calls"]) == (reason, calls)


def test_the_budget_covers_nested_teams(run):
    inner, worker = solo(lambda call: tool_call("echo"), [echo], budget=Budget(model_calls=100))

    result = run(above(inner, budget=Budget(model_calls=5)), TASK)

    assert (*ending(result), len(worker.calls)) == ("partial", "max-model-calls", 3)
    assert result["results"][0]["status"] == "partial"


def test_a_sub_teams_own_budget_stops_only_that_team(run):
    result = run(above(solo(lambda call: tool_call("echo"), [echo], budget=Budget(model_calls=2))[0]), TASK)

    assert (result["status"], result["results"][0]["status"], result["usage"]["model_calls"]) == (
        "completed",
        "partial",
        4,
    )


def test_parallel_work_shares_the_budget(run):
    workers = ScriptedModel(lambda call: tool_call("echo"))
    graph = create_research_supervisor(
        ScriptedModel([spawn(*map(str, range(16)))]),
        [echo],
        subagent_model=workers,
        max_subagents=16,
        budget=Budget(21),
    )

    result = run(graph, TASK)

    assert (*ending(result), len(workers.calls), result["usage"]["model_calls"]) == (
        "partial",
        "max-model-calls",
        20,
        21,
    )


@pytest.mark.parametrize(("tokens", "reason"), [(200, "max-tokens"), (201, "completed")])
def test_tokens_are_checked_before_each_call(run, tokens, reason):
    model = ScriptedModel(
        [costing(100, '{"action": "delegate", "agent": "a", "instruction": "x"}'), costing(100, "r"), finish("ok")]
    )

    result = run(create_supervisor(model, [Specialist("a", "A")], budget=Budget(tokens=tokens)), TASK)

    assert (result["stop_reason"], result["results"][0]["tokens"]) == (reason, 100)


def test_unreported_usage_is_estimated_for_the_budget_but_not_reported():
    model = ScriptedModel([delegate("a", "x"), "word " * 2000], report_usage=False)

    result = create_supervisor(model, [Specialist("a", "A")], budget=Budget(tokens=1500)).invoke(TASK)

    assert (result["stop_reason"], result["usage"]["total_tokens"], len(model.calls)) == ("max-tokens", None, 2)


def test_past_the_deadline_nothing_starts_and_a_hung_tool_is_left(run, monkeypatch):
    monkeypatch.setattr("supervisor_graphs.nodes.specialist.GRACE", 0.01)
    release = threading.Event()

    def hang(text: str):
        release.wait(60)

    graph, model = solo(one_call_then_report("hang"), [hang], budget=Budget(seconds=1))
    result = run(graph, TASK)
    release.set()

    assert (*ending(result), len(model.calls), result["results"][0]["status"]) == ("partial", "deadline", 1, "partial")


def test_the_budget_survives_a_pause_whose_time_does_not_count(run):
    budget = Budget(model_calls=3, seconds=1.5)
    graph, _ = solo(one_call_then_report("echo"), [echo], approve=["echo"], budget=budget, checkpointer=InMemorySaver())

    run(graph, TASK, thread())
    time.sleep(1.5)
    result = run(graph, APPROVE, thread())

    assert (result["stop_reason"], result["results"][0]["report"]) == ("max-model-calls", "saw echo:x")


def test_a_model_that_a_tool_calls_is_counted_and_held_to_the_budget(run):
    helper = ScriptedModel(lambda call: "summary")

    def summarise(text: str):
        return [helper.invoke(text).text for _ in range(5)]

    result = run(solo(one_call_then_report("summarise"), [summarise], budget=Budget(model_calls=4))[0], TASK)
    unlimited = run(solo(one_call_then_report("summarise"), [summarise])[0], TASK)

    assert (result["stop_reason"], result["usage"]["model_calls"]) == ("max-model-calls", 4)
    assert (len(helper.calls), unlimited["usage"]["model_calls"], unlimited["usage"]["unreported_calls"]) == (
        2 + 5,
        9,
        0,
    )


@pytest.mark.parametrize("settings", [{"model_calls": -1}, {"tokens": "9"}, {"seconds": 0}, {"seconds": float("nan")}])
def test_a_senseless_budget_is_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Budget(**settings)
