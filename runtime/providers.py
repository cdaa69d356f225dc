"""What differs between model providers: their defaults, their errors and their rules for schemas."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from langchain_core.exceptions import ContextOverflowError, ModelError
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.messages import AIMessage
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.runnables import Runnable, RunnableBinding, RunnableWithFallbacks
from pydantic import ValidationError

from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.team import ModelLike

TIMEOUT = 300.0
_UNFINISHED = {
    "length": "it was cut off at the model's length limit",
    "max_tokens": "it was cut off at the model's length limit",
    "model_context_window_exceeded": "it was cut off at the end of the model's context window",
    "refusal": "the model refused",
    **dict.fromkeys(("error", "abort"), "the provider broke it off"),
    **dict.fromkeys(
        ("content_filter", "content_filtered", "guardrail_intervened", "safety", "recitation", "prohibited_content"),
        "the provider's content filter stopped it",
    ),
}


class Choice(NamedTuple):
    """A chat model, with what LangChain's wrappers had put around it."""

    chat: Any
    bindings: tuple[RunnableBinding[Any, Any], ...] = ()
    falls_back_on: tuple[type[BaseException], ...] = ()


def chat_model(model: ModelLike, **options: Any) -> BaseChatModel:
    """The model itself or, for a name, a `ChatOpenAI`."""
    if isinstance(model, str):
        from langchain_openai import ChatOpenAI  # Takes over a second, so only when it is wanted.

        return ChatOpenAI(model=model, **options)
    if not isinstance(model, Runnable):
        raise InputError(f"A model is a LangChain chat model or a name, not {type(model).__name__}.")
    return model


def choices(model: Runnable[Any, Any]) -> Iterator[Choice]:
    """The model and its fallbacks, unwrapped, so that each can be given safe defaults and each request counted."""
    match model:
        case BaseLanguageModel():
            yield Choice(model)
        case RunnableWithFallbacks():
            for choice in (choice for each in model.runnables for choice in choices(each)):
                yield choice._replace(falls_back_on=(*choice.falls_back_on, *model.exceptions_to_handle))
        case RunnableBinding():
            yield from (choice._replace(bindings=(*choice.bindings, model)) for choice in choices(model.bound))
        case _:
            raise InputError(f"A {type(model).__name__} would hide requests from the budget. Pass the model itself.")


def speaks_openai(model: object) -> bool:
    module = sys.modules.get("langchain_openai.chat_models.base")
    return module is not None and isinstance(model, module.BaseChatOpenAI)


def with_safe_defaults(model: Any) -> BaseChatModel:
    """A copy of an OpenAI client that hides no retry from the meter, times out, and notices a cut stream."""
    changes: dict[str, Any] = {
        name: True for name in ("stream_usage", "require_finish_signal") if getattr(model, name) is None
    }
    timeout = TIMEOUT if model.request_timeout is None else model.request_timeout
    for root, client in (("root_client", "client"), ("root_async_client", "async_client")):
        if original := getattr(model, root):
            changes[root] = original.with_options(max_retries=0, timeout=timeout)
            changes[client] = changes[root].chat.completions
    copy: BaseChatModel = model.model_copy(update=changes)
    return copy


def is_retryable(error: BaseException) -> bool:
    out_of_credit = getattr(error, "code", None) == "insufficient_quota"
    return isinstance(error, ModelError) and error.is_retryable and not out_of_credit


def may_be_refusing_schema(error: BaseException) -> bool:
    labels = f"{getattr(error, 'type', '')} {getattr(error, 'code', '')}"
    if isinstance(error, ContextOverflowError) or "context" in labels:
        return False
    return getattr(error, "status_code", None) in (400, 422) or any(
        word in str(error) for word in ("response_format", "json_schema")
    )


def retry_after(error: BaseException) -> float | None:
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None


def reply_within(error: BaseException) -> AIMessage | None:
    """A reply that the client raised instead of returning: cut or filtered under a schema, or with odd tool calls."""
    if isinstance(error, ValidationError) and error.title == "AIMessage":
        odd = [problem for problem in error.errors() if "tool_calls" in str(problem["loc"][:1])]
        return AIMessage("", invalid_tool_calls=[invalid_tool_call() for _ in odd]) if odd else None
    reason = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}.get(
        type(error).__name__
    )
    if reason is None:
        return None
    message = AIMessage("", response_metadata={"finish_reason": reason})
    if usage := getattr(getattr(error, "completion", None), "usage", None):
        message.usage_metadata = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        }
    return message


def why_unfinished(message: AIMessage) -> str | None:
    blocks = message.content if isinstance(message.content, list) else []
    refusals = [block["refusal"] for block in blocks if isinstance(block, dict) and block.get("refusal")]
    if refusal := message.additional_kwargs.get("refusal") or "".join(refusals):
        return f"the model refused: {refusal}"
    for key in ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason"):
        if reason := _UNFINISHED.get(str(message.response_metadata.get(key)).lower()):
            return reason
    return None


def strict_format(schema: Mapping[str, Any], **enums: Sequence[str]) -> dict[str, Any]:
    """A reply's JSON schema as OpenAI's strict mode wants it: closed, with every field required and no defaults.

    A field marked `choices` becomes an enum of the values given here under that name.
    """

    def tighten(node: Mapping[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return tighten(schema["$defs"][node["$ref"].rpartition("/")[2]])
        tight = {key: node[key] for key in ("type", "enum") if key in node}
        if values := enums.get(node.get("choices", "")):
            tight["enum"] = list(values)
        if "anyOf" in node:
            tight["anyOf"] = [tighten(option) for option in node["anyOf"]]
        if "items" in node:
            tight["items"] = tighten(node["items"])
        if fields := node.get("properties"):
            tight["properties"] = {name: tighten(field) for name, field in fields.items()}
            tight |= {"required": list(fields), "additionalProperties": False}
        return tight

    return {"type": "json_schema", "json_schema": {"name": schema["title"], "strict": True, "schema": tighten(schema)}}
