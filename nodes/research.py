"""The steps of parallel research."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable
from typing_extensions import TypedDict

from supervisor_graphs.nodes.citations import check_report, list_sources
from supervisor_graphs.nodes.delegation import delegate, run_tool_loop
from supervisor_graphs.nodes.publishing import Ending
from supervisor_graphs.nodes.supervising import History, Supervising, full_task
from supervisor_graphs.prompts import elements
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.parsing import InvalidReply, read_object
from supervisor_graphs.runtime.providers import strict_format
from supervisor_graphs.runtime.text import clip
from supervisor_graphs.runtime.toolbox import Tool
from supervisor_graphs.state.records import COMPLETED, Stop, stop
from supervisor_graphs.state.replies import LeadDecision, Subtask
from supervisor_graphs.state.schemas import PlannedSubtask, ResearchState, Round, Update
from supervisor_graphs.state.transcript import Brief

_SCHEMA = strict_format(LeadDecision.model_json_schema())
_DECISION = re.compile(r'\A\s*(?:\{|```json)|"action"\s*:\s*"(?:done|spawn)"', re.IGNORECASE)
_KEPT_APART = "A subtask gets the documents or the web, never both. For the web, name only web tools."
_OPEN_QUESTIONS = re.compile(r"^[#*_ \d.]*open questions[*_ \r]*(?::|$)", re.IGNORECASE | re.MULTILINE)


class Assignment(TypedDict):
    run_id: str
    number: int
    subtask: PlannedSubtask


def assignments(state: ResearchState) -> list[Assignment]:
    """The latest round, read back from the saved plan."""
    running = [subtask for subtask in state["plan"][-1]["subtasks"] if not subtask["deferred"]]
    numbered = enumerate(running, len(state["results"]) + 1)
    return [{"run_id": state["run"]["id"], "number": number, "subtask": subtask} for number, subtask in numbered]


class Research(Supervising[ResearchState]):
    prompt_names = ("lead", "subagent", "forced_report", "citation")

    def __init__(
        self,
        tools: dict[str, Tool],
        citation_model: Model,
        citation_chars: int,
        max_subagents: int,
        max_rounds: int,
        *shared: Any,
    ) -> None:
        super().__init__(*shared)
        self.tools, self.citation_model, self.citation_chars = tools, citation_model, citation_chars
        self.max_subagents, self.max_rounds = max_subagents, max_rounds

    async def lead(self, state: ResearchState, io: IO) -> Update:
        tools = "\n".join(f"- {name}: {' '.join(tool.tool.description.split())}" for name, tool in self.tools.items())
        if {"documents", "web"} <= set(map(self._reach, self.tools)):
            tools += f"\n{_KEPT_APART}"
        variables = {**_knowledge(state), "tools": tools or "none", "max_subagents": str(self.max_subagents)}
        return await self.decide(state, io, "lead", variables, _SCHEMA)

    async def validate(self, state: ResearchState, io: IO) -> Update:
        decision, update = self.check(state, io, LeadDecision)
        if decision is None:
            return self._carry_on(update)
        if decision.subtasks is None:
            return update | {"draft": decision.report}
        subtasks = [
            {**subtask.model_dump(), "tools": self._tools_for(subtask), "deferred": index >= self.max_subagents}
            for index, subtask in enumerate(decision.subtasks)
        ]
        return update | {"plan": [{"round": len(state["plan"]) + 1, "subtasks": subtasks}]}

    async def subagent(self, graph: Runnable[Any, Any], assignment: Assignment, io: IO) -> Update:
        subtask, number = assignment["subtask"], assignment["number"]
        variables = {
            "objective": subtask["objective"],
            "output": subtask["output"],
            "boundaries": subtask["boundaries"],
        }
        brief: Brief = {"kind": "brief", "variables": variables, "tools": subtask["tools"]}
        io, work = await self.metered(assignment["run_id"], io), partial(run_tool_loop, graph, brief)
        result, outcome = await delegate(io, f"subagent-{number}", number, subtask["objective"], work, self.limits)
        is_fruitful = outcome.status == "completed" or (outcome.text and outcome.passages)
        return {
            "results": [result],
            "usage": outcome.usage,
            "passages": list(outcome.passages),
            "fruitful": [number] if is_fruitful else [],
        }

    async def forced_report(self, state: ResearchState, io: IO) -> Update:
        report, update = await self.write(state, io, "forced_report", _knowledge(state), _read_report)
        if report is None and "stop" not in update:
            return update
        at_cap = stop("partial", "max-rounds", f"The research used all {self.max_rounds} rounds (max_rounds).")
        setback = state.get("setback") or at_cap
        if report is None:
            # Whatever kept the lead from writing, the findings themselves can stand in.
            report = _findings(state)
            setback = _noting(setback, f"The lead could not write the report: {update['stop']['error']}")
        draft = _with_open_questions(report, state)
        return {"usage": update["usage"], "rejected": None, "draft": draft, "setback": setback}

    async def cite(self, state: ResearchState, io: IO) -> Update:
        if not state["draft"]:
            return {}
        sources = list_sources(state["passages"])
        share = _fair_share([len(source["text"]) for source in sources], self.citation_chars)
        listed = (
            ({"number": number, "name": source["source"]}, {"text": clip(source["text"], share)})
            for number, source in enumerate(sources, 1)
        )
        prompt = self.prompts.render("citation", {"report": state["draft"], "sources": elements("source", listed)})
        io = await self.metered(state["run"]["id"], io.within(agent="citation"))
        response = await self.citation_model.ask(io, [HumanMessage(prompt)])
        update: Update = {"usage": response.usage}
        if response.stop and response.stop["status"] == "partial":
            return update | {"stop": response.stop}
        if why := response.stop["error"] if response.stop else response.flaw:
            return update | {"citation_error": f"The citation agent failed: {why}"}
        return update | {"cited": response.prose}

    def conclude(self, state: ResearchState) -> Ending:
        halt = state.get("stop")
        out_of_budget = halt is not None and halt["status"] == "partial"
        draft = state["draft"] or (_findings(state) if out_of_budget else "")
        report = check_report(draft, state["cited"] or None, state["passages"])
        setback = state.get("setback")
        ended = _noting(setback, halt["error"]) if setback and halt else setback or halt
        if ended is None and state["results"] and not state["fruitful"]:
            ended = stop("partial", "no-findings", "No subagent brought anything back.")
        if flaw := "The citation agent changed the wording" if report.changed else state.get("citation_error"):
            kept = "The report keeps the draft's wording and its own citations."
            ended = _noting(ended or stop("partial", "citation-failed"), flaw, kept)
        extras = {"sources": report.sources, "unsupported_claims": report.unsupported}
        return Ending(ended or COMPLETED, report.text or None, extras)

    def _carry_on(self, update: Update) -> Update:
        """A lead that twice replies badly does not end the run: the report is written from what there is."""
        if "stop" not in update:
            return update
        return {"setback": {**update["stop"], "status": "partial"}, "rejected": None}

    def _tools_for(self, subtask: Subtask) -> list[str]:
        named = {name.strip().casefold() for name in subtask.tools}
        chosen = [name for name in self.tools if name.casefold() in named] or list(self.tools)
        reach = {name: self._reach(name) for name in chosen}
        # With both, a planted instruction could have a subagent send the user's documents out.
        return [name for name in chosen if reach[name] != "web" or "documents" not in reach.values()]

    def _reach(self, name: str) -> str:
        return str((self.tools[name].tool.metadata or {}).get("reach"))


def _noting(ended: Stop, *notes: str | None) -> Stop:
    """The first reason to stop stands, and what went wrong later joins its error."""
    error = ended["error"] or ""
    causes = [error, *(note for note in notes if note and note not in error)]
    return {**ended, "error": " ".join(f"{cause.rstrip('. ')}." for cause in causes if cause)}


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The length at which to clip texts so that together they fit. Long ones get what short ones leave."""
    for taken, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - taken)):
            return share
        room -= size
    return max(sizes, default=0)


