"""A database that fills up, is locked, is damaged or goes away."""

import itertools
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from durability.cases import TASK, THREAD, build, comparable

from supervisor_graphs import BusyError, open_storage

# Under a budget, a specialist's own steps write to the database too, where its errors are being caught.
BUDGET = 20
IN_A_SPECIALIST = {"one-step": 1, "research": 3, "ledger": 3, "review": 1}
"""The number of a model call or tool call that a specialist makes."""


class Outage:
    """Begins inside one call of a run, and checks that the run fails clearly and can then be finished."""

    def __init__(self, case, storage, directory, at, begin):
        self.case, self.storage, self.directory, self.at, self.begin = case, storage, directory, at, begin
        self.numbers, self.calls = itertools.count(), []
        self.graph = build(case, storage, directory, BUDGET, self._watch)

    def fails(self, run, kind, match=None):
        with pytest.raises(kind, match=match) as raised:
            run(self.graph, {"task": TASK}, THREAD)
        assert raised.value.__notes__.count(f"The database is {self.storage.name}.") == 1
        return raised.value

    def recovers(self, run):
        output = run(self.graph, {"task": TASK}, THREAD)
        assert comparable(output) == comparable(
            build(self.case, None, self.directory / "unharmed").invoke({"task": TASK})
        )
        # At most three calls are ever in flight.
        assert len(self.calls) - len(set(self.calls)) <= 3
        assert self.calls.count(self.calls[0]) == 1 or not self.at

    def _watch(self, kind, what, work):
        self.calls.append(what)
        if next(self.numbers) == self.at:
            self.begin()
        return work()


@pytest.mark.parametrize("case", IN_A_SPECIALIST)
def test_a_locked_database(case, run, tmp_path):
    other = sqlite3.connect(tmp_path / "db", timeout=60, check_same_thread=False)
    with closing(other), open_storage(tmp_path / "db") as storage:
        # Only here: a review's own database has writers that rightly wait for each other.
        storage.conn.execute("PRAGMA busy_timeout = 10")
        outage = Outage(case, storage, tmp_path, IN_A_SPECIALIST[case], lambda: other.execute("BEGIN IMMEDIATE"))
        outage.fails(run, sqlite3.OperationalError, "database is locked")
        other.rollback()
        outage.recovers(run)


@pytest.mark.parametrize("case", IN_A_SPECIALIST)
def test_a_full_database(case, run, tmp_path):
    def limit(pages):
        with storage.cursor() as cursor:
            cursor.execute(f"PRAGMA max_page_count = {pages}")

    with open_storage(tmp_path / "db") as storage:
        outage = Outage(case, storage, tmp_path, IN_A_SPECIALIST[case], lambda: limit(1))
        outage.fails(run, sqlite3.OperationalError, "disk is full")
        limit(1_000_000)
        outage.recovers(run)


def test_a_step_that_does_not_fit_saves_none_of_its_writes(tmp_path):
    step = {"configurable": {"thread_id": "run", "checkpoint_ns": "", "checkpoint_id": "1"}}
    with open_storage(tmp_path / "db") as storage:
        with storage.cursor() as cursor:
            cursor.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError):
            storage.put_writes(step, [("small", 1), ("large", "x" * 100_000)], "task")
        assert storage.conn.execute("SELECT count(*) FROM writes").fetchone() == (0,)


@pytest.mark.parametrize("damage", ["header", "pages", "checkpoints", "writes"])
def test_a_damaged_database_is_named_and_left_as_it_is(damage, run, tmp_path):
    path, calls = tmp_path / "db", []
    with open_storage(path) as storage:
        build("one-step", storage).invoke({"task": TASK}, THREAD, interrupt_after=["clerk"])
        with storage.cursor() as cursor:
            if column := {"checkpoints": "checkpoint", "writes": "value"}.get(damage):
                cursor.execute(f"UPDATE {damage} SET {column} = x'c1', type = 'msgpack'")
    content = path.read_bytes()
    kept = {"header": 0, "pages": 4096}.get(damage, len(content))
    path.write_bytes(content := content[:kept].ljust(len(content), b"?"))
    with open_storage(path) as storage, pytest.raises((sqlite3.DatabaseError, ValueError)) as raised:
        run(build("one-step", storage, watch=lambda *call: calls.append(call)), {"task": TASK}, THREAD)
    assert raised.value.__notes__ == [f"The database is {path}."]
    assert not calls and path.read_bytes() == content


