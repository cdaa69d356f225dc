"""What a review needs to know of a domain. The graph itself knows none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from supervisor_graphs.state.errors import InputError

UNKNOWN = "unknown"

Sources = Mapping[str, Any]
Verdicts = Mapping[str, str]
"""The accepted verdicts so far, by role."""


@dataclass(frozen=True)
class Evidence:
    """The facts that one role sees and must quote, and the verdict that the rules give them."""

    facts: Sequence[str]
    verdict: str


@dataclass(frozen=True)
class Role:
    """One specialist of a review.

    `rule` tells the model how to judge, and `read` is the same rule in code. A role is eligible while `needed`
    holds, it has no result and it has attempts left. It is shown the accepted result of `parent`.
    """

    name: str
    rule: str
    read: Callable[[Sources], Evidence]
    needed: Callable[[Verdicts], bool] = lambda verdicts: True
    parent: str | None = None


@dataclass(frozen=True)
class Policy:
    """The roles and verdict rules of one kind of review.

    `conclude` is called once every needed role has a verdict other than `unknown`, and `rule` says the same to the
    supervisor. `check` returns the sources as they are to be stored, or raises `ValueError` to refuse them.
    """

    name: str
    roles: Sequence[Role]
    verdicts: Sequence[str]
    rule: str
    conclude: Callable[[Verdicts], str]
    subject: Callable[[Sources], str]
    check: Callable[[Sources], Sources] = lambda sources: sources

    def __post_init__(self) -> None:
        names = [role.name for role in self.roles]
        if not names:
            raise InputError(f"The policy {self.name!r} has no roles.")
        if odd := [verdict for verdict in self.verdicts if verdict != verdict.strip().lower()]:
            raise InputError(f"Verdicts are written in lower case, with no padding, and {odd[0]!r} is not.")
        for role in self.roles:
            if role.parent is not None and (role.parent == role.name or role.parent not in names):
                raise InputError(f"The parent of {role.name!r} must be another role, not {role.parent!r}.")

    def role(self, name: str) -> Role:
        return next(role for role in self.roles if role.name == name)
