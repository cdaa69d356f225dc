import asyncio
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from supervisor_graphs import BusyError, InputError, run_review
from supervisor_graphs.review import open_review, verify_review
from supervisor_graphs.testing import ScriptedModel
from support.reviews import READY, RECHECK, attempts, good_reply, outcome, runner, scripted, speaker, speakers

ALL_CALLS = Counter(supervisor=3, engineering=1, operations=1, verification=1)
NO_FAILURE = [(role, "completed") for role in ("engineering", "operations", "verification")]


@pytest.mark.parametrize(("stage", "calls", "results"), [("decision", 1, 0), ("delegation", 3, 2), ("report", 6, 3)])
def test_a_pause_goes_on_with_another_model(directory, stage, calls, results):
    paused = run_review(first := scripted(), directory, RECHECK, stop_after=stage)
    assert (*outcome(paused), len(first.calls), len(paused["results"])) == ("paused", None, calls, results)
    with pytest.raises(InputError, match="no report yet"):
        verify_review(directory)
    assert outcome(run_review(second := scripted(), directory)) == ("completed", "ready")
    assert speakers(first) + speakers(second) == ALL_CALLS


def test_nothing_is_published_while_stop_after_is_report(directory):
    assert [run_review(scripted(), directory, READY, stop_after="report")["status"] for _ in "ab"] == ["paused"] * 2
    assert not (directory / "output").exists()


def test_an_unknown_stage_is_refused(directory):
    with pytest.raises(InputError, match="stop_after is"):
        run_review(ScriptedModel(), directory, READY, stop_after="lunch")


@pytest.mark.parametrize(
    ("point", "lost"),
    [("after a reply", []), ("after a save", []), ("while publishing", []), ("beside a sibling", ["operations"])],
)
def test_a_kill_repeats_only_the_call_in_flight(directory, point, lost):
    with runner(directory, point) as process:
        made = Counter(process.stdout.read().split())
    assert process.returncode == -signal.SIGKILL
    assert not (directory / "output/report.json").exists()
    result = run_review(model := scripted(), directory)
    assert outcome(result) == outcome(verify_review(directory)) == ("completed", "ready")
    assert made + speakers(model) == ALL_CALLS + Counter(lost)
    assert (result["usage"]["model_calls"], result["usage"]["unreported_calls"]) == (6 + len(lost), len(lost))


def test_a_second_runner_is_refused_and_a_killed_one_leaves_no_lock_and_frees_no_reservation(directory):
    run_review(scripted(), directory, RECHECK, stop_after="decision", max_model_calls=3)
    with runner(directory, "in a call") as process:
        try:
            assert {process.stdout.readline(), process.stdout.readline()} == {"engineering\n", "operations\n"}
            with pytest.raises(BusyError, match="another runner"):
                run_review(ScriptedModel(), directory)
        finally:
            process.kill()
    result = run_review(ScriptedModel(), directory)
    assert (*outcome(result), result["stop_reason"]) == ("partial", None, "max-model-calls")
    assert verify_review(directory)["usage"]["model_calls"] == 3


@pytest.mark.parametrize("saved", [[], ["engineering"]], ids=["before a save", "after a save"])
def test_cancelling_stops_active_work_and_can_be_resumed(directory, saved):
    waiting, cancelled = [], []

    async def reply(call):
        if (who := speaker(call.text)) not in ("supervisor", *saved):
            waiting.append(who)
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(who)
        return good_reply(call.text)

    async def cancel():
        with open_review(ScriptedModel(reply), directory, RECHECK) as review:
            running = asyncio.create_task(review.arun())
            async with asyncio.timeout(30):
                while len(waiting) + len([*directory.glob("results/*.json")]) < 2:
                    await asyncio.sleep(0.005)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            assert sorted(cancelled) == sorted(waiting)

    asyncio.run(cancel())
    result = run_review(model := scripted(), directory)
    assert (outcome(result), attempts(result)) == (("completed", "ready"), NO_FAILURE)
    assert speakers(model) == ALL_CALLS - Counter(["supervisor", *saved])
    assert result["usage"]["model_calls"] == 6 + len(waiting)


@pytest.mark.parametrize("table", ["checkpoints", "writes", "contexts"])
def test_a_database_fault_is_raised_and_is_no_finding(run, directory, table):
    def execute(statement):
        with closing(sqlite3.connect(directory / "memory.sqlite")) as database:
            database.execute(statement)

    fault = f"CREATE TRIGGER fault BEFORE INSERT ON {table} BEGIN SELECT RAISE(FAIL, 'disk fault'); END"
    model = scripted(verification=lambda good: execute(fault))
    with open_review(model, directory, RECHECK) as review, pytest.raises(sqlite3.Error, match="disk fault"):
        run(review.graph, review.input, review.config)
    execute("DROP TRIGGER fault")
    result = run_review(scripted(), directory)
    assert (outcome(result), attempts(result)) == (("completed", "ready"), NO_FAILURE)


def test_a_publication_that_could_not_be_written_can_be_retried(directory):
    with pytest.raises(OSError, match="output"):
        run_review(scripted(supervisor_2=lambda good: (directory / "output").touch()), directory, READY)
    (directory / "output").unlink()
    assert outcome(run_review(ScriptedModel(), directory)) == ("completed", "ready")
