"""Reading the files that a review is given."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from supervisor_graphs.state.errors import InputError

MAX_JSON_BYTES = 16_000_000

FilePath = str | PathLike[str]


@contextmanager
def blaming(*paths: FilePath) -> Iterator[None]:
    """Turn what goes wrong with these files into a one-line `InputError` that names them."""
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else getattr(error, "strerror", error)
        message = f"{', '.join(map(str, paths))}: {str(problem).removesuffix('.')}."
        raise InputError("".join(c if c.isprintable() else repr(c)[1:-1] for c in message)) from error


def read_bytes(path: FilePath, limit: int) -> bytes:
    """In pieces: one `read` allocates all that it is asked for, and a pipe has no size to go by."""
    content = bytearray()
    with Path(path).open("rb") as file:
        while piece := file.read(65_536):
            content += piece
            if len(content) > limit:
                raise ValueError(f"larger than the limit of {limit // 1_000_000} MB")
    return bytes(content)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} is given more than once in one object")
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:80]} is not a finite number")
    return number


def read_sources(path: FilePath) -> dict[str, Any]:
    """Read the sources of a review, for any policy, from a file that holds one JSON object."""
    with blaming(path):
        content = read_bytes(path, MAX_JSON_BYTES)
        try:
            sources = json.loads(content, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"not valid JSON: {error}") from error
        if not isinstance(sources, dict):
            raise ValueError("must hold a JSON object")
        return sources
