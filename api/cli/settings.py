"""What a run was started with, kept in its directory as `run.json` so that `resume` can build it again."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from supervisor_graphs.runtime.files import as_json, write_atomically
from supervisor_graphs.runtime.parsing import explain
from supervisor_graphs.runtime.text import redact, storable
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.records import FORMAT

WITHHELD = "withheld"
"""Stored in place of a base URL that may hold a credential."""


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Annotated[int, Field(le=FORMAT)] = FORMAT
    variant: Literal["one-step", "research", "ledger", "review"]
    task: str = ""
    demo: bool = False
    docs: Path | None = None
    web: bool = False
    graph: str | None = None
    model: str | None = None
    base_url: str | None = None
    approve: list[str] = []
    caps: dict[str, int] = {}
    budget: dict[str, int] = {}

    def save(self, directory: Path) -> None:
        fields = self.model_dump(mode="json", exclude={"task"}) | {"task": storable(self.task)}
        url = self.base_url
        if url and (urlsplit(url).query or "@" in url or redact(url) != url):
            fields["base_url"] = WITHHELD
        write_atomically(directory / "run.json", as_json(fields))

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / "run.json"
        if (directory / "request.json").exists():
            raise InputError(f"{directory} is a review. To go on, run its command again with --out {directory}.")
        if not path.exists():
            raise InputError(f"There is no run in {directory}.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path}: {explain(error)}.") from None
