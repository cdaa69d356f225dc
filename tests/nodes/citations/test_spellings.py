"""Ways of writing an honest report that must not get it flagged."""

import pytest

from supervisor_graphs.nodes.citations import check_report

TEXT = "Staff get 25 days. The store is kept at \u201318 degrees."
CLAIM = "Staff get 25 days"


def check(draft, cited=None, source="leave.md"):
    return check_report(draft, cited, [{"source": source, "text": TEXT}])


def claims(checked):
    return [entry["claim"] for entry in checked.unsupported]


@pytest.mark.parametrize(
    ("source", "citation"),
    [
        ("leave.md", " (`leave.md`)."),
        ("leave.md", ". Source: `leave.md`"),
        ("https://example.org/a", " (`https://example.org/a`)."),
        ("Q&A.md", " (Q&A.md)."),
        ("Q&A.md", " [Q&A.md, p. 2]."),
        ("Q&A.md", " [Q&amp;A.md]."),
        ("https://example.org/?a=1&b=2", " [https://example.org/?a=1&amp;b=2]."),
        ("paid_leave.md", r" [paid\_leave.md]."),
        ("hr/_leave.md", r" [hr\_leave.md]."),
        ("Ann's notes.md", " [Ann\u2019s notes.md]."),
        ("Ann\u2019s notes.md", " [Ann's notes.md]."),
        ("conge\u0301s.md", " [cong\u00e9s.md]."),
    ],
)
def test_spellings_of_a_real_source(source, citation):
    checked = check(CLAIM + citation, source=source)
    assert (checked.sources, checked.unsupported) == ([{"source": source, "number": 1}], [])
    assert checked.text.partition("\n")[0] in (f"{CLAIM} [1].", f"{CLAIM}. [1]")


def test_a_name_in_backticks_stays_in_its_sentence_and_is_checked():
    assert check("`leave.md` gives 25 days.").text.startswith("`leave.md` [1] gives 25 days.\n")
    assert "the number 26" in check("`leave.md` gives 26 days.").unsupported[0]["reason"]
    assert check("`other.md` gives 25 days.").unsupported[0]["reason"] == "it has no citation"


@pytest.mark.parametrize("citation", ["(leave.md, page 1 of 3)", "[leave.md] (from page 2)", "[leave.md] (pp. 2-3)"])
def test_a_page_in_parentheses_is_not_a_claimed_number(citation):
    assert not claims(check(f"{CLAIM} {citation}."))
    assert claims(check(f"Staff get 3 days {citation}."))


def test_a_dash_in_the_source_may_be_a_minus():
    assert not claims(check("It is kept at -18 degrees [leave.md]."))
    assert claims(check("Staff get -25 days [leave.md]."))


@pytest.mark.parametrize(
    "ending",
    [
        "## Unsupported claims\nNone, all claims are supported.",
        "## Unsupported claims\nNone noted.",
        "## Unsupported claims\nEvery claim is supported by a source.",
        "## Unsupported claims (none)",
        "*No unsupported claims.*",
    ],
)
def test_saying_that_nothing_is_unsupported(ending):
    checked = check(f"{CLAIM}.", f"{CLAIM} [leave.md].\n\n{ending}")
    assert (checked.changed, checked.unsupported) == (False, [])


def test_an_open_question_is_no_claim_even_if_the_citation_agent_lists_it():
    draft = f"{CLAIM} [leave.md].\n\n## Open questions\n- Pay is unknown."
    assert not claims(check(draft, f"{draft}\n\n## Unsupported claims\n- Pay is unknown."))


def test_open_questions_on_one_line_do_not_excuse_the_paragraphs_after_it():
    checked = check("**Open questions:** pay is unknown.\nSo is notice.\n\nManagers get 99 days.")
    assert claims(checked) == ["Managers get 99 days."]
