"""What the two supervisors of a named team share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from supervisor_graphs.nodes.delegation import Outcome, delegate
from supervisor_graphs.nodes.supervising import S, Supervising
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.schemas import Update
from supervisor_graphs.state.team import Names, Specialist

Work = Callable[[str, IO], Awaitable[Outcome]]


class TeamSupervising(Supervising[S]):
    def __init__(self, team: Sequence[Specialist], *shared: Any) -> None:
        super().__init__(*shared)
        self.team = team = [team] if isinstance(team, Specialist) else list(team)
        if strangers := [member for member in team if not isinstance(member, Specialist)]:
            raise InputError(f"A team is a list of Specialist, not of {type(strangers[0]).__name__}.")
        self.names = Names(member.name for member in team)
        self.descriptions = "\n".join(f"- {member.name}: {' '.join(member.description.split())}" for member in team)

    async def hand_over(self, agent: str, work: Work, state: S, io: IO) -> Update:
        instruction, number = state["decision"]["instruction"], len(state["results"]) + 1
        io = await self.metered(state["run"]["id"], io)
        result, outcome = await delegate(io, agent, number, instruction, lambda io: work(instruction, io), self.limits)
        return {"results": [result], "usage": outcome.usage}
