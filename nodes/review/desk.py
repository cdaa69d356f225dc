"""Finds, creates and opens the task that a review graph works on."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supervisor_graphs.nodes.review.directory import TaskDirectory
from supervisor_graphs.nodes.review.policy import Policy, Sources
from supervisor_graphs.nodes.review.rules import Standing
from supervisor_graphs.nodes.review.task import Task, open_task, own
from supervisor_graphs.runtime.io import IO, Scope
from supervisor_graphs.state.errors import InputError, IntegrityError
from supervisor_graphs.state.review import Job, ReviewState


@dataclass(frozen=True)
class Desk:
    policy: Policy
    sources: Sources | None
    directory: Path | None
    """With none, each run gets a new one."""
    settings: Mapping[str, Any]
    redis_url: str | None
    _opening: threading.Lock = field(default_factory=threading.Lock)

    def open(self, path: Path, scope: Scope, goal: str | None = None, sources: Sources | None = None) -> Task:
        """Takes the directory until the invocation ends. A `goal` creates the task if it is not there yet."""
        sources = self.sources if sources is None else sources
        fields = {**self.settings, **({} if goal is None else {"goal": goal})}
        with self._opening:
            if (Task, path) not in scope.opened:
                if goal is None and not TaskDirectory.exists(path):
                    raise InputError(f"There is no review in {path}.")
                own(path, scope.cleanup)
                if not TaskDirectory.exists(path):
                    TaskDirectory.create(path, self.policy, sources, fields)
                scope.opened[Task, path] = open_task(path, self.policy, self.redis_url, scope.cleanup)
        task: Task = scope.opened[Task, path]
        task.files.refuse_changes(sources, fields)
        return task

    def require_sources(self, given: Mapping[str, Any]) -> None:
        if self.directory is None and self.sources is None and given.get("sources") is None:
            raise InputError("A review needs sources: give them when it is built, or in its input.")

    def locate(self, saved: str) -> Path:
        """The graph's own directory comes first: the checkpoints of one that was copied still name the original."""
        return self.directory or Path(saved)

    async def resume(self, state: ReviewState | Job, io: IO) -> tuple[Task, Standing]:
        """The task as its files are now, and where its history has brought it."""

        def read() -> tuple[Task, Standing]:
            opened = self.open(self.locate(state["directory"]), io.scope)
            files = TaskDirectory(opened.files.path, self.policy)
            if files.request_digest != state["request_digest"]:
                raise IntegrityError(f"{files.path / 'request.json'} has changed since the task began.")
            return Task(files, opened.reservations, opened.contexts), Standing(files, state["history"])

        return await io.wait(read)
