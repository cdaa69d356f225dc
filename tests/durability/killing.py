"""Runs a case in a forked process that kills itself at a chosen point, and logs every call that it really makes."""

import asyncio
import hashlib
import itertools
import json
import os
import signal
import sqlite3
import threading
import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path

from durability import cases
from durability.cases import PATIENCE
from langgraph.config import get_config
from langgraph.types import Command

from supervisor_graphs import BusyError, idempotency_key, open_storage
from supervisor_graphs.runtime.storage import SqliteStorage
from support.services import wait_until


@dataclass(frozen=True)
class Run:
    case: str
    mode: str
    calls: int | None
    postgres: str | None
    directory: Path
    durability: str | None = None

    @property
    def database(self):
        return self.postgres or self.directory / "checkpoints.sqlite"

    @property
    def thread(self):
        return self.directory.name

    def live(self, kill=None):
        """One process's go at the run, and what it logged. `kill` is a kind of point and its number, or a time."""
        log = self.directory / "log"
        if (child := os.fork()) == 0:
            try:
                _Process(self, kill, log).live()
            finally:
                os._exit(0)
        _, status = os.waitpid(child, 0)
        # A line that the kill cut short has no line end.
        events = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        return Life(os.waitstatus_to_exitcode(status) == -signal.SIGKILL, events, self._saved_keys())

    def _saved_keys(self):
        """The tasks whose results are in the database, read with no help from the code under test."""
        query = "SELECT task_id FROM {} WHERE thread_id = {} AND idx >= 0"
        if self.postgres:
            import psycopg

            with psycopg.connect(self.postgres) as connection:
                return {key for (key,) in connection.execute(query.format("checkpoint_writes", "%s"), [self.thread])}
        with closing(sqlite3.connect(self.database)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'writes'").fetchone():
                return set()
            return {key for (key,) in connection.execute(query.format("writes", "?"), [self.thread])}


@dataclass(frozen=True)
class Life:
    was_killed: bool
    events: list
    saved_keys: set

    @property
    def calls(self):
        return [event for event in self.events if "key" in event]

    @property
    def ending(self):
        return next((event for event in self.events if "output" in event), None)

    @property
    def crash(self):
        return "".join(event.get("crash", "") for event in self.events)


class _Process:
    def __init__(self, run, kill, log):
        self.run, self.kill = run, kill or (None, None)
        self.log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        self.counts = {kind: itertools.count() for kind in ("write", "model", "tool")}

    def live(self):
        try:
            self._carry_on()
        except BaseException:
            self._note(crash=traceback.format_exc())

    def _carry_on(self):
        run, (kind, when) = self.run, self.kill
        signal.alarm(PATIENCE)  # A hang ends as a run with no output.
        if kind == "time":
            threading.Timer(when, _die).start()
        with open_storage(run.database) as storage:
            for saver in {type(storage), SqliteStorage}:
                self._around(saver, "put", "put_writes")
            self._around(Path, "replace")  # How a review's files are written.
            graph = cases.build(run.case, storage, run.directory, run.calls, self._watch)
            # PostgreSQL lets go of a dead runner's claim as soon as it sees its socket close.
            wait_until(lambda: _is_free(storage, run.thread))
            config = {"configurable": {"thread_id": run.thread}}
            saved = graph.get_state(config)
            input = {"messages": [("user", cases.TASK)]} if run.case == "ledger" else {"task": cases.TASK}
            # Both ways to resume get their turn: with no input, and with the task again while it is unfinished.
            if saved.created_at and (run.mode == "ainvoke" or not saved.tasks):
                input = None
            while pauses := (output := self._invoke(graph, input, config)).get("__interrupt__"):
                input = Command(resume={pause.id: cases.APPROVE for pause in pauses})
        points = {kind: next(count) for kind, count in self.counts.items()}
        self._note(output=cases.comparable(output), usage=output["usage"], points=points)

    def _invoke(self, graph, input, config):
        if self.run.mode == "invoke":
            return graph.invoke(input, config, durability=self.run.durability)
        return asyncio.run(graph.ainvoke(input, config, durability=self.run.durability))

    def _watch(self, kind, what, work):
        delegation = get_config()["metadata"].get("delegation")
        branch = [*(delegation.split(".") if delegation else ()), *([what] if kind == "tool" else ())]
        name = what if kind == "tool" else hashlib.sha256(cases.comparable(what).encode()).hexdigest()[:8]
        self._note(kind=kind, name=name, key=idempotency_key(), branch=branch)
        return self._between_points(kind, work)

    def _around(self, owner, *names):
        def wrap(method):
            return wraps(method)(
                lambda *args, **kwargs: self._between_points("write", partial(method, *args, **kwargs))
            )

        for name in names:
            setattr(owner, name, wrap(getattr(owner, name)))

    def _between_points(self, kind, work):
        self._point(kind)
        result = work()
        self._point(kind)
        return result

    def _point(self, kind):
        if (kind, next(self.counts[kind])) == self.kill:
            _die()

    def _note(self, **event):
        os.write(self.log, (json.dumps(event) + "\n").encode())


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _is_free(storage, thread):
    with suppress(BusyError), storage.claim(thread):
        return True
