"""A seeded sample of benchmarks/kills.py, and proof that its checks can fail."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from durability.killing import Life, Run

from support import services

KILLS = Path(__file__).parents[2] / "benchmarks/kills.py"


def kills(*options):
    done = subprocess.run([sys.executable, KILLS, *options], capture_output=True, text=True)
    assert not done.stderr
    _, runs, killed, again, _, faults = done.stdout.splitlines()[-1].split()
    return done, int(runs), int(killed), int(again), int(faults)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_sample_of_kills_loses_and_repeats_nothing(kind):
    if kind == "postgres":
        pytest.importorskip("langgraph.checkpoint.postgres")
        services.Postgres()  # Skips where it is not installed.
    done, runs, killed, again, faults = kills("--sample", "20", "--database", kind, "--seed", kind)
    assert (done.returncode, faults, runs) == (0, 0, 20), done.stdout
    assert killed >= 15 and again > 0


def test_the_checks_fail_where_checkpoints_are_saved_only_on_exit():
    done, *_ = kills("--sample", "8", "--database", "sqlite", "--case", "one-step", "--durability", "exit")
    assert done.returncode == 1
    assert "a finished model call ran again" in done.stdout


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return runpy.run_path(str(KILLS))


def test_a_run_that_raises_or_hangs_is_a_fault(checks):
    counts, [fault] = checks["trial"](Run("one-step", "invoke", -1, None, Path()), [], None)
    assert counts["faults"] == 1 and "InputError: model_calls must be" in fault
    assert [*checks["unfinished"]([Life(False, [], set())])] == ["it did not finish"]


def call(name, key=None, branch=()):
    return {"kind": "model", "name": name, "key": key or name, "branch": branch}


def ending(calls, **output):
    return {"output": {"stop_reason": "completed", "answer": "yes", **output}, "usage": {"model_calls": calls}}


@pytest.mark.parametrize(
    ("killed", "saved", "resumed", "budget", "fault"),
    [
        ([call("a")], [], [call("a"), call("b"), ending(2)], None, None),
        ([call("a", branch="1"), call("b", branch="2")], [], [call("a"), call("b"), ending(2)], None, None),
        ([call("a")], ["a"], [call("a"), call("b"), ending(2)], None, "a saved model call ran again"),
        ([call("a"), call("b")], [], [call("a"), ending(2)], None, "a finished model call ran again"),
        ([call("a")], [], [call("a", "new"), call("b"), ending(2)], None, "a model call ran again with another key"),
        ([call("a")], [], [call("b", "a"), ending(2)], None, "two calls had the same key"),
        ([call("a")], [], [call("b"), ending(2, answer="no")], None, "the result differs"),
        ([call("a")], [], [call("b"), ending(1)], None, "the usage differs"),
        ([call("a")], [], [call("a"), call("b"), ending(3)], 2, "the budget was exceeded"),
        ([call("a")], [], [call("a"), call("b"), ending(2)], 3, "the count of calls is wrong"),
        ([call("a")], [], [ending(1, stop_reason="max-model-calls")], 3, "it stopped with budget left"),
    ],
)
def test_each_check_finds_its_fault(killed, saved, resumed, budget, fault, checks):
    run, unkilled = (
        Run("one-step", "invoke", budget, None, Path()),
        Life(False, [call("a"), call("b"), ending(2)], set()),
    )
    lives = [Life(True, killed, set(saved)), Life(False, resumed, set())]
    assert [*checks["repeats"](lives), *checks["outcome"](run, lives, unkilled)] == ([fault] if fault else [])
