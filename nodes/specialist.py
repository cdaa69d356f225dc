"""The two steps of a specialist's loop: ask its model, and run a tool."""

import json
import time
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from typing_extensions import TypedDict

from supervisor_graphs.nodes.approval import ask_a_person
from supervisor_graphs.nodes.citations import passages_of
from supervisor_graphs.nodes.conversation import provider_extras, read_calls, replay
from supervisor_graphs.prompts import Prompts
from supervisor_graphs.runtime.faults import OWN_ERRORS, passes_up
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.meter import Meter, seconds_left
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.observer import Observer
from supervisor_graphs.runtime.providers import chat_model, why_unfinished
from supervisor_graphs.runtime.text import clip, describe, storable
from supervisor_graphs.runtime.toolbox import Tool, as_text
from supervisor_graphs.runtime.waiting import Overtime
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import Limits
from supervisor_graphs.state.records import NO_USAGE, ResultStatus, Usage
from supervisor_graphs.state.team import ModelLike
from supervisor_graphs.state.transcript import Call, Halted, Said, Step, Transcript, admitted, calls_made, seconds_spent

GRACE = 5.0
"""How long a running tool may outlast a budget's deadline before it is abandoned."""


class Job(TypedDict):
    call: Call
    seconds_spent: float


def jobs(transcript: Transcript) -> list[Job]:
    steps = transcript["steps"]
    return [{"call": call, "seconds_spent": seconds_spent(steps)} for call in admitted(steps[-1])]


