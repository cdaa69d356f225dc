"""Real Celery workers, with Redis and PostgreSQL on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

pytest.importorskip("celery")
pytest.importorskip("langgraph.checkpoint.postgres")

from celery import Celery
from durability.cases import APPROVE, PATIENCE, TASK, build, comparable
from durability.worker import make_cluster
from psycopg import OperationalError
from redis import Redis

from supervisor_graphs import BusyError, InputError
from supervisor_graphs.distributed import MAX_ATTEMPTS, Cluster
from supervisor_graphs.runtime.postgres import PostgresStorage
from support import services

wait_until = partial(services.wait_until, seconds=PATIENCE)


class Site:
    def __init__(self, broker, database, folder):
        self.folder, self.settings, self.workers = folder, [broker, database, str(folder)], {}
        self.cluster, self.broker = make_cluster(*self.settings), Redis.from_url(broker)
        (folder / "calls").touch()

    def start_worker(self):
        environment = {"TEST_CLUSTER": json.dumps(self.settings), "PYTHONPATH": str(Path(__file__).parents[1])}
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--logfile", "worker.log"]
        command = [sys.executable, "-m", "celery", "-q", "-A", "durability.worker", "worker", "-c", "2", *quiet]
        worker = subprocess.Popen(command, cwd=self.folder, env=os.environ | environment, start_new_session=True)
        self.workers[worker.pid] = worker

    def kill_worker(self, pid):
        """Its whole pool too, as when a machine dies."""
        os.killpg(pid, signal.SIGKILL)
        self.workers.pop(pid).wait()

    def calls(self, run=None, kind=None):
        logged = map(json.loads, (self.folder / "calls").read_text().split("\n")[:-1])
        return [call for call in logged if run in (None, call["run"]) and kind in (None, call["kind"])]

    def settled(self, run):
        def look():
            status = self.cluster.status(run)
            return status["status"] not in ("queued", "running") and status

        return wait_until(look)

    def deliver_again(self, run):
        """Sends a run's message twice more, and waits until the workers have dealt with every message."""
        for _ in range(2):
            self.cluster.task.delay(run)
        wait_until(lambda: not self.broker.exists("celery", "unacked"))


@pytest.fixture(scope="module")
def site(postgres_server, tmp_path_factory):
    with services.Redis() as redis:
        site = Site(redis.url, postgres_server.new_database(), tmp_path_factory.mktemp("site"))
        try:
            site.start_worker()
            site.start_worker()
            yield site
        finally:
            for pid in list(site.workers):
                with suppress(ProcessLookupError):
                    site.kill_worker(pid)
            site.broker.close()
            site.cluster.app.close()


@pytest.mark.parametrize("case", ["one-step", "research", "ledger"])
def test_a_run_gives_what_it_would_in_one_process(site, case):
    status = site.settled(site.cluster.submit(case, {"task": TASK}))
    assert comparable(status) == {**comparable(build(case, None).invoke({"task": TASK})), "waiting": []}


def test_a_review_runs_in_the_workers_directory(site):
    status = site.settled(site.cluster.submit("review", {"task": TASK}))
    assert status["conclusion"]["verdict"] == "ready"
    assert Path(status["directory"], "output/report.json").is_relative_to(site.folder)
    assert Path(status["directory"], "output/report.json").exists()


def test_a_start_that_comes_twice_runs_once(site):
    (hold := site.folder / "hold twice").touch()
    site.cluster.submit("one-step", {"task": TASK}, run_id="twice")
    wait_until(lambda: site.calls("twice", "tool"))
    site.cluster.submit("one-step", {"task": TASK}, run_id="twice")
    assert site.cluster.status("twice")["status"] == "running"
    hold.unlink()
    status = site.settled("twice")
    site.cluster.resume("twice")
    site.deliver_again("twice")
    assert site.cluster.status("twice") == status and status["status"] == "completed"
    assert len(site.calls("twice")) == 6


