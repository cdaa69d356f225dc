import logging

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from langchain_core.exceptions import ModelAuthenticationError
from langgraph.checkpoint.memory import InMemorySaver

from supervisor_graphs import Budget, Report, Specialist, create_ledger_supervisor, create_research_supervisor
from supervisor_graphs.testing import ScriptedModel
from support.teams import TASK, above, between, done, ending, progress, solo, spawn, thread

STALL, COMPLETE = progress(moving=False), progress(complete=True)


class Team:
    """An orchestrator that gives these progress ledgers in order, and a worker that numbers its reports."""

    def __init__(self, ledgers, *, answer="the answer", failing=(), **options):
        ledgers, self.plans, self.turns, self.finals = iter(ledgers), [], [], []

        def orchestrate(call):
            if "<task_ledger>" in call.text:
                self.turns.append(call.text)
                return next(ledgers)
            if "<all_results>" in call.text:
                self.finals.append(call.text)
                return answer
            self.plans.append(call.text)
            return f"PLAN-{len(self.plans)}"

        def work(call):
            number = len(self.worker.calls)
            return RuntimeError(f"ERROR-{number}.") if number in failing else f"REPORT-{number}."

        self.worker = ScriptedModel(work)
        members = [Specialist("worker", "ABOUT-WORKER", model=self.worker)]
        self.graph = create_ledger_supervisor(ScriptedModel(orchestrate), members, **options)


def counters(result):
    return [(ledger["kind"], ledger["turn"], ledger["stall_count"]) for ledger in result["ledgers"]]


def test_three_stalls_bring_one_replan_and_reset_the_counter(run):
    team = Team([STALL, STALL, STALL, progress(), COMPLETE], checkpointer=InMemorySaver())

    result = run(team.graph, TASK, thread())

    assert len(team.plans) == 2
    assert counters(result) == [
        ("task", 0, 0),
        *[("progress", turn, turn) for turn in (1, 2, 3)],
        ("task", 3, 0),
        ("progress", 4, 0),
        ("progress", 5, 0),
    ]
    assert (*ending(result), result["answer"], len(result["results"])) == ("completed", "completed", "the answer", 4)
    assert team.graph.get_state(thread()).values["task_ledger"] == result["task_ledger"] == result["ledgers"][4]["text"]


def test_what_each_prompt_holds():
    team = Team([STALL, STALL, STALL, progress(), COMPLETE], failing=[2])

    result = team.graph.invoke({"task": "THE-TASK"})

    def count(prompt):
        return [prompt.count(word) for word in ("REPORT-1.", "ERROR-2.", "REPORT-3.", "REPORT-4.")]

    assert [count(prompt) for prompt in team.turns] == [[0] * 4, [1, 0, 0, 0], [1, 1, 0, 0], [0] * 4, [0, 0, 0, 1]]
    assert [count(prompt) for prompt in team.plans + team.finals] == [[0] * 4, [1, 1, 1, 0], [1] * 4]
    assert "<what_happened_so_far>" not in team.plans[0]
    assert "PLAN-1" in between("what_happened_so_far", team.plans[1])
    assert "PLAN-1" not in team.turns[-1]
    ledger = result["task_ledger"]
    assert ledger.index("THE-TASK") < ledger.index("ABOUT-WORKER") < ledger.index("PLAN-2")
    assert len({call.text for call in team.worker.calls}) == 1
    assert not [word for word in ("THE-TASK", "PLAN") if word in team.worker.calls[-1].text]


def test_progress_prompts_only_grow_at_their_end():
    team = Team([progress(), progress(), progress(), COMPLETE])

    team.graph.invoke(TASK)

    for before, after in zip(team.turns, team.turns[1:], strict=False):
        assert after.startswith(before[: -len("\n</history>")])


@pytest.mark.parametrize(("turns", "reason"), [(19, "completed"), (20, "max-turns")])
def test_twenty_turns(run, turns, reason):
    team = Team([*[progress()] * turns, COMPLETE])

    result = run(team.graph, TASK)

    assert (result["stop_reason"], len(team.turns), len(team.finals), result["answer"]) == (reason, 20, 1, "the answer")


