"""What a run may spend, and how much text it accepts."""

from dataclasses import dataclass

from supervisor_graphs.state.errors import InputError


@dataclass(frozen=True)
class Budget:
    """Limits on a whole run, parallel and nested work included. `seconds` counts running time, not pauses."""

    model_calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        require_counts(0, model_calls=or_zero(self.model_calls), tokens=or_zero(self.tokens))
        require_seconds(seconds=self.seconds)


@dataclass(frozen=True)
class Limits:
    """Sizes in characters. A longer task is refused; a longer report or tool result is clipped with a marker."""

    task: int = 1_000_000
    report: int = 100_000
    tool_result: int = 50_000
    depth: int = 16
    """Teams within teams, checked when the graph is built."""

    def __post_init__(self) -> None:
        require_counts(1, task=self.task, report=self.report, tool_result=self.tool_result, depth=self.depth)


def or_zero(setting: int | None) -> int:
    """For checking a count that may be left unset."""
    return 0 if setting is None else setting


def require_counts(least: int, **settings: int) -> None:
    for name, value in settings.items():
        if type(value) is not int or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def require_seconds(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not (type(value) in (int, float) and 0 < value < 1e9):
            raise InputError(f"{name} must be a number of seconds above 0, not {value!r}.")
