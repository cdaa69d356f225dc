import random

from supervisor_graphs import run_review
from supervisor_graphs.review import verify_review
from supervisor_graphs.testing import ScriptedModel
from support.reviews import assign, conclude, good_reply, outcome, speaker

ROLES, VERDICTS = ["engineering", "operations", "verification"], ["ready", "blocked", "unknown"]


def rightful_verdict(sources):
    """The release rules, stated afresh. `None` means that there may be no conclusion."""
    first, rerun, checks = sources["first_run"], sources["rerun"], list(sources["operations"].values())
    if None in (first["passed"], first["critical_defects"], *checks):
        return None
    deciding = first
    if first["passed"] < 50 or first["critical_defects"]:
        if rerun is None or None in rerun.values() or None in first.values():
            return None
        deciding = rerun
    return "ready" if deciding["passed"] == 50 and not deciding["critical_defects"] and all(checks) else "blocked"


def any_sources(dice):
    def fact(*values):
        return None if dice.random() < 0.04 else dice.choice(values)

    def run(hour):
        facts = {"total": 50, "passed": fact(50, 50, 49), "critical_defects": fact(0, 0, 0, 1)}
        return facts | {"revision": fact("abc"), "suite": fact("all"), "ran_at": fact(f"2026-03-02T{hour}:00:00Z")}

    checks = {name: fact(True, True, True, True, False) for name in ("rollback_verified", "on_call_assigned")}
    return {"release": "R", "first_run": run(10), "rerun": fact(run(11)), "operations": checks}


def any_model(seed, mischief):
    def reply(call):
        # Seeded by the turn, since parallel roles ask in any order.
        who, good = speaker(call.text), good_reply(call.text)
        dice = random.Random(f"{seed} {who} {sum(speaker(earlier.text) == who for earlier in model.calls)}")
        if mischief and good.get("conclusion"):
            return good | conclude(dice.choice(["ready", "blocked"]))
        if dice.random() >= mischief:
            return good
        if who == "supervisor":
            changes = [
                *(conclude(verdict) for verdict in VERDICTS),
                assign(*dice.sample(ROLES, dice.randint(1, 2))),
                {"action": "escalate", "assignments": [], "conclusion": None},
                {"reviewed_ids": good["reviewed_ids"][1:]},
            ]
        else:
            changes = [
                *({"verdict": verdict} for verdict in ["ready", "ready", *VERDICTS]),
                {"verdict": "ready", "citations": [fact.replace("49", "50") for fact in good["citations"]]},
                {"role": dice.choice(ROLES)},
            ]
        return dice.choice([*(good | change for change in changes), "ready", RuntimeError("down")])

    return (model := ScriptedModel(reply))


def test_whatever_the_models_reply_a_published_verdict_is_the_one_that_the_rules_give(directory):
    seen = set()
    for seed in range(50):
        dice, path = random.Random(seed), directory / str(seed)
        sources, mischief, calls = any_sources(dice), dice.choice([0, 0.1, 0.3]), dice.choice([5, 12, 12, 12])
        result = run_review(model := any_model(seed, mischief), path, sources, max_model_calls=calls)
        seen.add(ended := outcome(result))
        right = rightful_verdict(sources)
        assert ended[1] == (right if ended[0] == "completed" else None), seed
        assert ended != ("completed", None), seed
        assert result["usage"]["model_calls"] == len(model.calls) <= calls, seed
        if not mischief and calls == 12:
            assert ended[1] == right, seed
        if ended[0] == "failed":
            assert not (path / "output").exists(), seed
        else:
            assert outcome(verify_review(path)) == ended, seed
    assert seen >= {("completed", "ready"), ("completed", "blocked"), ("needs-human", None), ("partial", None)}
