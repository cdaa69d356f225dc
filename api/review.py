"""Running an evidence review in a directory, and checking one afterwards."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.graph import StateGraph

from supervisor_graphs.graphs.review import create_review_supervisor
from supervisor_graphs.nodes.review.directory import TaskDirectory, checked_sources
from supervisor_graphs.nodes.review.junit import read_junit
from supervisor_graphs.nodes.review.policy import Evidence, Policy, Role, Sources
from supervisor_graphs.nodes.review.release import release_policy
from supervisor_graphs.nodes.review.report import replay, report_files
from supervisor_graphs.nodes.review.sources import read_sources
from supervisor_graphs.nodes.review.task import DATABASE, THREAD, open_task, own
from supervisor_graphs.reports import Report
from supervisor_graphs.runtime.compiled import SupervisorGraph
from supervisor_graphs.runtime.files import write_atomically
from supervisor_graphs.runtime.storage import open_storage
from supervisor_graphs.runtime.waiting import Waiter, run_now, wait_async, wait_blocking
from supervisor_graphs.runtime.watching import OnEvent, watch
from supervisor_graphs.state.errors import InputError, IntegrityError
from supervisor_graphs.state.review import RequestSettings, ReviewState
from supervisor_graphs.state.team import ModelLike

__all__ = [
    "Evidence",
    "OpenReview",
    "Policy",
    "Role",
    "open_review",
    "read_junit",
    "read_sources",
    "release_policy",
    "run_review",
    "verify_review",
]

StopAfter = Literal["decision", "delegation", "report"]
Directory = str | os.PathLike[str]

_PAUSES: dict[str | None, dict[str, Any]] = {
    None: {},
    "decision": {"interrupt_after": ["validate"]},
    "delegation": {"interrupt_after": ["collect"]},
    "report": {"interrupt_before": ["publish"]},
}


class ReviewOptions(RequestSettings, total=False):
    role_models: Mapping[str, ModelLike] | None
    redis_url: str | None
    prompts: Mapping[str, str] | None


@dataclass(frozen=True)
class OpenReview:
    """A review on its directory's own checkpoints. To step it, give `graph`, `input` and `config` to a `Stepper`."""

    graph: SupervisorGraph
    input: dict[str, str]
    config: RunnableConfig
    directory: Path
    policy: Policy
    note: str | None = None
    """Put at the head of `report.html`."""

    def run(self, stop_after: StopAfter | None = None, *, on_event: OnEvent | None = None) -> dict[str, Any]:
        return run_now(self._run(stop_after, on_event, wait_blocking))

    async def arun(self, stop_after: StopAfter | None = None, *, on_event: OnEvent | None = None) -> dict[str, Any]:
        return await self._run(stop_after, on_event, wait_async)

    async def _run(self, stop_after: StopAfter | None, on_event: OnEvent | None, wait: Waiter) -> dict[str, Any]:
        if stop_after not in _PAUSES:
            raise InputError(f"stop_after is decision, delegation or report, not {stop_after!r}.")
        # LangGraph would step over the pause that it is already at.
        if not (stop_after == "report" and await wait(self._is_at_report)):
            result = await watch(wait, self.graph, self.input, self.config, on_event, **_PAUSES[stop_after])
            if status := result.get("status"):
                if status != "failed":
                    await wait(self._draw_page)
                return result
        saved = (await wait(partial(self.graph.get_state, self.config))).values
        if "resume_at" in (saved.get("stop") or {}):
            return await self._run(None, on_event, wait)  # An outage is no report to pause at.
        return {
            **{key: value for key, value in saved.items() if key in self.graph.output_channels},
            **dict.fromkeys(("stop_reason", "error", "answer", "conclusion")),
            "status": "paused",
            "expires_at": TaskDirectory(self.directory, self.policy).request.expires_at.isoformat(timespec="seconds"),
        }

    def _is_at_report(self) -> bool:
        return self.graph.get_state(self.config).next == ("publish",)

    def _draw_page(self) -> None:
        """The page is only a view of `report.json`. It is drawn afresh, so that an altered one does not last."""
        report = Report(read_sources(self.directory / "output/report.json"), note=self.note)
        write_atomically(self.directory / "output/report.html", report.html())


@contextmanager
def open_review(
    model: ModelLike,
    directory: Directory,
    sources: Sources | None = None,
    *,
    goal: str | None = None,
    policy: Policy = release_policy,
    **options: Unpack[ReviewOptions],
) -> Iterator[OpenReview]:
    """Opens the task in `directory`. Its first run creates it, and needs `sources`."""
    path = Path(directory).resolve()
    graph = create_review_supervisor(model, policy, sources=sources, directory=path, **options)
    if TaskDirectory.exists(path):
        goal = TaskDirectory(path, policy).request.goal if goal is None else goal
    elif sources is None and not (path / "sources.json").exists():
        raise InputError(f"There is no review in {path}, and a new one needs sources.")
    elif goal is None:
        known = checked_sources(policy, read_sources(path / "sources.json") if sources is None else sources)
        goal = f"Review {policy.subject(known)} under the {policy.name} policy."
    with open_storage(path / DATABASE) as storage:
        graph.checkpointer = storage
        yield OpenReview(graph, {"task": goal}, {"configurable": {"thread_id": THREAD}}, path, policy)


def run_review(
    model: ModelLike,
    directory: Directory,
    sources: Sources | None = None,
    *,
    goal: str | None = None,
    policy: Policy = release_policy,
    stop_after: StopAfter | None = None,
    **options: Unpack[ReviewOptions],
) -> dict[str, Any]:
    """Creates the task in `directory` or resumes the one there, and runs it to its end or to `stop_after`."""
    with open_review(model, directory, sources, goal=goal, policy=policy, **options) as review:
        return review.run(stop_after)


def verify_review(directory: Directory, policy: Policy = release_policy) -> dict[str, Any]:
    """Replays a published review with no model. Returns its report, or raises `IntegrityError`."""
    path = Path(directory).resolve()
    if not TaskDirectory.exists(path):
        raise InputError(f"There is no review in {path}.")
    if not (path / "output/report.json").exists():
        raise InputError(f"The review in {path} has published no report yet.")
    with ExitStack() as cleanup:
        own(path, cleanup)
        task = open_task(path, policy, None, cleanup)
        try:
            claimed = read_sources(path / "output/report.json")
            report = replay(task, claimed["history"], claimed["status"], claimed["stop_reason"])
        except (InputError, KeyError, TypeError) as error:
            raise IntegrityError(f"{path / 'output/report.json'} is not a review's report: {error}") from error
        for name, text in report_files(report).items():
            if not (path / name).is_file() or (path / name).read_bytes() != text.encode():
                raise IntegrityError(f"{path / name} is not the report that the history gives.")
        saved = _saved_state(path)
        # A review that ran on another checkpointer has no checkpoints here.
        if saved and (saved["history"], saved["request_digest"]) != (report["history"], task.files.request_digest):
            raise IntegrityError(f"The checkpoints in {path} hold another history or request than its report.")
    return report


def _saved_state(path: Path) -> dict[str, Any]:
    reader = StateGraph(ReviewState).add_node("read", lambda state: {}).add_edge(START, "read")
    with open_storage(path / DATABASE) as storage:
        return dict(reader.compile(storage).get_state({"configurable": {"thread_id": THREAD}}).values)
