"""The commands and their options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from supervisor_graphs.cli.exits import reported
from supervisor_graphs.demo.scenarios import SCENARIOS

app = typer.Typer(
    help="Run a team of LLM agents under a supervisor. Exit codes: 0 completed, 1 failed, 2 bad usage or input, "
    "3 partial, 4 needs a person, 5 a review that concludes blocked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def path(text: str) -> Path:
    # An unset shell variable would otherwise name the working directory, and everything in it would be read.
    if not text:
        raise typer.BadParameter("the path is empty.")
    return Path(text)


class Variant(StrEnum):
    ONE_STEP = "one-step"
    RESEARCH = "research"
    LEDGER = "ledger"
    REVIEW = "review"


class TeamVariant(StrEnum):
    ONE_STEP = "one-step"
    LEDGER = "ledger"


class Stage(StrEnum):
    DECISION = "decision"
    DELEGATION = "delegation"
    REPORT = "report"


def _cap(help: str, least: int = 1) -> Any:
    return Option(min=least, help=help, rich_help_panel="Caps and budget")


Model = Annotated[str | None, Option(help="The model's name. Default: $OPENAI_MODEL.")]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint. Default: $OPENAI_BASE_URL.")]
Docs = Annotated[Path | None, Option(help="A folder of documents to search and read.", parser=path)]
Out = Annotated[Path | None, Option(help="The run's directory. Default: a new one in supervise-runs.", parser=path)]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Graph = Annotated[str | None, Option(help="Your own team or graph, as file.py:name.")]
Approve = Annotated[list[str] | None, Option(help="Ask a person before this tool runs. Repeatable.")]
ToolCalls = Annotated[int | None, _cap("Tool calls in one specialist's run.", 0)]
ModelCalls = Annotated[int | None, _cap("Model calls in the whole run.")]
Tokens = Annotated[int | None, _cap("Tokens in the whole run.")]
Seconds = Annotated[int | None, _cap("Seconds of running time.")]


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@app.command()
@reported
def run(
    task: Annotated[str, Argument(help="What the team should do.")],
    docs: Docs = None,
    variant: Annotated[TeamVariant, Option(help="How the team is led.")] = TeamVariant.ONE_STEP,
    graph: Graph = None,
    model: Model = None,
    base_url: BaseUrl = None,
    out: Out = None,
    json: Json = False,
    approve: Approve = None,
    max_delegations: Annotated[int | None, _cap("Delegations, for one-step.")] = None,
    max_turns: Annotated[int | None, _cap("Turns, for ledger.")] = None,
    max_replans: Annotated[int | None, _cap("New plans, for ledger.", 0)] = None,
    max_tool_calls: ToolCalls = None,
    max_model_calls: ModelCalls = None,
    max_tokens: Tokens = None,
    max_seconds: Seconds = None,
) -> int:
    """Give a task to a team: by default, a researcher and a coder."""
    from supervisor_graphs.cli.runs import start
    from supervisor_graphs.cli.settings import Settings

    settings = Settings(
        variant=variant.value,
        task=task,
        docs=docs,
        graph=graph,
        model=model,
        base_url=base_url,
        approve=approve or [],
        caps=_given(
            max_delegations=max_delegations, max_turns=max_turns, max_replans=max_replans, max_tool_calls=max_tool_calls
        ),
        budget=_given(model_calls=max_model_calls, tokens=max_tokens, seconds=max_seconds),
    )
    return start(settings, out, json)


@app.command()
@reported
def research(
    question: Annotated[str, Argument(help="What to find out.")],
    docs: Docs = None,
    web: Annotated[bool, Option("--web", help="Let subagents search and read the web.")] = False,
    model: Model = None,
    base_url: BaseUrl = None,
    out: Out = None,
    json: Json = False,
    approve: Approve = None,
    max_subagents: Annotated[int | None, _cap("Subagents in a round.")] = None,
    max_rounds: Annotated[int | None, _cap("Rounds.")] = None,
    subagent_timeout: Annotated[int | None, _cap("Seconds for one subagent.")] = None,
    max_tool_calls: ToolCalls = None,
    max_model_calls: ModelCalls = None,
    max_tokens: Tokens = None,
    max_seconds: Seconds = None,
) -> int:
    """Research a question in parallel, with citations that code has checked."""
    from supervisor_graphs.cli.runs import start
    from supervisor_graphs.cli.settings import Settings

    settings = Settings(
        variant="research",
        task=question,
        docs=docs,
        web=web,
        model=model,
        base_url=base_url,
        approve=approve or [],
        caps=_given(
            max_subagents=max_subagents,
            max_rounds=max_rounds,
            subagent_timeout=subagent_timeout,
            max_tool_calls=max_tool_calls,
        ),
        budget=_given(model_calls=max_model_calls, tokens=max_tokens, seconds=max_seconds),
    )
    return start(settings, out, json)


@app.command()
@reported
def resume(
    directory: Annotated[Path, Argument(help="A run's directory.", parser=path)],
    approve: Annotated[bool, Option("--approve", help="Approve the tool calls that are waiting.")] = False,
    reject: Annotated[str | None, Option(help="Reject them, with this reason.")] = None,
    edit: Annotated[str | None, Option(help="Run the waiting call with these JSON arguments.")] = None,
    answer: Annotated[str | None, Option(help="Answer a tool's own question.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    json: Json = False,
) -> int:
    """Go on after Ctrl-C, a kill, an outage or a pause."""
    from supervisor_graphs.cli import runs
    from supervisor_graphs.cli.pauses import Answers

    return runs.resume(directory, Answers(approve, reject, edit, answer), model, base_url, json)


@app.command()
@reported
def review(
    sources: Annotated[Path | None, Option(help="The evidence, as one JSON file.", parser=path)] = None,
    junit: Annotated[
        list[Path] | None, Option(help="The first run's JUnit XML: files or folders.", parser=path)
    ] = None,
    rerun: Annotated[list[Path] | None, Option(help="The rerun's JUnit XML.", parser=path)] = None,
    facts: Annotated[Path | None, Option(help="With --junit, a JSON file of the other facts.", parser=path)] = None,
    goal: Annotated[str | None, Option(help="The question put to the supervisor.")] = None,
    model: Model = None,
    role_model: Annotated[list[str] | None, Option(help="A role's own model, as ROLE=NAME.")] = None,
    base_url: BaseUrl = None,
    out: Out = None,
    json: Json = False,
    stop_after: Annotated[Stage | None, Option(help="Pause at this stage.")] = None,
    redis_url: Annotated[str | None, Option(help="Keep agents' contexts in Redis.")] = None,
    tenant: Annotated[str | None, Option(help="Default: local.")] = None,
    principal: Annotated[str | None, Option(help="Who asks. Default: local.")] = None,
    max_rounds: Annotated[int | None, _cap("Supervisor decisions.")] = None,
    max_model_calls: ModelCalls = None,
    max_agent_attempts: Annotated[int | None, _cap("Attempts for each role.")] = None,
    deadline_seconds: Annotated[int | None, _cap("Seconds from the start, pauses included.")] = None,
) -> int:
    """Review a release's evidence. Running it again with the same --out resumes it."""
    from supervisor_graphs.cli import reviews

    evidence = reviews.read_evidence(sources, junit, rerun, facts)
    options = _given(
        goal=goal,
        redis_url=redis_url,
        tenant=tenant,
        principal=principal,
        max_rounds=max_rounds,
        max_model_calls=max_model_calls,
        max_agent_attempts=max_agent_attempts,
        deadline_seconds=deadline_seconds,
    )
    lead, roles = reviews.models(model, role_model or [], base_url)
    return reviews.review(lead, out, evidence, stop_after, json, role_models=roles, **options)


