"""The release policy: is a release ready, going by its test runs and its operations record?"""

from collections.abc import Mapping

from supervisor_graphs.nodes.review.policy import UNKNOWN, Evidence, Policy, Role, Sources, Verdicts
from supervisor_graphs.nodes.review.release_records import Release, Run, check_release, compare_runs

READY, BLOCKED = "ready", "blocked"
LEFT_OUT = "not recorded"


def _facts(values: Mapping[str, int | None]) -> list[str]:
    def spell(value: int | None) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return LEFT_OUT if value is None else str(value)

    return [f"{name}: {spell(value)}" for name, value in values.items()]


def _judge_run(run: Run, excused: int) -> Evidence:
    """Judge a run in which `excused` of the skipped tests need not pass."""
    counts = {"total": run.total, "passed": run.passed, "open critical defects": run.critical_defects}
    facts = [f"run: {run.id}"] if run.id else []
    facts += _facts(counts)
    if excused:
        facts.append(f"skipped: {excused}")
    if len(run.skipped) > excused:
        facts.append(f"newly skipped: {len(run.skipped) - excused}")
    if run.total == excused:
        return Evidence([*facts, "no test ran"], UNKNOWN)
    if None in counts.values():
        return Evidence(facts, UNKNOWN)
    all_passed = run.total == (run.passed or 0) + excused
    return Evidence(facts, READY if all_passed and run.critical_defects == 0 else BLOCKED)


def _engineering(sources: Sources) -> Evidence:
    run = Release.model_validate(sources).first_run or Run()
    return _judge_run(run, excused=len(run.skipped))


def _operations(sources: Sources) -> Evidence:
    record = Release.model_validate(sources).operations
    checks = {
        "rollback verified": record.rollback_verified if record else None,
        "on-call assigned": record.on_call_assigned if record else None,
    }
    if None in checks.values():
        return Evidence(_facts(checks), UNKNOWN)
    return Evidence(_facts(checks), READY if all(checks.values()) else BLOCKED)


def _verification(sources: Sources) -> Evidence:
    release = Release.model_validate(sources)
    first, rerun = release.first_run or Run(), release.rerun
    if rerun is None:
        return Evidence([f"rerun: {LEFT_OUT}"], UNKNOWN)
    result = _judge_run(rerun, excused=len(set(rerun.skipped) & set(first.skipped)))
    links = compare_runs(first, rerun)
    facts = [*result.facts, *(f"{link}: {'yes' if holds else 'not established'}" for link, holds in links.items())]
    return Evidence(facts, result.verdict if all(links.values()) else UNKNOWN)


def _needs_verification(verdicts: Verdicts) -> bool:
    return verdicts.get("engineering") == BLOCKED and "operations" in verdicts


def _conclude(verdicts: Verdicts) -> str:
    tests_pass = READY in (verdicts["engineering"], verdicts.get("verification"))
    return READY if tests_pass and verdicts["operations"] == READY else BLOCKED


_RUN_RULE = (
    "Otherwise it is ready only if passed plus skipped equals total and open critical defects is 0. "
    "Otherwise it is blocked."
)

release_policy = Policy(
    name="release",
    roles=(
        Role(
            "engineering",
            f'Judge the first test run. The verdict is unknown if a fact says "{LEFT_OUT}" or "no test ran". '
            f"{_RUN_RULE}",
            _engineering,
        ),
        Role(
            "operations",
            f'Judge rollback and on-call. The verdict is unknown if a fact says "{LEFT_OUT}". '
            "Otherwise it is ready only if both facts say yes. Otherwise it is blocked.",
            _operations,
        ),
        Role(
            "verification",
            f'Judge the rerun of the tests. The verdict is unknown if a fact says "{LEFT_OUT}", "not established" '
            f'or "no test ran". {_RUN_RULE} A newly skipped test counts as failed.',
            _verification,
            needed=_needs_verification,
            parent="engineering",
        ),
    ),
    verdicts=(READY, BLOCKED, UNKNOWN),
    rule=(
        "The release is blocked if operations is blocked, or if engineering is blocked and verification is not ready. "
        "Otherwise it is ready."
    ),
    conclude=_conclude,
    subject=lambda sources: str(sources["release"]),
    check=check_release,
)
