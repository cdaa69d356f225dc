"""Draws a graph from its wiring, offline: as Mermaid text, or with Graphviz."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import Any, Literal, NamedTuple

from langgraph.constants import END, START
from langgraph.graph import StateGraph

from supervisor_graphs.runtime.text import printable

Format = Literal["mermaid", "svg", "png"]
Wiring = StateGraph[Any, Any, Any, Any]

_FILLS = {"step": "#e8eefc", "agent": "#e3f5e8", "terminal": "#e5e7eb"}
_LINE, _INK, _CAP_COLOUR = "#64748b", "#0f172a", "#c2410c"
_CAP = re.compile(r"(?!ask ).*(max-|stall|deadline)")
# Graphviz keeps its state in globals.
_drawing = threading.Lock()


class Edge(NamedTuple):
    source: str
    target: str
    reasons: list[str]

    @property
    def label(self) -> str:
        return " / ".join(self.reasons)


@dataclass
class Box:
    """A node or, where it has `boxes` of its own, a subgraph. They are in the order in which a run meets them."""

    id: str
    label: str
    kind: str
    boxes: list["Box"] = field(default_factory=list)
    arrows: list["Arrow"] = field(default_factory=list)

    def anchor(self, index: Literal[0, -1]) -> str:
        """Its first or last node, since Graphviz joins only nodes."""
        return self.boxes[index].anchor(index) if self.boxes else self.id


class Arrow(NamedTuple):
    source: Box
    target: Box
    reasons: list[str]
    is_cap: bool
    goes_back: bool


def edges(wiring: Wiring) -> list[Edge]:
    reasons: dict[tuple[str, str], list[str]] = {edge: [] for edge in sorted(wiring.edges)}
    for source, branches in wiring.branches.items():
        for branch in branches.values():
            for label, target in (branch.ends or {}).items():
                reasons.setdefault((source, target), []).extend([] if label == target else [str(label)])
    for source, spec in wiring.nodes.items():
        for target in spec.ends or ():  # Where a node that returns a `Command` may go.
            reasons.setdefault((source, target), [])
    return [Edge(source, target, labels) for (source, target), labels in reasons.items()]


def draw(wiring: Wiring, format: Format, *, subgraphs: bool = True) -> str | bytes:
    if format not in ("mermaid", "svg", "png"):
        raise ValueError(f"A diagram's format is mermaid, svg or png, not {format!r}.")
    whole = _fill(Box("", "", "step"), wiring, count(), subgraphs, is_top=True)
    if format == "mermaid":
        return _mermaid(whole)
    with _drawing:
        picture = _graphviz(whole, format)
    return picture.decode() if format == "svg" else picture


def _fill(box: Box, wiring: Wiring, ids: Iterator[int], subgraphs: bool, *, is_top: bool = False) -> Box:
    links, inner = edges(wiring), {}
    for name in _in_order(wiring, links):
        if name in wiring.nodes:
            subgraph = next(iter(getattr(wiring.nodes[name].runnable, "deps", ())), None)
            inner[name] = Box(f"n{next(ids)}", printable(name), "agent" if subgraph else "step")
            if subgraphs and isinstance(within := getattr(subgraph, "builder", None), StateGraph):
                _fill(inner[name], within, ids, subgraphs)
        elif is_top:
            inner[name] = Box(f"n{next(ids)}", name.strip("_"), "terminal")
    box.boxes, place = list(inner.values()), {name: index for index, name in enumerate(inner)}
    for source, target, reasons in links:
        if source in inner and target in inner:
            kinds = [(is_cap, list(same)) for is_cap, same in groupby(map(printable, reasons), _is_cap)]
            for is_cap, same in kinds or [(False, [])]:
                box.arrows.append(Arrow(inner[source], inner[target], same, is_cap, place[target] < place[source]))
    return box


def _is_cap(reason: str) -> bool:
    return bool(_CAP.match(reason))


def _in_order(wiring: Wiring, links: list[Edge]) -> list[str]:
    """Reverse postorder, in which only an edge that closes a loop points backwards."""
    following: dict[str, list[str]] = {name: [] for name in (START, *wiring.nodes, END)}
    for link in links:
        following[link.source].append(link.target)
    finished: list[str] = []
    stack = [("", iter(list(following)))]
    while stack:
        name = next(stack[-1][1], None)
        if name is None:
            finished.append(stack.pop()[0])
        elif name in following:
            stack.append((name, reversed(following.pop(name))))
    return finished[-2::-1]


def _mermaid(whole: Box) -> str:
    arrows: list[Arrow] = []

    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w /,.()-]|(?<![^\W_])_", lambda match: f"#{ord(match[0])};", text) + '"'

    def lines(box: Box, indent: str) -> Iterator[str]:
        for inner in box.boxes:
            if inner.boxes:
                yield f"{indent}subgraph {inner.id} [{quoted(inner.label)}]"
                yield from lines(inner, indent + "  ")
                yield f"{indent}end"
                yield f"{indent}class {inner.id} {inner.kind}"
            else:
                opening, closing = ("([", "])") if inner.kind == "terminal" else ("(", ")")
                yield f"{indent}{inner.id}{opening}{quoted(inner.label)}{closing}:::{inner.kind}"
        for arrow in box.arrows:
            arrows.append(arrow)
            line = f"-.->|{quoted(' / '.join(arrow.reasons))}|" if arrow.reasons else "-->"
            yield f"{indent}{arrow.source.id} {line} {arrow.target.id}"

    text = ["flowchart TD", *lines(whole, "  ")]
    text += [f"  classDef {kind} fill:{fill},stroke:{_LINE},color:{_INK}" for kind, fill in _FILLS.items()]
    if caps := [str(index) for index, arrow in enumerate(arrows) if arrow.is_cap]:
        text.append(f"  linkStyle {','.join(caps)} stroke:{_CAP_COLOUR},color:{_CAP_COLOUR}")
    return "\n".join(text) + "\n"


def _graphviz(whole: Box, format: str) -> bytes:
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        raise ImportError("SVG and PNG diagrams need the `diagrams` extra.") from error

    def plain(text: str) -> str:
        # Graphviz expands backslashes and entities, and reads <...> as markup.
        return text.replace("\\", "\\\\").replace("&", "&amp;").replace("<", "&lt;")

    font = {"fontname": "Helvetica", "fontcolor": _INK}
    layout = {"compound": "true", "newrank": "true", "nodesep": "0.3", "ranksep": "0.3", "pad": "0.2"}
    if format == "svg":
        layout["size"] = "8.5,1000"  # Inches. Jupyter would cut off a wider one, and SVG loses nothing by shrinking.
    graph = AGraph(directed=True, strict=False, **layout, **font)
    graph.node_attr.update(shape="box", style="rounded,filled", color=_LINE, fontsize="12", height="0.35", **font)
    graph.edge_attr.update(color=_LINE, fontsize="10", arrowsize="0.7", **font)

    def add(parent: Any, box: Box) -> None:
        for inner in box.boxes:
            look = {"label": plain(inner.label), "fillcolor": _FILLS[inner.kind]}
            if inner.boxes:
                look |= {"style": "rounded,filled", "color": _LINE, "labeljust": "l", "fontsize": "12"}
                if any(member.boxes for member in inner.boxes):
                    look |= {"fillcolor": "#f6fbf7", "margin": "14"}  # So that a team's members stand out from it.
                add(parent.add_subgraph(name=f"cluster_{inner.id}", **look), inner)
            else:
                parent.add_node(inner.id, **look)
        for source, target, reasons, is_cap, goes_back in box.arrows:
            # Every edge is laid out downwards, and one that goes back has its head at the top.
            upper, lower = (target, source) if goes_back else (source, target)
            look = {side: f"cluster_{end.id}" for side, end in (("ltail", upper), ("lhead", lower)) if end.boxes}
            look["dir"] = "back" if goes_back else "forward"
            if reasons:
                look |= {"label": "".join(f" {plain(reason)} \\l" for reason in reasons), "style": "dashed"}
            if is_cap:
                look |= {"color": _CAP_COLOUR, "fontcolor": _CAP_COLOUR}
            if lower.boxes:
                look["minlen"] = "2"  # Room for the label above the subgraph's title.
            parent.add_edge(upper.anchor(-1), lower.anchor(0), **look)

    add(graph, whole)
    return bytes(graph.draw(format=format, prog="dot"))
