"""Making outside text fit to store and to show."""

import os
import re
from collections.abc import Iterable
from typing import Any

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|PASSWD")
# Each kind is what announces it, which is kept, and then the credential.
_CREDENTIAL = re.compile(
    r"""\b sk-[\w*.-]{8,}
      | (Bearer\ | Authorization['"]?[:=]\ ?['"]?(?:Basic|Token)\ ) [\w.~+/=-]{8,}
      | (://) (?:[^/\s:@]*:[^/\s]+ | [\w-]{12,}) (?=@)
      | ((?:token|secret|password|passwd|signature|[?&]sig|[?&]key|api[_-]?key)=) [^\s&'"]+
      | (key=) [^\s&'"]{8,}
      | ((?:(?:api|access|secret)[_-]?key|[_-]token|secret|password)['"]?\ ?[:=]\ ?['"]?) [^\s&'"]{8,}
      | (token['"]?\ ?[:=]\ ?['"]) [^\s'"]{16,}""",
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
    # By line, since an error quotes a line break as an escape. The longest first, since one may hold another.
    lines = {line.strip() for secret in (*secrets, *from_environment) for line in secret.splitlines()}
    for secret in sorted(lines, key=len, reverse=True):
        # Local servers take placeholders such as "x", which would match half of any message.
        if len(secret) >= 8:
            text = text.replace(secret, "[redacted]")
    return _CREDENTIAL.sub(lambda match: "".join(match.groups("")) + "[redacted]", text)


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """An error and its root cause in words, with no credential."""
    chain = [error]
    while cause := chain[-1].exceptions[0] if isinstance(chain[-1], BaseExceptionGroup) else chain[-1].__cause__:
        if cause in chain:
            break
        chain.append(cause)
    text = f"{type(error).__name__}: {_message(error)}".rstrip(": ")
    if (root := _message(chain[-1])) not in text:
        text += f" ({type(chain[-1]).__name__}: {root})"
    return str(storable(clip(redact(text, secrets), 2000)))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # An error whose own `__str__` is broken must still become a report.
        return ""