@app.command()
@reported
def verify(directory: Annotated[Path, Argument(help="A review's directory.", parser=path)], json: Json = False) -> int:
    """Replay a published review against its files, with no model."""
    from supervisor_graphs.cli import reviews

    return reviews.verify(directory, json)


@app.command()
@reported
def demo(
    variant: Annotated[Variant, Argument(help="Which graph to show.")] = Variant.ONE_STEP,
    scenario: Annotated[str | None, Option(help=f"For review: {', '.join(SCENARIOS)}.")] = None,
    stop_after: Annotated[Stage | None, Option(help="For review: pause at this stage.")] = None,
    out: Out = None,
    json: Json = False,
) -> int:
    """Run a real graph on bundled documents, with a scripted model. Needs no key."""
    from supervisor_graphs.cli import reviews, runs
    from supervisor_graphs.cli.settings import Settings
    from supervisor_graphs.demo import TASKS

    if variant is Variant.REVIEW:
        return reviews.demo(scenario or "recheck", out, stop_after, json)
    if scenario or stop_after:
        raise typer.BadParameter("--scenario and --stop-after go with `demo review`.")
    return runs.start(
        Settings.model_validate({"variant": variant.value, "task": TASKS[variant], "demo": True}), out, json
    )


@app.command()
@reported
def diagram(
    variant: Annotated[Variant, Argument(help="Which graph to draw.")] = Variant.ONE_STEP,
    graph: Graph = None,
    out: Annotated[Path | None, Option(help="A .mmd, .svg or .png file. Default: print Mermaid.", parser=path)] = None,
    subgraphs: Annotated[bool, Option(help="Draw the inside of each specialist.")] = True,
) -> int:
    """Draw a graph, offline."""
    from supervisor_graphs.cli.graphs import draw

    return draw(variant.value, graph, out, subgraphs)
