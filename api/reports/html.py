"""The report as HTML: a page of its own, or a fragment for a notebook. Neither has a script or loads anything."""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from typing import Any

from supervisor_graphs.reports import charts, details
from supervisor_graphs.reports.events import one_line
from supervisor_graphs.reports.tags import NO_MATH, Html, as_code, aside, badge, counted, prose, section, tag, verbatim

_STYLE = " ".join(files("supervisor_graphs.reports").joinpath("report.css").read_text("utf-8").split())
_PAGE_STYLE = f"body {{ margin: 0 auto; max-width: 920px; background: #fff }} {_STYLE}"
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{b64encode(sha256(_PAGE_STYLE.encode()).digest()).decode()}'; "
    "base-uri 'none'; form-action 'none'"
)
_TITLE_WIDTH = 160


def fragment(data: dict[str, Any]) -> str:
    return f"<style>{_STYLE}</style>{_report(data)}"


def page(data: dict[str, Any]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', _title(data))}<style>{_PAGE_STYLE}</style></head>\n<body>{_report(data)}</body></html>\n"
    )


def _report(data: dict[str, Any]) -> Html:
    return tag("div", _head(data), _sections(data), cls=f"supervisor-report {NO_MATH}")


def _title(data: dict[str, Any]) -> str:
    return one_line(data["task"] or f"{data['variant'].capitalize()} report", _TITLE_WIDTH)


def _head(data: dict[str, Any]) -> Html:
    usage, reason = data["usage"], data["stop_reason"]
    facts = [data["variant"], counted(len(data["results"]), "delegation"), counted(usage["model_calls"], "model call")]
    if usage["total_tokens"] is not None:
        facts.append(counted(usage["total_tokens"], "token"))
    if usage["unreported_calls"]:
        facts.append(f"{counted(usage['unreported_calls'], 'call')} with no token count")
    if data.get("expires_at"):
        facts.append(f"expires {data['expires_at']}")
    return tag(
        "header",
        data.get("note") and tag("p", data["note"], cls="notice"),
        tag("h1", _title(data)),
        tag(
            "p",
            badge(data["status"]),
            " ",
            reason != data["status"] and tag("b", reason),
            " ",
            aside(" · ".join(facts)),
        ),
        data["error"] and tag("p", data["error"], cls=f"notice {'bad' if data['status'] == 'failed' else 'unsettled'}"),
    )


def _sections(data: dict[str, Any]) -> Iterator[object]:
    results, total = data["results"], data["usage"]["total_tokens"]
    if data["task"] and data["task"].strip() != _title(data):
        yield section("Task", verbatim(data["task"]))
    if data.get("waiting"):
        yield details.waiting(data["waiting"])
    if conclusion := data.get("conclusion"):
        verdict = tag("p", data.get("subject"), " ", badge(conclusion["verdict"]), cls="verdict")
        yield section("Verdict", verdict, verbatim(conclusion["summary"], details.UNCHECKED))
    elif data["answer"]:
        yield section("Answer", prose(_without_lists(data)))
    if data.get("structured_response") is not None:
        yield section("Structured response", as_code(data["structured_response"]))
    yield details.citations(data)
    if results:
        yield charts.timeline(results)
    if total:
        yield charts.tokens_by_agent(results, total, "lead and citation" if "plan" in data else "supervisor")
    if data.get("plan"):
        yield details.plan(data["plan"])
    if data.get("ledgers") or data.get("last_rejected"):
        yield details.ledgers(data)
    elif data.get("history"):
        yield details.evidence_chain(data)
    elif results:
        yield details.results(results)


def _without_lists(data: dict[str, Any]) -> str:
    """A research answer ends with two lists that code wrote, and the page gives each a section of its own."""
    answer: str = data["answer"]
    is_cited = any(source["number"] for source in data.get("sources") or ())
    for title, is_listed in (("Unsupported claims", data.get("unsupported_claims")), ("Sources", is_cited)):
        if is_listed:
            answer = answer.rsplit(f"\n\n## {title}\n\n", 1)[0]
    return answer
