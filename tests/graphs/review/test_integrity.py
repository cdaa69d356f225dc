import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from langgraph.types import Command, Overwrite

from supervisor_graphs import InputError, IntegrityError, run_review
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.review import open_review, verify_review
from supervisor_graphs.testing import ScriptedModel
from support.reviews import DOORS, READY, RECHECK, edit_json, outcome, read_json, scripted, speakers


def contents(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*.json")}


def result_of(role, directory):
    return next(path for path in directory.glob("results/*") if read_json(path)["finding"]["role"] == role)


def test_an_ended_task_replays_with_no_model_call_and_no_new_file(published):
    before = contents(published)
    result = run_review(ScriptedModel(), published, RECHECK)
    assert (*outcome(result), result["directory"]) == ("completed", "ready", str(published))
    assert contents(published) == before


def test_a_task_that_went_to_a_person_is_not_tried_again(directory):
    result = run_review(scripted(supervisor="Hm."), directory, RECHECK)
    assert run_review(ScriptedModel(), directory) == result


def test_a_moved_task_goes_on_where_it_is_now(directory):
    run_review(scripted(), directory, RECHECK, stop_after="decision")
    moved = directory.rename(directory.with_name("moved"))
    assert outcome(run_review(scripted(), moved)) == outcome(verify_review(moved)) == ("completed", "ready")
    assert not directory.exists()


@pytest.mark.parametrize(
    "change",
    [
        {"goal": "Ship it."},
        {"sources": READY},
        {"max_model_calls": 20},
        {"tenant": "b"},
        {"principal": "b"},
        {"id": "b"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_request_needs_a_new_task(published, change):
    before = contents(published)
    with pytest.raises(InputError, match=f"other {next(iter(change))}. That needs a new task"):
        run_review(ScriptedModel(), published, **change)
    assert contents(published) == before


def test_a_task_keeps_its_policy(published):
    with pytest.raises(InputError, match="under the release policy"):
        run_review(ScriptedModel(), published, policy=DOORS)


def test_a_later_format_is_refused(published):
    edit_json(published / "request.json", lambda request: request.update(format=2))
    with pytest.raises(InputError, match="format"):
        verify_review(published)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("request.json", lambda request: request.update(max_model_calls=20)),
        ("sources.json", lambda sources: sources["first_run"].update(passed=50)),
    ],
)
def test_a_file_edited_during_a_pause_is_refused(directory, name, change):
    run_review(scripted(), directory, RECHECK, stop_after="decision")
    edit_json(directory / name, change)
    with pytest.raises(IntegrityError, match=f"{name} has changed"):
        run_review(ScriptedModel(), directory)


TAMPERING = {
    "an altered result": lambda path: edit_json(
        result_of("engineering", path), lambda result: result["finding"].update(summary="All is well.")
    ),
    "a missing result": lambda path: result_of("operations", path).unlink(),
    "an unexpected result": lambda path: (path / "results" / f"{'0' * 64}.json").write_text("{}"),
    "an altered verdict": lambda path: edit_json(
        path / "output/report.json", lambda report: report["conclusion"].update(verdict="blocked")
    ),
    "an altered status": lambda path: edit_json(
        path / "output/report.json", lambda report: report.update(status="partial")
    ),
    "an empty report": lambda path: (path / "output/report.json").write_text("{}"),
    "an altered report.md": lambda path: (path / "output/report.md").write_text("Fine."),
    "an altered request": lambda path: edit_json(path / "request.json", lambda request: request.update(tenant="b")),
}


@pytest.mark.parametrize("case", TAMPERING)
def test_tampering_fails_both_a_replay_and_verify(published, case):
    TAMPERING[case](published)
    with pytest.raises(IntegrityError):
        verify_review(published)
    for stop_after in (None, "decision"):
        with pytest.raises(IntegrityError):
            run_review(ScriptedModel(), published, stop_after=stop_after)


def test_an_altered_page_is_drawn_again(published):
    page = (path := published / "output/report.html").read_text()
    path.write_text("Forged")
    run_review(ScriptedModel(), published)
    assert path.read_text() == page


def _reparent(history, directory):
    text = (path := result_of("verification", directory)).read_text()
    text = text.replace(history[1]["result_id"], history[2]["result_id"])
    history[4]["result_id"] = hashlib.sha256(text.encode()).hexdigest()
    path.rename(path.with_stem(history[4]["result_id"])).write_text(text)


# The history of `recheck` is: decision, engineering, operations, decision, verification, decision.
HISTORIES = {
    "another request or parent": _reparent,
    "is a duplicate": lambda history, _: history.insert(2, history[1]),
    "which is incomplete": lambda history, _: history.pop(2),
    "after its last decision": lambda history, _: history.append(history[-1]),
    "does not bear out": lambda history, _: history.pop(),
    "the rules give the verdict": lambda history, _: history[-1]["decision"]["conclusion"].update(verdict="blocked"),
    "does not match its result": lambda history, _: history[1]["record"].update(report="ready: Fine."),
    "is missing": lambda history, _: history[1].update(result_id="../request"),
}


@pytest.mark.parametrize("cause", HISTORIES)
def test_publishing_refuses_an_altered_history(published, cause):
    shutil.rmtree(published / "output")
    with open_review(ScriptedModel(), published) as review:
        history = json.loads(json.dumps(review.graph.get_state(review.config).values["history"]))
        HISTORIES[cause](history, published)
        review.graph.update_state(review.config, {"history": Overwrite(history)}, as_node="publish")
        with pytest.raises(IntegrityError, match=cause):
            review.run()
    assert not (published / "output").exists()


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ("completed", "completed"),
        ("completed", "model-error"),
        ("needs-human", "supervisor-escalated"),
        ("partial", "max-model-calls"),
        ("partial", "max-rounds"),
        ("partial", "deadline"),
    ],
)
def test_publishing_refuses_an_ending_that_the_history_does_not_bear_out(directory, status, reason):
    with open_review(scripted(), directory, RECHECK) as review:
        review.run("delegation")
        stop = {"status": status, "reason": reason, "error": None}
        review.graph.update_state(review.config, Command(update={"stop": stop}, goto="publish"), as_node="publish")
        with pytest.raises(IntegrityError, match="does not bear out"):
            review.run()
    assert not (directory / "output").exists()


