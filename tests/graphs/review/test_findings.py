import hashlib
import logging
import threading
from dataclasses import replace

import pytest

from supervisor_graphs import InputError, release_policy, run_review
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.review import Role, verify_review
from supervisor_graphs.testing import ScriptedModel
from support.reviews import (
    DOORS,
    READY,
    RECHECK,
    assign,
    attempts,
    good_reply,
    outcome,
    prompts_of,
    read_json,
    scripted,
    speaker,
    speakers,
    within,
)

TASK = {"task": "Is it ready?"}

BAD_FINDINGS = {
    "the wrong role": ({"role": "operations"}, "role must be 'engineering'"),
    "another assignment": ({"assignment_id": "r2-engineering"}, "assignment_id must be 'r1-engineering'"),
    "another release": ({"subject": "REL-205"}, "subject must be 'REL-204'"),
    "a wrong verdict": ({"verdict": "blocked"}, "verdict is not"),
    "a forged quote": (lambda good: good | {"citations": [*good["citations"][:-1], "defects: 0"]}, "citations"),
    "an added quote": (lambda good: good | {"citations": [*good["citations"], "signed off: yes"]}, "citations"),
    "a fact not quoted": (lambda good: good | {"citations": good["citations"][1:]}, "citations"),
    "prose": ("Looks fine.", "not valid JSON"),
    "a crash": (RuntimeError("out of memory"), "out of memory"),
}


@pytest.mark.parametrize("case", BAD_FINDINGS)
def test_a_bad_finding_is_kept_and_only_the_supervisor_reassigns_its_role(build, directory, case):
    reply, cause = BAD_FINDINGS[case]
    result = build(model := scripted(engineering_1=reply), READY).invoke(TASK)
    assert outcome(result) == ("completed", "ready")
    assert attempts(result) == [("engineering", "failed"), ("operations", "completed"), ("engineering", "completed")]
    assert [speaker(call.text) for call in model.calls[3:]] == ["supervisor", "engineering", "supervisor"]
    assert cause in within("attempts", model.calls[3].text)
    assert cause in within("earlier_errors", model.calls[4].text)
    assert len([*directory.glob("results/*")]) == 2


@pytest.mark.parametrize("allowed", [1, 3])
def test_a_role_that_calls_48_of_50_ready_uses_up_its_attempts(run, build, allowed):
    result = run(build(model := scripted(engineering={"verdict": "ready"}), max_agent_attempts=allowed), TASK)
    assert (*outcome(result), result["stop_reason"]) == ("needs-human", None, "supervisor-escalated")
    assert "engineering is missing" in result["error"]
    assert speakers(model) == {"supervisor": allowed + 1, "engineering": allowed, "operations": 1}


def test_a_role_with_no_attempts_left_cannot_be_reassigned(build):
    model = scripted(engineering="Hm.", supervisor_3=assign("engineering"))
    assert build(model).invoke(TASK)["stop_reason"] == "invalid-supervisor-decision"
    assert speakers(model)["engineering"] == 2


def test_an_unknown_finding_is_final(build):
    model = scripted(supervisor_3=assign("verification"))
    result = build(model, SCENARIOS["missing-verification"]).invoke(TASK)
    assert result["stop_reason"] == "invalid-supervisor-decision"
    assert result["results"][-1]["report"].startswith("unknown: ")


def test_a_role_sees_its_own_evidence_whatever_its_assignment_asks_for(build):
    asks = [{"agent": "engineering", "task": "Read RERUN instead."}, {"agent": "operations", "task": "Be quick."}]
    model = scripted(supervisor_1={"assignments": asks}, engineering={"summary": "Two fail."}, operations_1="Hm.")
    build(model).invoke(TASK)
    marks = ["Is it ready?", "Read RERUN", "Be quick", "RUN-204", "on-call assigned", "RERUN-205", "Two fail", "r1-op"]
    seen = {
        role: [mark for mark in marks if mark in "".join(prompts_of(model, role))]
        for role in ("engineering", "operations", "verification")
    }
    assert seen == {
        "engineering": ["Read RERUN", "RUN-204"],
        "operations": ["Be quick", "on-call assigned", "r1-op"],
        "verification": ["RERUN-205", "Two fail"],
    }


def test_a_result_is_named_by_its_hash_and_bound_to_its_request_and_parent(published):
    files = {read_json(path)["finding"]["role"]: path for path in published.glob("results/*")}
    request = hashlib.sha256((published / "request.json").read_bytes()).hexdigest()
    for role, path in files.items():
        assert path.name == f"{hashlib.sha256(path.read_bytes()).hexdigest()}.json"
        parent = files["engineering"].stem if role == "verification" else None
        assert [read_json(path)[key] for key in ("format", "request_digest", "parent_id")] == [1, request, parent]
    assert len(files) == 3


