"""The real `ChatOpenAI`, against a strict scripted server."""

import json

import pytest
from langchain_core.runnables import ConfigurableField
from pydantic import BaseModel

from supervisor_graphs import (
    Budget,
    InputError,
    Specialist,
    create_ledger_supervisor,
    create_research_supervisor,
    create_supervisor,
)
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.testing import delegate, finish
from support.provider import KEY, SILENCE, Fails, Says, call
from support.teams import TASK, done, echo, ending, progress, spawn

TEAM = [Specialist("Chef de données", "Looks things up", tools=[echo])]
DELEGATE = delegate("Chef de données", "look")


def graph_on(provider, model=None, **options):
    return create_supervisor(model or provider.model(), TEAM, **options)


def streamed(graph):
    chunks = list(graph.stream(TASK, stream_mode=["messages", "values"], subgraphs=True))
    tokens = [
        (chunk[0].text, chunk[1]["agent"], chunk[1]["delegation"]) for _, mode, chunk in chunks if mode == "messages"
    ]
    return chunks[-1][2], tokens


def test_a_whole_run_with_a_strict_schema_and_exact_usage(run, provider):
    provider.script = [DELEGATE, Says(calls=[call("echo", '{"text": "x"}')]), "report", finish("answer")]

    result = run(graph_on(provider), TASK)

    assert (result["answer"], result["results"][0]["tokens"]) == ("answer", 30)
    assert result["usage"] == {
        "model_calls": 4,
        "input_tokens": 40,
        "output_tokens": 20,
        "total_tokens": provider.billed,
        "unreported_calls": 0,
    }
    schema = provider.requests[0]["response_format"]["json_schema"]
    assert schema["strict"]
    assert schema["schema"]["properties"]["agent"]["anyOf"][0]["enum"] == ["Chef de données"]


def test_the_other_variants_schemas_pass_too(provider):
    class Size(BaseModel):
        feet: int = 0

    provider.script = [spawn("a"), "found", done("Report"), "Report", {"feet": 3}]
    research = create_research_supervisor(provider.model(), [], response_format=Size).invoke(TASK)
    provider.script = ["plan", progress(complete=True), "answer"]
    ledger = create_ledger_supervisor(provider.model(), TEAM).invoke(TASK)

    assert (research["structured_response"], ledger["answer"]) == ({"feet": 3}, "answer")
    assert provider.requests[-2]["response_format"]["json_schema"]["schema"]["properties"]["next_speaker"]["enum"]


def test_a_name_gives_a_client_from_the_environment(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.script = [finish("answer")]

    assert graph_on(provider, "some-model").invoke(TASK)["answer"] == "answer"
    assert provider.requests[0]["model"] == "some-model"


def test_streamed_tokens_are_labelled_and_usage_is_kept(provider):
    provider.script = [DELEGATE, "report", finish("answer")]

    result, tokens = streamed(graph_on(provider))

    assert result["usage"]["total_tokens"] == provider.billed == 45
    assert ("report", "Chef de données", "1") in tokens
    assert (json.dumps(DELEGATE), "supervisor", None) in tokens


def test_a_stream_that_ends_early_is_not_a_reply(provider):
    provider.script = [
        DELEGATE,
        *[Says("half a rep", cut=True)] * 3,
        Says(json.dumps(finish("cut")), cut=True),
        finish("whole"),
    ]

    result, _ = streamed(graph_on(provider))

    assert (result["results"][0]["status"], result["answer"]) == ("failed", "whole")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Says(json.dumps(finish("half")), finish="length"), "cut off"),
        (Says(refusal="Not that"), "refused"),
        (Says("", finish="content_filter"), "content filter"),
    ],
)
def test_an_unfinished_reply_is_invalid_and_still_billed(provider, reply, cause, stream):
    provider.script = [reply, reply]

    result = streamed(graph_on(provider))[0] if stream else graph_on(provider).invoke(TASK)

    assert ending(result) == ("failed", "invalid-supervisor-decision")
    assert cause in result["error"]
    assert result["usage"]["total_tokens"] == provider.billed or cause == "content filter"


def test_an_endpoint_that_refuses_schemas_is_asked_with_one_only_once(run, provider):
    provider.takes_schemas, provider.script = False, [DELEGATE, "report", finish("answer")]

    result = run(graph_on(provider), TASK)

    assert (result["answer"], result["usage"]["model_calls"]) == ("answer", 4)
    assert ["response_format" in request for request in provider.requests] == [True, False, False, False]


@pytest.mark.parametrize(
    "calls",
    [
        [call("echo", "{oops")],
        [call("echo", "")],
        [call("echo", "[1]")],
        [call("echo", '"text"')],
        [call("echo", "null")],
        [call("echo", {"text": "already an object"})],
        [call("echo", "{}", id=None)],
        [call("echo", "{}", id=""), call("echo", "{}", id="")],
        [call("echo", "{}"), call("echo", "{}")],
        [call("functions.echo<|x|>", "{}")],
        [call("", "{}")],
        [call(None, "{}")],
        [call("echo", "{}", id=str(n)) for n in range(5)],
    ],
)
def test_whatever_tool_calls_a_server_sends_the_loop_goes_on(provider, calls):
    provider.script = [DELEGATE, Says(calls=calls), "report", finish("answer")]

    result = graph_on(provider, max_tool_calls=3).invoke(TASK)

    assert result["results"][0]["report"].endswith("report")
    assert (result["results"][0]["tool_calls"], result["usage"]["model_calls"]) == (min(len(calls), 3), 4)


