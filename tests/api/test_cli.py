import json
import os
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from supervisor_graphs.cli.app import app
from supervisor_graphs.testing import delegate, finish
from support.provider import KEY, SILENCE, Fails, Says, call
from support.services import wait_until
from support.teams import done, progress, spawn

SUPERVISE = [sys.executable, "-m", "supervisor_graphs"]
CODE = [delegate("coder", "add"), Says(calls=[call("run_python", '{"code": "40 + 2"}')])]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def endpoint(provider, monkeypatch):
    for name, value in {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "scripted"}.items():
        monkeypatch.setenv(name, value)
    return provider


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/tower.md").write_text("The tower is 300 metres tall.")
    return "docs"


def supervise(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def report(folder):
    return json.loads((folder / "output/report.json").read_text())


def last_tool_result(provider):
    return next(m["content"] for r in reversed(provider.requests) for m in r["messages"] if m["role"] == "tool")


@pytest.mark.parametrize(
    ("variant", "expected"), [([], "$3,427.20"), (["ledger"], "$3,427.20"), (["research"], "35 days on the Team plan")]
)
def test_a_demo_needs_no_key_and_says_that_it_is_scripted(tmp_path, variant, expected):
    shown = supervise("demo", *variant)

    [folder] = (tmp_path / "supervise-runs").iterdir()
    assert (shown.exit_code, shown.stdout) == (0, report(folder)["answer"] + "\n")
    assert expected in shown.stdout
    assert "scripted" in shown.stderr
    assert "scripted" in (folder / "output/report.md").read_text()
    assert (folder / "memory.sqlite").stat().st_size


def test_the_demos_answer_comes_from_the_documents(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/p.md").write_text("The Team plan costs $10 per seat.\nA year in advance takes 50% off.")
    monkeypatch.setattr("supervisor_graphs.cli.graphs.DOCUMENTS", tmp_path / "own")

    assert "$840.00" in supervise("demo").stdout


def test_the_ledger_demo_stalls_and_replans(tmp_path):
    supervise("demo", "ledger", "--out", "run")

    assert [ledger["stall_count"] for ledger in report(tmp_path / "run")["ledgers"]] == [0, 0, 1, 2, 3, 0, 0, 0, 0]
    assert "What changed" in (tmp_path / "run/output/report.md").read_text()


def test_run_uses_the_default_team_and_stores_no_key(endpoint, docs, tmp_path):
    search = Says(calls=[call("search_documents", '{"query": "tower"}')])
    endpoint.script = [delegate("researcher", "look"), search, "300", *CODE, "42", finish("All \x1b[2Jdone")]

    shown = supervise("run", "A task", "--docs", docs, "--out", "run")

    assert (shown.exit_code, shown.stdout) == (0, "All \\x1b[2Jdone\n")
    assert "tower.md" in endpoint.requests[2]["messages"][-1]["content"]
    assert last_tool_result(endpoint) == "42"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("arguments", "script", "code", "reason"),
    [
        (["run", "t"], ["no", "no"], 1, "invalid-supervisor-decision"),
        (["run", "t", "--max-delegations", "1"], [delegate("coder", "x"), "half"], 3, "max-delegations"),
        (["run", "t", "--max-model-calls", "1"], [delegate("coder", "x")], 3, "max-model-calls"),
        (["run", "t", "--variant", "ledger"], ["plan", progress(complete=True), "answer"], 0, "completed"),
        (["research", "q", "--docs", "docs"], [spawn("a"), "found", done("Report"), "Report"], 0, "completed"),
    ],
)
def test_exit_codes_and_json(endpoint, docs, tmp_path, arguments, script, code, reason):
    endpoint.script = script

    shown = supervise(*arguments, "--out", "run", "--json")

    assert (shown.exit_code, json.loads(shown.stdout)["stop_reason"]) == (code, reason)
    assert json.loads(shown.stdout) == report(tmp_path / "run")


def test_the_web_is_off_unless_asked_for(endpoint, docs):
    pytest.importorskip("ddgs")

    def offered(*options):
        endpoint.script = [spawn("a", tools=["search_web"]), "found", done("Report"), "Report"]
        supervise("research", "q", "--docs", docs, *options)
        return [tool["function"]["name"] for tool in endpoint.requests[-3]["tools"]]

    assert (offered(), offered("--web")) == (["search_documents", "read_document"], ["search_web"])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "t"], "OPENAI_MODEL"),
        (["run", "t", "--model", "m"], "OPENAI_API_KEY"),
        (["run", "t", "--model", "m", "--base-url", "localhost:1"], "http://"),
        (["run", "t", "--model", "m", "--base-url", "http://127.0.0.1:port/v1"], "http://host:port"),
        (["run", " ", "@"], "blank"),
        (["run", "t", "--docs", "missing", "@"], "no folder"),
        (["run", "t", "--max-turns", "3", "@"], "--max-turns"),
        (["run", "t", "--approve", "nothing", "@"], "nothing"),
        (["run", "t", "--graph", "missing.py:team", "@"], "file.py:name"),
        (["research", "q", "@"], "--docs"),
        (["resume", "nowhere"], "no run"),
        (["diagram", "--out", "graph.gif"], ".svg"),
        (["diagram", "--out", "missing/graph.mmd"], "missing"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(provider, tmp_path, arguments, named):
    if arguments[-1] == "@":
        arguments = [*arguments[:-1], "--model", "m", "--base-url", provider.url]

    shown = supervise(*arguments)

    assert (shown.exit_code, shown.stdout, shown.stderr.count("\n")) == (2, "", 1)
    assert named in shown.stderr
    assert list(tmp_path.iterdir()) == provider.requests == []


def test_a_new_run_never_overwrites_and_a_finished_one_resumes_to_the_same(tmp_path):
    supervise("demo", "--out", "run")
    before = report(tmp_path / "run")

    assert supervise("demo", "ledger", "--out", "run").exit_code == 2
    assert supervise("resume", "run").exit_code == 0
    assert report(tmp_path / "run") == before


def test_resume_goes_on_after_an_outage(endpoint, tmp_path):
    endpoint.script = [*CODE, "42", *[Fails(500)] * 3, finish("answer")]

    failed = supervise("run", "t", "--out", "run")
    resumed = supervise("resume", "run")

    assert (failed.exit_code, failed.stdout, resumed.exit_code) == (1, "coder (completed): 42\n", 0)
    assert "supervise resume run" in failed.stderr
    assert (report(tmp_path / "run")["answer"], len(report(tmp_path / "run")["results"])) == ("answer", 1)


def test_a_model_given_to_resume_is_the_runs_model_from_then_on(endpoint):
    endpoint.script = [Fails(404), Fails(401), finish("answer")]

    supervise("run", "t", "--model", "misspelt", "--out", "run")
    supervise("resume", "run", "--model", "right")
    supervise("resume", "run")

    assert [request["model"] for request in endpoint.requests] == ["misspelt", "right", "right"]


def test_a_run_that_lost_its_memory_keeps_its_report(tmp_path):
    supervise("demo", "--out", "run")
    before = report(tmp_path / "run")
    (tmp_path / "run/memory.sqlite").unlink()

    assert (supervise("resume", "run").exit_code, report(tmp_path / "run")) == (2, before)


def test_a_completed_run_tells_of_delegations_that_did_not_finish(endpoint):
    endpoint.script = [delegate("coder", "add"), Fails(401), finish("a guess")]

    assert "did not finish: 1 of 1" in supervise("run", "t").stderr


def test_a_key_that_cannot_be_sent_is_refused_and_not_shown(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "first\nsecond")

    shown = supervise("run", "t")

    assert (shown.exit_code, "OPENAI_API_KEY" in shown.stderr, "second" in shown.stderr) == (2, True, False)


def test_a_base_url_that_may_hold_a_key_is_not_stored(provider, tmp_path):
    url = provider.url.replace("//", "//user:hunter2@")
    provider.script = [Fails(401), finish("answer")]
    supervise("run", "t", "--model", "m", "--base-url", url, "--out", "run")

    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert supervise("resume", "run").exit_code == 2
    assert supervise("resume", "run", "--base-url", url).exit_code == 0


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_resume_goes_on_after_ctrl_c_or_a_kill(endpoint, stop, code):
    endpoint.script = [*CODE, SILENCE, "42", finish("answer")]
    # A shell that starts the tests in the background leaves SIGINT ignored.
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(
        [*SUPERVISE, "run", "t", "--out", "run"], stderr=subprocess.PIPE, text=True, **heed
    ) as process:
        wait_until(lambda: len(endpoint.requests) == 3)
        second = supervise("resume", "run")
        process.send_signal(stop)
        said = process.communicate(timeout=60)[1]

    assert (process.returncode, second.exit_code, "another runner" in second.stderr) == (code, 2, True)
    assert "Traceback" not in said
    assert (supervise("resume", "run").stdout, len(endpoint.requests)) == ("answer\n", 5)


@pytest.mark.parametrize(
    ("answer", "told"),
    [(["--approve"], "42"), (["--reject", "not now"], "not now"), (["--edit", '{"code": "7 * 9"}'], "63")],
)
def test_an_approval_exits_4_and_goes_on_with_resume(endpoint, tmp_path, answer, told):
    endpoint.script = [*CODE, "report", finish("answer")]

    paused = supervise("run", "t", "--approve", "run_python", "--out", "run")
    still = supervise("resume", "run")

    assert (paused.exit_code, still.exit_code, report(tmp_path / "run")["status"]) == (4, 4, "paused")
    assert "40 + 2" in paused.stderr
    assert supervise("resume", "run", "--edit", "[]").exit_code == 2
    assert supervise("resume", "run", *answer).exit_code == 0
    assert told in last_tool_result(endpoint)


def test_a_terminal_gets_live_progress_and_is_asked_to_approve(endpoint):
    pty = pytest.importorskip("pty")
    endpoint.script = [*CODE, "report", finish("answer")]
    ours, theirs = pty.openpty()
    screen = b""

    with subprocess.Popen(
        [*SUPERVISE, "run", "t", "--approve", "run_python"], stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        os.write(ours, b"a\n")
        while b"Report:" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)

    assert process.returncode == 0
    assert screen.index(b"delegates to coder") < screen.index(b"(a)pprove") < screen.index(b"calls run_python")


OWN = """
from langgraph.types import interrupt
from supervisor_graphs import Specialist, create_review_supervisor, create_supervisor, release_policy

print("loading")

def ask():
    print("asking")
    return interrupt({"action_requests": ["odd"], "file": bytes([255]), "score": float("inf")})

def broken(model):
    raise RuntimeError("no database")

def review(model):
    return create_review_supervisor(model, release_policy)

team = [Specialist("poet", "Writes verse", tools=[ask])]
graph = create_supervisor("scripted", team)

def build(model):
    return create_supervisor(model, team)
"""


@pytest.mark.parametrize("name", ["team", "graph", "build"])
def test_a_users_own_team_runs_and_is_drawn(endpoint, tmp_path, monkeypatch, name):
    (tmp_path / "own.py").write_text(OWN)
    endpoint.script = [delegate("poet", "write"), "a verse", {"action": "finish", "answer_from": 1}]

    assert supervise("run", "t", "--graph", f"own.py:{name}").stdout == "a verse\n"
    monkeypatch.delenv("OPENAI_API_KEY")
    assert '"poet"' in supervise("diagram", "--graph", f"own.py:{name}").stdout


def test_a_users_tool_may_print_and_pause_with_anything(endpoint, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    endpoint.script = [delegate("poet", "write"), Says(calls=[call("ask", "{}")]), "a verse", finish("answer")]

    paused = supervise("run", "t", "--graph", "own.py:team", "--out", "run", "--json")
    resumed = supervise("resume", "run", "--answer", "go on")

    assert (paused.exit_code, json.loads(paused.stdout)["waiting"][0]["request"]["score"]) == (4, None)
    assert (resumed.stdout, "asking" in resumed.stderr, last_tool_result(endpoint)) == ("answer\n", True, "go on")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["own.py:broken"], "no database"),
        (["own.py:review"], "a review"),
        (["own.py:graph", "--variant", "ledger"], "variant"),
    ],
)
def test_a_users_graph_that_cannot_be_run_is_bad_input(endpoint, tmp_path, arguments, named):
    (tmp_path / "own.py").write_text(OWN)

    shown = supervise("run", "t", "--out", "run", "--graph", *arguments)

    assert (shown.exit_code, named in shown.stderr, (tmp_path / "run").exists()) == (2, True, False)


def test_help_imports_neither_langgraph_nor_langchain():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", *SUPERVISE[1:], "--help"], capture_output=True, text=True
    )

    assert "research" in shown.stdout
    assert "supervisor_graphs.cli" in shown.stderr
    assert not [line for line in shown.stderr.splitlines() if "langgraph" in line or "langchain" in line]


def test_importing_everything_prints_nothing_and_touches_nothing(tmp_path):
    program = (
        "import sys, threading; from supervisor_graphs import *;"
        "import supervisor_graphs.tools, supervisor_graphs.testing;"
        "assert threading.active_count() == 1; assert 'langchain_openai' not in sys.modules"
    )

    shown = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, env={**os.environ, "HOME": str(tmp_path)}
    )

    assert (shown.returncode, shown.stdout, shown.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])
