"""The command line's default team."""

from collections.abc import Collection, Sequence

from langchain_core.tools import BaseTool

from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.team import Specialist
from supervisor_graphs.tools import python_tool


def default_team(documents: Sequence[BaseTool] = (), *, approve: Collection[str] = ()) -> list[Specialist]:
    """A researcher with the `documents` tools, and a coder with the Python sandbox."""
    sandbox = python_tool()
    names = [tool.name for tool in (*documents, sandbox)]
    if unknown := [name for name in approve if name not in names]:
        raise InputError(f"There is no tool {unknown[0]!r} to approve. The team has: {', '.join(names)}.")
    reach = (
        "Searches and reads the user's documents" if documents else "Answers from general knowledge, with no sources"
    )
    return [
        Specialist("researcher", reach, tools=documents, approve=set(approve) - {sandbox.name}),
        Specialist(
            "coder",
            "Writes and runs Python for calculations, with no files or network",
            tools=[sandbox],
            approve=set(approve) & {sandbox.name},
        ),
    ]
