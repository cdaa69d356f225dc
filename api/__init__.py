"""The Supervisor pattern for LLM agents, as four LangGraph state machines whose rules are enforced by code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supervisor_graphs.graphs.ledger import create_ledger_supervisor
    from supervisor_graphs.graphs.one_step import create_supervisor
    from supervisor_graphs.graphs.research import create_research_supervisor
    from supervisor_graphs.graphs.review import create_review_supervisor
    from supervisor_graphs.reports import Report
    from supervisor_graphs.review import release_policy, run_review
    from supervisor_graphs.runtime.compiled import SupervisorGraph
    from supervisor_graphs.runtime.io import idempotency_key
    from supervisor_graphs.runtime.storage import open_storage
    from supervisor_graphs.state.errors import BusyError, InputError, IntegrityError
    from supervisor_graphs.state.events import Event
    from supervisor_graphs.state.limits import Budget, Limits
    from supervisor_graphs.state.team import Specialist
    from supervisor_graphs.stepping import Stepper

__all__ = [
    "Budget",
    "BusyError",
    "Event",
    "InputError",
    "IntegrityError",
    "Limits",
    "Report",
    "Specialist",
    "Stepper",
    "SupervisorGraph",
    "create_ledger_supervisor",
    "create_research_supervisor",
    "create_review_supervisor",
    "create_supervisor",
    "idempotency_key",
    "open_storage",
    "release_policy",
    "run_review",
]

# Imported on first use, so that the command line starts without loading LangGraph.
_HOMES = {
    "graphs.ledger": ["create_ledger_supervisor"],
    "graphs.one_step": ["create_supervisor"],
    "graphs.research": ["create_research_supervisor"],
    "graphs.review": ["create_review_supervisor"],
    "reports": ["Report"],
    "review": ["release_policy", "run_review"],
    "runtime.compiled": ["SupervisorGraph"],
    "runtime.io": ["idempotency_key"],
    "runtime.storage": ["open_storage"],
    "state.errors": ["BusyError", "InputError", "IntegrityError"],
    "state.events": ["Event"],
    "state.limits": ["Budget", "Limits"],
    "state.team": ["Specialist"],
    "stepping": ["Stepper"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
