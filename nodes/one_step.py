"""The steps of the one-step supervisor."""

from functools import cached_property
from typing import Any

from supervisor_graphs.nodes.publishing import Ending
from supervisor_graphs.nodes.supervising import full_task, gave_up, history, read_proposal
from supervisor_graphs.nodes.team import TeamSupervising
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.parsing import InvalidReply
from supervisor_graphs.runtime.providers import strict_format
from supervisor_graphs.state.records import COMPLETED, stop
from supervisor_graphs.state.replies import Decision
from supervisor_graphs.state.schemas import State, Update


class OneStep(TeamSupervising[State]):
    prompt_names = ("supervisor", "specialist")

    @cached_property
    def schema(self) -> dict[str, Any]:
        return strict_format(Decision.model_json_schema(), agents=self.names.all)

    async def supervisor(self, state: State, io: IO) -> Update:
        variables = {
            "team_descriptions": self.descriptions,
            "task": full_task(state),
            "history": history(state, io),
        }
        return await self.decide(state, io, "supervisor", variables, self.schema)

    async def validate(self, state: State, io: IO) -> Update:
        _, update = self.check(state, io, Decision, names=self.names, results=state["results"])
        return update

    def conclude(self, state: State) -> Ending:
        results, halt = state["results"], state.get("stop")
        try:
            decision = read_proposal(Decision, state["decision"] or {}, names=self.names, results=results)
        except InvalidReply as problem:
            return Ending(halt or gave_up(str(problem)))
        if decision.action == "finish":
            answer = results[decision.answer_from - 1]["report"] if decision.answer_from else decision.answer
            return Ending(halt or COMPLETED, answer)
        cap = f"The supervisor had not finished after {len(results)} delegations (max_delegations)."
        return Ending(halt or stop("partial", "max-delegations", cap))
