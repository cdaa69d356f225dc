"""The records that the release policy reads. A fact that was left out is `None`; a malformed one is refused."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from supervisor_graphs.state.errors import InputError


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("must be one line of printable text, and not blank")
    return text.strip()


def parse_time(value: object) -> datetime:
    """Read an ISO 8601 date and time. A date alone is refused: read as midnight, it would misorder two runs."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, str) and re.search(r"\d[T ]\d", value):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    raise ValueError("must be a date and time such as 2026-03-02T09:00:00Z")


Label = Annotated[str, Field(max_length=200), AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=0, le=10**9)]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @classmethod
    def checked(cls, data: Mapping[str, Any]) -> Self:
        """Validate `data`, or raise an `InputError` that names the first wrong field."""
        try:
            return cls.model_validate(dict(data))
        except ValidationError as error:
            first = error.errors()[0]
            # A key may be the user's own text.
            field = repr(".".join(map(str, first["loc"]))[:80])
            problems = {"extra_forbidden": "unknown key", "model_type": "must be an object"}
            problem = problems.get(first["type"], first["msg"].removeprefix("Value error, "))
            raise InputError(f"{field}: {problem}.") from None


class RunFacts(Record):
    """What a test report does not say of its run."""

    id: Label | None = None
    critical_defects: Count | None = None
    revision: Label | None = None
    ran_at: Annotated[datetime, BeforeValidator(parse_time)] | None = None


class Run(RunFacts):
    total: Count | None = None
    passed: Count | None = None
    skipped: list[str] = Field(default=[], fail_fast=True)
    suite: Label | None = None

    @model_validator(mode="after")
    def _counts_add_up(self) -> Self:
        if len(set(self.skipped)) < len(self.skipped):
            raise ValueError("skipped names a test twice")
        passed, skipped = self.passed or 0, len(self.skipped)
        if self.total is not None and passed + skipped > self.total:
            raise ValueError(f"passed ({passed}) and skipped ({skipped}) exceed total ({self.total})")
        return self


class Operations(Record):
    rollback_verified: bool | None = None
    on_call_assigned: bool | None = None


class Release(Record):
    release: Label
    first_run: Run | None = None
    operations: Operations | None = None
    rerun: Run | None = None


def is_later(first: datetime | None, second: datetime | None) -> bool | None:
    """Whether `second` is after `first`; `None` if one is missing, or only one has a time zone."""
    if first is None or second is None or (first.tzinfo is None) != (second.tzinfo is None):
        return None
    return second > first


def compare_runs(first: Run, rerun: Run) -> dict[str, bool | None]:
    """The three things that make a rerun count: each holds, is contradicted, or cannot be established (`None`)."""
    return {
        "same revision": first.revision == rerun.revision if first.revision and rerun.revision else None,
        "same suite": first.suite == rerun.suite if first.suite and rerun.suite else None,
        "later time": is_later(first.ran_at, rerun.ran_at),
    }


def _refuse_contradiction(first: Run, rerun: Run) -> None:
    links = compare_runs(first, rerun)
    same_total = None if None in (first.total, rerun.total) else first.total == rerun.total
    for field, demand, holds in (
        ("total", "have the same test total as", same_total),
        ("revision", "be of the same revision as", links["same revision"]),
        ("suite", "run the same tests as", links["same suite"]),
        ("ran_at", "be later than", links["later time"]),
    ):
        if holds is False:
            raise InputError(
                f"'rerun.{field}': a rerun must {demand} the first run "
                f"(first run: {getattr(first, field)}, rerun: {getattr(rerun, field)})."
            )


def check_release(sources: Mapping[str, Any]) -> dict[str, Any]:
    """Return the records as plain JSON, without the facts that were left out."""
    release = Release.checked(sources)
    if release.first_run and release.rerun:
        _refuse_contradiction(release.first_run, release.rerun)
    return release.model_dump(mode="json", exclude_defaults=True)
