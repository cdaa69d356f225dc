"""Where a review stands, and what that allows. Every step, and publishing, replays the history through this."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from supervisor_graphs.nodes.review.directory import TaskDirectory
from supervisor_graphs.nodes.review.policy import UNKNOWN
from supervisor_graphs.nodes.review.task import Reservations
from supervisor_graphs.nodes.supervising import gave_up, read_proposal
from supervisor_graphs.runtime.parsing import InvalidReply
from supervisor_graphs.state.errors import IntegrityError
from supervisor_graphs.state.records import COMPLETED, FORMAT, Result, Stop, stop
from supervisor_graphs.state.review import Accepted, Attempted, Decided, Entry, Finding, ReviewDecision, shortened
from supervisor_graphs.state.team import Names


class Standing:
    def __init__(self, files: TaskDirectory, history: Iterable[Entry]) -> None:
        """Raises `IntegrityError` unless the rules could have produced this history."""
        self.files, self.policy = files, files.policy
        self.names = Names(role.name for role in self.policy.roles)
        self.round = 0
        self.result_ids: dict[str, str] = {}
        self.findings: dict[str, Accepted] = {}
        self.attempts: list[Attempted] = []
        self.pending: dict[str, str] = {}
        """This round's assignments that have no outcome yet, by role."""
        self.conclusion: dict[str, Any] | None = None
        self.ending: Stop | None = None
        for entry in history:
            self.apply(entry)

    @property
    def verdicts(self) -> dict[str, str]:
        return {role: self.findings[id]["finding"]["verdict"] for role, id in self.result_ids.items()}

    @property
    def eligible(self) -> list[str]:
        tried, verdicts = Counter(attempt["record"]["agent"] for attempt in self.attempts), self.verdicts
        return [
            role.name
            for role in self.policy.roles
            if role.needed(verdicts)
            and role.name not in verdicts
            and (role.parent is None or role.parent in verdicts)
            and tried[role.name] < self.files.request.max_agent_attempts
        ]

    @property
    def allowed(self) -> str:
        """The one kind of action that the rules allow now."""
        return "delegate" if self.eligible else "escalate" if self._unsettled() else "finish"

    def assignment_id(self, role: str) -> str:
        return f"r{self.round}-{role}"

    def parent_id(self, role: str) -> str | None:
        return self.result_ids.get(self.policy.role(role).parent or "")

    def errors_of(self, role: str) -> list[str]:
        failed = (attempt for attempt in self.attempts if attempt["result_id"] is None)
        return [f"{it['assignment_id']}: {it['record']['report']}" for it in failed if it["record"]["agent"] == role]

    def out_of_budget(self, reservations: Reservations) -> Stop | None:
        most = self.files.request.max_rounds
        if not self.pending and self.round >= most:
            return stop("partial", "max-rounds", f"The supervisor used all {most} rounds (max_rounds).")
        return reservations.exhausted(len(self.pending) or 1)

    def judge(self, proposal: dict[str, Any]) -> Decided:
        """The history's entry for a proposed decision."""
        try:
            decision, refusal = self._accept_decision(proposal), None
        except InvalidReply as problem:
            decision, refusal = proposal, shortened(str(problem))
        return {"kind": "decision", "round": self.round + 1, "decision": decision, "refusal": refusal}

    def accept_finding(self, role: str, proposal: dict[str, Any]) -> Accepted:
        """Refusals name no fact and no verdict: the supervisor reads them, and so does the role's next attempt."""
        finding = read_proposal(Finding, proposal, names=self.names)
        expected = {"role": role, "assignment_id": self.assignment_id(role), "subject": self.files.subject}
        for field, value in expected.items():
            if _lines(getattr(finding, field)) != _lines(value):
                raise InvalidReply(f"{field} must be {value!r}")
        evidence = self.policy.role(role).read(self.files.sources)
        if _lines(*finding.citations) != _lines(*evidence.facts):
            raise InvalidReply("citations must be every line of the evidence, each copied exactly, and nothing else")
        if finding.verdict != evidence.verdict:
            raise InvalidReply("verdict is not the one that the rule gives for the evidence")
        return {
            "format": FORMAT,
            "request_digest": self.files.request_digest,
            "parent_id": self.parent_id(role),
            "finding": {**finding.model_dump(), **expected, "citations": list(evidence.facts)},
        }

    def apply(self, entry: Entry) -> None:
        try:
            if self.ending:
                raise ValueError("it goes on after its last decision")
            if entry["kind"] == "decision":
                self._apply_decision(entry)
            else:
                self._apply_outcome(entry)
        except (KeyError, TypeError, ValueError, AttributeError) as problem:
            raise IntegrityError(f"The history in {self.files.path} does not replay: {problem}.") from problem

    def _accept_decision(self, proposal: dict[str, Any]) -> dict[str, Any]:
        decision = read_proposal(ReviewDecision, proposal, names=self.names)
        ids, agents = sorted(self.result_ids.values()), [assignment.agent for assignment in decision.assignments]
        if sorted(decision.reviewed_ids) != ids:
            raise InvalidReply("reviewed_ids must be exactly the ids of all current results")
        if decision.action != self.allowed:
            raise InvalidReply(f"{decision.action} is not allowed now, only {self.allowed}")
        if bool(agents) != (decision.action == "delegate"):
            raise InvalidReply("assignments must be given to delegate, and only then")
        if len(set(agents)) < len(agents):
            raise InvalidReply("a role is assigned twice")
        if refused := [agent for agent in agents if agent not in self.eligible]:
            raise InvalidReply(f"{refused[0]} is not eligible now, only {', '.join(self.eligible)}")
        if bool(decision.conclusion) != (decision.action == "finish"):
            raise InvalidReply("conclusion must be given to finish, and only then")
        if conclusion := decision.conclusion:
            if conclusion.verdict != (verdict := self.policy.conclude(self.verdicts)):
                raise InvalidReply(f"the rules give the verdict {verdict}, not {conclusion.verdict[:80]!r}")
            if conclusion.evidence_ids is not None and sorted(conclusion.evidence_ids) != ids:
                raise InvalidReply("evidence_ids must be exactly the ids of all current results")
            conclusion.evidence_ids = ids
        return decision.model_dump()

    def _apply_decision(self, entry: Decided) -> None:
        if self.pending:
            raise ValueError(f"a decision follows round {self.round}, which is incomplete")
        if self.round >= self.files.request.max_rounds:
            raise ValueError("it has more rounds than the request allows")
        judged, decision = self.judge(entry["decision"]), entry["decision"]
        # A refusal's wording may change between releases. That it was refused may not.
        if (judged["round"], judged["decision"], not judged["refusal"]) != (
            entry["round"],
            decision,
            not entry["refusal"],
        ):
            raise ValueError(f"round {self.round + 1} is not as recorded: {judged['refusal'] or 'it was altered'}")
        self.round += 1
        if entry["refusal"]:
            self.ending = {**gave_up(entry["refusal"]), "status": "needs-human"}
        elif decision["action"] == "escalate":
            open_roles = [f"{role} is {verdict}" for role, verdict in self._unsettled().items()]
            self.ending = stop("needs-human", "supervisor-escalated", f"A person must decide: {', '.join(open_roles)}.")
        elif decision["action"] == "finish":
            self.ending, self.conclusion = COMPLETED, decision["conclusion"]
        self.pending = {} if self.ending else {item["agent"]: item["task"] for item in decision["assignments"]}

    def _apply_outcome(self, entry: Attempted) -> None:
        record, result_id = entry["record"], entry["result_id"]
        role = record["agent"]
        if entry["assignment_id"] != self.assignment_id(role) or self.pending.pop(role, None) != record["instruction"]:
            raise ValueError(f"the outcome {entry['assignment_id']!r} is a duplicate, or was never assigned")
        if result_id is not None:
            result = self.files.read_result(result_id)
            if result != self.accept_finding(role, result["finding"]):
                raise ValueError(f"the result {result_id} belongs to another request or parent")
            self.result_ids[role], self.findings[result_id] = result_id, result
        if not _tells_of(record, self.findings.get(result_id or "")):
            raise ValueError(f"the record of {entry['assignment_id']} does not match its result")
        self.attempts.append(entry)

    def _unsettled(self) -> dict[str, str]:
        verdicts = self.verdicts
        states = {
            role.name: verdicts.get(role.name, "missing" if role.needed(verdicts) else "") for role in self.policy.roles
        }
        return {role: state for role, state in states.items() if state in (UNKNOWN, "missing")}


def report_of(result: Accepted) -> str:
    return f"{result['finding']['verdict']}: {result['finding']['summary']}"


def _lines(*texts: str) -> set[str]:
    """The lines as a model sees them in a prompt, where `&lt;` stands for a `<` that would have opened a tag."""
    return {line.strip().replace("&lt;", "<") for text in texts for line in text.splitlines()} - {""}


def _tells_of(record: Result, result: Accepted | None) -> bool:
    if result is None:
        return record["status"] != "completed"
    return record["status"] == "completed" and record["report"] == report_of(result)