class ToolLoop:
    def __init__(
        self,
        model: ModelLike,
        tools: dict[str, Tool],
        *,
        prompts: Prompts,
        prompt: str,
        limits: Limits,
        max_tool_calls: int,
        variables: Mapping[str, str],
        instructions: str = "",
        approve: Collection[str] = (),
        timeout: float | None = None,
    ) -> None:
        self.tools = tools
        if unknown := [name for name in approve if name not in self.tools]:
            raise InputError(f"approve names {unknown[0]!r}, which is not one of the tools: {', '.join(self.tools)}.")
        self.prompts, self.prompt, self.variables, self.instructions = prompts, prompt, variables, instructions
        self.limits, self.max_tool_calls, self.timeout = limits, max_tool_calls, timeout
        self.approve = approve
        self._chat = chat_model(model)
        self._models: dict[tuple[str, ...], Model] = {}
        self._model_with(tuple(self.tools))

    async def model(self, transcript: Transcript, io: IO) -> Transcript:
        steps, began = transcript["steps"], time.monotonic()

        def halted(status: ResultStatus, cause: str, usage: Usage = NO_USAGE) -> Halted:
            seconds = time.monotonic() - began
            return {"kind": "halted", "status": status, "cause": cause, "usage": usage, "seconds": seconds}

        timeout = self._seconds_left(seconds_spent(steps))
        if timeout is not None and timeout <= 0:
            return {"steps": [halted("failed", self._timed_out)]}
        brief = steps[0]
        assert brief["kind"] == "brief"
        offered = tuple(brief.get("tools", self.tools))
        response = await self._model_with(offered).ask(
            io, self._messages(brief["variables"], offered, steps, io.scope.memo), timeout=timeout
        )
        if stop := response.stop:
            status: ResultStatus = "partial" if stop["status"] == "partial" else "failed"
            return {"steps": [halted(status, stop["error"] or self._timed_out, response.usage)]}

        message = response.message
        said: Said = {
            "kind": "said",
            "content": storable(message.content),
            "calls": [] if why_unfinished(message) else read_calls(message, steps, offered, self.max_tool_calls),
            "usage": response.usage,
            "seconds": time.monotonic() - began,
        }
        if extra := provider_extras(message):
            said["extra"] = extra
        if not said["calls"] and (flaw := response.flaw):
            return {"steps": [said, {**halted("failed", f"Its reply is no report: {flaw}."), "seconds": 0.0}]}
        return {"steps": [said]}

    async def tool(self, work: Job | Transcript, io: IO) -> Transcript:
        job: Any = jobs(work)[0] if "steps" in work else work  # type: ignore[arg-type]
        call, began = job["call"], time.monotonic()
        outcome = await self._run(call, self._seconds_left(job["seconds_spent"]), io)
        returned: Any = {"kind": "returned", "call": call["id"], "seconds": time.monotonic() - began, **outcome}
        for meter in io.scope.meters:
            if meter.budget.seconds:
                await meter.save(io.wait)
        return {"steps": [returned]}

    async def _run(self, call: Call, timeout: float | None, io: IO) -> dict[str, Any]:
        if "error" in call:
            return _failure(call["error"])
        name, args, note = call["name"], json.loads(call["args"]), ""
        if name in self.approve:
            choice = ask_a_person(io.scope.agent, {"name": name, "args": args})
            if choice["type"] == "reject":
                return _failure(f"A person refused this call. {storable(choice.get('message', ''))}".strip())
            if choice["type"] == "edit":
                name, args = choice["edited_action"]["name"], choice["edited_action"]["args"]
                note = f"[A person changed this call to {name} with {json.dumps(args, default=str)}.]\n"
                if name not in self.tools:
                    return _failure(f"{note}There is no such tool.")

        budget_left = seconds_left(io.scope.meters)
        if any(left is not None and left <= 0 for left in (timeout, budget_left)):
            return _failure("Not run: time is up.")
        if budget_left is not None:
            timeout = min(timeout or float("inf"), budget_left + GRACE)
        io.emit("tool_call", tool=name, args=args)
        meter = Meter()
        try:
            output = await self.tools[name].call(
                io.wait, call["id"], args, Observer(io.metered(meter)).config(), timeout
            )
            outcome = self._read(name, args, output, note)
        except Overtime:
            assert timeout is not None
            # A timer may fire a moment early, which must not leave time for another call.
            outcome = _failure("Abandoned: time is up.") | {"seconds": timeout + 1e-6}
        except OWN_ERRORS as error:
            if passes_up(error, io.checkpointer):
                raise
            outcome = _failure(note + describe(error))
        return outcome | {"usage": meter.usage} if meter.usage["model_calls"] else outcome

    def _read(self, name: str, args: dict[str, Any], output: Any, note: str) -> dict[str, Any]:
        def fit(text: str) -> Any:
            return storable(clip(text, self.limits.tool_result))

        if getattr(output, "status", None) == "error":
            return {"text": fit(note + as_text(output)), "failed": True}
        outcome = {"text": fit(note + as_text(output))}
        if self.tools[name].keeps_sources:
            found = passages_of(name, args, output)
            outcome["passages"] = [
                {"source": fit(passage["source"]), "text": fit(passage["text"])} for passage in found
            ]
        return outcome

    def _messages(
        self, variables: dict[str, str], offered: tuple[str, ...], steps: list[Step], memo: dict[Hashable, Any]
    ) -> list[BaseMessage]:
        earlier, replayed = memo.get(self) or (self._opening(variables, offered), 0)
        messages = [*earlier, *replay(steps[replayed:], self.max_tool_calls - calls_made(steps[:replayed]))]
        memo[self] = tuple(messages), len(steps)
        return messages

    def _opening(self, variables: dict[str, str], offered: tuple[str, ...]) -> list[BaseMessage]:
        brief = self.prompts.render(self.prompt, {**self.variables, **variables, "tools": ", ".join(offered)})
        return [*([SystemMessage(self.instructions)] if self.instructions else []), HumanMessage(brief)]

    def _model_with(self, offered: tuple[str, ...]) -> Model:
        if offered not in self._models:
            self._models[offered] = Model(self._chat, [self.tools[name].tool for name in offered])
        return self._models[offered]

    def _seconds_left(self, spent: float) -> float | None:
        return None if self.timeout is None else self.timeout - spent

    @property
    def _timed_out(self) -> str:
        return f"It timed out after {self.timeout:g} seconds."


def _failure(text: str) -> dict[str, Any]:
    return {"text": f"Error: {text}", "failed": True}