@pytest.mark.parametrize(("stalls", "reason"), [(11, "completed"), (12, "max-replans")])
def test_the_third_new_plan_gets_its_turns(run, stalls, reason):
    team = Team([*[STALL] * stalls, COMPLETE])

    result = run(team.graph, TASK)

    assert (result["stop_reason"], len(team.plans), len(team.turns)) == (reason, 4, 12)
    assert "PLAN-4" in result["task_ledger"]


@pytest.mark.parametrize("answer", [ModelAuthenticationError("down"), ""])
def test_a_cap_gives_a_useful_result_even_if_the_last_call_fails(run, answer):
    team = Team([progress()] * 2, answer=answer, max_turns=2)

    result = run(team.graph, TASK)

    assert (*ending(result), len(team.finals)) == ("partial", "max-turns", 1)
    assert "REPORT-1." in result["answer"]
    assert "REPORT-2." in result["answer"]


def test_a_blank_final_answer_is_never_completed():
    team = Team([COMPLETE], answer=" ")

    assert (*ending(team.graph.invoke(TASK)), len(team.finals)) == ("failed", "invalid-supervisor-decision", 2)


POINTER, ESSAY = '{"answer_from": 1}', "A sentence. " * 30


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (POINTER, "REPORT-1."),
        (f"{ESSAY[:200]}\n```json\n{POINTER.title()}\n```", "REPORT-1."),
        (f"{ESSAY}{POINTER} {ESSAY}", f"{ESSAY}{POINTER} {ESSAY}"),
        (f"{ESSAY}\n```json\n{POINTER}\n```", None),
        ("{'answer_from': 1}", None),
        ("{answer_from: 1}", None),
        ('{"answer_from": true}', None),
    ],
    ids=["alone", "with a remark", "quoted in an answer", "after an answer", "single quotes", "no quotes", "no number"],
)
def test_the_final_answer_can_name_a_result(reply, answer):
    result = Team([progress(), COMPLETE], answer=reply).graph.invoke(TASK)

    assert (result["status"], result["answer"]) == ("completed" if answer else "failed", answer)


def test_an_instruction_of_invisible_characters_is_blank():
    result = Team([progress(instruction="\u200b "), COMPLETE]).graph.invoke(TASK)

    assert result["ledgers"][1]["rejected"][0]["reason"] == "instruction: must not be blank"


def test_loosely_typed_ledgers_need_no_retry():
    loose = {**progress(speaker=" Worker"), "is_complete": "False", "is_progressing": "yes", "is_in_loop": 0}
    team = Team([loose, {"is_complete": "true", "next_speaker": "nobody"}])

    result = team.graph.invoke(TASK)

    assert (result["status"], len(team.turns), counters(result)[1]) == ("completed", 2, ("progress", 1, 0))


def test_the_audit_trail_is_in_the_output_the_stream_and_the_log(caplog):
    team = Team(["not json", progress(speaker="nobody"), "oops", COMPLETE], stall_threshold=0)

    with caplog.at_level(logging.INFO, "supervisor_graphs"):
        chunks = list(team.graph.stream(TASK, stream_mode=["custom", "values"]))

    events, ledgers = [chunk for mode, chunk in chunks if mode == "custom"], chunks[-1][1]["ledgers"]
    kinds = ["ledger", "rejected", "rejected", "ledger", "stall", "replan", "ledger", "rejected", "decision", "ledger"]
    assert [event["type"] for event in events] == [*kinds, "publish"]
    streamed = [event for event in events if event["type"] == "ledger"]
    assert [{key: event[key] for key in ledger} for event, ledger in zip(streamed, ledgers, strict=True)] == ledgers
    assert [[rejection["reply"][:8] for rejection in ledger["rejected"]] for ledger in ledgers] == [
        [],
        ["not json", '{"instru'],
        [],
        ["oops"],
    ]
    assert "'nobody' is not on the team" in ledgers[1]["rejected"][1]["reason"]
    logged = [getattr(record, "kind", "rejected") for record in caplog.records]
    assert logged == ["task", "rejected", "rejected", "progress", "stall", "replan", "task", "rejected", "progress"]
    assert team.worker.calls == []


