"""The data of an evidence review."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NotRequired
from uuid import uuid4

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from supervisor_graphs.state.channels import APPENDED, LATEST
from supervisor_graphs.state.records import FORMAT, Result, Stop, Usage
from supervisor_graphs.state.replies import Agent, Reply, Text, Word
from supervisor_graphs.state.schemas import Input, Output, State

MAX_WORDING = 4000
"""Characters kept of a model's reason, assignment or summary."""

Identity = Annotated[str, Field(min_length=1, max_length=200, pattern=r"\S")]


class RequestSettings(TypedDict, total=False):
    """What a caller may set. What is left out takes its default or, on an existing task, its stored value."""

    id: str
    tenant: str
    principal: str
    max_rounds: int
    max_model_calls: int
    max_agent_attempts: int
    deadline_seconds: int


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Annotated[int, Field(le=FORMAT)] = FORMAT
    id: Identity = Field(default_factory=lambda: uuid4().hex)
    tenant: Identity = "local"
    principal: Identity = "local"
    goal: str
    policy: str
    source_digest: str
    max_rounds: Annotated[int, Field(ge=1, le=8, strict=True)] = 6
    max_model_calls: Annotated[int, Field(ge=1, le=20, strict=True)] = 12
    max_agent_attempts: Annotated[int, Field(ge=1, le=3, strict=True)] = 2
    deadline_seconds: Annotated[int, Field(ge=1, le=3600, strict=True)] = 3600
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def expires_at(self) -> datetime:
        return self.created_at + timedelta(seconds=self.deadline_seconds)


class Permissions(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    enabled: bool
    allowed_principals: list[str]


def _choice(name: str) -> Any:
    return Field(json_schema_extra={"choices": name})


def shortened(text: str) -> str:
    """The marker fits within the limit, so that a replay of the shortened text leaves it as it is."""
    marker = " [clipped]"
    return text if len(text) <= MAX_WORDING else text[: MAX_WORDING - len(marker)] + marker


NoneIsEmpty = BeforeValidator(lambda value: [] if value is None else value)
Wording = Annotated[Text, AfterValidator(shortened)]


class Assignment(Reply):
    agent: Agent
    task: Wording


class Conclusion(Reply):
    verdict: Annotated[str, Word, _choice("verdicts")]
    summary: Wording
    evidence_ids: SkipJsonSchema[list[str] | None] = None


class ReviewDecision(Reply):
    action: Annotated[Literal["delegate", "finish", "escalate"], Word, _choice("actions")]
    reviewed_ids: Annotated[list[Annotated[str, _choice("ids")]], NoneIsEmpty]
    assignments: Annotated[list[Assignment], NoneIsEmpty] = Field(default_factory=list)
    reason: Wording
    conclusion: Conclusion | None = None


class Finding(Reply):
    role: Annotated[Agent, _choice("role")]
    assignment_id: Annotated[str, _choice("assignment_id")]
    subject: Annotated[str, _choice("subject")]
    citations: list[str]
    verdict: Annotated[str, Word, _choice("verdicts")]
    summary: Wording


class Accepted(TypedDict):
    """The content of `results/<hash>.json`."""

    format: int
    request_digest: str
    parent_id: str | None
    finding: dict[str, Any]


class Decided(TypedDict):
    kind: Literal["decision"]
    round: int
    decision: dict[str, Any]
    refusal: str | None
    """Why code did not accept it."""


class Attempted(TypedDict):
    kind: Literal["outcome"]
    assignment_id: str
    result_id: str | None
    record: Result


Entry = Decided | Attempted


class TaskRef(TypedDict):
    directory: str
    request_digest: str


class ReviewInput(Input, total=False):
    sources: dict[str, Any] | None


class ReviewOutput(Output):
    conclusion: dict[str, Any] | None
    directory: Annotated[str, LATEST]
    history: Annotated[list[Entry], APPENDED]
    findings: dict[str, Accepted]


class ReviewState(State, ReviewOutput):
    sources: NotRequired[dict[str, Any] | None]
    request_digest: Annotated[str, LATEST]


class Job(TaskRef):
    agent: str
    number: int
    history: list[Entry]


class RoleState(TypedDict):
    job: Annotated[Job, LATEST]
    reply: NotRequired[dict[str, Any]]
    usage: NotRequired[Usage]
    stop: NotRequired[Stop]
    result_id: NotRequired[str]
    refusal: NotRequired[str]
