"""A review that one runner has open: its files, its reservations and its agents' contexts."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from supervisor_graphs.nodes.review.contexts import Contexts, open_shelf
from supervisor_graphs.nodes.review.directory import TaskDirectory
from supervisor_graphs.nodes.review.policy import Policy
from supervisor_graphs.runtime.meter import Journal, Meter
from supervisor_graphs.runtime.storage import hold, open_storage
from supervisor_graphs.runtime.waiting import run_now, wait_blocking
from supervisor_graphs.state.records import Stop, stop
from supervisor_graphs.state.review import Request

DATABASE = "memory.sqlite"
THREAD = "review"


class Reservations(Meter):
    """Kept in the task's own database, so that no other checkpointer or thread can start the count again."""

    def __init__(self, request: Request, journal: Journal) -> None:
        super().__init__(journal=journal)
        self.request = request

    def exhausted(self, calls: int = 1) -> Stop | None:
        most, expiry = self.request.max_model_calls, self.request.expires_at
        if self.usage["model_calls"] + calls > most:
            return stop("partial", "max-model-calls", f"The next step does not fit in the {most} model calls allowed.")
        if datetime.now(UTC) >= expiry:
            return stop("partial", "deadline", f"The deadline passed at {expiry.isoformat(timespec='seconds')}.")
        return None


@dataclass(frozen=True)
class Task:
    files: TaskDirectory
    reservations: Reservations
    contexts: Contexts


def own(path: Path, cleanup: ExitStack) -> None:
    cleanup.enter_context(hold(path / ".lock", f"The directory {path}"))


def open_task(path: Path, policy: Policy, redis_url: str | None, cleanup: ExitStack) -> Task:
    files = TaskDirectory(path, policy)
    storage = cleanup.enter_context(open_storage(path / DATABASE))
    reservations = Reservations(files.request, Journal(storage, THREAD, "reservations"))
    run_now(reservations.load(wait_blocking))
    shelf = cleanup.enter_context(open_shelf(path / DATABASE, redis_url))
    return Task(files, reservations, Contexts(shelf, files.request))
