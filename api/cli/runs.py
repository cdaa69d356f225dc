"""Starting and resuming a run in its directory."""

import asyncio
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from supervisor_graphs import InputError, Report, SupervisorGraph, open_storage
from supervisor_graphs.cli import endpoint, pauses
from supervisor_graphs.cli.display import conclude, live
from supervisor_graphs.cli.exits import say
from supervisor_graphs.cli.graphs import build
from supervisor_graphs.cli.settings import WITHHELD, Settings
from supervisor_graphs.demo import NOTE
from supervisor_graphs.runtime.entry import read_input
from supervisor_graphs.runtime.files import new_run_path
from supervisor_graphs.runtime.storage import hold
from supervisor_graphs.runtime.waiting import wait_async
from supervisor_graphs.runtime.watching import watch

THREAD: RunnableConfig = {"configurable": {"thread_id": "run"}}


def start(settings: Settings, out: Path | None, json: bool) -> int:
    directory = out or new_run_path(settings.variant)
    _refuse_if_used(directory)
    if not settings.demo:
        settings.model, settings.base_url = endpoint.model_name(settings.model), endpoint.base_url(settings.base_url)
    if settings.docs:
        settings.docs = settings.docs.expanduser().resolve()
    if settings.graph:
        settings.graph = str(Path(settings.graph).absolute())
    graph = build(settings)
    read_input({"task": settings.task}, graph.builder.limits)
    with hold(directory / ".lock", f"The directory {directory}"):
        _refuse_if_used(directory)
        settings.save(directory)
        return _carry_on(graph, settings, directory, pauses.Answers(), json)


def resume(directory: Path, answers: pauses.Answers, model: str | None, base_url: str | None, json: bool) -> int:
    settings = Settings.load(directory)
    settings.model = endpoint.model_name(model or settings.model)
    if settings.base_url == WITHHELD and not endpoint.base_url(base_url):
        raise InputError("This run's base URL was not stored, since it may hold a key. Pass --base-url again.")
    settings.base_url = endpoint.base_url(base_url or (None if settings.base_url == WITHHELD else settings.base_url))
    with hold(directory / ".lock", f"The directory {directory}"):
        if (directory / "output").exists() and not (directory / "memory.sqlite").exists():
            raise InputError(f"{directory} has lost its memory.sqlite, and starting again would overwrite its report.")
        graph = build(settings)
        if model or base_url:
            settings.save(directory)
        return _carry_on(graph, settings, directory, answers, json)


def _carry_on(graph: SupervisorGraph, settings: Settings, directory: Path, answers: pauses.Answers, json: bool) -> int:
    note, go_on = NOTE if settings.demo else None, f"supervise resume {shlex.quote(str(directory))}"
    if note:
        say(note)
    with open_storage(directory / "memory.sqlite") as storage:
        graph = graph.copy({"checkpointer": storage})
        saved = graph.get_state(THREAD)
        input: Any = None if saved.created_at else {"task": settings.task}
        if answers:
            input = Command(resume=answers.to(saved.interrupts))
        try:
            while True:
                # What a tool prints must not get into the result.
                with redirect_stdout(sys.stderr), live() as show:
                    # Async, where Ctrl-C cancels every branch at once.
                    output = asyncio.run(watch(wait_async, graph, input, THREAD, show))
                report = Report(output, settings.task, note=note)
                report.save(directory / "output")
                if not (given := pauses.ask(output.get("__interrupt__", ()))):
                    break
                input = Command(resume=given)
        except BaseException as error:
            error.add_note(f"What was saved is kept. To go on: {go_on}")
            raise
    choices = " --approve (or --reject REASON, --edit JSON, --answer TEXT)" if "waiting" in report.data else ""
    return conclude(report.data, directory, json, go_on + choices)


def _refuse_if_used(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(path.name[0] != "." for path in directory.iterdir())):
        raise InputError(
            f"{directory} is not empty, and a new run never overwrites. Choose another --out, or resume it."
        )
