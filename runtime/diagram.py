"""Draws a graph from its wiring, offline: as Mermaid text, or with Graphviz."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

from langgraph.constants import END, START
from langgraph.graph import StateGraph

Format = Literal["mermaid", "svg", "png"]
Wiring = StateGraph[Any, Any, Any, Any]

_FILLS = {"step": "#e8eefc", "agent": "#e3f5e8", "terminal": "#e5e7eb"}
_CAP_COLOUR = "#c2410c"
_CAP = re.compile(r"max-|stall")


class Edge(NamedTuple):
    source: str
    target: str
    label: str


@dataclass
class Box:
    """A node or, where it has `boxes` of its own, a subgraph whose first step is `entry`."""

    id: str
    label: str
    kind: str
    boxes: list["Box"] = field(default_factory=list)
    arrows: list[tuple["Box", "Box", str]] = field(default_factory=list)
    entry: "Box | None" = None

    @property
    def anchor(self) -> str:
        return self.entry.anchor if self.entry else self.id


def edges(wiring: Wiring) -> list[Edge]:
    labels: dict[tuple[str, str], list[str]] = {edge: [] for edge in sorted(wiring.edges)}
    for source, branches in wiring.branches.items():
        for branch in branches.values():
            for label, target in (branch.ends or {}).items():
                labels.setdefault((source, target), []).extend([] if label == target else [str(label)])
    return [Edge(source, target, " / ".join(names)) for (source, target), names in labels.items()]


def draw(wiring: Wiring, format: Format, *, subgraphs: bool = True) -> str | bytes:
    if format not in ("mermaid", "svg", "png"):
        raise ValueError(f"A diagram's format is mermaid, svg or png, not {format!r}.")
    whole = _fill(Box("", "", "step"), wiring, count(), subgraphs, is_top=True)
    if format == "mermaid":
        styles = [f"  classDef {kind} fill:{fill},stroke:#64748b,color:#0f172a" for kind, fill in _FILLS.items()]
        return "\n".join(["flowchart TD", *_mermaid(whole, "  "), *styles]) + "\n"
    picture = _graphviz(whole, format)
    return picture.decode() if format == "svg" else picture


def _fill(box: Box, wiring: Wiring, ids: Iterator[int], subgraphs: bool, *, is_top: bool = False) -> Box:
    inner = {START: Box("start", "start", "terminal")} if is_top else {}
    for name, spec in wiring.nodes.items():
        subgraph = next(iter(getattr(spec.runnable, "deps", ())), None)
        inner[name] = Box(f"n{next(ids)}", name, "agent" if subgraph else "step")
        if subgraphs and isinstance(within := getattr(subgraph, "builder", None), StateGraph):
            _fill(inner[name], within, ids, subgraphs)
    if is_top:
        inner[END] = Box("finish", "end", "terminal")
    box.boxes = list(inner.values())
    for source, target, label in edges(wiring):
        if source in inner and target in inner:
            box.arrows.append((inner[source], inner[target], label))
        elif source == START and target in inner:
            box.entry = inner[target]
    box.entry = box.entry or box.boxes[0]
    return box


def _mermaid(box: Box, indent: str) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w /,.()-]", lambda match: f"#{ord(match[0])};", text) + '"'

    for inner in box.boxes:
        if inner.boxes:
            yield f"{indent}subgraph {inner.id} [{quoted(inner.label)}]"
            yield from _mermaid(inner, indent + "  ")
            yield f"{indent}end"
        else:
            opening, closing = ("([", "])") if inner.kind == "terminal" else ("(", ")")
            yield f"{indent}{inner.id}{opening}{quoted(inner.label)}{closing}:::{inner.kind}"
    for source, target, label in box.arrows:
        yield f"{indent}{source.id} {f'-. {quoted(label)} .->' if label else '-->'} {target.id}"


def _graphviz(whole: Box, format: str) -> bytes:
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        raise ImportError("SVG and PNG diagrams need the `diagrams` extra.") from error

    def plain(text: str) -> str:
        # Graphviz expands backslashes and entities, and reads <...> as markup.
        return text.replace("\\", "\\\\").replace("&", "&amp;").replace("<", "&lt;")

    font = {"fontname": "Helvetica", "fontcolor": "#0f172a"}
    graph = AGraph(directed=True, strict=False, compound="true", nodesep="0.35", ranksep="0.4", pad="0.2", **font)
    graph.node_attr.update(shape="box", style="rounded,filled", color="#64748b", fontsize="12", height="0.35", **font)
    graph.edge_attr.update(color="#64748b", fontsize="10", arrowsize="0.7", **font)

    def add(parent: Any, box: Box) -> None:
        for inner in box.boxes:
            label, fill = plain(inner.label), _FILLS[inner.kind]
            if inner.boxes:
                look = {"style": "rounded,filled", "fillcolor": fill, "color": "#64748b", "labeljust": "l"}
                add(parent.add_subgraph(name=f"cluster_{inner.id}", label=label, fontsize="12", **look), inner)
            else:
                parent.add_node(inner.id, label=label, fillcolor=fill)
        for source, target, label in box.arrows:
            look = {side: f"cluster_{end.id}" for side, end in (("ltail", source), ("lhead", target)) if end.boxes}
            if label:
                look |= {"label": f" {plain(label).replace(' / ', chr(10) + ' ')} ", "style": "dashed"}
            if _CAP.search(label):
                look |= {"color": _CAP_COLOUR, "fontcolor": _CAP_COLOUR}
            graph.add_edge(source.anchor, target.anchor, **look)

    add(graph, whole)
    return bytes(graph.draw(format=format, prog="dot"))