def _knowledge(state: ResearchState) -> dict[str, str]:
    planned = (
        (
            {"round": round["round"], "status": "not yet run" if subtask["deferred"] else "run"},
            {"goal": subtask["objective"], "returns": subtask["output"], "leaves_out": subtask["boundaries"]},
        )
        for round in state["plan"]
        for subtask in round["subtasks"]
    )
    # Subagents differ only in name, so a brief that any of them has had is a repeat.
    findings = History().of([{**result, "agent": "subagent"} for result in state["results"]])
    return {"question": full_task(state), "plan": elements("subtask", planned), "findings": findings}


def _read_report(text: str) -> str:
    """A lead that has been replying in JSON may go on doing so."""
    if not _DECISION.search(text):
        return text
    report = read_object(text, ["report"]).get("report")
    if not isinstance(report, str) or not report.strip():
        raise InvalidReply("the report itself is wanted now, as text")
    return report


def _findings(state: ResearchState) -> str:
    found = [state["results"][number - 1] for number in sorted(state["fruitful"])]
    sections = [f"## {_one_line(result['instruction'])}\n\n{result['report']}" for result in found]
    return "\n\n".join(["# The findings, as the subagents reported them", *sections]) if found else ""


def _with_open_questions(draft: str, state: ResearchState) -> str:
    """Code knows some of what is open, whether or not the lead lists it."""
    if _OPEN_QUESTIONS.search(draft):
        return draft
    answered = {result["instruction"] for result in state["results"] if result["status"] == "completed"}
    unanswered = [f"- {_one_line(objective)}" for objective in _objectives(state["plan"]) if objective not in answered]
    return "\n".join([f"{draft.rstrip()}\n\n## Open questions\n", *unanswered]).lstrip() if unanswered else draft


def _objectives(plan: Sequence[Round]) -> list[str]:
    return list(dict.fromkeys(subtask["objective"] for round in plan for subtask in round["subtasks"]))


def _one_line(text: str) -> str:
    return " ".join(text.split())
