"""Pausing for a person before a tool runs, in the shapes of LangChain's human-in-the-loop middleware."""

from typing import Annotated, Any, Literal, NotRequired

from langgraph.types import interrupt
from pydantic import Field
from typing_extensions import TypedDict


class Action(TypedDict):
    name: str
    args: dict[str, Any]


class Approve(TypedDict):
    type: Literal["approve"]


class Edit(TypedDict):
    type: Literal["edit"]
    edited_action: Action


class Reject(TypedDict):
    type: Literal["reject"]
    message: NotRequired[str]


Choice = Approve | Edit | Reject


class Answer(TypedDict):
    decisions: Annotated[list[Annotated[Choice, Field(discriminator="type")]], Field(min_length=1, max_length=1)]


def ask_a_person(agent: str, action: Action) -> Choice:
    request = {
        "action_requests": [{**action, "description": f"{agent} wants to call {action['name']}"}],
        "review_configs": [{"action_name": action["name"], "allowed_decisions": ["approve", "edit", "reject"]}],
    }
    # With a schema, a malformed answer is refused before it is stored, and the pause stays open.
    answer: Answer = interrupt(request, response_schema=Answer)
    return answer["decisions"][0]
