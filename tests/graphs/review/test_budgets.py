from datetime import UTC, datetime, timedelta

import pytest

from supervisor_graphs import InputError, run_review
from supervisor_graphs.review import verify_review
from support.provider import KEY, SILENCE, Fails, Says
from support.reviews import DOORS, READY, RECHECK, attempts, outcome, read_json, scripted, served, speakers

TASK = {"task": "Is it ready?"}
RANGES = {
    "max_rounds": (8, 6),
    "max_model_calls": (20, 12),
    "max_agent_attempts": (3, 2),
    "deadline_seconds": (3600, 3600),
}


@pytest.fixture
def expire(monkeypatch):
    """Puts the clock two hours on."""

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=2)

    return lambda *_: monkeypatch.setattr("supervisor_graphs.nodes.review.task.datetime", Later)


@pytest.mark.parametrize("name", RANGES)
def test_ranges_and_defaults(build, published, name):
    most, default = RANGES[name]
    assert read_json(published / "request.json")[name] == default
    for value in (1, most):
        build(scripted(), **{name: value})
    for value in (0, most + 1, True, "1"):
        with pytest.raises(InputError, match=name):
            build(scripted(), **{name: value})


@pytest.mark.parametrize(
    ("budget", "reason", "calls"),
    [
        ({"max_rounds": 2}, "max-rounds", 5),
        ({"max_model_calls": 2}, "max-model-calls", 1),  # One call is left, and the batch needs two.
        ({"max_model_calls": 3}, "max-model-calls", 3),
        ({"max_model_calls": 5}, "max-model-calls", 5),
    ],
)
def test_a_budget_stop_is_partial_with_no_conclusion_and_final(directory, budget, reason, calls):
    result = run_review(model := scripted(), directory, RECHECK, **budget)
    assert outcome(result) == outcome(verify_review(directory)) == ("partial", None)
    assert (result["stop_reason"], result["answer"], result["usage"]["model_calls"]) == (reason, None, calls)
    assert run_review(model, directory) == result
    assert len(model.calls) == calls


def test_budgets_that_just_fit(run, build):
    assert outcome(run(build(scripted(), max_rounds=3, max_model_calls=6), TASK)) == ("completed", "ready")


def test_the_longest_review_fits_under_batch(build):
    model = scripted(supervisor=lambda good: good | {"assignments": good["assignments"][:1]}, door0="Hm.")
    [result] = build(model, {}, DOORS, max_rounds=8, max_model_calls=20, max_agent_attempts=3).batch([TASK])
    assert (result["stop_reason"], speakers(model)["supervisor"]) == ("supervisor-escalated", 8)


@pytest.mark.parametrize(("stage", "calls"), [("decision", 1), ("delegation", 3)])
def test_the_deadline_includes_a_pause(directory, expire, stage, calls):
    paused = run_review(model := scripted(), directory, RECHECK, stop_after=stage, deadline_seconds=600)
    began = datetime.fromisoformat(read_json(directory / "request.json")["created_at"])
    assert datetime.fromisoformat(paused["expires_at"]) == (began + timedelta(seconds=600)).replace(microsecond=0)
    assert began.tzinfo == UTC
    expire()
    result = run_review(model, directory)
    assert (*outcome(result), result["stop_reason"], len(model.calls)) == ("partial", None, "deadline", calls)
    assert verify_review(directory)["stop_reason"] == "deadline"


def test_the_deadline_lets_a_running_call_finish(run, build, expire):
    result = run(build(model := scripted(verification=expire)), TASK)
    assert (result["stop_reason"], attempts(result)[-1]) == ("deadline", ("verification", "completed"))
    assert len(model.calls) == 5


def test_a_conclusion_reached_in_time_can_be_published_late(directory, expire):
    run_review(scripted(), directory, READY, stop_after="report")
    expire()
    assert outcome(run_review(scripted(), directory)) == ("completed", "ready")


@pytest.mark.parametrize("takes_schemas", [True, False])
def test_every_request_to_a_provider_is_counted(run, build, provider, takes_schemas):
    provider.takes_schemas = takes_schemas
    result = run(build(served(provider)), TASK)
    assert outcome(result) == ("completed", "ready")
    assert result["usage"]["model_calls"] == len(provider.requests) == (6 if takes_schemas else 10)
    assert result["usage"]["total_tokens"] == provider.billed


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Fails(500, f"broken for {KEY}"), "broken for [redacted]"),
        (Fails(429, "slow down", headers={"Retry-After": 0}), "slow down"),
        (Fails(400, "too long", "context_length_exceeded"), "too long"),
        (Says('{"role": "engin', finish="length"), "cut off"),
        (Says(refusal="I will not."), "I will not."),
    ],
)
def test_a_roles_request_is_never_sent_again(build, provider, reply, cause):
    result = build(served(provider, engineering=reply), max_agent_attempts=1).invoke(TASK)
    assert attempts(result) == [("engineering", "failed"), ("operations", "completed")]
    assert cause in result["results"][0]["report"]
    assert result["usage"]["model_calls"] == len(provider.requests) == 4


def test_a_server_that_never_answers_is_a_failed_attempt(build, provider):
    served(provider, engineering=SILENCE)
    own = {"engineering": provider.model(timeout=0.05)}
    result = build(scripted(), role_models=own, max_agent_attempts=1).invoke(TASK)
    assert attempts(result) == [("engineering", "failed"), ("operations", "completed")]


@pytest.mark.parametrize(("status", "tries"), [(500, 3), (401, 1)])
@pytest.mark.parametrize("stop_after", [None, "report"])
def test_an_outage_at_the_supervisor_is_no_ending(directory, provider, status, tries, stop_after):
    model = served(provider, supervisor_1={}, supervisor=Fails(status))
    failed = run_review(model, directory, RECHECK, stop_after=stop_after)
    assert (*outcome(failed), failed["stop_reason"], len(failed["results"])) == ("failed", None, "model-error", 2)
    assert not (directory / "output").exists()
    result = run_review(model := scripted(), directory)
    assert (*outcome(result), result["error"]) == ("completed", "ready", None)
    assert speakers(model) == {"supervisor": 2, "verification": 1}
    assert result["usage"]["model_calls"] == 6 + tries


def test_retries_stop_at_the_budget(build, provider):
    result = build(served(provider, supervisor=Fails(500)), max_model_calls=2).invoke(TASK)
    assert (result["stop_reason"], len(provider.requests)) == ("max-model-calls", 2)
