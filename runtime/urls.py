"""Checks a server's URL before a driver can quote part of its password in an error."""

from contextlib import suppress
from urllib.parse import urlsplit

from supervisor_graphs.state.errors import InputError


def require_readable(url: str, what: str) -> None:
    # A bare "/", "?" or "#" in a password ends the address early, and what came before it is taken for the port.
    with suppress(ValueError):
        parts = urlsplit(url)
        if "@" not in parts.path + parts.query + parts.fragment:
            return
    raise InputError(f"{what} cannot be read. Percent-encode its password.")
