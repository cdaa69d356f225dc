"""The shape that a user asks for with `response_format`."""

import json
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from supervisor_graphs.runtime.parsing import InvalidReply, explain, read_object
from supervisor_graphs.runtime.text import describe
from supervisor_graphs.state.errors import InputError


class ResponseFormat:
    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise InputError(f"response_format is a pydantic model class, not {model!r}.")
        try:
            self.model, self.schema = model, model.model_json_schema()
        except PydanticUserError as error:
            raise InputError(f"response_format {model.__name__} has no JSON schema: {error.message}") from error
        if name := self.schema.pop("$ref", "").rpartition("/")[2]:
            # The schema of a model that holds itself is only a pointer, and providers want an object at the top.
            self.schema |= self.schema["$defs"][name]
        if self.schema.get("type") != "object":
            raise InputError(f"response_format must be a JSON object, and {model.__name__} is not: put it in a field.")
        # Not strict: a user's schema may use anything that pydantic does, and pydantic is the judge.
        self.for_provider = {"type": "json_schema", "json_schema": {"name": "response", "schema": self.schema}}

    def read(self, text: str) -> dict[str, Any]:
        names = self.schema.get("properties", {})
        is_open = bool(self.schema.get("additionalProperties"))
        fields = read_object(text, names, numbers_as_text=False, keep_others=is_open)
        if names and not fields:
            raise InvalidReply(f"it has none of the fields {', '.join(names)}")
        try:
            # As JSON, since a strict model takes a date or an enum from JSON but not from a Python string.
            valid = self.model.model_validate_json(json.dumps(fields))
            written = json.dumps(valid.model_dump(mode="json", by_alias=True), allow_nan=False)
        except ValidationError as error:
            raise InvalidReply(explain(error)) from None
        except Exception as error:  # A user's validator may raise anything, and the run's results must outlast it.
            raise InvalidReply(describe(error)) from None
        response: dict[str, Any] = json.loads(written, parse_int=_storable_integer)
        return response


def _storable_integer(digits: str) -> int | str:
    """A checkpoint holds 64 bits. A longer number stays exact as text, which pydantic reads back."""
    return number if -(2**63) <= (number := int(digits)) < 2**64 else digits
