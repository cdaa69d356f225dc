"""The review commands."""

import asyncio
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from supervisor_graphs import InputError, Report
from supervisor_graphs.cli import endpoint
from supervisor_graphs.cli.display import conclude, live
from supervisor_graphs.cli.exits import exit_code, say
from supervisor_graphs.demo import NOTE
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.nodes.review.sources import blaming
from supervisor_graphs.review import open_review, read_junit, read_sources, release_policy, verify_review
from supervisor_graphs.runtime.files import as_json, new_run_path
from supervisor_graphs.runtime.text import printable


def read_evidence(sources: Path | None, junit: list[Path] | None, rerun: list[Path] | None, facts: Path | None) -> Any:
    if sources and (junit or rerun or facts):
        raise InputError("Give --sources, or --junit with --facts, not both.")
    if sources:
        content = read_sources(sources)
        with blaming(sources):
            return release_policy.check(content)
    if junit and facts:
        return read_junit(junit, facts, rerun or None)
    if junit or rerun or facts:
        raise InputError("JUnit evidence needs both --junit and --facts.")
    return None


def models(name: str | None, by_role: list[str], url: str | None) -> tuple[BaseChatModel, dict[str, BaseChatModel]]:
    url, pairs = endpoint.base_url(url), [given.partition("=") for given in by_role]
    if not all(role and model for role, _, model in pairs):
        raise InputError("--role-model takes ROLE=NAME, such as engineering=gpt-5-mini.")
    lead = endpoint.connect(endpoint.model_name(name), url)
    return lead, {role: endpoint.connect(model, url) for role, _, model in pairs}


def review(
    model: BaseChatModel,
    out: Path | None,
    sources: Any,
    stop_after: Any,
    json: bool,
    note: str | None = None,
    **options: Any,
) -> int:
    directory = out or new_run_path("review")
    if (directory / "run.json").exists():
        raise InputError(f"{directory} holds a run that is not a review. Choose another --out.")
    if sources is None and out is None:
        raise InputError("A review needs evidence: pass --sources FILE, or --junit PATH with --facts FILE.")
    go_on = f"run this command again with --out {shlex.quote(str(directory))}" + " and no --stop-after" * bool(
        stop_after
    )
    with open_review(model, directory, sources, **options) as opened, live() as show:
        try:
            output = asyncio.run(replace(opened, note=note).arun(stop_after, on_event=show))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"To go on: {go_on}")
            raise
    is_published = output["status"] not in ("paused", "failed")
    report = read_sources(directory / "output/report.json") if is_published else Report(output).data
    return conclude(report, directory, json, go_on)


def demo(scenario: str, out: Path | None, stop_after: Any, json: bool) -> int:
    if scenario not in SCENARIOS:
        raise InputError(f"There is no scenario {scenario!r}. There are: {', '.join(SCENARIOS)}.")
    say(NOTE)
    goal = "Is REL-204 ready to release? (A demo on made-up records, with a scripted model.)"
    return review(demo_model(), out, SCENARIOS[scenario], stop_after, json, NOTE, goal=goal)


def verify(directory: Path, json: bool) -> int:
    report = verify_review(directory)
    outcome = (report["conclusion"] or {}).get("verdict") or report["stop_reason"]
    line = f"Verified: the files bear out {report['status']} ({outcome}) for {report['subject']}."
    print(as_json(report).rstrip() if json else printable(line))
    # The review's own code, so that `verify && deploy` cannot let through a release that is soundly blocked.
    return exit_code(report)
