"""Getting a person's answers to a paused run, from options or at the terminal."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import typer
from langgraph.types import Interrupt

from supervisor_graphs.cli.exits import say
from supervisor_graphs.state.errors import InputError


@dataclass(frozen=True)
class Answers:
    approve: bool = False
    reject: str | None = None
    edit: str | None = None
    answer: str | None = None

    def __post_init__(self) -> None:
        if self._count > 1:
            raise InputError("Give one of --approve, --reject, --edit and --answer.")

    def __bool__(self) -> bool:
        return self._count > 0

    def to(self, pauses: Sequence[Interrupt]) -> dict[str, Any]:
        """The answers by id. A pause of the other kind stays open."""
        fitting = [pause for pause in pauses if bool(_actions(pause)) == (self.answer is None)]
        if not fitting:
            raise InputError(f"This run has no {'tool call' if self.answer is None else 'question'} waiting.")
        if self.answer is not None:
            return {fitting[0].id: self.answer}
        if self.edit is not None and sum(len(_actions(pause)) for pause in fitting) > 1:
            raise InputError(
                "Several calls are waiting, so --edit is ambiguous. Resume at a terminal to take each in turn."
            )
        return {pause.id: {"decisions": [self.decision(action) for action in _actions(pause)]} for pause in fitting}

    def decision(self, action: dict[str, Any]) -> dict[str, Any]:
        if self.edit is not None:
            return {"type": "edit", "edited_action": {"name": action["name"], "args": _arguments(self.edit)}}
        return {"type": "approve"} if self.approve else {"type": "reject", "message": self.reject}

    @property
    def _count(self) -> int:
        return self.approve + sum(value is not None for value in (self.reject, self.edit, self.answer))


def ask(pauses: Sequence[Interrupt]) -> dict[str, Any] | None:
    """The answers by id or, with nobody at a terminal, `None` once the requests are shown."""
    is_attended = sys.stdin.isatty() and sys.stderr.isatty()
    answers: dict[str, Any] = {}
    for pause in pauses:
        decisions = []
        for action in _actions(pause):
            say(f"Waiting: {action.get('description') or action['name']} with {json.dumps(action['args'], indent=2)}")
            decisions += [_choose(action)] if is_attended else []
        if not _actions(pause):
            say(f"Waiting: {pause.value}")
        if is_attended:
            answers[pause.id] = {"decisions": decisions} if decisions else _prompt("Your answer")
    return answers or None


def _choose(action: dict[str, Any]) -> dict[str, Any]:
    while True:
        choice = _prompt("(a)pprove, (e)dit or (r)eject").strip().lower()
        if choice in ("a", "approve"):
            return Answers(approve=True).decision(action)
        if choice in ("r", "reject"):
            return Answers(reject=_prompt("Why")).decision(action)
        if choice in ("e", "edit"):
            try:
                return Answers(edit=_prompt("The arguments, as JSON")).decision(action)
            except InputError as error:
                say(str(error))


def _prompt(question: str) -> str:
    try:
        return str(typer.prompt(question, err=True))
    except typer.Abort:
        raise KeyboardInterrupt from None


def _actions(pause: Interrupt) -> list[dict[str, Any]]:
    """Empty for a tool's own question, which may have any shape."""
    match pause.value:
        case {"action_requests": [*actions]} if all(
            isinstance(action, dict) and action.keys() >= {"name", "args"} for action in actions
        ):
            return actions
    return []


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except ValueError as error:
        raise InputError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise InputError("The arguments must be a JSON object.")
    return arguments
