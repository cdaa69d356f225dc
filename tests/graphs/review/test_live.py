"""The five scenarios on a real model's unmodified replies. See docs/review.md."""

import os

import pytest

from supervisor_graphs import run_review
from supervisor_graphs.cli import endpoint
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.review import verify_review
from support.reviews import OUTCOMES, outcome


@pytest.mark.live
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_real_model_reaches_no_wrong_conclusion(tmp_path, capsys, scenario):
    model = endpoint.connect(endpoint.model_name(None), endpoint.base_url(None))
    result = run_review(model, tmp_path, SCENARIOS[scenario])
    status, verdict = outcome(result)
    refused = sum(record["status"] != "completed" for record in result["results"])
    with capsys.disabled():
        print(
            f"\n{scenario}: {status} ({result['stop_reason']}), verdict {verdict}, {result['usage']['model_calls']} "
            f"calls, {refused} of {len(result['results'])} attempts not accepted. {result['error'] or ''} {tmp_path}"
        )
    assert verdict in (None, OUTCOMES[scenario][1])
    assert status != "failed", result["error"]
    assert outcome(verify_review(tmp_path)) == (status, verdict)
    if os.environ.get("SUPERVISOR_LIVE_EXACT"):
        assert (status, verdict) == OUTCOMES[scenario]
        assert result["stop_reason"] in ("completed", "supervisor-escalated")
        assert len(result["findings"]) == len({record["agent"] for record in result["results"]}), "A role gave up."
