"""Runs on many machines: Celery wakes the workers, and PostgreSQL holds everything.

A request (a start, an answer or a resume) is saved on its thread, beside the checkpoints. Its message carries only the
run's id, so a message that comes twice finds nothing left to do.
"""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, empty_checkpoint
from langgraph.types import Command, Interrupt, StateSnapshot

from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.entry import read_input
from supervisor_graphs.runtime.storage import Storage
from supervisor_graphs.runtime.text import describe, storable
from supervisor_graphs.runtime.urls import require_readable
from supervisor_graphs.state.errors import BusyError, InputError

try:
    from celery import Celery
    from psycopg import OperationalError

    from supervisor_graphs.runtime.postgres import PostgresStorage
except ImportError as error:
    raise ImportError("Running on many machines needs the `celery` extra.") from error

__all__ = ["Cluster"]

log = logging.getLogger("supervisor_graphs")

TASK_NAME = "supervisor_graphs.carry_on"
MAX_ATTEMPTS = 10
"""A run that has taken this many workers down with it is not handed to another."""
MAX_ID_LENGTH = 500
"""Well within what a PostgreSQL index takes, at four bytes a character."""


class Cluster:
    """`graphs` by name, on the workers of a Celery app, with their checkpoints in the PostgreSQL at `database`.

    `celery` is your own app, or a broker's URL. Callers and workers build the same `Cluster`.
    `takeover` is roughly the seconds before a dead machine's runs go to another; your own app keeps its own settings.
    """

    def __init__(
        self, celery: "Celery | str", database: str, graphs: Mapping[str, SupervisorGraph], *, takeover: float = 60
    ) -> None:
        if not str(database).startswith(("postgres://", "postgresql://")):
            raise InputError("Workers share their checkpoints, so the database is a postgresql:// URL.")
        self.app = _new_app(celery, takeover) if isinstance(celery, str) else celery
        if TASK_NAME in self.app.tasks:
            raise InputError("This Celery app already has a Cluster. Give that one all of the graphs.")
        self._database, self._graphs = database, dict(graphs)

        def carry_on(run_id: str) -> None:
            try:
                self._carry_on(run_id)
            except OperationalError as error:
                # Celery logs a retry below its default level, and a wrong password would never be seen.
                log.warning("Run %r waits for its database: %s", run_id, describe(error))
                raise

        self.task = self.app.task(
            carry_on,
            name=TASK_NAME,
            shared=False,
            ignore_result=True,
            acks_late=True,
            reject_on_worker_lost=True,
            # A message for a busy run is kept going, since the worker that has the run may yet die.
            autoretry_for=(BusyError, OperationalError),
            max_retries=None,
            default_retry_delay=min(2, takeover / 4),
        )

    def submit(self, graph: str, input: Mapping[str, Any], *, run_id: str | None = None) -> str:
        """Queues a run and returns its id. Submitting the same thing under the same `run_id` again adds no run."""
        read_input(input, self._graph(graph).builder.limits)
        start = _as_json({"graph": graph, "input": dict(input)})
        run_id = uuid4().hex if run_id is None else run_id
        # In turn, or two callers could both find an id free, and one would get the other's result.
        with PostgresStorage(self._database) as storage, storage.in_turn(f"\0start {run_id!r}"):
            run = _Run(storage, run_id)
            if not (requests := run.requests()) and storage.get_tuple(run.config) is None:
                run.add(start)
            elif not requests or requests[0].body != start:
                raise InputError(f"The id {run.id!r} is taken by another run.")
        self.task.delay(run.id)
        return run.id

    def status(self, run_id: str) -> dict[str, Any]:
        """The output so far. Until the run ends, its `status` is `queued`, `running`, `paused` or `error`."""
        with PostgresStorage(self._database) as storage:
            return self._status(_Run(storage, run_id))

    def answer(self, run_id: str, answers: Mapping[str, Any]) -> None:
        """Answers pauses, by the ids that `status` lists under `waiting`."""
        with PostgresStorage(self._database) as storage:
            run = _Run(storage, run_id)
            waiting = [pause["id"] for pause in self._status(run)["waiting"]]
            if not (isinstance(answers, Mapping) and answers and set(answers) <= set(waiting)):
                raise InputError(f"Answer by the id of a pause. Waiting now: {', '.join(waiting) or 'none'}.")
            run.add(_as_json({"answers": dict(answers)}))
        self.task.delay(run_id)

    def resume(self, run_id: str) -> None:
        """Carries a run on after an `error`, a provider's outage, or a message that the broker lost."""
        with PostgresStorage(self._database) as storage:
            run = _Run(storage, run_id)
            if self._status(run)["status"] in ("error", "failed"):
                run.add({})
        self.task.delay(run_id)

    def _status(self, run: "_Run") -> dict[str, Any]:
        # Requests first: a worker closes one only after its last checkpoint.
        requests = run.requests()
        graph = self._graph_of(run, requests)
        saved = graph.get_state(run.config, subgraphs=True)
        output = {key: saved.values[key] for key in graph.output_channels if key in saved.values}
        answered = _answers(requests)
        waiting = [{"id": pause.id, "value": pause.value} for pause in _pauses(saved) if pause.id not in answered]
        unended = {"stop_reason": None, "error": None, "answer": None}
        if any(request.is_open for request in requests):
            output |= unended | {"status": "running" if requests[0].attempts else "queued"}
        elif error := requests[-1].error:
            output |= unended | {"status": "error", "error": error}
        elif saved.tasks:
            output |= unended | {"status": "paused"}
        return {**output, "waiting": waiting}

    def _carry_on(self, run_id: str) -> None:
        # The graph claims its thread only while it runs. This claim also covers reading and closing the requests.
        with PostgresStorage(self._database) as storage, storage.claim(f"\0requests {run_id}"):
            run = _Run(storage, run_id)
            if not (requests := run.requests()):
                log.warning("There is no run %r in %s. Do callers use the same database?", run_id, storage.name)
            if not (due := [request for request in requests if request.is_open]):
                return
            failure = None
            try:
                if (attempts := due[0].attempts) >= MAX_ATTEMPTS:
                    raise RuntimeError(f"Its worker was lost {attempts} times.")
                run.mark(due[0], "attempt")
                self._invoke(run, requests)
            except BusyError:
                run.mark(due[0], "busy")  # Takes the attempt back: no worker was lost.
                raise
            except Exception as error:
                log.exception("Run %r stopped on an error", run_id)
                failure = describe(error)
            # Where the database was lost, this raises, and the message is tried again.
            for request in due:
                run.mark(request, "closed", failure)

    def _invoke(self, run: "_Run", requests: list["_Request"]) -> None:
        graph, given = self._graph_of(run, requests), _answers(requests)
        saved = graph.get_state(run.config, subgraphs=True)
        answers = {pause.id: given[pause.id] for pause in _pauses(saved) if pause.id in given}
        going_on: Any = Command(resume=answers) if answers else None
        graph.invoke(going_on if saved.created_at else requests[0].body["input"], run.config)

    def _graph_of(self, run: "_Run", requests: list["_Request"]) -> SupervisorGraph:
        if not requests:
            raise InputError(f"There is no run {run.id!r}.")
        return self._graph(requests[0].body["graph"]).copy({"checkpointer": run.storage})

    def _graph(self, name: str) -> SupervisorGraph:
        if name not in self._graphs:
            raise InputError(f"There is no graph {name!r}. There are: {', '.join(self._graphs)}.")
        return self._graphs[name]


