"""How users declare a team, and how a model's spelling of a name is matched to it."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.limits import or_zero, require_counts

ModelLike = BaseChatModel | str
ToolLike = BaseTool | Callable[..., Any]


@dataclass(frozen=True)
class Specialist:
    """A member of a team. The supervisor sees its name and one-line description, and nothing else of it.

    `instructions` is its system message. With no `model` or `max_tool_calls` it takes its team's.
    Before a tool named in `approve` runs, the graph pauses for a person.
    """

    name: str
    description: str
    _: KW_ONLY
    instructions: str = ""
    tools: Sequence[ToolLike] = ()
    model: ModelLike | None = None
    max_tool_calls: int | None = None
    approve: Collection[str] = ()
    graph: Runnable[Any, Any] | None = None

    def __post_init__(self) -> None:
        require_counts(0, max_tool_calls=or_zero(self.max_tool_calls))
        if isinstance(self.approve, str):
            raise InputError(f"approve takes a list of tool names: write approve=[{self.approve!r}].")
        if self.graph is not None and (self.tools or self.approve or self.instructions or self.model):
            raise InputError(f"{self.name!r} is a graph, which brings its own model, instructions and tools.")

    @classmethod
    def from_graph(cls, name: str, description: str, graph: Runnable[Any, Any]) -> "Specialist":
        """A whole team as one specialist: one of this package's graphs, or any graph that takes `messages`."""
        if not isinstance(graph, Runnable):
            raise InputError(f"{name!r} needs a compiled graph, not {type(graph).__name__}.")
        return cls(name, description, graph=graph)


class Names:
    """A team's names, told apart however a model cases, pads or quotes them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_key: dict[str, str] = {}
        for name in names:
            if not _key(name) or not name.isprintable() or {":", "|"} & set(name):
                raise InputError(f"{name!r} cannot be a name: it must be one line of text, without ':' or '|'.")
            if _key(name) in self._by_key:
                raise InputError(f"The names {self._by_key[_key(name)]!r} and {name!r} are too alike to tell apart.")
            self._by_key[_key(name)] = name
        if not self._by_key:
            raise InputError("The team is empty.")
        self.all = list(self._by_key.values())

    def match(self, written: str) -> str:
        if name := self._by_key.get(_key(written)):
            return name
        raise ValueError(f"{written!r} is not on the team, which is: {', '.join(self.all)}")


def _key(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).casefold().split()
    return " ".join(words).strip(" \"'`*\u2018\u2019\u201c\u201d")
