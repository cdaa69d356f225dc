"""Making outside text fit to store and to show."""

import os
import re
from collections.abc import Iterable
from typing import Any

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_CREDENTIAL = re.compile(
    r"""\bsk-[\w*.-]{8,}
      | (?<=Bearer\ )[\w.~+/=-]{8,}
      | (?<=://)[^/\s:@]*:[^/\s]+(?=@)
      | (?:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^\s&'"]+""",
    re.VERBOSE | re.IGNORECASE,
)


def storable(value: Any) -> Any:
    """Replaces lone surrogates and NUL, which checkpoints and PostgreSQL refuse, throughout a JSON value."""
    if isinstance(value, str):
        return value if value.isascii() and "\0" not in value else _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, list):
        return [storable(item) for item in value]
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return value


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[clipped: {len(text) - limit:,} more characters]"


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    from_environment = (value for name, value in os.environ.items() if _SECRET_NAME.search(name.upper()))
    for secret in (*secrets, *from_environment):
        # Local servers take placeholders such as "x", which would match half of any message.
        if len(secret) >= 8:
            text = text.replace(secret, "[redacted]")
    return _CREDENTIAL.sub("[redacted]", text)


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """An error and its root cause in words, with no credential."""
    chain = [error]
    while cause := chain[-1].exceptions[0] if isinstance(chain[-1], BaseExceptionGroup) else chain[-1].__cause__:
        if cause in chain:
            break
        chain.append(cause)
    text = f"{type(error).__name__}: {error}".rstrip(": ")
    if str(chain[-1]) not in text:
        text += f" ({type(chain[-1]).__name__}: {chain[-1]})"
    return str(storable(clip(redact(text, secrets), 2000)))
