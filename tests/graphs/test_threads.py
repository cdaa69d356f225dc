"""Follow-ups, conversations, outages and structured responses, which three variants share."""

from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import AfterValidator, BaseModel, RootModel

from supervisor_graphs import (
    Budget,
    InputError,
    Specialist,
    create_ledger_supervisor,
    create_research_supervisor,
    create_supervisor,
    open_storage,
)
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call
from support.teams import TASK, done, echo, ending, progress, spawn, thread

WORKER = [Specialist("worker", "Works")]
OUTAGE = ModelAuthenticationError("no entry")


class OneStep:
    def build(self, model, **options):
        return create_supervisor(model, WORKER, **options)

    def work(self, report):
        return [delegate("worker", "the brief"), report]

    def answer(self, text):
        return [finish(text)]


class Ledger:
    def build(self, model, **options):
        return create_ledger_supervisor(model, WORKER, **options)

    def work(self, report):
        return ["the plan", progress(), report]

    def answer(self, text):
        return [progress(complete=True), text]


class Research:
    def build(self, model, **options):
        return create_research_supervisor(model, [], **options)

    def work(self, report):
        return [spawn("the brief"), report]

    def answer(self, text):
        return [done(text), text]


@pytest.fixture(params=[OneStep(), Ledger(), Research()], ids=["one-step", "ledger", "research"])
def variant(request):
    return request.param


@pytest.fixture
def storage(tmp_path):
    with open_storage(tmp_path / "db") as storage:
        yield storage


def reports(result):
    return [record["report"] for record in result["results"]]


def test_a_follow_up_starts_afresh_and_sees_the_earlier_task_and_answer(run, variant, storage):
    first = [*variant.work("OLD-REPORT"), *variant.answer("OLD-ANSWER")]
    model = ScriptedModel([*first, *variant.work("new report"), *variant.answer("new answer")])
    graph = variant.build(model, checkpointer=storage, budget=Budget(model_calls=len(first)))

    before = run(graph, {"task": "OLD-TASK"}, thread())
    after = run(graph, {"task": "NEW-TASK"}, thread())

    assert (after["status"], reports(after), after["usage"]["model_calls"]) == ("completed", ["new report"], len(first))
    assert [len(after.get(key, ())) for key in ("plan", "ledgers")] == [
        len(before.get(key, ())) for key in ("plan", "ledgers")
    ]
    prompt = model.calls[len(first)].text
    assert prompt.index("OLD-TASK") < prompt.index("OLD-ANSWER") < prompt.index("NEW-TASK")
    assert not [call for call in model.calls[len(first) :] if "OLD-REPORT" in call.text]


def test_a_follow_up_after_a_failure_keeps_nothing_of_it(run):
    model = ScriptedModel(["bad", "bad", finish("fine")])
    graph = OneStep().build(model, checkpointer=InMemorySaver())

    run(graph, TASK, thread())
    result = run(graph, {"task": "another"}, thread())

    assert (result["status"], result["error"], result["answer"]) == ("completed", None, "fine")


@pytest.mark.parametrize("again", [TASK, None])
def test_after_an_outage_the_same_task_goes_on_and_repeats_nothing(run, variant, storage, again):
    model = ScriptedModel([*variant.work("kept"), OUTAGE, OUTAGE, *variant.answer("at last")])
    graph = variant.build(model, checkpointer=storage)

    failed = run(graph, TASK, thread())
    run(graph, again, thread())
    result = run(graph, again, thread())

    assert (*ending(failed), reports(failed), failed["answer"]) == ("failed", "model-error", ["kept"], None)
    assert "no entry" in failed["error"]
    assert (result["status"], result["error"], reports(result)) == ("completed", None, ["kept"])
    assert result["usage"]["model_calls"] == len(model.calls)
    model.assert_finished()


def test_the_same_task_goes_on_after_a_crash(storage):
    def crash(call):
        raise KeyboardInterrupt

    model = ScriptedModel([delegate("w", "x"), tool_call("echo"), crash, "report", finish("ok")])
    graph = create_supervisor(model, [Specialist("w", "W", tools=[echo])], checkpointer=storage)
    with pytest.raises(KeyboardInterrupt):
        graph.invoke(TASK, thread())

    assert reports(graph.invoke(TASK, thread())) == ["report"]
    model.assert_finished()


