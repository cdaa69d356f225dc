"""Where runs keep their files, each of which is either whole or absent whenever the process dies."""

import json
import os
import secrets
import time
from pathlib import Path
from typing import Any


def new_run_path(variant: str) -> Path:
    return Path("supervise-runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{variant}-{secrets.token_hex(3)}")


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    with draft.open("wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, sort_keys=True) + "\n"