def test_a_history_of_more_calls_than_were_reserved_is_refused(published):
    with closing(sqlite3.connect(published / "memory.sqlite")) as database, database:
        database.execute("DELETE FROM checkpoints WHERE checkpoint_ns LIKE 'meter:%'")
    with pytest.raises(IntegrityError, match="6 model calls, and 0 were reserved"):
        verify_review(published)


@pytest.mark.parametrize("lost", [["memory.sqlite"], ["memory.sqlite", "request.json", "sources.json"]])
def test_no_review_starts_beside_another_ones_report(published, lost):
    for name in lost:
        (published / name).unlink()
    sources = SCENARIOS["still-blocked"] if "sources.json" in lost else RECHECK
    with pytest.raises(InputError, match="is not from this review"):
        run_review(ScriptedModel(), published, sources)


def test_a_report_from_another_task_does_not_verify(published):
    run_review(scripted(), other := published.with_name("other"), SCENARIOS["still-blocked"])
    for folder in ("output", "results"):
        shutil.rmtree(other / folder)
        shutil.copytree(published / folder, other / folder)
    with pytest.raises(IntegrityError):
        verify_review(other)


@pytest.mark.parametrize("name", ["report.json", "report.md"])
def test_a_publication_conflict_overwrites_nothing_and_can_be_retried(directory, name):
    run_review(scripted(), directory, READY, stop_after="report")
    (theirs := directory / "output" / name).parent.mkdir()
    theirs.write_text("Theirs")
    with pytest.raises(IntegrityError, match="already there"):
        run_review(ScriptedModel(), directory)
    assert [path.read_text() for path in theirs.parent.iterdir()] == ["Theirs"]
    theirs.unlink()
    assert (
        outcome(run_review(ScriptedModel(), directory)) == outcome(verify_review(directory)) == ("completed", "ready")
    )


@pytest.mark.parametrize("revoked", [{"enabled": False}, {"allowed_principals": ["another"]}])
@pytest.mark.parametrize(("turn", "results"), [("supervisor_1", 0), ("verification", 2), ("supervisor_3", 3)])
def test_a_revoked_permission_stops_the_next_read_save_or_publish(directory, revoked, turn, results):
    def permit(permissions):
        edit_json(directory / "policy.json", lambda content: content.update(permissions))

    with pytest.raises(PermissionError, match=r"policy\.json"):
        run_review(model := scripted(**{turn: lambda good: permit(revoked)}), directory, RECHECK)
    assert (len([*directory.glob("results/*")]), (directory / "output").exists()) == (results, False)
    permit({"enabled": True, "allowed_principals": ["local"]})
    result = run_review(again := scripted(), directory)
    assert (*outcome(result), len(result["results"])) == ("completed", "ready", 3)
    assert (speakers(model) + speakers(again)).total() == 6


def test_a_revoked_permission_stops_a_replay_and_verify(published):
    edit_json(published / "policy.json", lambda permissions: permissions.update(enabled=False))
    for read in (verify_review, lambda path: run_review(ScriptedModel(), path)):
        with pytest.raises(PermissionError):
            read(published)
