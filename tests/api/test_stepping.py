import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from supervisor_graphs import (
    Budget,
    InputError,
    Specialist,
    Stepper,
    create_ledger_supervisor,
    create_research_supervisor,
    create_review_supervisor,
    create_supervisor,
    open_storage,
    release_policy,
)
from supervisor_graphs.demo import DOCUMENTS, TASKS
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.review import open_review, verify_review
from supervisor_graphs.teams import default_team
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call
from supervisor_graphs.tools import document_tools
from support.teams import echo, solo, thread

TASK = {"task": "Do it."}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["memory", "sqlite"])
def checkpointer(request):
    if request.param == "memory":
        yield None
    else:
        with open_storage("memory.sqlite") as storage:
            yield storage


def demo(variant, model, calls=None, **options):
    if variant == "review":
        graph = create_review_supervisor(model, release_policy, max_model_calls=calls or 12, **options)
        return graph, {"task": "Ready?", "sources": SCENARIOS["recheck"]}
    tools = document_tools(DOCUMENTS)
    options |= {"budget": Budget(model_calls=calls)} if calls else {}
    if variant == "research":
        return create_research_supervisor(model, tools, **options), {"task": TASKS[variant]}
    create = create_supervisor if variant == "one-step" else create_ledger_supervisor
    return create(model, default_team(tools), **options), {"task": TASKS[variant]}


def team(supervisor, **options):
    """Each worker's report is numbered, so that a run made again can be told from one replayed."""
    worker = ScriptedModel(lambda call: f"report {len(worker.calls)}")
    members = [Specialist(name, "Works", model=worker) for name in ("a", "b")]
    return create_supervisor(ScriptedModel(supervisor), members, **options)


def until(stepper, node):
    return next(step for step in stepper if node in step.nodes)


def finished(stepper):
    list(stepper)
    assert stepper.done
    return stepper.output


def reports(output):
    return [(result["agent"], result["instruction"], result["report"]) for result in output["results"]]


@pytest.mark.parametrize("variant", ["one-step", "research", "ledger", "review"])
def test_stepping_fits_in_the_budget_that_a_whole_run_spends(variant):
    whole, stepped = demo_model(), demo_model()
    graph, input = demo(variant, whole)
    expected = graph.invoke(input)

    stepper = Stepper(*demo(variant, stepped, calls=len(whole.calls)))
    output = finished(stepper)

    assert (output["status"], len(stepped.calls)) == ("completed", len(whole.calls))
    assert (output["answer"], reports(output)) == (expected["answer"], reports(expected))
    assert output["usage"] == expected["usage"]
    assert output.keys() == expected.keys()
    assert (stepper.steps[0].nodes, stepper.steps[-1].nodes) == (("intake",), ("publish",))
    assert repr(stepper.steps[-1]).startswith("publish → end")
    with pytest.raises(InputError, match="has ended"):
        stepper.step()


def test_time_between_steps_is_not_spent(monkeypatch):
    clock, away = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock() + away[0])
    stepper = Stepper(team([delegate("a", "Go."), finish("Done.")], budget=Budget(seconds=600)), TASK)
    for _ in stepper:
        away[0] += 1000
    assert stepper.output["status"] == "completed"


def test_parallel_branches_are_one_step():
    step = until(Stepper(*demo("research", demo_model())), "subagent")
    assert sorted(result["agent"] for result in step.changes["results"]) == ["subagent-1", "subagent-2", "subagent-3"]
    assert step.changes["usage"]["model_calls"] == 6
    assert repr(step).startswith("3 of subagent → lead")


def test_an_edited_decision_is_the_one_that_runs(checkpointer):
    stepper = Stepper(team([delegate("a", "Go."), finish("Done.")], checkpointer=checkpointer), TASK)
    until(stepper, "supervisor")
    stepper.edit(agent="b")
    stepper.edit(instruction="Stop.")
    output = finished(stepper)
    assert reports(output) == [("b", "Stop.", "report 1")]
    assert output["usage"]["model_calls"] == 3


def test_an_invalid_edit_is_rejected_like_any_reply():
    stepper = Stepper(team([delegate("a", "Go."), finish("Done.")]), TASK)
    until(stepper, "supervisor")
    stepper.edit(agent="nobody")
    step = stepper.step()
    assert step.next == ("supervisor",)
    assert "'nobody' is not on the team" in repr(step)
    assert finished(stepper)["results"] == []