def test_retry_after_is_honoured(provider, monkeypatch):
    slept = []
    monkeypatch.setattr("supervisor_graphs.runtime.models.time.sleep", slept.append)
    provider.script = [Fails(429, headers={"Retry-After": 7}), finish("answer")]

    result = graph_on(provider).invoke(TASK)

    assert (result["answer"], slept) == ("answer", [7.0])
    assert (result["usage"]["model_calls"], result["usage"]["unreported_calls"]) == (2, 1)


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        (Fails(500), 3),
        (Fails(429), 3),
        (Fails(429, headers={"Retry-After": 3600}), 1),
        (Fails(429, code="insufficient_quota"), 1),
        (Fails(401, f"scripted failure: bad key {KEY}"), 1),
        (Fails(400, code="context_length_exceeded"), 1),
    ],
)
def test_an_outage_is_retried_only_where_that_can_help(run, provider, failure, requests):
    provider.script = [DELEGATE, "kept", *[failure] * requests]

    result = run(graph_on(provider), TASK)

    assert (*ending(result), result["results"][0]["report"]) == ("failed", "model-error", "kept")
    assert len(provider.requests) == result["usage"]["model_calls"] == 2 + requests
    assert "scripted failure" in result["error"]
    assert KEY not in json.dumps(result)


def test_a_silent_server_times_out_though_the_client_set_no_timeout(run, provider, monkeypatch):
    monkeypatch.setattr("supervisor_graphs.runtime.providers.TIMEOUT", 0.2)
    provider.script = lambda request: SILENCE

    result = run(graph_on(provider), TASK)

    assert (*ending(result), result["usage"]["model_calls"]) == ("failed", "model-error", 3)
    assert "timed out" in result["error"]


def test_retries_spend_the_budget_and_follow_the_clients_setting(provider):
    provider.script = lambda request: Fails(503)

    result = graph_on(provider, provider.model(max_retries=9), budget=Budget(model_calls=5)).invoke(TASK)

    assert (result["stop_reason"], len(provider.requests)) == ("max-model-calls", 5)


WRAPPERS = {
    "bind": lambda model: model.bind(seed=7),
    "with_config": lambda model: model.bind(seed=7).with_config(tags=["mine"]),
    "with_fallbacks": lambda model: model.with_fallbacks([model], exceptions_to_handle=(KeyError,)).bind(seed=7),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_client_keeps_its_options_and_gets_the_safe_defaults(run, provider, wrapper):
    provider.script = [DELEGATE, "report", *[Fails(500, f"about {KEY}")] * 3]

    result = run(graph_on(provider, WRAPPERS[wrapper](provider.model())), TASK)

    assert (result["stop_reason"], result["usage"]["model_calls"]) == ("model-error", 5)
    assert [request["seed"] for request in provider.requests] == [7] * 5
    assert "response_format" in provider.requests[0] and "tools" in provider.requests[1]
    assert "about [redacted]" in result["error"]


@pytest.mark.parametrize(("budget", "reason"), [(3, "max-model-calls"), (4, "completed")])
def test_a_fallback_takes_over_within_the_budget(run, provider, budget, reason):
    provider.script = lambda request: finish("answer") if "seed" in request else Fails(500)
    model = provider.model().with_fallbacks([provider.model(seed=1)])

    result = run(graph_on(provider, model, budget=Budget(model_calls=budget)), TASK)

    assert (result["stop_reason"], result["usage"]["model_calls"], len(provider.requests)) == (reason, budget, budget)


def test_a_model_keeps_the_tools_bound_to_it_but_takes_no_more(provider):
    provider.script, bound = [finish("answer")], provider.model().bind_tools([echo])

    assert create_supervisor(bound, [Specialist("writer", "Writes")]).invoke(TASK)["answer"] == "answer"
    assert "tools" in provider.requests[0]
    with pytest.raises(InputError, match="has tools bound"):
        graph_on(provider, bound)


def test_wrappers_that_would_hide_requests_are_refused(provider):
    model = provider.model()
    for wrapped in (model.with_retry(), model.configurable_fields(seed=ConfigurableField("seed")), str | model):
        with pytest.raises(InputError, match="hide requests"):
            graph_on(provider, wrapped)
    with pytest.raises(InputError, match="fallbacks"):
        Model(provider.model().with_fallbacks([provider.model()]), one_request=True)


@pytest.mark.parametrize("reason", ["error", "abort", "model_context_window_exceeded", "SAFETY"])
def test_a_report_that_the_provider_broke_off_is_not_complete(provider, reason):
    provider.script = [DELEGATE, Says("half a rep", finish=reason), finish("answer")]

    assert graph_on(provider).invoke(TASK)["results"][0]["status"] == "failed"
