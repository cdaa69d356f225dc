import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from supervisor_graphs.cli.app import app
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.runtime.storage import hold
from support.provider import Fails
from support.reviews import OUTCOMES, READY, RECHECK, conclude, edit_json, outcome, read_json, served, speaker

CODES = {"ready": 0, "blocked": 5, None: 4}
FACTS = {
    "release": "REL-1",
    "first_run": {"revision": "abc", "critical_defects": 0},
    "rerun": {"revision": "abc", "critical_defects": 0},
    "operations": {"rollback_verified": True, "on_call_assigned": True},
}
SUITE = """
import os, pytest

def test_steady():
    pass

def test_moody():
    if os.environ["MOOD"] == "skips":
        pytest.skip()
    assert os.environ["MOOD"] == "passes"
"""


def supervise(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def review(provider, directory):
    served(provider)

    def review(*words, sources=None):
        if sources:
            Path("given.json").write_text(json.dumps(sources))
            words += ("--sources", "given.json")
        return supervise("review", "--model", "lead", "--base-url", provider.url, "--out", directory, *words)

    return review


@pytest.fixture(scope="module")
def junit(tmp_path_factory):
    """Reports that pytest really wrote, in this order."""
    folder = tmp_path_factory.mktemp("junit")
    (folder / "test_it.py").write_text(SUITE)
    (folder / "facts.json").write_text(json.dumps(FACTS))
    for mood in ("fails", "skips", "passes"):
        environment = os.environ | {"MOOD": mood, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        command = [sys.executable, "-m", "pytest", f"--junitxml={mood}.xml"]
        subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return folder


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_demo_and_verify_exit_0_only_for_ready(directory, scenario):
    demo = supervise("demo", "review", "--scenario", scenario, "--out", directory, "--json")
    verify = supervise("verify", directory)
    assert json.loads(demo.stdout) == (report := read_json(directory / "output/report.json"))
    assert outcome(report) == OUTCOMES[scenario]
    assert demo.exit_code == verify.exit_code == CODES[OUTCOMES[scenario][1]]
    assert "scripted" in demo.stderr
    assert verify.stdout.startswith("Verified")


@pytest.mark.parametrize(
    ("first", "rerun", "code"),
    [
        ("passes", None, 0),
        ("fails", "passes", 0),
        ("fails", "skips", 5),
        ("fails", None, 4),
        ("passes", "fails", 2),  # The rerun is the earlier of the two.
    ],
)
def test_real_junit_files(review, junit, first, rerun, code):
    more = ["--rerun", junit / f"{rerun}.xml"] if rerun else []
    assert review("--junit", junit / f"{first}.xml", "--facts", junit / "facts.json", *more).exit_code == code


def test_a_pause_exits_4_and_running_again_resumes(review, provider, redis_server, directory):
    options = ["--role-model", "operations=small", "--redis-url", redis_server.url]
    paused = review("--stop-after", "report", "--json", *options, sources=RECHECK)
    assert (paused.exit_code, outcome(json.loads(paused.stdout))) == (4, ("paused", None))
    assert "The deadline passes at" in paused.stderr
    assert supervise("verify", directory).exit_code == 2
    done = review()
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "REL-204: ready")
    used = [(speaker(request["messages"][0]["content"]), request["model"]) for request in provider.requests]
    assert [model for _, model in used] == ["small" if who == "operations" else "lead" for who, _ in used]
    assert len(used) == 6


def test_a_budget_stop_exits_3(review, directory):
    assert review("--max-rounds", 1, sources=READY).exit_code == supervise("verify", directory).exit_code == 3


def test_an_outage_exits_1_and_running_again_goes_on(review, provider, directory):
    served(provider, supervisor_1=Fails(401))
    failed = review(sources=READY)
    assert (failed.exit_code, (directory / "output").exists()) == (1, False)
    assert "To go on" in failed.stderr
    assert review().exit_code == 0


def test_a_model_that_says_ready_cannot_make_it_exit_0(review, provider):
    served(provider, supervisor_2=conclude("ready", summary="\x1b[2J"))
    assert review(sources=SCENARIOS["operations-blocked"]).exit_code == 4


def test_an_earlier_ready_is_not_given_for_new_evidence(review, published):
    refused = review("--json", sources=SCENARIOS["still-blocked"])
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "needs a new task" in refused.stderr


def test_a_forged_report_in_a_copied_directory_is_never_passed_on(review, directory):
    supervise("demo", "review", "--scenario", "still-blocked", "--out", "original")
    shutil.copytree("original", directory)
    edit_json(directory / "output/report.json", lambda report: report["conclusion"].update(verdict="ready"))
    for refused in (review("--json"), review("--stop-after", "decision"), supervise("verify", directory, "--json")):
        assert (refused.exit_code, refused.stdout) == (1, "")


def test_a_busy_directory_exits_2(review, published):
    with hold(published / ".lock", "It"):
        for refused in (review(), supervise("verify", published)):
            assert (refused.exit_code, "another runner" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "needs sources"),
        (["--sources", "absent.json"], "absent.json"),
        (["--sources", "broken"], "broken: not valid JSON"),
        (["--junit", "broken", "--facts", "facts.json"], "broken: "),
        (["--junit", "broken"], "both --junit and --facts"),
        (["--sources", "facts.json", "--junit", "broken"], "not both"),
        (["--sources", "facts.json", "--max-rounds", 9], "max_rounds"),
        (["--sources", "facts.json", "--role-model", "qa=small"], "'qa'"),
        (["--sources", "facts.json", "--role-model", "small"], "ROLE=NAME"),
        (["--sources", "facts.json", "--goal", " "], "blank"),
        (["--sources", "facts.json", "--redis-url", "localhost"], "Redis"),
    ],
)
def test_bad_input_exits_2_before_any_call(review, provider, directory, words, cause):
    Path("broken").write_text("<")
    Path("facts.json").write_text(json.dumps(FACTS))
    refused = review(*words)
    assert (refused.exit_code, provider.requests) == (2, [])
    assert cause in refused.stderr


def test_an_unknown_scenario_or_directory_exits_2(directory):
    assert supervise("demo", "review", "--scenario", "fine").exit_code == supervise("verify", directory).exit_code == 2
