"""What models are asked to reply. Each class is the validator, and the source of the schema sent to providers."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _prose(value: Any) -> Any:
    """For fields that only guide another model, where a list of points reads as well as a sentence."""
    is_points = isinstance(value, list) and all(isinstance(point, str) for point in value)
    return "; ".join(value) if is_points else value or ""


def _names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value or []


def _number(value: Any) -> Any:
    if value is True:
        raise ValueError("must be the number of a result")
    return None if _word(value) in ("", "0", 0, "null", "none") else value


def _is_written(text: str) -> bool:
    return any(character.isprintable() and not character.isspace() for character in text)


def _not_blank(value: str) -> str:
    if not _is_written(value):
        raise ValueError("must not be blank")
    return value


def _on_the_team(value: str, info: ValidationInfo) -> str:
    assert info.context is not None
    return str(info.context["names"].match(value))


Word = BeforeValidator(_word)
Flag = Annotated[bool, Word]
Text = Annotated[str, BeforeValidator(_text), AfterValidator(_not_blank)]
Prose = Annotated[str, BeforeValidator(_prose)]
Agent = Annotated[str, AfterValidator(_on_the_team), Field(json_schema_extra={"choices": "agents"})]
ResultNumber = Annotated[int | None, BeforeValidator(_number)]


class Reply(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    needs: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The fields that each action reads. Those that only other actions read are ignored, whatever they hold."""

    @classmethod
    def action_of(cls, fields: dict[str, Any]) -> Any:
        return _word(fields.get("action"))

    @model_validator(mode="before")
    @classmethod
    def _ignore_unneeded(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        action = cls.action_of(fields)
        unneeded = {name for other, names in cls.needs.items() if other != action for name in names}
        return {name: value for name, value in fields.items() if name not in unneeded}

    def require(self, *names: str) -> Self:
        if missing := [name for name in names if not getattr(self, name)]:
            raise ValueError(f"{' and '.join(missing)} must be given")
        return self


class NamedResult(Reply):
    answer_from: ResultNumber = None

    @model_validator(mode="after")
    def _is_a_finished_result(self, info: ValidationInfo) -> Self:
        assert info.context is not None
        results, number = info.context["results"], self.answer_from
        if number is not None and not (0 < number <= len(results) and results[number - 1]["status"] == "completed"):
            raise ValueError(f"answer_from must be the number of a completed result, and {number} is not")
        return self


class Decision(Reply):
    needs: ClassVar = {"delegate": ("agent", "instruction"), "finish": ("answer", "answer_from")}

    action: Annotated[Literal["delegate", "finish"], Word]
    agent: Agent | None = None
    instruction: Text | None = None
    answer: Annotated[str, BeforeValidator(_text)] | None = None
    answer_from: ResultNumber = None

    @model_validator(mode="after")
    def _is_whole(self, info: ValidationInfo) -> Self:
        if self.action == "delegate":
            return self.require("agent", "instruction")
        written = _is_written(self.answer or "")
        if written == (self.answer_from is not None):
            raise ValueError("give answer or answer_from, not both" if written else "answer must not be blank")
        NamedResult.model_validate({"answer_from": self.answer_from}, context=info.context)
        return self


class Subtask(Reply):
    objective: Text
    output: Prose = ""
    tools: Annotated[list[str], BeforeValidator(_names)] = []
    boundaries: Prose = ""


class LeadDecision(Reply):
    needs: ClassVar = {"spawn": ("subtasks",), "done": ("report",)}

    action: Annotated[Literal["spawn", "done"], Word]
    subtasks: list[Subtask] | None = None
    report: Text | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        return self.require(*self.needs[self.action])


class Progress(Reply):
    needs: ClassVar = {"go on": ("next_speaker", "instruction")}

    is_complete: Flag
    is_progressing: Flag | None = None
    is_in_loop: Flag | None = None
    next_speaker: Agent | None = None
    instruction: Text | None = None

    @classmethod
    def action_of(cls, fields: dict[str, Any]) -> str:
        complete = str(fields.get("is_complete")).strip().lower() in ("true", "t", "yes", "y", "on", "1")
        return "answer" if complete else "go on"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.is_complete and (missing := [name for name, value in self if value is None]):
            raise ValueError(f"{' and '.join(missing)} must be given")
        return self