def test_other_graphs_are_workers_and_it_is_a_specialist_with_one_budget(run):
    def build(calls):
        research = create_research_supervisor(ScriptedModel([spawn("a"), "found", done("Found"), "Found"]), [])
        members = [Specialist.from_graph("r", "R", research), Specialist.from_graph("s", "S", solo(["ok"])[0])]
        lead = ScriptedModel(["plan", progress(speaker="r"), progress(speaker="s"), COMPLETE, "both done"])
        return above(create_ledger_supervisor(lead, members), budget=Budget(model_calls=calls))

    whole, cut = run(build(14), TASK), run(build(7), TASK)

    assert (whole["status"], whole["results"][0]["report"], whole["usage"]["model_calls"]) == (
        "completed",
        "both done",
        14,
    )
    assert (cut["stop_reason"], cut["usage"]["model_calls"]) == ("max-model-calls", 7)
    assert "Found" in cut["results"][0]["report"]


def by_the_rules(moves, threshold, max_turns, max_replans):
    """The counters, ending and number of worker runs, worked out with no code of the graph's."""
    trail, moves = [("task", 0, 0)], iter(moves)
    stalls = replans = runs = 0
    for turn in range(1, max_turns + 1):
        move = next(moves)
        if move == "bad":
            move = next(moves)
        stalls = 0 if move in ("progress", "complete") else stalls + 1
        trail.append(("progress", turn, stalls))
        if move == "complete":
            return trail, "completed", runs
        runs += move != "bad"
        if turn < max_turns and stalls > threshold:
            if replans == max_replans:
                return trail, "max-replans", runs
            replans, stalls = replans + 1, 0
            trail.append(("task", turn, 0))
    return trail, "max-turns", runs


REPLIES = {"progress": progress(), "stall": STALL, "loop": progress(loop=True), "bad": "???", "complete": COMPLETE}


@hypothesis_settings(max_examples=120)
@given(
    moves=st.lists(st.sampled_from(["progress", "stall", "loop", "bad", "bad"]), max_size=20),
    failing=st.sets(st.integers(1, 10)),
    threshold=st.integers(0, 2),
    max_turns=st.integers(1, 10),
    max_replans=st.integers(0, 3),
)
def test_counters_and_endings_match_an_independent_model(moves, failing, threshold, max_turns, max_replans):
    moves = [*moves, "complete"]
    caps = {"stall_threshold": threshold, "max_turns": max_turns, "max_replans": max_replans}

    result = Team([REPLIES[move] for move in moves], failing=failing, **caps).graph.invoke(TASK)

    trail, reason, runs = by_the_rules(moves, threshold, max_turns, max_replans)
    assert (counters(result), result["stop_reason"]) == (trail, reason)
    assert result["status"] == ("completed" if reason == "completed" else "partial")
    assert [r["status"] for r in result["results"]] == [
        "failed" if n in failing else "completed" for n in range(1, runs + 1)
    ]


@pytest.mark.parametrize(
    ("script", "rejected"),
    [
        (["plan", COMPLETE, "answer"], []),
        (["plan", COMPLETE, '{"answer_from": 7}', "answer"], ['{"answer_from": 7}']),
        (["plan", COMPLETE, " ", '{"answer_from": 7}'], [" ", '{"answer_from": 7}']),
        (["plan", progress(), "report", '{"answer_from": 7}'], ['{"answer_from": 7}']),
        (["", " "], ["", " "]),
    ],
)
def test_replies_rejected_after_the_last_ledger_are_in_the_output_and_reports(script, rejected):
    graph = create_ledger_supervisor(ScriptedModel(script), [Specialist("worker", "Works")], max_turns=1)

    result = graph.invoke(TASK)

    assert [rejection["reply"] for rejection in result["last_rejected"]] == rejected
    report = Report(result)
    assert report.markdown().count("A reply was rejected") == report.html().count("Rejected: ") == len(rejected)
