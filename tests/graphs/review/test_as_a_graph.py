import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from supervisor_graphs import (
    Budget,
    InputError,
    Specialist,
    Stepper,
    create_ledger_supervisor,
    create_review_supervisor,
    create_supervisor,
    release_policy,
)
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.review import open_review, verify_review
from supervisor_graphs.testing import ScriptedModel, delegate, finish
from support.reviews import READY, RECHECK, conclude, outcome, prompts_of, scripted, within

TASK = {"task": "Is it ready?"}
THREAD = {"configurable": {"thread_id": "t"}}


def gate(review):
    return [Specialist.from_graph("gate", "Reviews a release", review)]


def test_messages_in_and_out(run, build):
    said = [("user", "We ship on Friday."), ("assistant", "Noted."), ("user", "Is it ready?")]
    result = run(build(model := scripted(), READY), {"messages": said})
    assert [message.text for message in result["messages"]] == [*(text for _, text in said), result["answer"]]
    goal = within("goal", model.calls[0].text)
    assert "We ship on Friday." in goal
    assert goal.endswith("Is it ready?")
    assert "Friday" not in prompts_of(model, "engineering")[0]


@pytest.mark.parametrize(("input", "cause"), [({"task": " ", "sources": READY}, "blank"), (TASK, "needs sources")])
@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
def test_bad_input_leaves_nothing_behind(directory, input, cause, checkpointer):
    with pytest.raises(InputError, match=cause):
        create_review_supervisor(ScriptedModel(), release_policy, checkpointer=checkpointer).invoke(input, THREAD)
    assert not [*directory.parent.iterdir()]


def test_one_graph_serves_many_reviews(directory):
    graph = create_review_supervisor(scripted(), release_policy)
    results = graph.batch([{**TASK, "sources": SCENARIOS[name]} for name in ("ready", "still-blocked")])
    assert [outcome(verify_review(result["directory"]))[1] for result in results] == ["ready", "blocked"]
    assert [result["usage"]["model_calls"] for result in results] == [4, 6]


def test_a_thread_replays_its_review_and_takes_no_other(run, directory):
    graph = create_review_supervisor(model := scripted(), release_policy, checkpointer=InMemorySaver())
    result = run(graph, {**TASK, "sources": READY}, THREAD)
    assert run(graph, TASK, THREAD) == run(graph, None, THREAD) == result
    for other in ({"task": "And now?", "sources": READY}, {**TASK, "sources": RECHECK}):
        with pytest.raises(InputError, match="needs a new task"):
            run(graph, other, THREAD)
    assert len(model.calls) == 4


def test_a_thread_that_stopped_before_its_task_began_judges_the_latest_sources(run, directory):
    graph = create_review_supervisor(scripted(), release_policy, checkpointer=InMemorySaver())
    (obstacle := directory.parent / "supervise-runs").touch()
    with pytest.raises(OSError, match="supervise-runs"):
        run(graph, {**TASK, "sources": READY}, THREAD)
    obstacle.unlink()
    result = run(graph, {**TASK, "sources": SCENARIOS["operations-blocked"]}, THREAD)
    assert outcome(result) == ("completed", "blocked")


def test_sources_in_the_input_cannot_differ_from_those_it_was_built_with(directory):
    graph = create_review_supervisor(scripted(), release_policy, sources=READY)
    with pytest.raises(InputError, match="built with other sources"):
        graph.invoke({**TASK, "sources": RECHECK})
    assert not [*directory.parent.iterdir()]
    assert outcome(graph.invoke({**TASK, "sources": READY})) == ("completed", "ready")


def test_a_task_sent_to_a_checkpoint_leaves_the_thread_as_it_was(run, directory):
    graph = create_review_supervisor(scripted(), release_policy, checkpointer=InMemorySaver())
    result = run(graph, {**TASK, "sources": READY}, THREAD)
    with pytest.raises(InputError, match="no follow-up"):
        run(graph, {**TASK, "sources": RECHECK}, graph.get_state(THREAD).config)
    assert run(graph, TASK, THREAD) == result


