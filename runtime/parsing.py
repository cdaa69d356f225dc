"""Reads JSON as models write it. Nothing is repaired: what is broken or ambiguous is refused, with the reason."""

import json
import math
import re
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from supervisor_graphs.runtime.text import storable

M = TypeVar("M", bound=BaseModel)

_MOST_BROKEN_OBJECTS = 20
_DEEPEST = 100
"""A checkpoint cannot hold much more than twice this."""
_LANDMARK = re.compile(r"""(?P<json>(?:\[\s*+)?\{\s*+["'}])|<(?P<closing>/?)(?P<tag>think|thinking|reasoning)>""")
_LEADING_THOUGHT = re.compile(r"\s*<(think|thinking|reasoning)>.*?(</\1>\s*|\Z)", re.DOTALL)
_BRACE = re.compile(r"[{}]")
_KEY = re.compile(r"""["'](\w+)["']\s*:""")
_PLACEHOLDERS = ("...", "…", "<")


class InvalidReply(ValueError):
    pass


def read_object(
    text: str, fields: Collection[str], *, numbers_as_text: bool = True, keep_others: bool = False
) -> dict[str, Any]:
    """The one JSON object in `text` that has any of `fields`, whatever fence, prose or reasoning is around it.

    With no `fields`, it is the one JSON object, whole.
    Numbers stay as written by default, so that an answer of `1.50` does not become `1.5`.
    """
    integer, fraction = (str, str) if numbers_as_text else (int, _exact)
    decoder = json.JSONDecoder(
        strict=False, object_pairs_hook=_without_conflicts, parse_int=integer, parse_float=fraction, parse_constant=str
    )
    try:
        values, problem, afterthought = _values_in(text, decoder)
        objects = [storable(value) for value in values if isinstance(value, dict)]
        _descend(objects, _DEEPEST)
    except RecursionError:
        raise InvalidReply("its JSON is nested too deeply") from None
    known = {name.lower(): name for name in fields} | {name: name for name in fields}
    if any(key.lower() in known for key in _KEY.findall(afterthought)):
        # The model's last word is broken, and what parses before it may be only an example or a first thought.
        raise InvalidReply(f"it is not valid JSON: {problem}")
    found = [own for value in objects if (own := _known_fields(value, known, keep_others) if known else value)]
    if any(other != found[0] for other in found[1:]):
        raise InvalidReply("it holds several different JSON objects, and only one is wanted")
    if found or (objects and not problem):
        return found[0] if found else {}
    if values and not problem:
        raise InvalidReply(f"it is a list, and one JSON object is wanted, with the fields {', '.join(fields)}")
    raise InvalidReply(f"it is not valid JSON: {problem or 'no JSON object was found'}")


def validate(model: type[M], fields: dict[str, Any], **context: Any) -> M:
    try:
        return model.model_validate(fields, context=context)
    except ValidationError as error:
        raise InvalidReply(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, each naming its field."""
    problems = []
    for problem in error.errors()[:5]:
        field, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)


def without_reasoning(text: str) -> str:
    """A prose reply, less the reasoning that some servers leave at its head."""
    if thought := _LEADING_THOUGHT.match(text):
        return text[thought.end() :]
    # Where the chat template opens the reasoning, only its end is in the reply. A tag that is quoted stays.
    head, closed, rest = text.partition("\n</think>\n\n")
    return rest if closed and "<think>" not in head and head.count("```") % 2 == 0 else text


def _values_in(text: str, decoder: json.JSONDecoder) -> tuple[list[Any], str | None, str]:
    """The outermost JSON values outside any reasoning, the last broken one's fault, and the broken ones at the end."""
    values: list[Any] = []
    problems: list[str] = []
    position, afterthought = 0, ""
    while landmark := _LANDMARK.search(text, position):
        position = landmark.end()
        if landmark["closing"]:
            # Some chat templates open the reasoning themselves, so only its end is in the reply.
            values, problems, afterthought = [], [], ""
        elif landmark["tag"]:
            closing = f"</{landmark['tag']}>"
            if (end := text.find(closing, position)) < 0:
                break
            position = end + len(closing)
        else:
            try:
                value, position = decoder.raw_decode(text, landmark.start())
                values.append(value)
                afterthought = ""
            except json.JSONDecodeError as error:
                problems.append(str(error))
                # What lies inside a broken object is not the reply, however well it parses.
                after = _end_of_braces(text, landmark.start())
                if after is None or len(problems) > _MOST_BROKEN_OBJECTS:
                    return [], problems[-1], ""
                if not text.startswith(_PLACEHOLDERS, error.pos):
                    afterthought += text[landmark.start() : after]
                position = after
            except ValueError as error:
                raise InvalidReply(str(error)) from None
    return values, problems[-1] if problems else None, afterthought


def _descend(value: Any, levels: int) -> None:
    if levels < 0:
        raise RecursionError
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _descend(inner, levels - 1)


def _end_of_braces(text: str, start: int) -> int | None:
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return None


def _known_fields(value: dict[str, Any], known: dict[str, str], keep_others: bool) -> dict[str, Any]:
    names = {key: name for key in value if (name := known.get(key) or known.get(key.lower()))}
    kept = value if names and keep_others else names
    return _without_conflicts([(names.get(key, key), value[key]) for key in kept])


def _exact(digits: str) -> float | str:
    """A number that a float would round stays text, from which pydantic makes a `Decimal` or a float."""
    number = float(digits)
    return number if math.isfinite(number) and (len(digits.rstrip("0")) < 16 or repr(number) == digits) else digits


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise InvalidReply(f"it gives two different values for {key!r}")
    return fields