def test_an_unreadable_reply_can_be_replaced():
    stepper = Stepper(team(["Hmm."]), TASK)
    until(stepper, "supervisor")
    stepper.edit(finish("Mine."))
    assert finished(stepper)["answer"] == "Mine."


def test_an_edit_is_refused_at_the_wrong_time_or_of_an_unknown_field():
    stepper = Stepper(team([finish("Done.")]), TASK)
    with pytest.raises(InputError, match="between the step that makes it"):
        stepper.edit(answer="Mine.")
    until(stepper, "supervisor")
    with pytest.raises(InputError, match="no field 'anwser'"):
        stepper.edit(anwser="Mine.")


def test_a_plan_and_a_progress_ledger_can_be_edited():
    research = Stepper(*demo("research", demo_model()))
    research.edit(subtasks=until(research, "lead").changes["decision"]["subtasks"][:1])
    assert len(finished(research)["results"]) == 1

    ledger = Stepper(*demo("ledger", demo_model()))
    until(ledger, "progress")
    ledger.edit(next_speaker="coder", instruction="Compute: 6 * 7")
    assert until(ledger, "coder").changes["results"][0]["report"] == "6 * 7 = 42"


def test_an_edit_cannot_overrule_a_reviews_policy():
    stepper = Stepper(*demo("review", demo_model()))
    until(stepper, "supervisor")
    stepper.edit(action="finish", assignments=[], conclusion={"verdict": "ready", "summary": "Trust me."})
    output = finished(stepper)
    assert (output["status"], output["conclusion"]) == ("needs-human", None)


def test_a_review_stepped_and_edited_in_its_directory_verifies():
    with open_review(demo_model(), "review", SCENARIOS["ready"]) as review:
        stepper = Stepper(review.graph, review.input, review.config)
        decided = until(stepper, "supervisor")
        stepper.edit(assignments=[{"agent": "operations", "task": "You first."}])
        finished(stepper)
        with pytest.raises(InputError, match="review cannot be forked"):
            stepper.fork(decided)
    assert [result["agent"] for result in verify_review("review")["results"]] == ["operations", "engineering"]


def test_a_fork_goes_on_from_its_step_with_nothing_of_the_later_ones(checkpointer):
    script = [delegate("a", "One."), delegate("a", "Two."), finish("First."), finish("Second."), finish("Third.")]
    stepper = Stepper(team(script, checkpointer=checkpointer), TASK)
    finished(stepper)
    first = stepper.steps[:]

    stepper.fork(first[4])
    assert (stepper.steps, len(stepper.output["results"])) == (first[:5], 1)
    stepper.edit(agent="b")
    output = finished(stepper)
    assert (output["answer"], reports(output)) == ("Second.", [("a", "One.", "report 1"), ("b", "Two.", "report 3")])

    stepper.fork(first[5])
    output = finished(stepper)
    assert (output["answer"], reports(output)) == ("Third.", [("a", "One.", "report 1"), ("a", "Two.", "report 4")])

    stepper.fork(first[-1])
    assert (stepper.done, stepper.steps, stepper.output["answer"]) == (True, first, "First.")
    assert reports(stepper.output) == [("a", "One.", "report 1"), ("a", "Two.", "report 2")]


@pytest.mark.parametrize("variant", ["one-step", "research", "ledger"])
def test_a_fork_from_any_step_reaches_the_same_end(variant):
    stepper = Stepper(*demo(variant, demo_model()))
    expected, steps = finished(stepper), stepper.steps[:]
    for step in steps[-8:]:
        stepper.fork(step)
        output = finished(stepper)
        assert (output["answer"], reports(output)) == (expected["answer"], reports(expected))
        assert (output["usage"], output.get("ledgers")) == (expected["usage"], expected.get("ledgers"))
        assert [it.nodes for it in stepper.steps] == [it.nodes for it in steps]


def test_a_fork_does_not_win_back_a_budget():
    stepper = Stepper(team([finish("Done.")], budget=Budget(model_calls=1)), TASK)
    finished(stepper)
    stepper.fork(stepper.steps[0])
    assert finished(stepper)["stop_reason"] == "max-model-calls"


def test_a_step_of_another_run_is_refused():
    one, other = (Stepper(team([]), TASK) for _ in range(2))
    with pytest.raises(InputError, match="not one of this stepper's"):
        one.fork(other.step())


