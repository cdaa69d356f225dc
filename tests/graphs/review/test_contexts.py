import json
import sqlite3
import traceback
from contextlib import closing

import pytest

from supervisor_graphs import InputError, run_review
from support.reviews import READY, RECHECK, attempts, outcome, prompts_of, scripted, speakers, within
from support.services import wait_until


@pytest.fixture
def client(redis_server):
    with pytest.importorskip("redis").Redis.from_url(redis_server.url, decode_responses=True) as client:
        yield client


def embedded(directory, statement="SELECT key FROM contexts"):
    with closing(sqlite3.connect(directory / "memory.sqlite")) as database, database:
        return [key for (key,) in database.execute(statement)]


def fail_once(directory, error="no route", **options):
    model = scripted(engineering=RuntimeError(error))
    run_review(model, directory, READY, stop_after="delegation", **options)


def errors_recalled(directory, **options):
    result = run_review(model := scripted(), directory, **options)
    assert outcome(result) == ("completed", "ready")
    return within("earlier_errors", prompts_of(model, "engineering")[0])


def test_contexts_are_embedded_by_default_and_rebuilt_when_missing(directory):
    fail_once(directory, tenant="acme", principal="ci", id="t1")
    assert "supervisor-graphs:acme:ci:t1:engineering" in (keys := embedded(directory))
    embedded(directory, "DELETE FROM contexts")
    assert "no route" in errors_recalled(directory)
    assert set(embedded(directory)) == set(keys) - {"supervisor-graphs:acme:ci:t1:operations"}


def test_a_context_that_expired_in_redis_is_rebuilt(directory, redis_server, client):
    fail_once(directory, redis_url=redis_server.url, id="t1")
    key = "supervisor-graphs:local:local:t1:engineering"
    assert 0 < client.ttl(key) <= 24 * 3600
    client.pexpire(key, 1)
    wait_until(lambda: not client.exists(key))
    assert "no route" in errors_recalled(directory, redis_url=redis_server.url)
    assert "no route" in json.loads(client.get(key))["notes"][0]
    assert embedded(directory, "SELECT name FROM sqlite_master WHERE name = 'contexts'") == []


def test_two_tenants_are_kept_apart_even_where_their_names_run_together(directory, redis_server, client):
    owners = {"first": {"tenant": "a:b", "principal": "c"}, "second": {"tenant": "a", "principal": "b:c"}}
    for name, owner in owners.items():
        fail_once(directory / name, f"{name} secret", redis_url=redis_server.url, id="t1", **owner)
    assert len(client.keys("*:engineering")) == 2
    for name in owners:
        assert errors_recalled(directory / name, redis_url=redis_server.url).split(": ")[-1] == f"{name} secret"


@pytest.mark.parametrize("turn", ["supervisor_1", "verification"])
def test_a_redis_outage_is_raised_and_repeats_no_call(directory, redis_server, turn):
    model = scripted(**{turn: lambda good: redis_server.stop()})
    for _ in range(2):
        with pytest.raises(pytest.importorskip("redis").ConnectionError):
            run_review(model, directory, RECHECK, redis_url=redis_server.url)
    redis_server.start()
    result = run_review(model, directory, redis_url=redis_server.url)
    assert outcome(result) == ("completed", "ready")
    assert {status for _, status in attempts(result)} == {"completed"}
    assert result["usage"]["model_calls"] == speakers(model).total() == 6


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2?x", "hunter2#x", "[hunter2]"])
def test_a_password_that_breaks_the_url_is_not_shown(directory, password):
    with pytest.raises(InputError, match="Percent-encode") as refusal:
        run_review(scripted(), directory, READY, redis_url=f"redis://:{password}@127.0.0.1/0")
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))
    assert not directory.exists()
