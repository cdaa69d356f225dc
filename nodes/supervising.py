"""The steps that the one-step, research and ledger supervisors share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar
from uuid import uuid4

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic import BaseModel

from supervisor_graphs.nodes.delegation import log
from supervisor_graphs.nodes.publishing import Ending, publish
from supervisor_graphs.nodes.structuring import ResponseFormat
from supervisor_graphs.prompts import Prompts, elements
from supervisor_graphs.runtime.entry import last_human
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.models import Model, Response
from supervisor_graphs.runtime.parsing import InvalidReply, read_object, validate
from supervisor_graphs.runtime.text import clip
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import Budget, Limits
from supervisor_graphs.state.records import FORMAT, Rejection, Result, Stop, stop
from supervisor_graphs.state.schemas import State, Update
from supervisor_graphs.state.team import ModelLike

S = TypeVar("S", bound=State)
R = TypeVar("R", bound=BaseModel)
T = TypeVar("T")

ATTEMPTS = 2
"""An unusable reply is asked for once more."""


class Supervising(ABC, Generic[S]):
    prompt_names: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        model: ModelLike,
        prompts: Mapping[str, str] | None,
        budget: Budget | None,
        limits: Limits | None,
        response_format: type[BaseModel] | None,
    ) -> None:
        for name, setting, kind in (("budget", budget, Budget), ("limits", limits, Limits)):
            if not isinstance(setting, kind | None):
                raise InputError(f"{name} takes {kind.__name__}(...), not {setting!r}.")
        self.model = Model(model)
        self.prompts = Prompts((*self.prompt_names, "retry", "structured_response"), prompts)
        self.budget, self.limits = budget, limits or Limits()
        self.response_format = None if response_format is None else ResponseFormat(response_format)

    @abstractmethod
    def conclude(self, state: S) -> Ending:
        """How the run ends if it is published now."""

    async def intake(self, nodes: Collection[str], state: S, io: IO) -> Update:
        """Starts a task with nothing of the thread's last one but its question and answer."""
        stale = {key: None for key, value in state.items() if value and key not in ("task", "messages", "earlier")}
        update: Update = {**stale, "usage": None, "run": {"format": FORMAT, "id": uuid4().hex, "nodes": [*nodes]}}
        asked = last_human(_messages(state))
        if "messages" in state and (asked is None or asked.text != state["task"]):
            update["messages"] = [HumanMessage(state["task"])]
        return update

    async def structure(self, state: S, io: IO) -> Update:
        """Gives a completed run its `structured_response`. An answer that already fits needs no call."""
        ending, wanted = self.conclude(state), self.response_format
        if wanted is None or ending.stop["status"] != "completed" or ending.answer is None:
            return {}
        if ending.answer.lstrip().startswith(("{", "```")):
            with suppress(InvalidReply):
                return {"structured_response": wanted.read(ending.answer)}
        variables = {"answer": ending.answer, "schema": json.dumps(wanted.schema)}
        structured, update = await self.write(
            state, io, "structured_response", variables, wanted.read, wanted.for_provider
        )
        return update | {"structured_response": structured}

    async def publish(self, state: S, io: IO) -> Update:
        ending = self.conclude(state)
        usage = (await io.meter(state["run"]["id"], self.budget)).usage if self.budget else None
        update = publish(state, io, ending, usage)
        if self.response_format and "structured_response" not in state:
            update["structured_response"] = None
        if io.checkpointer and "messages" not in state and "resume_at" not in ending.stop:
            update["earlier"] = [{"task": state["task"], "answer": ending.as_reply(state["results"])}]
        return update

    async def metered(self, run_id: str, io: IO) -> IO:
        return io.metered(await io.meter(run_id, self.budget)) if self.budget else io

    async def ask(
        self, state: S, io: IO, prompt: str, variables: Mapping[str, str], schema: dict[str, Any] | None = None
    ) -> tuple[Response, Update]:
        """One call to the supervisor's model. The update holds its cost and, if there was no reply, the stop."""
        text = self.prompts.render(prompt, variables)
        if rejected := rejections(state):
            text += "\n\n" + self.prompts.render("retry", {"error": rejected[-1]["reason"]}, within=prompt)
        response = await self.model.ask(await self.metered(state["run"]["id"], io), [HumanMessage(text)], schema=schema)
        return response, {"usage": response.usage, **stop_update(response, io)}

    async def decide(
        self, state: S, io: IO, prompt: str, variables: Mapping[str, str], schema: dict[str, Any]
    ) -> Update:
        response, update = await self.ask(state, io, prompt, variables, schema)
        return update if response.stop else update | {"decision": proposal(response, schema)}

    def check(self, state: S, io: IO, reply: type[R], **context: Any) -> tuple[R | None, Update]:
        """Validates the decision in state, which a person may have edited since the model made it."""
        decision = state["decision"]
        try:
            checked = read_proposal(reply, decision, **context)
        except InvalidReply as problem:
            return None, reject(state, io, as_written(decision), problem)
        fields = checked.model_dump(exclude_none=True)
        io.emit("decision", decision=fields)
        update: Update = {"rejected": None} if state.get("rejected") else {}
        if any(decision.get(name) != fields.get(name) for name in {*fields, *decision}):
            update["decision"] = fields
        return checked, update

    async def write(
        self,
        state: S,
        io: IO,
        prompt: str,
        variables: Mapping[str, str],
        read: Callable[[str], T],
        schema: dict[str, Any] | None = None,
    ) -> tuple[T | None, Update]:
        """Asks for a reply that needs no validation step of its own. The graph asks again while it is `rejected`."""
        response, update = await self.ask(state, io, prompt, variables, schema)
        if response.stop:
            return None, update
        try:
            if response.flaw:
                raise InvalidReply(response.flaw)
            value = read(response.prose)
        except InvalidReply as problem:
            return None, update | reject(state, io, response.text, problem)
        return value, update | ({"rejected": None} if state.get("rejected") else {})


