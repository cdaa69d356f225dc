"""The part of the page that each variant has of its own: results, sources and plan, ledgers, or the evidence chain."""

from collections.abc import Iterator, Sequence
from typing import Any

from supervisor_graphs.nodes.supervising import as_written
from supervisor_graphs.reports.charts import MOST_ROWS
from supervisor_graphs.reports.events import one_line
from supervisor_graphs.reports.tags import Html, as_code, aside, badge, counted, seconds, section, tag, verbatim
from supervisor_graphs.reports.turns import Turn, turns
from supervisor_graphs.state.records import Rejection, Result
from supervisor_graphs.state.review import Accepted, Attempted, Decided
from supervisor_graphs.state.schemas import Round

UNCHECKED = "In the model's words, unchecked"


def results(records: Sequence[Result]) -> Html:
    cards = (
        _card(
            [tag("b", f"{number}. {record['agent']}"), badge(record["status"]), _cost(record)],
            _exchange(record),
            is_open=len(records) <= MOST_ROWS,
        )
        for number, record in enumerate(records, 1)
    )
    return section("Results", cards)


def citations(data: dict[str, Any]) -> Iterator[Html]:
    if claims := data.get("unsupported_claims"):
        items = (tag("li", claim["claim"], " ", aside(claim["reason"])) for claim in claims)
        yield section("Unsupported claims", tag("ul", items, cls="notice unsettled"))
    if sources := data.get("sources"):
        cited = [tag("li", tag("b", f"[{it['number']}] "), it["source"]) for it in sources if it["number"]]
        others = [tag("li", it["source"]) for it in sources if not it["number"]]
        uncited = tag("summary", aside(f"{counted(len(others), 'source')} returned and not cited"))
        yield section("Sources", tag("ul", cited, cls="bare"), others and tag("details", uncited, tag("ul", others)))


def plan(rounds: Sequence[Round]) -> Html:
    def subtasks(round: Round) -> Iterator[Html]:
        for subtask in round["subtasks"]:
            tools = aside(f"with {', '.join(subtask['tools']) or 'no tools'}")
            yield tag("li", subtask["objective"], " ", badge("not run") if subtask["deferred"] else tools)

    cards = (
        _card(
            [tag("b", f"Round {round['round']}"), aside(counted(len(round["subtasks"]), "subtask"))],
            tag("ul", subtasks(round)),
            is_open=len(rounds) <= MOST_ROWS,
        )
        for round in rounds
    )
    return section("Plan", cards)


def ledgers(data: dict[str, Any]) -> Html:
    is_short = len(data["results"]) <= MOST_ROWS
    cards = [_turn(turn, is_short) for turn in turns(data["ledgers"], data["results"])]
    if rejected := data.get("last_rejected"):
        cards.append(_card([tag("b", "At the end")], _rejections(rejected), is_open=True))
    return section("Turn by turn", cards)


def _rejections(rejected: Sequence[Rejection]) -> list[object]:
    return [verbatim(rejection["reply"], f"Rejected: {rejection['reason']}") for rejection in rejected]


def _turn(turn: Turn, is_open: bool) -> Html:
    ledger, record = turn.ledger, turn.result
    title: list[object] = [tag("b", turn.title)]
    body = _rejections(ledger["rejected"])
    if turn.changes is not None:
        marks = {"+": "good", "-": "bad"}
        lines = (tag("div", line, cls=marks.get(line[0])) for line in turn.changes.split("\n"))
        whole = tag("details", tag("summary", aside("The new ledger")), verbatim(ledger["text"]))
        body += [tag("div", aside("What changed"), tag("div", lines, cls="diff"), cls="field"), whole]
    elif ledger["kind"] == "task":
        body.append(verbatim(ledger["text"]))
    if record:
        title += [tag("span", record["agent"]), badge(record["status"]), _cost(record)]
        body.append(_exchange(record))
    kind = "plan" if ledger["kind"] == "task" else "stalled" if ledger["stall_count"] else ""
    return _card(title, body, is_open=is_open, kind=kind)


def evidence_chain(data: dict[str, Any]) -> Html:
    findings = data.get("findings") or {}
    entries = (_decision(it) if it["kind"] == "decision" else _outcome(it, findings) for it in data["history"])
    return section(
        "Evidence chain", tag("p", aside("Code checked the verdicts, the ids and the quoted facts.")), entries
    )


def _decision(entry: Decided) -> Html:
    decision, title = entry["decision"], f"Round {entry['round']}"
    if entry["refusal"]:
        return _card([tag("b", title), badge("refused")], [verbatim(entry["refusal"]), as_code(as_written(decision))])
    words = [decision["reason"], *(f"To {item['agent']}: {item['task']}" for item in decision["assignments"])]
    return _card([tag("b", f"{title}: {decision['action']}")], verbatim("\n".join(words), UNCHECKED), kind="plan")


def _outcome(entry: Attempted, findings: dict[str, Accepted]) -> Html:
    name, record, id = tag("b", entry["assignment_id"]), entry["record"], entry["result_id"]
    if id is None:
        return _card([name, badge("not accepted"), _cost(record)], verbatim(record["report"]), kind="nested")
    if id not in findings:  # A review that has not published yet.
        return _card([name, _cost(record)], verbatim(record["report"], UNCHECKED), kind="nested")
    finding, parent = findings[id]["finding"], findings[id]["parent_id"]
    facts = tag("ul", (tag("li", fact) for fact in finding["citations"]), cls="facts")
    lineage: list[object] = ["Result ", _id(id)]
    if parent:
        lineage += [f", whose parent is {findings[parent]['finding']['assignment_id']} ", _id(parent)]
    body = [tag("div", aside("Quoted facts"), facts, cls="field"), verbatim(finding["summary"], UNCHECKED)]
    return _card([name, badge(finding["verdict"]), _cost(record)], [body, tag("p", aside(lineage))], kind="nested")


def waiting(pauses: Sequence[dict[str, Any]]) -> Html:
    def card(pause: dict[str, Any]) -> Html:
        match pause["request"]:
            case {"action_requests": [{"description": str(title), "args": shown}]}:
                pass
            case shown:
                title = "A question"
        return _card([tag("b", one_line(title, 200)), aside(pause["id"])], as_code(shown), kind="stalled")

    return section("Waiting for a person", map(card, pauses))


def _card(title: list[object], body: object, *, is_open: bool = True, kind: str = "") -> Html:
    spaced = [(part, " ") for part in title]
    if not body:
        return tag("div", spaced, cls=f"card {kind}")
    return tag("details", tag("summary", spaced), body, cls=f"card {kind}", open=is_open)


def _exchange(record: Result) -> list[Html]:
    return [verbatim(record["instruction"], "Instruction"), verbatim(record["report"], "Report")]


def _cost(record: Result) -> Html:
    tokens = [] if record["tokens"] is None else [counted(record["tokens"], "token")]
    return aside(" · ".join([counted(record["tool_calls"], "tool call"), *tokens, seconds(record["duration"])]))


def _id(digest: str) -> Html:
    return tag("code", digest[:12], title=digest)