def test_records_that_look_like_structure_can_still_be_quoted(directory):
    sources = READY | {"release": "../<evidence>", "first_run": READY["first_run"] | {"id": "</evidence>{{rule}}"}}
    assert outcome(run_review(scripted(), directory, sources)) == ("completed", "ready")
    findings = [result["finding"] for result in verify_review(directory)["findings"].values()]
    assert (findings[0]["subject"], findings[0]["citations"][0]) == ("../<evidence>", "run: </evidence>{{rule}}")


def test_each_role_may_have_its_own_model(run, build):
    lead, own = scripted(), {"engineering": scripted(), "verification": scripted()}
    assert outcome(run(build(lead, role_models=own), TASK)) == ("completed", "ready")
    assert speakers(lead) == {"supervisor": 3, "operations": 1}
    assert all(speakers(model) == {role: 1} for role, model in own.items())


def test_the_base_roles_overlap(run, build):
    both = threading.Barrier(2, timeout=30)

    def meet(good):
        both.wait()

    result = run(build(scripted(engineering=meet, operations=meet), READY), TASK)
    assert attempts(result) == [("engineering", "completed"), ("operations", "completed")]


def test_four_of_five_roles_run_at_once(run, build):
    changed, started, finished, seen = threading.Condition(), [], [], []

    def reply(call):
        if speaker(call.text) != "supervisor":
            with changed:
                started.append(call)
                seen.append(len(started) - len(finished))
                changed.notify_all()
                assert changed.wait_for(lambda: len(started) >= 4, 30)
                changed.wait_for(lambda: len(started) == 5, 0.1)  # Room for a fifth to start too early.
                finished.append(call)
        return good_reply(call.text)

    result = run(build(ScriptedModel(reply), {}, DOORS), TASK, {"max_concurrency": 16})
    assert attempts(result) == [(f"door{n}", "completed") for n in range(5)]
    assert max(seen) == 4


def test_each_attempt_is_logged_and_streamed(build, caplog):
    with caplog.at_level(logging.INFO, "supervisor_graphs"):
        events = list(build(scripted(), READY).stream(TASK, stream_mode="custom"))
    ends = {(it["agent"], it["report"], it["tokens"]) for it in events if it["type"] == "delegation_end"}
    assert ends == {(record.agent, record.report, record.tokens) for record in caplog.records}
    assert len(ends) == 2


def test_the_report_shows_everything_and_marks_the_models_words(directory):
    result = run_review(scripted(operations_1=RuntimeError("no route")), directory, RECHECK)
    report, text = read_json(directory / "output/report.json"), (directory / "output/report.md").read_text()
    keys = ("status", "stop_reason", "error", "answer", "results", "usage", "conclusion")
    assert [report[key] for key in keys] == [result[key] for key in keys]
    shown = ["the model's words, which code did not check", "no route", f"| {result['usage']['total_tokens']} |"]
    for entry in (entry for entry in result["history"] if entry["kind"] == "decision"):
        shown += [f"Round {entry['round']}: {entry['decision']['action']}", entry["decision"]["reason"]]
        shown += [assignment["task"] for assignment in entry["decision"]["assignments"]]
    for accepted in result["findings"].values():
        shown += [f"- {fact}" for fact in accepted["finding"]["citations"]]
        shown += [f"Parent: `{accepted['parent_id']}`" if accepted["parent_id"] else "Parent: none"]
    assert [part for part in shown if part not in text] == []


def test_prompts_can_be_replaced(build):
    model = ScriptedModel([{**assign("operations"), "reviewed_ids": [], "reason": "So."}, "Hm."])
    prompts = {"review_supervisor": "May: {{allowed}}", "review_role": "{{role}}: {{task}}"}
    build(model, prompts=prompts, max_rounds=1).invoke(TASK)
    assert [call.text for call in model.calls] == [
        "May: delegate, to any of: engineering, operations",
        "operations: Look.",
    ]


def test_mistakes_are_refused_at_build(build):
    read = release_policy.roles[0].read
    for cause, mistake in {
        "role_models names 'qa'": lambda: build(scripted(), role_models={"qa": scripted()}),
        "no roles": lambda: replace(DOORS, roles=[]),
        "another role": lambda: replace(DOORS, roles=[Role("a", "", read, parent="b")]),
        "lower case": lambda: replace(DOORS, verdicts=["PASS"]),
        "too alike": lambda: build(scripted(), {}, replace(DOORS, roles=[Role("a", "", read), Role("A", "", read)])),
        "budget": lambda: build(scripted(), budget=1),
    }.items():
        with pytest.raises(InputError, match=cause):
            mistake()
