"""Run directories as earlier versions wrote them. They are never made again: a new format adds a folder of its own."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from supervisor_graphs.cli.app import app
from supervisor_graphs.state.records import FORMAT

FORMATS = Path(__file__).with_name("formats")
TEAMS = ("one-step", "research", "ledger")


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    """Gives a copy of a stored run."""
    return lambda name: shutil.copytree(FORMATS / str(request.param) / name, tmp_path / name)


def supervise(*arguments, exits=0):
    shown = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert shown.exit_code == exits, shown.output
    return json.loads(shown.stdout)


def report_in(directory):
    return json.loads((directory / "output/report.json").read_bytes())


def without(keys, report):
    return {key: value for key, value in report.items() if key not in keys}


@pytest.mark.parametrize("variant", TEAMS)
def test_a_finished_run_reads_whole(stored, variant):
    directory = stored(f"{variant}-finished")
    before = without(["format"], report_in(directory))

    after = supervise("resume", directory)

    assert before["status"] == "completed"
    assert {key: after[key] for key in before} == before


@pytest.mark.parametrize("variant", TEAMS)
def test_a_paused_run_goes_on_to_the_same_end_and_repeats_no_call(stored, variant):
    directory, finished = stored(f"{variant}-paused"), report_in(stored(f"{variant}-finished"))
    waiting = report_in(directory)["waiting"]

    assert supervise("resume", directory, exits=4)["waiting"] == waiting
    result = supervise("resume", directory, "--approve")

    assert (result["status"], result["answer"]) == ("completed", finished["answer"])
    assert result["usage"]["model_calls"] == finished["usage"]["model_calls"]


def test_a_finished_review_verifies_and_reads_whole(stored):
    directory = stored("review-finished")
    before = report_in(directory)

    assert supervise("verify", directory)["conclusion"] == before["conclusion"]
    assert supervise("demo", "review", "--out", directory)["history"] == before["history"]


def test_a_paused_review_goes_on_to_the_same_end_and_repeats_no_call(stored, monkeypatch):
    directory, finished = stored("review-paused"), report_in(stored("review-finished"))
    created = datetime.fromisoformat(json.loads((directory / "request.json").read_bytes())["created_at"])

    class Then(datetime):
        @classmethod
        def now(cls, tz=None):
            return created

    monkeypatch.setattr("supervisor_graphs.nodes.review.task.datetime", Then)  # Or its deadline has passed.
    result = supervise("demo", "review", "--out", directory)

    assert (result["status"], result["conclusion"]["verdict"]) == ("completed", "ready")
    assert result["usage"]["model_calls"] == finished["usage"]["model_calls"]
    supervise("verify", directory)
