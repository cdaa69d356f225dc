"""Builds the graph that a command's settings describe."""

import hashlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from supervisor_graphs import (
    Budget,
    InputError,
    SupervisorGraph,
    create_ledger_supervisor,
    create_research_supervisor,
    create_supervisor,
)
from supervisor_graphs.cli.endpoint import connect
from supervisor_graphs.cli.settings import Settings
from supervisor_graphs.demo import DOCUMENTS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.graphs.review import ReviewGraph
from supervisor_graphs.runtime.text import describe
from supervisor_graphs.teams import default_team
from supervisor_graphs.tools import document_tools, web_tools

_BUILDERS: dict[str, Callable[..., SupervisorGraph]] = {
    "one-step": create_supervisor,
    "ledger": create_ledger_supervisor,
    "research": create_research_supervisor,
}
_FORMATS: dict[str, Any] = {".mmd": "mermaid", ".svg": "svg", ".png": "png"}


def build(settings: Settings) -> SupervisorGraph:
    def model() -> BaseChatModel:
        return demo_model() if settings.demo else connect(settings.model, settings.base_url)

    builder = _BUILDERS[settings.variant]
    if unknown := [cap for cap in settings.caps if cap not in inspect.signature(builder).parameters]:
        raise InputError(f"--{unknown[0].replace('_', '-')} does not go with the {settings.variant} variant.")
    options: dict[str, Any] = {**settings.caps, **({"budget": Budget(**settings.budget)} if settings.budget else {})}
    if settings.graph:
        if settings.docs or settings.approve:
            raise InputError("--docs and --approve are for the default team. With --graph, your file sets the tools.")
        own = _load(settings.graph, model)
        if not isinstance(own, SupervisorGraph):
            return builder(model(), own, **options)
        if isinstance(own, ReviewGraph) and not settings.demo:
            raise InputError(f"{settings.graph} is a review, which takes evidence and not a task.")
        if options or settings.variant != "one-step":
            raise InputError(f"{settings.graph} is a whole graph, so it sets its own variant, caps and budget.")
        return own
    if settings.variant != "research":
        return builder(model(), default_team(_documents(settings), approve=settings.approve), **options)
    if not (settings.docs or settings.web or settings.demo):
        raise InputError("Research needs somewhere to look: pass --docs DIR, --web or both.")
    return builder(
        model(), [*_documents(settings), *(web_tools() if settings.web else ())], approve=settings.approve, **options
    )


def draw(variant: Any, own: str | None, out: Path | None, subgraphs: bool) -> int:
    if out and out.suffix.lower() not in _FORMATS:
        raise InputError(f"A diagram is a {', '.join(_FORMATS)} file, not {out.name}.")
    if own and not os.environ.get("OPENAI_API_KEY"):
        # A model given by name wants a key as soon as it is built, though drawing calls none.
        os.environ["OPENAI_API_KEY"] = "none"
    if variant == "review" and not own:
        from supervisor_graphs import create_review_supervisor, release_policy

        graph = create_review_supervisor(demo_model(), release_policy)
    else:
        graph = build(Settings(variant=variant if variant == "ledger" or not own else "one-step", graph=own, demo=True))
    picture = graph.draw(_FORMATS[out.suffix.lower()] if out else "mermaid", subgraphs=subgraphs)
    if out:
        out.write_bytes(picture if isinstance(picture, bytes) else picture.encode())
    else:
        print(picture, end="")
    return 0


def _documents(settings: Settings) -> list[BaseTool]:
    if settings.demo:
        return document_tools(DOCUMENTS)
    if settings.docs is None:
        return []
    # Kept between runs, so that only changed files are read again.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "supervisor-graphs")
    return document_tools(
        settings.docs, index=cache / f"{hashlib.sha256(bytes(settings.docs)).hexdigest()[:16]}.sqlite"
    )


def _load(reference: str, model: Callable[[], BaseChatModel]) -> Any:
    """A graph or a list of specialists, or a function that makes either from the model."""
    file, _, name = reference.rpartition(":")
    if not name.isidentifier() or not Path(file).is_file():
        raise InputError(f"--graph takes file.py:name, with a file that exists, not {reference!r}.")
    sys.path.insert(0, str(Path(file).parent))
    try:
        with redirect_stdout(sys.stderr):
            found = runpy.run_path(file, run_name=Path(file).stem).get(name)
            if inspect.isfunction(found):
                found = found(model()) if inspect.signature(found).parameters else found()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} could not be loaded: {describe(error)}") from error
    if not isinstance(found, SupervisorGraph | list | tuple):
        raise InputError(
            f"{reference} must be a supervisor graph, a list of Specialist, or a function that returns either."
        )
    return found
