"""The two steps of one role's attempt: the model's finding is saved, and then code judges it."""

from collections.abc import Mapping
from functools import partial

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable

from supervisor_graphs.nodes.delegation import Outcome, delegate
from supervisor_graphs.nodes.review.desk import Desk
from supervisor_graphs.nodes.review.directory import digest
from supervisor_graphs.nodes.review.rules import report_of
from supervisor_graphs.nodes.supervising import proposal
from supervisor_graphs.prompts import Prompts
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.parsing import InvalidReply
from supervisor_graphs.runtime.providers import strict_format
from supervisor_graphs.state.limits import Limits
from supervisor_graphs.state.review import Attempted, Finding, Job, RoleState, shortened
from supervisor_graphs.state.schemas import Update

_FINDING = Finding.model_json_schema()


class Roles:
    def __init__(self, desk: Desk, models: Mapping[str, Model], prompts: Prompts) -> None:
        self.desk, self.models, self.prompts = desk, models, prompts

    async def judge(self, state: RoleState, io: IO) -> Update:
        task, standing = await self.desk.resume(state["job"], io)
        policy, role = standing.policy, standing.policy.role(state["job"]["agent"])
        known = standing.errors_of(role.name)
        errors = await io.wait(partial(task.contexts.recall, role.name, digest(known), known))
        parent_id = standing.parent_id(role.name)
        identity = {
            "role": role.name,
            "assignment_id": standing.assignment_id(role.name),
            "subject": task.files.subject,
        }
        variables = {
            **identity,
            "rule": role.rule,
            "verdicts": ", ".join(policy.verdicts),
            "task": standing.pending[role.name],
            "evidence": "\n".join(role.read(task.files.sources).facts),
            "parent": f"{role.parent} found {report_of(standing.findings[parent_id])}" if parent_id else "",
            "errors": "\n".join(errors),
        }
        schema = strict_format(
            _FINDING, verdicts=policy.verdicts, **{name: [value] for name, value in identity.items()}
        )
        prompt = [HumanMessage(self.prompts.render("review_role", variables))]
        response = await self.models[role.name].ask(io.metered(task.reservations), prompt, schema=schema)
        outcome = {"stop": response.stop} if response.stop else {"reply": proposal(response, schema)}
        return {"usage": response.usage, **outcome}

    async def accept(self, state: RoleState, io: IO) -> Update:
        task, standing = await self.desk.resume(state["job"], io)
        try:
            result = standing.accept_finding(state["job"]["agent"], state["reply"])
        except InvalidReply as problem:
            return {"refusal": shortened(f"Its finding was refused: {problem}.")}
        return {"result_id": await io.wait(partial(task.files.save_result, result))}

    async def attempt(self, graph: Runnable[RoleState, RoleState], job: Job, io: IO) -> Update:
        task, standing = await self.desk.resume(job, io)
        role, ended = job["agent"], RoleState(job=job)

        async def work(io: IO) -> Outcome:
            ended.update(await io.invoke(graph, {"job": job}, io.child_config()))
            if "result_id" in ended:
                result = await io.wait(partial(task.files.read_result, ended["result_id"]))
                return Outcome("completed", report_of(result), usage=ended["usage"])
            halt = ended.get("stop")
            cause = str(halt["error"]) if halt else ended["refusal"]
            return Outcome(
                "partial" if halt and halt["status"] == "partial" else "failed", "", cause, 0, ended["usage"]
            )

        record, outcome = await delegate(io, role, job["number"], standing.pending[role], work, Limits())
        entry: Attempted = {
            "kind": "outcome",
            "assignment_id": standing.assignment_id(role),
            "result_id": ended.get("result_id"),
            "record": record,
        }
        await io.wait(partial(standing.apply, entry))
        errors = standing.errors_of(role)
        await io.wait(partial(task.contexts.keep, role, digest(errors), errors))
        return {"history": [entry], "results": [record], "usage": outcome.usage}