def test_a_pause_is_answered_and_can_be_forked_to_answer_otherwise(checkpointer):
    sent = []

    def send(to: str) -> str:
        """Sends."""
        sent.append(to)
        return "Sent."

    worker = ScriptedModel(lambda call: call.tool_results[-1] if call.tool_results else tool_call("send", to="x"))
    member = Specialist("a", "Works", tools=[send], approve=["send"], model=worker)
    model = ScriptedModel([delegate("a", "Go."), finish("Done."), finish("Not done.")])
    stepper = Stepper(create_supervisor(model, [member], checkpointer=checkpointer), TASK)

    *_, before, paused = stepper
    assert repr(paused).startswith("a → a person")
    assert "a wants to call send" in repr(paused)
    assert stepper.output["__interrupt__"] == list(paused.waiting)
    with pytest.raises(InputError, match="waiting for a person"):
        stepper.step()
    with pytest.raises(ValueError, match="valid dictionary"):
        stepper.answer("yes")
    assert stepper.answer({"decisions": [{"type": "approve"}]}).next == ("supervisor",)
    assert (finished(stepper)["answer"], sent, len(worker.calls)) == ("Done.", ["x"], 2)

    with pytest.raises(InputError, match="step before"):
        stepper.fork(paused)
    stepper.fork(before)
    assert stepper.step().waiting
    stepper.answer({"decisions": [{"type": "reject", "message": "Not today."}]})
    assert "Not today." in finished(stepper)["results"][0]["report"]
    assert sent == ["x"]


def test_an_answer_needs_a_pause_and_loses_no_task():
    stepper = Stepper(team([finish("Done.")]), TASK)
    with pytest.raises(InputError, match="Nothing on this thread is waiting"):
        stepper.answer("yes")
    assert finished(stepper)["answer"] == "Done."


def test_a_step_reads_well_and_keeps_text_as_text():
    stepper = Stepper(team([delegate("a", "<script>x</script>\x1b[2J" + "long " * 10_000)]), TASK)
    decided, validated = until(stepper, "supervisor"), stepper.step()
    assert repr(validated) == "validate → a\n  supervisor delegates to a"
    for step in (decided, stepper.step()):
        text, html = repr(step), step._repr_html_()
        assert "<script>x</script>\\x1b[2J" in text
        assert "&lt;script&gt;x&lt;/script&gt;\\x1b[2J" in html
        assert "\x1b" not in text + html and "<script" not in html
        assert len(text + html) < 4000


def test_edits_on_forks_of_one_step_do_not_meet(checkpointer):
    stepper = Stepper(team([delegate("a", "One.")], checkpointer=checkpointer), TASK)
    decided = until(stepper, "supervisor")
    for edit, expected in [
        ({"agent": "b"}, ("b", "One.")),
        ({"instruction": "Two."}, ("a", "Two.")),
        ({}, ("a", "One.")),
    ]:
        stepper.fork(decided)
        if edit:
            stepper.edit(**edit)
        until(stepper, expected[0])
        assert [report[:2] for report in reports(stepper.output)] == [expected]


def test_parallel_pauses_are_answered_by_id():
    stepper = Stepper(*demo("research", demo_model(), approve=["search_documents"]))
    *_, paused = stepper
    approval = {"decisions": [{"type": "approve"}]}
    first, *others = paused.waiting
    assert {pause.id for pause in stepper.answer({first.id: approval}).waiting} == {pause.id for pause in others}
    stepper.answer({pause.id: approval for pause in others})
    output = finished(stepper)
    assert (output["status"], len(output["results"]), output["usage"]["model_calls"]) == ("completed", 3, 9)


def test_a_field_of_another_variants_decision_is_refused():
    stepper = Stepper(solo([])[0], TASK)
    stepper.step()
    stepper.step()

    with pytest.raises(InputError, match="next_speaker"):
        stepper.edit(next_speaker="worker")


def test_a_thread_that_is_already_paused_shows_what_waits():
    graph, _ = solo([tool_call("echo"), "report"], [echo], approve=["echo"], checkpointer=InMemorySaver())
    paused = graph.invoke(TASK, thread())

    stepper = Stepper(graph, config=thread())

    assert stepper.output["__interrupt__"] == paused["__interrupt__"]
    assert stepper.answer({"decisions": [{"type": "approve"}]}).changes["results"][0]["report"] == "report"