@pytest.fixture
def psycopg(postgres_server):
    return pytest.importorskip("psycopg")


def drop_connections(psycopg, url):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with psycopg.connect(url) as connection:
        connection.execute(f"SELECT pg_terminate_backend(pid, 60000) {others}")


@pytest.mark.parametrize("case", IN_A_SPECIALIST)
def test_a_lost_connection(case, run, psycopg, postgres_server, tmp_path):
    url = postgres_server.new_database()
    with open_storage(url) as storage:
        outage = Outage(case, storage, tmp_path, IN_A_SPECIALIST[case], lambda: drop_connections(psycopg, url))
        outage.fails(run, psycopg.OperationalError)
        outage.recovers(run)


@pytest.mark.parametrize("at", [0, 2], ids=["supervisor", "tool"])
def test_a_server_that_goes_away(at, psycopg, postgres_server, tmp_path):
    def invoke(graph, *args):
        return graph.invoke(*args)

    with open_storage(postgres_server.new_database().replace("@", ":hunter2@")) as storage:
        outage = Outage("one-step", storage, tmp_path, at, postgres_server.stop)
        try:
            errors = [outage.fails(invoke, psycopg.OperationalError) for _ in ("mid-run", "while it is down")]
        finally:
            postgres_server.start()
        assert "hunter2" not in str([(error, error.__notes__) for error in errors])
        outage.recovers(invoke)


def test_a_runner_that_lost_its_claim_cannot_write(psycopg, postgres_server):
    url = postgres_server.new_database()
    with open_storage(url) as first:
        with first.claim("run"):
            drop_connections(psycopg, url)
            with open_storage(url) as second, second.claim("run"):
                for _ in range(2):
                    with pytest.raises(psycopg.OperationalError):
                        first.delete_thread("run")
                with pytest.raises(BusyError), first.claim("run"):
                    pass
        assert first.get_tuple(THREAD) is None
        drop_connections(psycopg, url)
        assert build("one-step", first).invoke({"task": TASK}, THREAD)["status"] == "completed"


def supervise(*arguments, file_size=resource.RLIM_INFINITY):
    limited = (
        "from resource import RLIMIT_FSIZE, getrlimit, setrlimit; from supervisor_graphs.cli import main\n"
        f"setrlimit(RLIMIT_FSIZE, ({file_size}, getrlimit(RLIMIT_FSIZE)[1])); main()"
    )
    return subprocess.run([sys.executable, "-c", limited, *map(str, arguments)], capture_output=True, text=True)


def one_line(done, database):
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: ")
    assert f"The database is {database}." in done.stderr.splitlines()[-1]


def test_the_command_line_on_a_full_disk_and_a_damaged_file(tmp_path):
    database = tmp_path / "memory.sqlite"
    one_line(supervise("demo", "one-step", "--out", tmp_path, file_size=200_000), database)
    resumed = supervise("resume", tmp_path)
    assert resumed.returncode == 0 and "It would cost" in resumed.stdout
    database.write_bytes(b"?" * 8192)
    one_line(supervise("resume", tmp_path), database)


@pytest.mark.parametrize("input", [None, {"task": TASK}])
@pytest.mark.parametrize("case", IN_A_SPECIALIST)
def test_a_run_cut_short_as_it_resumes_from_a_providers_outage(case, input, tmp_path):
    troubles, tool_calls = [RuntimeError("The provider is down."), KeyboardInterrupt()], []

    def watch(kind, what, work):
        tool_calls.extend([what] * (kind == "tool"))
        if troubles and "<result " in what:
            raise troubles.pop(0)
        return work()

    with open_storage(tmp_path / "db") as storage:
        graph = build(case, storage, tmp_path, watch=watch)
        assert graph.invoke({"task": TASK}, THREAD)["stop_reason"] == "model-error"
        with pytest.raises(KeyboardInterrupt):
            graph.invoke(input, THREAD)
        output = graph.invoke(input, THREAD)
    assert comparable(output) == comparable(build(case, None, tmp_path / "unharmed").invoke({"task": TASK}))
    assert len(tool_calls) == len(set(tool_calls))
