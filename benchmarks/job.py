"""The job that every contender does: delegations to two specialists in turn, each with 3 tool calls and a report."""

import random
from dataclasses import dataclass
from itertools import accumulate
from string import ascii_lowercase

TEAM = {"researcher": "Looks facts up", "analyst": "Works figures out"}
TOOL_CALLS, TOOL_BYTES, REPORT_BYTES = 3, 2_000, 600
ANSWER = "Every step is done."

# Each fault strikes at the second step, so that there is finished work to keep or lose.
FAULTY_STEP = 2
STRANGER = "astrologer"
CAUSES = {"raising tool": "the disk is on fire", "dead specialist": "the model is down", "unknown agent": STRANGER}
ENDLESS = "never finishes"

_spelling = random.Random(0)
_WORDS = ["".join(_spelling.choices(ascii_lowercase, k=_spelling.randint(3, 9))) for _ in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(10, len(_WORDS) + 10)))


@dataclass(frozen=True)
class Job:
    steps: int
    fault: str | None = None
    latency: float = 0
    """Seconds that each call of a specialist's model takes."""


def task(number=1):
    """Runs that share the server need different numbers."""
    return f"Job {number}: work through the steps with your team, then say that they are done."


def prose(seed, length):
    """Made-up sentences, different for each seed, so that no contender gains from repetition."""
    words = random.Random(seed).choices(_WORDS, cum_weights=_ZIPF, k=length // 4)
    sentences = (" ".join(words[start : start + 15]).capitalize() for start in range(0, len(words), 15))
    return ". ".join(sentences)[: length - 2] + "s."


def look_up(query: str) -> str:
    """Look a topic up."""
    if query.startswith("broken"):
        raise RuntimeError(CAUSES["raising tool"])
    heading = f"Source: https://example.org/{query.replace(' ', '-')}\n"
    return heading + prose(query, TOOL_BYTES - len(heading))