def test_messages_go_in_and_the_answer_is_appended(run, variant):
    model = ScriptedModel([*variant.work("report"), *variant.answer("the answer")])
    turns = [("user", "EARLIER"), ("assistant", "REPLY"), HumanMessage([{"type": "text", "text": "NOW"}])]

    result = run(variant.build(model), {"messages": turns})

    assert [message.type for message in result["messages"]] == ["human", "ai", "human", "ai"]
    assert result["messages"][-1].text == result["answer"]
    prompt = model.calls[0].text
    assert prompt.index("EARLIER") < prompt.index("REPLY") < prompt.index("NOW")
    assert prompt.count("NOW") == 1


def test_a_conversation_survives_an_outage_with_no_turn_doubled(run, storage):
    model = ScriptedModel([finish("one"), OUTAGE, finish("two"), finish("three")])
    graph = OneStep().build(model, checkpointer=storage)

    run(graph, {"messages": [("user", "Q1")]}, thread())
    failed = run(graph, {"messages": [("user", "Q2")]}, thread())
    run(graph, {"messages": [("user", "Q2")]}, thread())
    result = run(graph, {"task": "Q3"}, thread())

    assert isinstance(failed["messages"][-1], AIMessage)
    assert "model-error" in failed["messages"][-1].text
    assert [message.text for message in result["messages"]] == ["Q1", "one", "Q2", "two", "Q3", "three"]
    assert model.calls[2].text == model.calls[1].text


def test_a_refused_input_leaves_the_thread_as_it_was(storage):
    graph = OneStep().build(ScriptedModel([finish("kept")]), checkpointer=storage)
    graph.invoke(TASK, thread())
    before = graph.get_state(thread())

    with pytest.raises(InputError):
        graph.invoke({"task": ""}, thread())

    assert graph.get_state(thread()) == before


def test_a_checkpointer_needs_a_thread(run):
    with pytest.raises(InputError, match="thread_id"):
        run(OneStep().build(ScriptedModel(), checkpointer=InMemorySaver()), TASK)


def test_a_thread_from_a_later_format_is_refused(storage):
    graph = OneStep().build(ScriptedModel([finish("ok")]), checkpointer=storage)
    graph.invoke(TASK, thread())
    graph.update_state(thread(), {"run": {"format": 99, "id": "x"}})

    with pytest.raises(InputError, match="format 99"):
        graph.invoke(None, thread())


def test_stored_state_grows_linearly(tmp_path):
    def stored(delegations):
        model = ScriptedModel(lambda call: "r" * 2000 if "<brief>" in call.text else delegate("worker", "more"))
        with open_storage(tmp_path / str(delegations)) as storage:
            graph = create_supervisor(model, WORKER, max_delegations=delegations, checkpointer=storage)
            graph.invoke({"task": "t" * 5000}, thread())
        return (tmp_path / str(delegations)).stat().st_size

    assert stored(120) < 10 * stored(12)


@pytest.mark.parametrize(("speaker", "kept"), [("system", ["kept"]), ("user", [])])
def test_the_same_words_after_a_new_turn_are_a_new_task(run, storage, speaker, kept):
    model = ScriptedModel([*OneStep().work("kept"), OUTAGE, finish("ok")])
    graph = OneStep().build(model, checkpointer=storage)

    run(graph, {"messages": [("user", "Go")]}, thread())
    result = run(graph, {"messages": [(speaker, "NEW"), ("user", "Go")]}, thread())

    assert (reports(result), "NEW" in model.calls[-1].text) == (kept, not kept)


@pytest.mark.parametrize("again", [TASK, None])
def test_another_graph_cannot_carry_a_thread_on(run, storage, again):
    model = ScriptedModel([delegate("worker", "x"), "report", finish("ok")])
    graph = OneStep().build(model, checkpointer=storage)
    run(graph, TASK, thread(), interrupt_before=["worker"])

    for other in (
        create_supervisor(model, [Specialist("renamed", "Works")], checkpointer=storage),
        Ledger().build(model, checkpointer=storage),
    ):
        with pytest.raises(InputError, match="which this graph does not have"):
            run(other, again, thread())
        with pytest.raises(InputError, match="which this graph does not have"):
            run(other, None, graph.get_state(thread()).config)

    assert run(graph, again, thread())["answer"] == "ok"


