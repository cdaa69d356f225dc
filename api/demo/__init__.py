"""Demos that need no key. Only their model is scripted: it builds its replies from what the real tools return."""

from pathlib import Path

DOCUMENTS = Path(__file__).resolve().parent / "documents"
NOTE = "This is a demo with a scripted model. The graph, the tools, the checkpoints and the checks are real."
TASKS = {
    "one-step": "What would Orchard's Team plan cost for 14 seats, paid for a year in advance?",
    "ledger": "What would Orchard's Team plan cost for 14 seats, paid for a year in advance?",
    "research": "What does Orchard's Team plan offer in price, backups and support?",
}