def test_two_pauses_are_answered_each_by_its_id(site):
    run = site.cluster.submit("nested", {"task": TASK})
    first, second = sorted(site.settled(run)["waiting"], key=str)
    site.cluster.answer(run, {first["id"]: {"decisions": "yes"}})
    refused = site.settled(run)
    assert refused["status"] == "error" and "decisions" in refused["error"]
    assert first in refused["waiting"]

    site.cluster.answer(run, {first["id"]: APPROVE})
    site.deliver_again(run)
    status = site.settled(run)
    assert (status["status"], status["waiting"], len(site.calls(run, "tool"))) == ("paused", [second], 1)
    site.cluster.answer(run, {second["id"]: APPROVE})
    assert site.settled(run)["status"] == "completed"
    assert len(site.calls(run, "tool")) == 2


def test_an_answer_that_comes_twice_does_not_answer_the_next_pause(site):
    run = site.cluster.submit("asks", {"task": TASK})
    [first] = site.settled(run)["waiting"]
    site.cluster.answer(run, {first["id"]: "one"})
    for _ in ("at once", "later"):
        with pytest.raises(InputError, match="Waiting now"):
            site.cluster.answer(run, {first["id"]: "again"})
        site.deliver_again(run)
    [second] = site.settled(run)["waiting"]
    assert second["value"] == "Second?"
    site.cluster.answer(run, {second["id"]: "two"})
    assert site.settled(run)["results"][0]["report"] == "one then two"


def test_a_providers_outage_waits_for_a_resume(site):
    (outage := site.folder / "fail outage").touch()
    site.cluster.submit("one-step", {"task": TASK}, run_id="outage")
    assert site.settled("outage")["stop_reason"] == "model-error"
    outage.unlink()
    site.deliver_again("outage")
    assert len(site.calls("outage")) == 1
    site.cluster.resume("outage")
    assert site.settled("outage")["status"] == "completed"


def test_an_error_before_the_first_checkpoint_is_seen(site):
    status = site.settled(site.cluster.submit("review", {"task": TASK, "sources": {"release": 1}}))
    assert status["status"] == "error" and status["error"].startswith("InputError: ")


def test_a_run_that_keeps_killing_its_worker_ends_as_an_error(site):
    (crash := site.folder / "crash poison").touch()
    site.cluster.submit("one-step", {"task": TASK}, run_id="poison")
    assert f"lost {MAX_ATTEMPTS} times" in site.settled("poison")["error"]
    crash.unlink()
    site.cluster.resume("poison")
    assert site.settled("poison")["status"] == "completed"


def test_a_run_outlasts_its_database(site, postgres_server):
    (hold := site.folder / "hold database").touch()
    site.cluster.submit("one-step", {"task": TASK}, run_id="database")
    wait_until(lambda: site.calls("database", "tool"))
    postgres_server.stop()
    hold.unlink()
    postgres_server.start()
    assert site.settled("database")["status"] == "completed"
    assert len(site.calls("database", "model")) == 4


def test_100_runs_finish_though_a_worker_is_killed(site):
    (hold := site.folder / "hold job-10").touch()
    runs = [site.cluster.submit("one-step", {"task": TASK}, run_id=f"job-{number}") for number in range(100)]
    victim = wait_until(lambda: site.calls("job-10", "tool"))[0]["worker"]
    site.kill_worker(victim)
    hold.unlink()

    expected = {**comparable(build("one-step", None).invoke({"task": TASK})), "waiting": []}
    assert all(comparable(site.settled(run)) == expected for run in runs)
    assert len({call["worker"] for call in site.calls("job-10")}) == 2
    calls = [call for call in site.calls() if call["run"] in runs]
    assert Counter(run for run, _ in {(call["run"], call["key"]) for call in calls}) == dict.fromkeys(runs, 6)
    # The victim had two runs, each with at most two calls in flight.
    assert 1 <= len(calls) - 600 <= 4


