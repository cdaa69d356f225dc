"""The sources of five made-up release reviews, by name."""

from typing import Any


def _run(run_id: str, passed: int, ran_at: str) -> dict[str, Any]:
    return {
        "id": run_id,
        "total": 50,
        "passed": passed,
        "critical_defects": 0,
        "revision": "9f2c41e",
        "suite": "regression",
        "ran_at": ran_at,
    }


def _release(first: int, rerun: int | None, on_call: bool = True) -> dict[str, Any]:
    sources = {
        "release": "REL-204",
        "first_run": _run("RUN-204", first, "2026-03-02T09:00:00Z"),
        "operations": {"rollback_verified": True, "on_call_assigned": on_call},
    }
    if rerun is not None:
        sources["rerun"] = _run("RERUN-205", rerun, "2026-03-02T11:00:00Z")
    return sources


SCENARIOS: dict[str, dict[str, Any]] = {
    "recheck": _release(first=48, rerun=50),
    "ready": _release(first=50, rerun=50),
    "still-blocked": _release(first=48, rerun=49),
    "missing-verification": _release(first=48, rerun=None),
    "operations-blocked": _release(first=50, rerun=50, on_call=False),
}
