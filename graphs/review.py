"""The evidence review: models propose, and a policy in code decides what is allowed."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START
from langgraph.types import Checkpointer, Command, Send, StateSnapshot

from supervisor_graphs.graphs.parts import add_agent, after_asking, ask
from supervisor_graphs.nodes.review.desk import Desk
from supervisor_graphs.nodes.review.directory import checked_sources, new_request
from supervisor_graphs.nodes.review.policy import Policy, Sources
from supervisor_graphs.nodes.review.roles import Roles
from supervisor_graphs.nodes.review.steps import Review, jobs
from supervisor_graphs.prompts import Prompts
from supervisor_graphs.runtime.compiled import Builder, SupervisorGraph
from supervisor_graphs.runtime.entry import is_under_way
from supervisor_graphs.runtime.io import Node, Scope
from supervisor_graphs.runtime.models import Model
from supervisor_graphs.runtime.providers import chat_model
from supervisor_graphs.runtime.urls import require_readable
from supervisor_graphs.runtime.waiting import Waiter
from supervisor_graphs.state.errors import InputError
from supervisor_graphs.state.review import RequestSettings, ReviewInput, ReviewOutput, ReviewState, RoleState
from supervisor_graphs.state.team import ModelLike, Names


def create_review_supervisor(
    model: ModelLike,
    policy: Policy,
    *,
    role_models: Mapping[str, ModelLike] | None = None,
    sources: Sources | None = None,
    directory: str | os.PathLike[str] | None = None,
    redis_url: str | None = None,
    prompts: Mapping[str, str] | None = None,
    checkpointer: Checkpointer = None,
    name: str | None = None,
    **request: Unpack[RequestSettings],
) -> SupervisorGraph:
    """A review under `policy`, whose task is its goal. `sources` are given here or in the input.

    With a `directory`, the graph serves the one task there. With none, each run gets a new one in `supervise-runs`.
    """
    names, model, role_models = Names(role.name for role in policy.roles).all, chat_model(model), role_models or {}
    if unknown := [role for role in role_models if role not in names]:
        raise InputError(f"role_models names {unknown[0]!r}, and the roles are: {', '.join(names)}.")
    if redis_url is not None:
        require_readable(redis_url, "The Redis URL")
    new_request(goal="", policy=policy.name, source_digest="", **request)
    sources = None if sources is None else checked_sources(policy, sources)
    desk = Desk(policy, sources, None if directory is None else Path(directory).resolve(), request, redis_url)
    templates = Prompts(("review_supervisor", "review_role"), prompts)
    steps = Review(desk, Model(model), templates)
    # A role is never retried behind the supervisor's back.
    roles = Roles(desk, {role: Model(role_models.get(role, model), one_request=True) for role in names}, templates)

    graph = ReviewBuilder(ReviewState, input_schema=ReviewInput, output_schema=ReviewOutput)
    graph.desk = desk
    for step in ("intake", "supervisor", "validate", "collect", "publish"):
        graph.add_node(step, Node(getattr(steps, step)))
    attempt = _create_attempt(roles)
    nodes = {role: add_agent(graph, role, partial(roles.attempt, attempt), attempt) for role in names}

    def after_validation(state: ReviewState) -> str | list[Send]:
        return _why_stopped(state) or [Send(nodes[job["agent"]], job) for job in jobs(state)]

    budgets = _to_publish("max-model-calls", "deadline")
    graph.add_edge(START, "intake")
    graph.add_edge("intake", "supervisor")
    graph.route("supervisor", after_asking, {"replied": "validate", "stopped": "publish"})
    graph.route(
        "validate",
        after_validation,
        {ask(role): node for role, node in nodes.items()}
        | _to_publish("completed", "supervisor-escalated", "invalid-supervisor-decision")
        | budgets,
    )
    for node in nodes.values():
        graph.add_edge(node, "collect")
    graph.route("collect", after_round, {"next round": "supervisor", **_to_publish("max-rounds"), **budgets})
    graph.add_edge("publish", END)
    return graph.build(ReviewGraph, checkpointer, name or "review_supervisor")


def after_round(state: ReviewState) -> str:
    return _why_stopped(state) or "next round"


def after_judging(state: RoleState) -> Literal["finding", "no reply"]:
    return "finding" if "reply" in state else "no reply"


def _why_stopped(state: ReviewState) -> str | None:
    return stop["reason"] if (stop := state.get("stop")) else None


def _to_publish(*reasons: str) -> dict[str, str]:
    return dict.fromkeys(reasons, "publish")


def _create_attempt(roles: Roles) -> Any:
    graph = Builder(RoleState)
    graph.add_node("judge", Node(roles.judge))
    graph.add_node("accept", Node(roles.accept))
    graph.add_edge(START, "judge")
    graph.route("judge", after_judging, {"finding": "accept", "no reply": END})
    graph.add_edge("accept", END)
    return graph.compile(name="role")


class ReviewBuilder(Builder):
    desk: Desk


class ReviewGraph(SupervisorGraph):
    builder: ReviewBuilder

    max_steps = 1024
    max_branches = 4
    opens_files = True

    async def _begin(
        self, input: Any, given: RunnableConfig | None, options: dict[str, Any], cleanup: ExitStack, wait: Waiter
    ) -> tuple[Any, RunnableConfig]:
        if isinstance(input, Mapping) and (given or {}).get("configurable", {}).get("checkpoint_id"):
            raise InputError("A review takes no follow-up and cannot be forked, so its task goes with no checkpoint.")
        return await super()._begin(input, given, options, cleanup, wait)

    def _admit(self, input: Any, scope: Scope) -> Any:
        admitted, desk = super()._admit(input, scope), self.builder.desk
        is_task = isinstance(admitted, dict)
        if is_task and input.get("sources") is not None:
            admitted["sources"] = checked_sources(desk.policy, input["sources"])
            if desk.sources not in (None, admitted["sources"]):
                raise InputError("This review was built with other sources. Build it with none to give them as input.")
        if desk.directory:
            desk.open(desk.directory, scope, *((admitted["task"], admitted.get("sources")) if is_task else ()))
        if is_task and not self.checkpointer:
            desk.require_sources(admitted)
        return admitted

    def _continue(self, input: Any, saved: StateSnapshot, scope: Scope) -> Any:
        directory, desk = saved.values.get("directory"), self.builder.desk
        if directory and isinstance(input, dict):
            # A review takes no follow-up: this refuses any goal or sources but the thread's own.
            desk.open(desk.locate(directory), scope).files.refuse_changes(input.get("sources"), {"goal": input["task"]})
        elif isinstance(input, dict):
            desk.require_sources({**saved.values, **input})
            if input.get("sources") not in (None, saved.values.get("sources")):
                return input  # No task has begun. To carry on would be to judge the sources of an earlier input.
        following = super()._continue(input, saved, scope)
        has_ended = directory and not is_under_way(saved) and not isinstance(following, Command)
        return Command(goto="publish") if has_ended else following
