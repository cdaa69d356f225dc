"""A ledger run, regrouped for a reader."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from supervisor_graphs.state.records import Result
from supervisor_graphs.state.schemas import Ledger


class Turn(NamedTuple):
    ledger: Ledger
    result: Result | None = None
    """What the worker that a progress ledger named reported."""
    changes: str | None = None
    """For a replan, its difference from the plan before."""

    @property
    def title(self) -> str:
        ledger = self.ledger
        if ledger["kind"] == "task":
            return "The plan" if self.changes is None else f"Replan after turn {ledger['turn']}"
        if ledger["is_complete"] is None:
            judgement = "no usable reply"
        elif ledger["is_complete"]:
            judgement = "complete"
        else:
            judgement = (
                "in a loop" if ledger["is_in_loop"] else "progress" if ledger["is_progressing"] else "no progress"
            )
        stalled = f" (stall count {ledger['stall_count']})" if ledger["stall_count"] else ""
        return f"Turn {ledger['turn']}: {judgement}{stalled}"


def turns(ledgers: Sequence[Ledger], results: Sequence[Result]) -> Iterator[Turn]:
    remaining, plan = iter(results), None
    for ledger in ledgers:
        if ledger["kind"] == "progress":
            yield Turn(ledger, next(remaining, None) if ledger["next_speaker"] else None)
        else:
            yield Turn(ledger, changes=None if plan is None else _difference(plan, ledger["text"]))
            plan = ledger["text"]


def _difference(before: str, after: str) -> str:
    """By sets of lines, since a ledger holds the whole task and `difflib` is quadratic."""
    old, new = dict.fromkeys(before.split("\n")), dict.fromkeys(after.split("\n"))
    lines = [*(f"- {line}" for line in old if line not in new), *(f"+ {line}" for line in new if line not in old)]
    return "\n".join(lines) or " (no line changed)"
