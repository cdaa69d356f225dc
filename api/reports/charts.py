"""When each agent worked, and what it spent. Bars are SVG, since the page's policy allows no inline style."""

import heapq
from collections.abc import Iterable, Iterator, Sequence

from supervisor_graphs.reports.tags import Html, aside, counted, seconds, section, tag, tone
from supervisor_graphs.state.records import Result

MOST_ROWS = 12


def timeline(results: Sequence[Result]) -> Html:
    """A row for each agent or, where they are too many to name, a lane for each of those at work at once."""
    began = min(result["started"] for result in results)
    span = max(result["started"] - began + result["duration"] for result in results) or 1e-6
    agents = _by_agent(results)

    def bars(lanes: list[list[Result]]) -> Iterator[Html]:
        for lane, own in enumerate(lanes):
            for result in own:
                hint = tag("title", f"{result['agent']}: {result['status']} in {seconds(result['duration'])}")
                left, width = (result["started"] - began) / span, result["duration"] / span
                yield _bar(left, width, result["status"], hint, lane, len(lanes))

    if len(agents) > MOST_ROWS:
        lanes = _lanes(results)
        label = f"{len(agents):,} agents, up to {len(lanes):,} at once"
        rows = [_row(label, bars(lanes), "", height=16 * min(len(lanes), MOST_ROWS))]
    else:
        rows = [_row(agent, bars([own]), seconds(sum(it["duration"] for it in own))) for agent, own in agents.items()]
    axis = tag("div", aside("0"), " ", aside(seconds(span / 2)), " ", aside(seconds(span)), cls="axis")
    return section("Timeline", tag("table", rows, tag("tr", tag("td"), tag("td", axis), tag("td")), cls="chart"))


def tokens_by_agent(results: Sequence[Result], total: int, supervisor: str) -> Html:
    """What no result accounts for is the `supervisor`'s."""
    spent = [
        (agent, sum(counts) if (counts := [it["tokens"] for it in own if it["tokens"] is not None]) else None)
        for agent, own in _by_agent(results).items()
    ]
    remainder = max(0, total - sum(count or 0 for _, count in spent))
    if len(spent) > MOST_ROWS:
        spent.sort(key=lambda item: -(item[1] or 0))
        rest = spent[MOST_ROWS - 1 :]
        spent[MOST_ROWS - 1 :] = [(counted(len(rest), "other"), sum(count or 0 for _, count in rest))]
    spent.insert(0, (supervisor, remainder))
    most = max(count or 0 for _, count in spent)
    rows = (
        _row(agent, [_bar(0, count / most)] if count else [], "unknown" if count is None else f"{count:,}")
        for agent, count in spent
    )
    return section("Tokens by agent", tag("table", rows, cls="chart"))


def _by_agent(results: Sequence[Result]) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in results:
        grouped.setdefault(result["agent"], []).append(result)
    return grouped


def _lanes(results: Sequence[Result]) -> list[list[Result]]:
    lanes: list[list[Result]] = []
    free_at: list[tuple[float, int]] = []
    for result in sorted(results, key=lambda result: result["started"]):
        if free_at and free_at[0][0] <= result["started"]:
            _, lane = heapq.heappop(free_at)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(result)
        heapq.heappush(free_at, (result["started"] + result["duration"], lane))
    return lanes


def _row(label: str, bars: Iterable[Html], figure: str, height: int = 16) -> Html:
    track = tag("svg", bars, width="100%", height=height)
    return tag("tr", tag("th", label, scope="row"), tag("td", track), tag("td", figure))


def _bar(
    left: float, width: float, status: str | None = None, hint: Html | None = None, lane: int = 0, lanes: int = 1
) -> Html:
    # However brief the work or many the lanes, a bar is large enough to see.
    width, height = max(width, 0.004), max(0.85 / lanes, 0.006) if lanes > 1 else 1
    box = {"x": min(left, 1 - width), "y": min(lane / lanes, 1 - height), "width": width, "height": height}
    return tag("rect", hint, cls=status and tone(status), rx=2, **{key: f"{size:.2%}" for key, size in box.items()})