@dataclass(frozen=True)
class _Request:
    config: RunnableConfig
    body: dict[str, Any]
    attempts: int
    is_open: bool
    error: str | None

    @classmethod
    def read(cls, saved: CheckpointTuple) -> "_Request":
        marks = [(name, value) for _, name, value in saved.pending_writes or ()]
        errors = [value for name, value in marks if name == "closed"]
        body, count = json.loads(str(saved.metadata.get("request"))), Counter(name for name, _ in marks)
        return cls(saved.config, body, count["attempt"] - count["busy"], not errors, errors[0] if errors else None)


@dataclass(frozen=True)
class _Run:
    """A thread's requests, as checkpoints in a namespace of their own. A worker's marks on one are its writes."""

    storage: Storage
    id: str

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id and self.id.isprintable()):
            raise InputError(f"A run's id is a string of printable text, not {self.id!r}.")
        if len(self.id) > MAX_ID_LENGTH:
            raise InputError(f"A run's id has {len(self.id):,} characters, and the limit is {MAX_ID_LENGTH}.")

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id}}

    def requests(self) -> list[_Request]:
        requests = [_Request.read(saved) for saved in self.storage.list(self._namespace)][::-1]
        # The start comes first, whatever the callers' clocks say.
        return sorted(requests, key=lambda request: "graph" not in request.body)

    def add(self, body: dict[str, Any]) -> None:
        metadata: CheckpointMetadata = {"source": "input", "step": -1, "request": json.dumps(body)}  # type: ignore[typeddict-unknown-key]
        self.storage.put(self._namespace, empty_checkpoint(), metadata, {})

    def mark(self, request: _Request, name: str, value: str | None = None) -> None:
        self.storage.put_writes(request.config, [(name, value)], uuid4().hex)

    @property
    def _namespace(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": "requests:"}}


def _answers(requests: list[_Request]) -> dict[str, Any]:
    """Those not yet acted on. Of two for one pause, the first stands."""
    bodies = [request.body for request in reversed(requests) if request.is_open]
    return {id: answer for body in bodies for id, answer in body.get("answers", {}).items()}


def _pauses(saved: StateSnapshot) -> Iterator[Interrupt]:
    """A graph goes on listing a specialist's pause until that specialist returns, so the specialist is asked."""
    for task in saved.tasks:
        inner = task.state if isinstance(task.state, StateSnapshot) and task.state.created_at else None
        still_open = [pause.id for pause in (_pauses(inner) if inner else task.interrupts)]
        yield from (pause for pause in task.interrupts if pause.id in still_open)


def _as_json(value: dict[str, Any]) -> Any:
    try:
        return storable(json.loads(json.dumps(value)))
    except (TypeError, ValueError) as error:
        raise InputError(f"What goes to a worker must be plain JSON: {error}.") from None


def _new_app(broker: str, takeover: float) -> "Celery":
    for alternative in broker.split(";"):
        require_readable(alternative, "The broker's URL")
    app = Celery("supervisor_graphs", broker=broker, set_as_current=False)
    app.conf.worker_prefetch_multiplier = 1
    # Redis hands a message on once it has been unacknowledged this long. If its run is alive, that does no harm.
    app.conf.broker_transport_options = {
        "visibility_timeout": takeover,
        "unacked_restore_interval": takeover / 4,
        "unacked_restore_throttle": 1,
        "unacked_mutex_expire": takeover,
    }
    return app