@pytest.mark.parametrize(("input", "cause"), [(None, "nothing to carry on"), ({"messages": [5]}, "cannot be read")])
@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_an_input_with_no_task_in_it_is_refused(input, cause, saver):
    with pytest.raises(InputError, match=cause):
        OneStep().build(ScriptedModel(), checkpointer=saver).invoke(input, thread())


@pytest.mark.parametrize("setting", [{"budget": 5}, {"limits": {"task": 5}}, {"max_tool_calls": None}])
def test_a_setting_of_the_wrong_type_is_refused_at_build(variant, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        variant.build(ScriptedModel(), **setting)


class Total(BaseModel):
    amount: float
    parts: list[int] = []


def test_a_structured_response_is_validated_with_one_retry(run, variant, storage):
    model = ScriptedModel(
        [*variant.work("r"), *variant.answer("Three"), {"amount": "lots"}, '```json\n{"amount": 3}\n```']
    )

    result = run(variant.build(model, response_format=Total, checkpointer=storage), TASK, thread())

    assert (result["status"], result["structured_response"]) == ("completed", {"amount": 3.0, "parts": []})
    assert "amount: Input should be a valid number" in model.calls[-1].text


def test_two_unfit_responses_fail_and_keep_the_answer(variant):
    model = ScriptedModel([*variant.work("r"), *variant.answer("Three"), "no", "no"])

    result = variant.build(model, response_format=Total).invoke(TASK)

    assert (*ending(result), result["structured_response"]) == ("failed", "invalid-supervisor-decision", None)
    assert result["answer"].startswith("Three")


def test_an_answer_that_already_fits_costs_no_call():
    model = ScriptedModel([finish('{"amount": 1.5, "parts": [1]}')])

    result = OneStep().build(model, response_format=Total).invoke(TASK)

    assert result["structured_response"] == {"amount": 1.5, "parts": [1]}


class Dated(BaseModel, strict=True):
    day: date


class Open(BaseModel, extra="allow"):
    name: str


class Price(BaseModel):
    cost: Decimal


class Coded(BaseModel):
    amount: Annotated[str, AfterValidator({}.__getitem__)]


class Tree(BaseModel):
    children: "list[Tree]" = []


@pytest.mark.parametrize(
    ("shape", "reply", "response"),
    [
        (Dated, {"day": "2026-03-02"}, {"day": "2026-03-02"}),
        (Open, 'Given {"q": 1}: {"Name": "a", "more": 1}', {"name": "a", "more": 1}),
        (Price, '{"cost": 12345678901234567.89}', {"cost": "12345678901234567.89"}),
        (Tree, {"children": [{}]}, {"children": [{"children": []}]}),
        (Total, {"amount": 1, "parts": [2**70]}, {"amount": 1.0, "parts": [str(2**70)]}),
    ],
)
def test_any_model_of_an_object_is_a_response_format(storage, shape, reply, response):
    model = ScriptedModel([finish('{"unrelated": 1}'), reply])

    result = OneStep().build(model, response_format=shape, checkpointer=storage).invoke(TASK, thread())

    assert result["structured_response"] == response


@pytest.mark.parametrize(("shape", "amount"), [(Total, "NaN"), (Total, "1e999"), (Coded, '"unknown"')])
def test_a_response_that_json_or_a_validator_cannot_take_is_invalid(shape, amount):
    model = ScriptedModel([finish("Three"), *[f'{{"amount": {amount}}}'] * 2])

    result = OneStep().build(model, response_format=shape).invoke(TASK)

    assert (result["stop_reason"], result["answer"]) == ("invalid-supervisor-decision", "Three")


def test_a_response_format_that_is_no_object_is_refused():
    with pytest.raises(InputError, match="JSON object"):
        OneStep().build(ScriptedModel(), response_format=RootModel[list[int]])
