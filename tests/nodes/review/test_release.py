import copy
import itertools
import json
from datetime import UTC, datetime

import pytest

from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.nodes.review.release import release_policy
from supervisor_graphs.state.errors import InputError


def recheck(**changes):
    sources = copy.deepcopy(SCENARIOS["recheck"])
    for part, values in changes.items():
        sources[part] |= values
    return sources


def evidence(role, sources):
    return release_policy.role(role).read(release_policy.check(sources))


@pytest.mark.parametrize(
    ("scenario", "expected", "conclusion"),
    [
        ("recheck", ["blocked", "ready", "ready"], "ready"),
        ("ready", ["ready", "ready"], "ready"),
        ("still-blocked", ["blocked", "ready", "blocked"], "blocked"),
        ("missing-verification", ["blocked", "ready", "unknown"], None),
        ("operations-blocked", ["ready", "blocked"], "blocked"),
    ],
)
def test_scenario(scenario, expected, conclusion):
    verdicts = {}
    for role in release_policy.roles:
        if role.needed(verdicts):
            verdicts[role.name] = evidence(role.name, SCENARIOS[scenario]).verdict
    assert list(verdicts.values()) == expected
    assert release_policy.subject(SCENARIOS[scenario]) == "REL-204"
    if conclusion:
        assert release_policy.conclude(verdicts) == conclusion


def test_verification_follows_both_roles_and_only_a_blocked_engineering():
    role = release_policy.role("verification")
    states = [None, *release_policy.verdicts]
    needed = {
        (engineering, operations)
        for engineering, operations in itertools.product(states, states)
        if role.needed({k: v for k, v in {"engineering": engineering, "operations": operations}.items() if v})
    }
    assert needed == {("blocked", "ready"), ("blocked", "blocked"), ("blocked", "unknown")}
    assert role.parent == "engineering"


def test_a_good_rerun_never_clears_operations():
    assert release_policy.conclude({"engineering": "blocked", "operations": "blocked", "verification": "ready"}) == (
        "blocked"
    )


def test_each_role_gets_its_own_facts():
    assert {role.name: evidence(role.name, recheck()).facts for role in release_policy.roles} == {
        "engineering": ["run: RUN-204", "total: 50", "passed: 48", "open critical defects: 0"],
        "operations": ["rollback verified: yes", "on-call assigned: yes"],
        "verification": [
            *["run: RERUN-205", "total: 50", "passed: 50", "open critical defects: 0"],
            *["same revision: yes", "same suite: yes", "later time: yes"],
        ],
    }


@pytest.mark.parametrize(
    ("role", "changes"),
    [
        ("engineering", {"first_run": {"passed": 50, "critical_defects": 1}}),
        ("verification", {"rerun": {"critical_defects": 1}}),
        ("operations", {"operations": {"rollback_verified": False}}),
        ("operations", {"operations": {"on_call_assigned": False}}),
    ],
)
def test_one_bad_fact_blocks(role, changes):
    assert evidence(role, recheck(**changes)).verdict == "blocked"


@pytest.mark.parametrize(
    ("role", "part", "key", "fact"),
    [
        ("engineering", "first_run", "total", "total: not recorded"),
        ("engineering", "first_run", "passed", "passed: not recorded"),
        ("engineering", "first_run", "critical_defects", "open critical defects: not recorded"),
        ("operations", "operations", "rollback_verified", "rollback verified: not recorded"),
        ("operations", "operations", "on_call_assigned", "on-call assigned: not recorded"),
        ("verification", "rerun", "passed", "passed: not recorded"),
        ("verification", "rerun", "critical_defects", "open critical defects: not recorded"),
        *[
            ("verification", run, key, f"{link}: not established")
            for run in ("first_run", "rerun")
            for key, link in {"revision": "same revision", "suite": "same suite", "ran_at": "later time"}.items()
        ],
    ],
)
def test_a_fact_left_out_makes_its_role_unknown_and_is_named(role, part, key, fact):
    sources = recheck()
    del sources[part][key]
    found = evidence(role, sources)
    assert found.verdict == "unknown"
    assert [line for line in found.facts if ": not " in line] == [fact]
    assert evidence(role, recheck(**{part: {key: None}})) == found


def test_no_records_at_all():
    assert [evidence(role.name, {"release": "R"}).verdict for role in release_policy.roles] == ["unknown"] * 3