def stop_update(response: Response, io: IO) -> Update:
    if response.stop and response.stop["reason"] == "model-error":
        return {"stop": {**response.stop, "resume_at": io.config["metadata"]["langgraph_node"]}}
    return {"stop": response.stop} if response.stop else {}


def proposal(response: Response, schema: dict[str, Any]) -> dict[str, Any]:
    """A reply's fields as the model gave them or, where it has none to read, why not."""
    try:
        if response.flaw:
            raise InvalidReply(response.flaw)
        return read_object(response.text, schema["json_schema"]["schema"]["properties"])
    except InvalidReply as problem:
        return {"unreadable": str(problem), "reply": response.text}


def read_proposal(reply: type[R], fields: dict[str, Any], **context: Any) -> R:
    if "unreadable" in fields:
        raise InvalidReply(fields["unreadable"])
    return validate(reply, fields, **context)


def as_written(fields: dict[str, Any]) -> str:
    return clip(
        fields["reply"] if "unreadable" in fields else json.dumps(fields, ensure_ascii=False, sort_keys=True), 4000
    )


def rejections(state: State) -> list[Rejection]:
    return state.get("rejected") or []


def reject(state: State, io: IO, reply: str, problem: InvalidReply) -> Update:
    rejection: Rejection = {"reply": clip(reply, 4100), "reason": clip(str(problem), 1000)}
    io.emit("rejected", **rejection)
    log.info("Rejected a reply: %r", rejection["reason"], extra={**rejection})
    rejected = [*rejections(state), rejection]
    return {"rejected": rejected, **({"stop": gave_up(rejection["reason"])} if len(rejected) >= ATTEMPTS else {})}


def gave_up(reason: str) -> Stop:
    return stop("failed", "invalid-supervisor-decision", f"The supervisor's reply could not be used: {reason}")


def _messages(state: State) -> Sequence[BaseMessage]:
    return state.get("messages", [])


def full_task(state: State) -> str:
    """The task, after whatever was said before it on the thread."""
    turns = [turn for past in state["earlier"] for turn in (("user", past["task"]), ("assistant", past["answer"]))]
    messages = _messages(state)
    asked = last_human(messages)
    speakers = {"human": "user", "ai": "assistant", "system": "system"}
    turns += [
        (speakers[message.type], message.text)
        for message in messages
        if message.type in speakers and message.text and message is not asked and message.id != state["run"]["id"]
    ]
    if not turns:
        return state["task"]
    earlier = elements("earlier_turn", (({"speaker": speaker}, {"text": text}) for speaker, text in turns))
    return f"{earlier}\n\nThe task now:\n{state['task']}"


@dataclass
class History:
    """Results for a prompt. Each is written once and stays the same, so that providers' prefix caches hit."""

    written: list[str] = field(default_factory=list)
    first_asked: dict[tuple[str, str], int] = field(default_factory=dict)

    def of(self, results: Sequence[Result], start: int = 0) -> str:
        for number, result in enumerate(results[len(self.written) :], len(self.written) + 1):
            brief = result["agent"], " ".join(result["instruction"].casefold().split())
            first = self.first_asked.setdefault(brief, number)
            note = f"This repeats the brief of result {first}. Do not ask it again." if first != number else ""
            labels = {"number": number, **{key: result[key] for key in ("agent", "status", "tool_calls")}}
            parts = {"instruction": result["instruction"], "report": result["report"], "note": note}
            self.written.append(elements("result", [(labels, parts)]))
        return "\n".join(self.written[start:])


def history(state: State, io: IO, start: int = 0) -> str:
    known: History = io.scope.memo.setdefault((History, state["run"]["id"]), History())
    return known.of(state["results"], start)