def test_another_thread_cannot_start_the_budget_again(build):
    graph = build(model := scripted(), checkpointer=InMemorySaver())
    graph.invoke(TASK, THREAD, interrupt_after=["validate"])
    with pytest.raises(InputError, match="has begun"):
        graph.invoke(TASK, {"configurable": {"thread_id": "other"}})
    assert len(model.calls) == 1


def test_stepping(directory):
    with open_review(scripted(), directory, READY) as review:
        stepper = Stepper(review.graph, review.input, review.config)
        steps = [" ".join(sorted(step.nodes)) for step in stepper]
        assert outcome(stepper.output) == outcome(verify_review(directory)) == ("completed", "ready")
    asking = ["supervisor", "validate"]
    assert steps == ["intake", *asking, "engineering operations", "collect", *asking, "publish"]


def test_an_edited_decision_is_held_to_the_rules(build):
    stepper = Stepper(build(scripted(), SCENARIOS["operations-blocked"]), TASK)
    for step in stepper:
        if step.changes.get("decision", {}).get("action") == "finish":
            stepper.edit(**conclude("ready"))
    assert outcome(stepper.output) == ("needs-human", None)
    assert "the rules give the verdict blocked" in stepper.output["error"]


def test_as_a_specialist_of_a_one_step_team(run, build, directory):
    lead = ScriptedModel([delegate("gate", "Is it ready?"), finish("Ship it.")])
    result = run(create_supervisor(lead, gate(build(scripted())), checkpointer=InMemorySaver()), TASK, THREAD)
    [record], report = result["results"], verify_review(directory)
    assert (record["report"], record["tokens"]) == (report["answer"], report["usage"]["total_tokens"])
    assert result["usage"]["model_calls"] == 2 + 6


def test_a_review_that_needs_a_person_says_so_to_a_ledger(run, build):
    going = {"is_progressing": True, "is_in_loop": False, "next_speaker": "gate", "instruction": "Is it ready?"}
    lead = ScriptedModel(["Plan.", {"is_complete": False, **going}, {"is_complete": True}, "Ask a person."])
    result = run(create_ledger_supervisor(lead, gate(build(scripted(), SCENARIOS["missing-verification"]))), TASK)
    [record] = result["results"]
    assert (record["status"], result["usage"]["model_calls"]) == ("partial", 4 + 6)
    assert "needs-human" in record["report"]


@pytest.mark.parametrize("calls", [1, 3, 5])
def test_an_outer_budget_covers_the_review(run, build, directory, calls):
    lead, model = ScriptedModel([delegate("gate", "Is it ready?")]), scripted()
    result = run(create_supervisor(lead, gate(build(model)), budget=Budget(model_calls=calls)), TASK)
    assert (result["status"], result["stop_reason"]) == ("partial", "max-model-calls")
    assert result["usage"]["model_calls"] == 1 + len(model.calls) == calls
    assert not (directory / "output").exists()


def test_a_review_cannot_be_forked(build):
    stepper = Stepper(build(ScriptedModel()), TASK)
    step = stepper.step()
    with pytest.raises(InputError, match="cannot be forked"):
        stepper.fork(step)


def test_a_team_gets_a_new_review_for_each_delegation(run, directory):
    lead = ScriptedModel([delegate("gate", "Ready?"), delegate("gate", "Sure?"), finish("Ship it.")])
    review = create_review_supervisor(scripted(), release_policy, sources=READY)
    result = run(create_supervisor(lead, gate(review), checkpointer=InMemorySaver()), TASK, THREAD)
    assert result["usage"]["model_calls"] == 3 + 4 + 4
    assert {verify_review(path)["task"] for path in directory.parent.glob("supervise-runs/*")} == {"Ready?", "Sure?"}


def test_an_invocation_has_1024_steps_whatever_its_config_says(build):
    limits = []
    model = scripted(supervisor=lambda good: limits.append(get_config()["recursion_limit"]))
    assert build(model, READY).invoke(TASK, {"recursion_limit": 2})["status"] == "completed"
    assert limits == [1024, 1024]
