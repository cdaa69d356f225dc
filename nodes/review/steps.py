"""The steps of the review's supervisor."""

from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage

from supervisor_graphs.nodes.publishing import Ending, publish
from supervisor_graphs.nodes.review.desk import Desk
from supervisor_graphs.nodes.review.directory import digest, refuse_leftovers
from supervisor_graphs.nodes.review.report import replay, report_files
from supervisor_graphs.nodes.review.rules import Standing
from supervisor_graphs.nodes.supervising import as_written, full_task, proposal, stop_update
from supervisor_graphs.prompts import Prompts, elements
from supervisor_graphs.runtime.files import new_run_path
from supervisor_graphs.runtime.io import IO
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.providers import strict_format
from supervisor_graphs.state.errors import InputError, IntegrityError
from supervisor_graphs.state.records import FORMAT
from supervisor_graphs.state.review import Job, ReviewDecision, ReviewState
from supervisor_graphs.state.schemas import Update

_DECISION = ReviewDecision.model_json_schema()
_SUPERVISOR = "|supervisor"
"""Its context's name, which no role can have."""


def jobs(state: ReviewState) -> list[Job]:
    last = state["history"][-1]
    assert last["kind"] == "decision"
    return [
        {
            "directory": state["directory"],
            "request_digest": state["request_digest"],
            "history": state["history"],
            "agent": assignment["agent"],
            "number": number,
        }
        for number, assignment in enumerate(last["decision"]["assignments"], len(state["results"]) + 1)
    ]


class Review:
    def __init__(self, desk: Desk, model: Model, prompts: Prompts) -> None:
        self.desk, self.model, self.prompts = desk, model, prompts

    async def intake(self, state: ReviewState, io: IO) -> Update:
        path = self.desk.directory or await io.wait(new_run_path("review").resolve)
        task = await io.wait(partial(self.desk.open, path, io.scope, state["task"], state.get("sources")))
        if task.reservations.usage["model_calls"]:
            raise InputError(
                f"The review in {path} has begun. Go on with the checkpointer and thread that it began on."
            )
        await io.wait(partial(refuse_leftovers, path))
        return {
            "run": {"format": FORMAT, "id": task.files.request.id},
            "directory": str(path),
            "request_digest": task.files.request_digest,
            "sources": None,
            "usage": None,
        }

    async def supervisor(self, state: ReviewState, io: IO) -> Update:
        task, standing = await self.desk.resume(state, io)
        known = _attempts(standing)
        attempts = await io.wait(partial(task.contexts.recall, _SUPERVISOR, digest(known), known))
        policy, action = standing.policy, standing.allowed
        findings = [(id, result["finding"]) for id, result in standing.findings.items()]
        variables = {
            "goal": full_task(state),
            "rule": policy.rule,
            "roles": "\n".join(f"- {role.name}: {role.rule}" for role in policy.roles),
            "results": elements(
                "result",
                (
                    ({"id": id, "role": it["role"], "verdict": it["verdict"]}, {"summary": it["summary"]})
                    for id, it in findings
                ),
            ),
            "attempts": "\n".join(attempts),
            "allowed": f"delegate, to any of: {', '.join(standing.eligible)}" if action == "delegate" else action,
        }
        prompt, schema = [HumanMessage(self.prompts.render("review_supervisor", variables))], _schema(standing)
        response = await self.model.ask(io.metered(task.reservations), prompt, schema=schema)
        return {"usage": response.usage, **(stop_update(response, io) or {"decision": proposal(response, schema)})}

    async def validate(self, state: ReviewState, io: IO) -> Update:
        task, standing = await self.desk.resume(state, io)
        standing.apply(entry := standing.judge(state["decision"]))
        if entry["refusal"]:
            io.emit("rejected", reply=as_written(entry["decision"]), reason=entry["refusal"])
        else:
            io.emit("decision", decision=entry["decision"])
        return {"history": [entry], "stop": standing.ending or standing.out_of_budget(task.reservations)}

    async def collect(self, state: ReviewState, io: IO) -> Update:
        task, standing = await self.desk.resume(state, io)
        return {"stop": standing.out_of_budget(task.reservations)}

    async def publish(self, state: ReviewState, io: IO) -> Update:
        task, standing = await self.desk.resume(state, io)
        ended, usage = state.get("stop"), task.reservations.usage
        if ended is None:
            raise IntegrityError("The review has not ended, so there is nothing to publish.")
        extras: Update = {"conclusion": None, "findings": standing.findings, "directory": str(task.files.path)}
        is_outer_budget = any(meter.exhausted() == ended for meter in io.scope.meters)
        is_outage = (ended["status"], ended["reason"]) == ("failed", "model-error")
        if standing.ending is None and (is_outage or is_outer_budget):
            # Not an ending of this review, which can still go on: it writes no report.
            return publish(state, io, Ending(ended, None, extras), usage)
        report = await io.wait(partial(replay, task, state["history"], ended["status"], ended["reason"]))
        if report["results"] != state["results"]:
            raise IntegrityError(f"The saved results in {task.files.path} differ from its history.")
        await io.wait(partial(task.files.write_once, report_files(report)))
        ending = Ending(
            {**ended, "error": report["error"]}, report["answer"], extras | {"conclusion": report["conclusion"]}
        )
        return publish(state, io, ending, usage)


def _attempts(standing: Standing) -> list[str]:
    return [
        f"{it['assignment_id']}: {'accepted' if it['result_id'] else ' '.join(it['record']['report'].split())}"
        for it in standing.attempts
    ]


def _schema(standing: Standing) -> dict[str, Any]:
    """A provider is held to the form that is allowed now. The verdict stays the model's to get wrong."""
    action, ids, eligible = standing.allowed, list(standing.findings), standing.eligible
    format = strict_format(_DECISION, actions=[action], ids=ids, agents=eligible, verdicts=standing.policy.verdicts)
    fields = format["json_schema"]["schema"]["properties"]
    fields["conclusion"] = fields["conclusion"]["anyOf"][0 if action == "finish" else 1]
    fields["reviewed_ids"] |= {"minItems": len(ids), "maxItems": len(ids)}
    fields["assignments"] |= {"minItems": min(1, len(eligible)), "maxItems": len(eligible)}
    return format
