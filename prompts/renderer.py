"""Fills templates so that what goes in stays text: it is not expanded again, and cannot open or close their tags."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from html import escape
from importlib.resources import files

import pydantic_handlebars as handlebars

VARIABLES = {
    "supervisor": ("team_descriptions", "task", "history"),
    "specialist": ("role", "tools", "instruction"),
    "lead": ("question", "plan", "findings", "tools", "max_subagents"),
    "subagent": ("objective", "output", "boundaries", "tools", "max_tool_calls"),
    "forced_report": ("question", "plan", "findings"),
    "citation": ("report", "sources"),
    "task_ledger": ("team_descriptions", "task", "history"),
    "progress_ledger": ("task_ledger", "history", "team_names"),
    "final_answer": ("task_ledger", "history", "stopped"),
    "structured_response": ("answer", "schema"),
    "retry": ("error",),
    "review_supervisor": ("goal", "rule", "roles", "results", "attempts", "allowed"),
    "review_role": ("role", "rule", "verdicts", "subject", "assignment_id", "task", "evidence", "parent", "errors"),
}


@cache
def default_prompt(name: str) -> str:
    return files(__package__).joinpath(f"{name}.hbs").read_text(encoding="utf-8")


class Prompts:
    """The templates of one graph: the defaults for `names`, less those that the user replaces."""

    def __init__(self, names: Iterable[str], overrides: Mapping[str, str] | None) -> None:
        sources = {name: default_prompt(name) for name in names}
        if unknown := sorted((overrides or {}).keys() - sources.keys()):
            raise ValueError(f"Unknown prompt {unknown[0]!r}. This graph's prompts are: {', '.join(sources)}.")
        self._templates = {name: _compile(name, source) for name, source in (sources | dict(overrides or {})).items()}

    def render(self, name: str, variables: Mapping[str, str], *, within: str | None = None) -> str:
        """`within` names the prompt that this text will be appended to, whose tags are guarded too."""
        template, tags = self._templates[name]
        if within:
            tags += self._templates[within][1]
        return template.render({key: _defuse(text, tags) for key, text in variables.items()}).strip()


def elements(tag: str, items: Iterable[tuple[Mapping[str, object], Mapping[str, str]]]) -> str:
    """A list for a prompt. Each item has attributes and named parts, and cannot pass itself off as another."""
    lines = []
    for attributes, parts in items:
        tags = (tag, *parts)
        labels = "".join(f' {key}="{_attribute(value)}"' for key, value in attributes.items())
        lines.append(f"<{tag}{labels}>")
        lines += [f"<{part}>{_defuse(text, tags)}</{part}>" for part, text in parts.items() if text]
        lines.append(f"</{tag}>")
    return "\n".join(lines)


def _attribute(value: object) -> str:
    return escape(str(value), quote=False).replace("&amp;", "&").replace('"', "&quot;")


@lru_cache(maxsize=256)
def _compile(name: str, source: str) -> tuple[handlebars.CompiledTemplate, tuple[str, ...]]:
    try:
        # The library renders a misspelt variable as nothing.
        if unknown := sorted(handlebars.extract_dependencies(source) - set(VARIABLES[name])):
            raise ValueError(f"The {name} prompt has no variable {unknown[0]!r}. It has: {', '.join(VARIABLES[name])}.")
        return handlebars.compile(source), tuple(re.findall(r"</([\w-]+)>", source))
    except handlebars.HandlebarsError as error:
        raise ValueError(f"The {name} prompt is not valid Handlebars: {error}") from error


def _defuse(text: str, tags: tuple[str, ...]) -> str:
    return _tag_start(tags).sub("&lt;", text) if tags and "<" in text else text


@lru_cache(maxsize=256)
def _tag_start(tags: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"<(?=\s*+/?\s*+(?:{'|'.join(tags)})(?![\w-]))", re.IGNORECASE)