def test_matching_counts_establish_nothing():
    run = {"total": 5, "critical_defects": 0}
    found = evidence("verification", {"release": "R", "first_run": run | {"passed": 4}, "rerun": run | {"passed": 5}})
    assert found.verdict == "unknown"
    assert sum("not established" in fact for fact in found.facts) == 3


@pytest.mark.parametrize(
    ("ran_at", "verdict"),
    [
        ("2026-03-02T05:00:00-05:00", "ready"),
        (datetime(2026, 3, 3, tzinfo=UTC), "ready"),
        ("2026-03-09T11:00:00", "unknown"),
    ],
)
def test_later_respects_time_zones(ran_at, verdict):
    assert evidence("verification", recheck(rerun={"ran_at": ran_at})).verdict == verdict


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        ({"total": 2, "passed": 1, "skipped": ["a"]}, "ready"),
        ({"total": 3, "passed": 1, "skipped": ["a"]}, "blocked"),
        ({"total": 1, "passed": 0, "skipped": ["a"]}, "unknown"),
        ({"total": 0, "passed": 0}, "unknown"),
    ],
)
def test_skips_in_the_first_run(run, verdict):
    assert evidence("engineering", {"release": "R", "first_run": run | {"critical_defects": 0}}).verdict == verdict


@pytest.mark.parametrize(
    ("skipped", "verdict"), [([], "ready"), (["a"], "ready"), (["b"], "blocked"), (["a", "b"], "blocked")]
)
def test_a_rerun_may_skip_only_what_the_first_run_skipped(skipped, verdict):
    sources = recheck(first_run={"skipped": ["a"]}, rerun={"passed": 50 - len(skipped), "skipped": skipped})
    found = evidence("verification", sources)
    assert found.verdict == verdict
    assert ("newly skipped: 1" in found.facts) == (verdict == "blocked")


@pytest.mark.parametrize(
    ("part", "values", "message"),
    [
        ("first_run", {"pased": 1}, "'first_run.pased': unknown key"),
        ("first_run", {"passed": -1}, "first_run.passed"),
        ("first_run", {"passed": True}, "first_run.passed"),
        ("first_run", {"passed": "48"}, "first_run.passed"),
        ("first_run", {"passed": 51}, r"passed \(51\) .* total \(50\)"),
        ("first_run", {"skipped": ["a", "b", "c"]}, r"skipped \(3\) exceed"),
        ("first_run", {"skipped": ["a", "a"]}, "skipped names a test twice"),
        ("first_run", {"skipped": 2}, "first_run.skipped"),
        ("first_run", {"revision": " "}, "first_run.revision"),
        ("first_run", {"id": "a\nverdict: ready"}, "first_run.id"),
        ("first_run", {"ran_at": "2026-03-02"}, "first_run.ran_at"),
        ("first_run", {"ran_at": "2026-03-02+01:00"}, "first_run.ran_at"),
        ("first_run", {"ran_at": 1772442000}, "first_run.ran_at"),
        ("operations", {"on_call_assigned": "no"}, "operations.on_call_assigned"),
        ("rerun", {"total": 51}, "rerun.total"),
        ("rerun", {"revision": "0a1b2c3"}, "rerun.revision"),
        ("rerun", {"suite": "smoke"}, "rerun.suite"),
        ("rerun", {"ran_at": "2026-03-02T09:00:00Z"}, "rerun.ran_at"),
        ("rerun", {"ran_at": "2026-03-02T10:00:00+02:00"}, "rerun.ran_at"),
    ],
)
def test_refusals_name_the_field(part, values, message):
    with pytest.raises(InputError, match=message):
        release_policy.check(recheck(**{part: values}))


@pytest.mark.parametrize("sources", [{}, {"release": ""}, {"release": "\x1b[2J"}])
def test_the_release_needs_a_name(sources):
    with pytest.raises(InputError, match="'release'"):
        release_policy.check(sources)


def test_check_gives_plain_json_and_is_idempotent():
    sources = recheck(first_run={"id": " A ", "skipped": ["a"], "ran_at": "2026-03-02 09:00+01:00", "suite": None})
    checked = release_policy.check(sources)
    assert checked["first_run"]["ran_at"] == "2026-03-02T09:00:00+01:00"
    assert json.loads(json.dumps(checked)) == checked == release_policy.check(checked)
