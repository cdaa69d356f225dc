import asyncio
import sqlite3
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from durability.cases import APPROVE, CASES, TASK, THREAD, build, comparable
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from supervisor_graphs import BusyError, InputError, open_storage
from support.services import free_port, wait_until


def is_free(storage, thread):
    with suppress(BusyError), storage.claim(thread):
        return True
    return False


def approving(output):
    return Command(resume={pause.id: APPROVE for pause in output["__interrupt__"]})


def test_one_object_serves_sync_and_async(database):
    async def finish(graph, paused):
        output = await graph.ainvoke(approving(paused), THREAD)
        return output, [saved.config async for saved in graph.aget_state_history(THREAD)]

    with open_storage(database) as storage:
        graph = build("nested", storage, calls=9)
        output, history = asyncio.run(finish(graph, graph.invoke({"task": TASK}, THREAD)))
        assert (output["status"], output["usage"]["model_calls"]) == ("completed", 6)
        assert history == [saved.config for saved in graph.get_state_history(THREAD)] != []
        assert graph.get_state(THREAD).values["results"] == output["results"]
        asyncio.run(storage.adelete_thread("run"))
        assert list(storage.list(None)) == []


def test_a_second_runner_in_the_same_process_is_refused(database, run):
    refusals = []

    def intrude(kind, what, work):
        if what == "north-low":
            with ThreadPoolExecutor(1) as elsewhere:
                for saver in (storage, other):
                    refusals.append(elsewhere.submit(run, build("one-step", saver), None, THREAD).exception())
                    assert is_free(saver, "another thread")
        return work()

    with open_storage(database) as storage, open_storage(database) as other:
        output = run(build("one-step", storage, watch=intrude), {"task": TASK}, THREAD)
        assert comparable(output) == comparable(build("one-step", None).invoke({"task": TASK}))
        assert [type(error) for error in refusals] == [BusyError, BusyError]
        assert "'run'" in str(refusals[0])
        assert is_free(other, "run")


def test_another_process_holds_a_thread_until_it_is_killed(database):
    holder = (
        "import sys; from supervisor_graphs import open_storage\n"
        "with open_storage(sys.argv[1]).claim('run'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", holder, database], **pipes) as child,
        open_storage(database) as storage,
    ):
        assert child.stdout.readline()
        with pytest.raises(BusyError):
            build("one-step", storage).invoke({"task": TASK}, THREAD)
        assert list(storage.list(None)) == []
        child.kill()
        wait_until(lambda: is_free(storage, "run"))


def test_a_stream_that_is_closed_early_lets_go(database):
    with open_storage(database) as storage:
        with closing(build("one-step", storage).stream({"task": TASK}, THREAD)) as chunks:
            next(chunks)
            assert not is_free(storage, "run")
        assert is_free(storage, "run")


def test_racing_claims_never_overlap(database):
    inside, crowds = [], []

    def race(_):
        with open_storage(database) as storage:
            for _ in range(50):
                with suppress(BusyError), storage.claim("run"):
                    inside.append(1)
                    storage.get_tuple(THREAD)
                    crowds.append(len(inside))
                    inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(4)))
    assert set(crowds) == {1}


def test_lock_files_do_not_pile_up(tmp_path):
    with open_storage(tmp_path / "db") as storage:
        for thread in ("a", "b", "../c", "d" * 1000):
            assert is_free(storage, thread)
    assert [path.name for path in (tmp_path / "db-locks").iterdir()] == ["turn"]


def test_many_may_set_a_new_database_up_at_once(database):
    together = threading.Barrier(6)

    def first_use(location):
        together.wait()
        with open_storage(location) as storage:
            return storage.get_tuple(THREAD)

    locations = [database] if "://" in database else [f"{database}{number}" for number in range(20)]
    with ThreadPoolExecutor(6) as pool:
        for location in locations:
            assert list(pool.map(first_use, [location] * 6)) == [None] * 6


def test_a_role_that_cannot_create_tables_uses_those_that_exist(postgres_server):
    with open_storage(url := postgres_server.new_database()) as owner:
        owner.conn.execute("CREATE ROLE application LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        owner.conn.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO application")
    with open_storage(f"{url}?user=application") as storage:
        assert build("one-step", storage).invoke({"task": TASK}, THREAD)["status"] == "completed"


def test_a_schema_gets_its_own_tables(postgres_server):
    with open_storage(url := postgres_server.new_database()) as shared:
        build("one-step", shared).invoke({"task": TASK}, THREAD)
        shared.conn.execute("CREATE SCHEMA tenant")
    with open_storage(f"{url}?options=-csearch_path%3Dtenant,public") as storage:
        assert storage.get_tuple(THREAD) is None


def test_locations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for location in ("new/a.db", tmp_path / "new/a.db", "sqlite:///new/a.db", f"sqlite:///{tmp_path}/new/a.db"):
        with open_storage(location) as storage:
            assert storage.name == str(tmp_path / "new/a.db")
    with pytest.raises(InputError, match=r"not mysql://\.$"):
        open_storage("mysql://me:hunter2@127.0.0.1/db")


@pytest.mark.parametrize("password", ["hunter2", "a%zzhunter2", "a@hunter2", "a/hunter2"])
def test_a_server_that_is_not_there_is_named_without_the_password(password):
    psycopg, port = pytest.importorskip("psycopg"), free_port()
    with pytest.raises(psycopg.OperationalError if password.isalnum() else InputError) as raised:
        open_storage(f"postgresql://me:{password}@127.0.0.1:{port}/runs")
    shown = "".join(traceback.format_exception(raised.value))
    assert "hunter2" not in shown
    assert (f"The database is postgresql://127.0.0.1:{port}/runs." if password.isalnum() else "percent-encode") in shown


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("saver", [InMemorySaver, SqliteSaver, AsyncSqliteSaver])
def test_stock_savers_hold_a_budget_across_a_pause(saver, case, tmp_path):
    made = []

    def count(kind, what, work):
        made.append(kind)
        return work()

    def graph(checkpointer):
        return build(case, checkpointer, tmp_path, calls=3, watch=count)

    async def pause_and_go_on(call):
        first = await call({"task": TASK}, THREAD, interrupt_after=["validate"])
        assert not first.get("status") and made
        output = await call(None, THREAD)
        return await call(approving(output), THREAD) if "__interrupt__" in output else output

    async def main():
        if saver is AsyncSqliteSaver:
            async with saver.from_conn_string(str(tmp_path / "db")) as checkpointer:
                return await pause_and_go_on(lambda *args, **options: graph(checkpointer).ainvoke(*args, **options))
        with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
            checkpointer = saver() if saver is InMemorySaver else saver(connection)
            return await pause_and_go_on(
                lambda *args, **options: asyncio.to_thread(graph(checkpointer).invoke, *args, **options)
            )

    output = asyncio.run(main())
    assert output["stop_reason"] == "max-model-calls"
    assert made.count("model") == output["usage"]["model_calls"] == 3
