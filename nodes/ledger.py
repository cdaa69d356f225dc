"""The steps of the ledger orchestrator."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from supervisor_graphs.nodes.delegation import log, summarise
from supervisor_graphs.nodes.publishing import Ending
from supervisor_graphs.nodes.supervising import full_task, history, rejections
from supervisor_graphs.nodes.team import TeamSupervising
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.parsing import InvalidReply, read_object, validate
from supervisor_graphs.runtime.providers import strict_format
from supervisor_graphs.state.limits import require_counts
from supervisor_graphs.state.records import COMPLETED, Stop, stop
from supervisor_graphs.state.replies import NamedResult, Progress
from supervisor_graphs.state.schemas import LedgerState, Update

_POINTER = re.compile(r"""\{\s*+["']?answer_from\b[^{}]*+\}""", re.IGNORECASE)
_LONGEST_REMARK = 300
"""More text than this beside a pointer to a result is an answer in its own right."""


@dataclass(frozen=True)
class Caps:
    stall_threshold: int
    max_turns: int
    max_replans: int

    def __post_init__(self) -> None:
        require_counts(0, stall_threshold=self.stall_threshold, max_replans=self.max_replans)
        require_counts(1, max_turns=self.max_turns)

    def is_stalled(self, state: LedgerState) -> bool:
        return state["stall_count"] > self.stall_threshold

    def reached(self, state: LedgerState) -> Stop | None:
        """The cap that stands in the way of another turn."""
        if state["ledgers"][-1].get("is_complete"):
            return None
        if state["turn"] >= self.max_turns:
            return stop("partial", "max-turns", f"The team used all {self.max_turns} turns (max_turns).")
        if self.is_stalled(state) and state["replans"] >= self.max_replans:
            return stop("partial", "max-replans", f"The team stalled after {self.max_replans} replans (max_replans).")
        return None


class Orchestrator(TeamSupervising[LedgerState]):
    prompt_names = ("task_ledger", "progress_ledger", "final_answer", "specialist")

    def __init__(self, caps: Caps, *shared: Any) -> None:
        super().__init__(*shared)
        self.caps = caps

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = Progress.model_json_schema()
        for field in schema["properties"].values():
            # Fields may be missing from a reply that is complete, but a provider should never leave them null.
            field.update(field.pop("anyOf", [{}])[0])
        return strict_format(schema, agents=self.names.all)

    async def plan(self, state: LedgerState, io: IO) -> Update:
        task, last, results = full_task(state), state["task_ledger"], state["results"]
        so_far = f"The last ledger:\n{last}\n\nAll results:\n{history(state, io)}" if last else ""
        variables = {"team_descriptions": self.descriptions, "task": task, "history": so_far}
        written, update = await self.write(state, io, "task_ledger", variables, str.strip)
        if written is None:
            return update
        text = f"Task:\n{task}\n\nTeam:\n{self.descriptions}\n\n{written}"
        turn = state["turn"] if last else 0
        if last:
            _note(io, "replan", turn, state["stall_count"])
        entry = {"kind": "task", "turn": turn, "stall_count": 0, "rejected": rejections(state), "text": text}
        return (
            update
            | _recorded(io, entry)
            | {
                "task_ledger": text,
                "replans": state["replans"] + 1 if last else 0,
                "history_start": len(results),
            }
        )

    async def progress(self, state: LedgerState, io: IO) -> Update:
        variables = {
            "task_ledger": state["task_ledger"],
            "history": history(state, io, state["history_start"]),
            "team_names": ", ".join(self.names.all),
        }
        return await self.decide(state, io, "progress_ledger", variables, self.schema)

    async def validate(self, state: LedgerState, io: IO) -> Update:
        progress, update = self.check(state, io, Progress, names=self.names)
        # Here a second unusable reply costs a turn, not the run.
        if progress is None and not update.pop("stop", None):
            return update
        is_moving = progress is not None and (
            progress.is_complete or (progress.is_progressing and not progress.is_in_loop)
        )
        turn, stall_count = state["turn"] + 1, 0 if is_moving else state["stall_count"] + 1
        entry = {
            "kind": "progress",
            "turn": turn,
            "stall_count": stall_count,
            "rejected": update.get("rejected") or rejections(state),
            **(progress.model_dump() if progress else dict.fromkeys(Progress.model_fields)),
        }
        update |= _recorded(io, entry) | {"rejected": None}
        if not is_moving:
            _note(io, "stall", turn, stall_count)
        return update

    async def end_turn(self, state: LedgerState, io: IO) -> Update:
        """Changes nothing: it is where the workers' paths join and the caps are checked."""
        return {}

    async def final_answer(self, state: LedgerState, io: IO) -> Update:
        cap = self.caps.reached(state)
        variables = {
            "task_ledger": state["task_ledger"],
            "history": history(state, io),
            "stopped": (cap and cap["error"]) or "",
        }
        answer, update = await self.write(state, io, "final_answer", variables, partial(_read_answer, state))
        rejected = update.get("rejected") or rejections(state)
        if cap:
            # One call only. If it fails, the results stand in for the answer and the cap is still the reason.
            update = {"usage": update["usage"]}
        if rejected and (cap or answer):
            update["rejected_answers"] = rejected
        return update | ({"draft": answer} if answer else {})

    def conclude(self, state: LedgerState) -> Ending:
        ended = state.get("stop") or self.caps.reached(state) or COMPLETED
        answer = state["draft"] or None
        if answer is None and ended["status"] == "partial":
            found = summarise(state["results"]) or "No worker had reported."
            answer = f"No final answer was written. {ended['error']}\n\n{found}"
        return Ending(ended, answer, {"last_rejected": [*(state.get("rejected_answers") or ()), *rejections(state)]})


def _read_answer(state: LedgerState, text: str) -> str:
    """The answer as written, or the report that it points to."""
    pointer = _POINTER.search(text)
    if pointer is None:
        return text
    if len(text) - len(pointer[0]) > _LONGEST_REMARK:
        bare = text.strip().strip("`").removeprefix("json").strip()
        if bare.startswith(pointer[0]) or bare.endswith(pointer[0]):
            raise InvalidReply("give the answer or answer_from, not both")
        return text
    named = validate(NamedResult, read_object(text, NamedResult.model_fields), results=state["results"])
    if named.answer_from is None:
        raise InvalidReply("answer_from must be the number of a completed result")
    return state["results"][named.answer_from - 1]["report"]


def _recorded(io: IO, entry: dict[str, Any]) -> Update:
    io.emit("ledger", **entry)
    log.info("Turn %d: %s ledger, stall count %d", entry["turn"], entry["kind"], entry["stall_count"], extra=entry)
    return {"ledgers": [entry], "turn": entry["turn"], "stall_count": entry["stall_count"]}


def _note(io: IO, what: str, turn: int, stall_count: int) -> None:
    io.emit(what, turn=turn, stall_count=stall_count)
    log.info("Turn %d: %s", turn, what, extra={"kind": what, "turn": turn, "stall_count": stall_count})
