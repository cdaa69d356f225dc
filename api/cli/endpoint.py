"""The model that the options and the usual OpenAI environment variables name."""

import os
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from supervisor_graphs.runtime.providers import chat_model
from supervisor_graphs.state.errors import InputError


def model_name(given: str | None) -> str | None:
    return given or os.environ.get("OPENAI_MODEL") or None


def base_url(given: str | None) -> str | None:
    return given or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE") or None


def connect(name: str | None, url: str | None) -> BaseChatModel:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    needs = [
        *([] if name else ["no model: pass --model or set OPENAI_MODEL"]),
        *([] if key or url else ["no key: set OPENAI_API_KEY, or pass --base-url for a local server"]),
    ]
    if needs or name is None:
        raise InputError(f"There is {'; and '.join(needs)}. `supervise demo` needs neither.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY holds a line break or a character that is not ASCII. Copy it again.")
    if url and not _is_web_address(url):
        raise InputError(f"The base URL must look like http://host:port/v1, not {url!r}.")
    return chat_model(name, base_url=url, api_key=key or "none")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