def test_an_answer_is_not_used_again_by_the_worker_that_takes_over(postgres_server, tmp_path, monkeypatch):
    cluster = make_cluster("memory://", postgres_server.new_database(), tmp_path)
    cluster.task(run := cluster.submit("asks", {"task": TASK}))
    cluster.answer(run, {cluster.status(run)["waiting"][0]["id"]: "one"})
    save = PostgresStorage.put_writes

    def only_the_specialists(storage, config, writes, task_id, task_path=""):
        if config["configurable"]["checkpoint_ns"].startswith("asker"):
            save(storage, config, writes, task_id, task_path)

    # What a kill leaves when the specialist has saved its second pause, and its supervisor still lists the first.
    with monkeypatch.context() as patch:
        patch.setattr(PostgresStorage, "put_writes", only_the_specialists)
        cluster.task(run)
    assert cluster.status(run)["status"] == "running"
    cluster.task(run)
    assert [pause["value"] for pause in cluster.status(run)["waiting"]] == ["Second?"]


def test_waiting_for_a_busy_thread_is_not_a_lost_worker(postgres_server, tmp_path):
    cluster = make_cluster("memory://", database := postgres_server.new_database(), tmp_path)
    run = cluster.submit("one-step", {"task": TASK})
    with PostgresStorage(database) as storage, storage.claim(run):
        for _ in range(MAX_ATTEMPTS):
            with pytest.raises(BusyError):
                cluster.task(run)
    cluster.task(run)
    assert cluster.status(run)["status"] == "completed"


def test_of_two_callers_that_race_for_an_id_one_is_refused(postgres_server, tmp_path, monkeypatch):
    cluster = make_cluster("memory://", postgres_server.new_database(), tmp_path)
    save, both_found_it_free = PostgresStorage.put, threading.Barrier(2)

    def save_late(*arguments):
        with suppress(threading.BrokenBarrierError):
            both_found_it_free.wait(1)
        return save(*arguments)

    monkeypatch.setattr(PostgresStorage, "put", save_late)
    with ThreadPoolExecutor(2) as pool:
        submitted = [pool.submit(cluster.submit, "one-step", {"task": task}, run_id="one") for task in "ab"]
    assert {type(future.exception()) for future in submitted} == {type(None), InputError}


def test_a_worker_on_the_wrong_database_says_so(postgres_server, tmp_path, caplog):
    database = postgres_server.new_database()
    make_cluster("memory://", database, tmp_path).task("stray")
    assert "There is no run 'stray' in postgresql://" in caplog.text
    with pytest.raises(OperationalError):
        make_cluster("memory://", f"{database}_absent", tmp_path).task("stray")
    assert "Run 'stray' waits for its database" in caplog.text and "does not exist" in caplog.text


def test_bad_requests_are_refused_before_they_are_queued(postgres_server):
    app = Celery(broker="memory://", set_as_current=False)
    cluster = Cluster(app, postgres_server.new_database(), {"team": build("one-step", None)})
    cluster.submit("team", {"task": TASK}, run_id="taken")
    assert cluster.app is app and cluster.status("taken")["status"] == "queued"
    for refused, why in [
        (lambda: cluster.submit("nobody", {"task": TASK}), "There are: team"),
        (lambda: cluster.submit("team", {"task": " "}), "blank"),
        (lambda: cluster.submit("team", {"task": TASK, "extra": object()}), "plain JSON"),
        (lambda: cluster.submit("team", {"task": "Another"}, run_id="taken"), "taken"),
        (lambda: cluster.submit("team", {"task": TASK}, run_id=17), "printable text, not 17"),
        (lambda: cluster.submit("team", {"task": TASK}, run_id=""), "printable text"),
        (lambda: cluster.submit("team", {"task": TASK}, run_id="x" * 501), "the limit is 500"),
        (lambda: cluster.answer("taken", True), "by the id of a pause"),
        (lambda: cluster.status("a\0"), "printable text"),
        (lambda: Cluster("redis://:hunter2/x@127.0.0.1", "postgresql://127.0.0.1/other", {}), "^The broker's URL"),
        (lambda: cluster.status("unknown"), "no run"),
        (lambda: cluster.answer("taken", {}), "Waiting now: none"),
        (lambda: Cluster(app, "runs.sqlite", {}), "postgresql://"),
        (lambda: Cluster(app, "postgresql://127.0.0.1/other", {}), "already has"),
    ]:
        with pytest.raises(InputError, match=why):
            refused()
