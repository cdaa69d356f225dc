import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from supervisor_graphs.nodes.citations import check_report

A, B = "https://example.org/dam", "docs/river notes.md"
PASSAGES = [
    {
        "source": A,
        "text": "The dam is 120 metres tall and cost $1.2 million. It has three gates and 1200 sensors, which\n"
        'report every 3.5 seconds. The engineer said: "It\'s the *largest* of its\nkind, and it will stand for ages." '
        "Plans are at https://example.org/plans.",
    },
    {"source": B, "text": "The river is 88 km long and freezes at -4 degrees."},
    {"source": "data/fish.csv", "text": "salmon,40"},
]
TALL, LONG = "The dam is 120 metres tall", "The river is 88 km long"


def check(draft, cited=None):
    return check_report(draft, cited, PASSAGES)


def body(checked):
    return checked.text.partition("\n\n## Sources")[0].partition("\n\n## Unsupported")[0]


def claims(checked):
    return [entry["claim"] for entry in checked.unsupported]


def test_the_published_report():
    checked = check(f"{LONG}. {TALL}. Otters love it.", f"{LONG} [{B}]. {TALL}. [{A}] Otters love it.")
    assert checked.text == (
        f"{LONG} [1]. {TALL}. [2] Otters love it.\n\n## Sources\n\n- [1] {B}\n- [2] {A}\n\n"
        "## Unsupported claims\n\n- Otters love it. (it has no citation)"
    )
    assert [(s["source"], s["number"]) for s in checked.sources] == [(B, 1), (A, 2), ("data/fish.csv", None)]
    assert not checked.changed


FORMS = [
    f" [{A}].",
    f"[{A}].",
    f" [{A}/].",
    f" [{A}#height].",
    " [https://EXAMPLE.org/dam].",
    " [example.org/dam].",
    f" [Source: {A}].",
    f" [{A}, p. 3].",
    f" ({A}).",
    f" (see {A}).",
    f" (Source: {A}).",
    f". Source: {A}",
    f". Source: {A}.",
    f". {A}",
    f" <{A}>.",
    f" {A}.",
    f" [source]({A}).",
    f" [[1]]({A}).",
    f" ([The dam]({A})).",
    f".\n\n*Source: {A}*",
    f" (Source: [Dams]({A})).",
    f" [7].\n\n## References\n\n7. Dams, {A}",
    f" [2].\n\n[2] {A}",
    f"[^a].\n\n[^a]: [Dams]({A})",
    f" [3].\n\n**Sources:**\n- [3] Dams\n  {A}",
]


@pytest.mark.parametrize("form", FORMS)
def test_citation_forms(form):
    for checked in (check(f"{TALL}.", TALL + form), check(TALL + form), check(TALL + form, TALL + form)):
        assert (checked.changed, checked.unsupported) == (False, [])
        assert checked.sources[0] == {"source": A, "number": 1}
        assert body(checked).count("[1]") == 1
    assert claims(check(f"The dam is 130 metres tall{form}"))


@pytest.mark.parametrize("form", [" [1].", "[1].", ".[1]", " [^1].", " [[1]].", " 【1】.", " [Source 1].", " [1, 2]."])
def test_a_bare_number_is_a_source_only_for_the_agent_that_saw_them_numbered(form):
    for draft in (f"{TALL}.", TALL + form):
        checked = check(draft, TALL + form)
        assert (checked.changed, checked.unsupported, checked.sources[0]) == (False, [], {"source": A, "number": 1})
    alone = check(TALL + form)
    assert (body(alone), claims(alone), alone.sources[0]["number"]) == (f"{TALL}.", [f"{TALL}."], None)


def test_a_number_that_two_reference_lists_define_stands_for_nothing():
    assert claims(check(f"Otters [1].\n\n[1] {A}\n\nFish [1].\n\n[1] {B}")) == ["Otters.", "Fish."]


@pytest.mark.parametrize("name", ["pages/[id].md", "report [final].pdf", "https://x.test/?a[]=1"])
def test_a_name_may_hold_brackets(name):
    checked = check_report("It is 5.", f"It is 5 [{name}].", [{"source": name, "text": "5"}])
    assert (body(checked), checked.changed, checked.unsupported) == ("It is 5 [1].", False, [])


@pytest.mark.parametrize("form", ["[1, 2]", "[1,2]", "[1-2]", "[1][2]", "[1], [2]", f"[{A}; {B}]", f"[{A}, {B}]"])
def test_several_sources_share_a_claim(form):
    checked = check("It is 120 m by 88 km.", f"It is 120 m by 88 km {form}.")
    assert (body(checked), checked.unsupported) == ("It is 120 m by 88 km [1][2].", [])


@pytest.mark.parametrize("form", [f"[./{B}]", "[river notes.md]", f"({B})", f"[{B}:12]", f"(Source: `{B}`)"])
def test_file_names(form):
    assert body(check(f"{LONG} {form}.")) == f"{LONG} [1]."


def test_names_and_link_texts_that_are_wording_stay():
    draft = f"river notes.md gives 88 km. The [tall dam]({A}) has 3 gates."
    for checked in (check(draft), check(draft, draft)):
        assert body(checked) == "river notes.md [1] gives 88 km. The tall dam [2] has 3 gates."
        assert not checked.unsupported


def test_a_link_that_the_agent_added_with_a_title():
    checked = check(f"{TALL}.", f"{TALL} [Dam facts]({A}).")
    assert (body(checked), checked.changed) == (f"{TALL} [1].", False)


def test_a_shared_basename_names_nothing():
    passages = [{"source": f"{folder}/a.md", "text": "5"} for folder in "xy"]
    assert check_report("It is 5 [a.md].", None, passages).unsupported
    assert not check_report("It is 5 [y/a.md].", None, passages).unsupported


@pytest.mark.parametrize(
    "text", ["x[0]", "x[1]", "sys.argv[1]", "items[2] too", "m[i][1]", "[sic]", "`[1]`", "`a.md`", "[0, 1]", "[40, 88]"]
)
def test_what_is_not_a_citation(text):
    draft = f"- [x] It has {text}."
    for checked in (check(draft), check(draft, draft)):
        assert (body(checked), checked.changed, checked.sources[0]["number"]) == (draft, False, None)


@pytest.mark.parametrize(
    "form",
    [
        f"[{A}s]",
        f"[{A}/2]",
        f"[{A}?p=1]",
        "[https://example.org/Dam]",
        "[https://example.org]",
        "[9]",
        "[other/fish.csv]",
        "(Source: an expert)",
        "[Smith 2020]",
        "(https://x.test)",
        f"[{A}](https://x.test)",
        "[https://example.org/plans]",
    ],
)
def test_invented_citations(form):
    checked = check(f"{TALL}.", f"{TALL} {form}.")
    assert (body(checked), claims(checked), checked.changed) == (f"{TALL}.", [f"{TALL}."], False)
    assert "no tool returned" in checked.unsupported[0]["reason"]
    assert all(source["number"] is None for source in checked.sources)


@pytest.mark.parametrize("invented", [", https://x.test", ", x.com", "] [x.com/dam", "] [www.x.test"])
def test_a_real_citation_does_not_excuse_an_invented_one(invented):
    checked = check(f"{TALL} [{A}{invented}].")
    assert (body(checked), claims(checked)) == (f"{TALL} [1].", [f"{TALL}."])


def test_the_reports_own_reference_list_wins():
    assert claims(check(f"{TALL} [1].\n\nSources:\n1. https://x.test")) == [f"{TALL}."]
    assert not check(f"{LONG} [1].\n\nSources:\n1. {B}", f"{LONG} [1].").unsupported


def test_a_section_about_sources_is_not_a_reference_list():
    draft = f"## Sources\n\n- {LONG} [{B}]\n- Rain"
    assert check(draft).text.startswith(f"## Sources\n\n- {LONG} [1]\n- Rain")


@pytest.mark.parametrize(
    "draft",
    [
        f"[1] Otters love it, see {A}",
        f"## Sources\n\n- Otters love it ({A}).",
        f"{TALL} [{A}].\n\n## Sources\n\n- {A}\n- Otters love it",
    ],
)
def test_wording_is_not_dropped_as_a_reference(draft):
    assert "Otters love it" in check(draft).text


@pytest.mark.parametrize("frame", ["# It is {} m tall", "**It is {} m tall**", "At {} m, it has these parts:"])
def test_a_number_in_a_heading_or_a_lead_in_must_be_in_some_source(frame):
    assert not check("## 2.1 The 7 points\n\n" + frame.format(120)).unsupported
    assert [entry["reason"] for entry in check(frame.format(500)).unsupported] == ["no source has the number 500"]


@pytest.mark.parametrize("none", ["There are none.", "_None identified._", "(No claims are unsupported.)", "N/A"])
def test_an_empty_list_of_unsupported_claims(none):
    assert not check(f"{TALL}.", f"{TALL} [1].\n\n## Unsupported claims\n\n{none}").unsupported


def test_a_url_in_a_cited_source_is_content():
    checked = check(f"Plans are at https://example.org/plans [{A}].")
    assert (body(checked), checked.unsupported) == ("Plans are at https://example.org/plans [1].", [])
    assert check(f"Plans are at https://example.org/plan [{A}].").unsupported


@pytest.mark.parametrize(
    "text",
    [
        "1,200 sensors",
        "3.50 seconds",
        "$1,200,000",
        "$1.2M",
        "3 gates",
        "twelve hundred sensors",
        "the two of them",
        "“It\u2019s the largest of its kind”",
        '"the largest ... will stand"',
        '"[i]t will stand [there] for ages"',
        '`"x"`',
    ],
)
def test_honest_numbers_and_quotations(text):
    assert not check(f"1. It says {text} [{A}].").unsupported


@pytest.mark.parametrize(
    "text",
    [
        "12 metres",
        "20 metres",
        "$1.2 billion",
        "35 seconds",
        "-120",
        "88 km",
        "forty gates",
        '"the smallest of its kind"',
        "'it will fall'",
        '"largest of its kin"',
        '"It will stand. It will fall"',
    ],
)
def test_false_numbers_and_quotations(text):
    [entry] = check(f"It says {text} [{A}].").unsupported
    assert entry["claim"] == f"It says {text}."
    assert entry["reason"].startswith("no source that it cites has")


def test_what_needs_no_citation():
    draft = (
        f"# 5 facts\n\n**Size**\n\nHow tall is it? The figures:\n\n| Part | Size |\n|---|---|\n| Dam | 120 [{A}] |\n\n"
        "```python\nprint(x[1], 99)\n```\n\n## Open questions\n\n- Who paid in 1999.\n\n## End\n\nOtters love it."
    )
    assert claims(check(draft)) == ["Otters love it."]


def test_leaning_on_the_paragraphs_citation():
    assert not check(f"The dam has 3 gates. {TALL} [{A}].").unsupported
    assert not check(f"From [{A}]:\n\n- {TALL}\n- It has 3 gates").unsupported
    assert claims(check(f"The dam has 4 gates. {TALL} [{A}].")) == ["The dam has 4 gates."]
    assert claims(check(f"The dam has 3 gates.\n\n{TALL} [{A}].")) == ["The dam has 3 gates."]


def test_abbreviations_end_no_sentence():
    assert not check(f"Dr. J. Otter of the U.S. Navy, e.g. Otter Inc. staff, saw 3 gates [{A}].").unsupported


DRAFT = f"# Dam\n\n{TALL} - it's **not** small.\n\nIt freezes at < -4 degrees [{B}]."


@pytest.mark.parametrize(
    "reply",
    [
        f"```markdown\n## Dam\n{TALL} — it\u2019s not\nsmall [1].\n\n* It freezes at &lt; \u22124 degrees [2]\n```",
        f"<report>\n# Dam\n\n{TALL} - it's **not** small [1].\n\nIt freezes at < -4 degrees.\n</report>",
        DRAFT.replace("small", "small [1]") + "\n\n## Unsupported claims\n\nNone.",
    ],
)
def test_the_same_wording(reply):
    checked = check(DRAFT, reply)
    assert (checked.changed, checked.unsupported) == (False, [])
    assert body(checked) == DRAFT.replace("small", "small [1]").replace(B, "2")


@pytest.mark.parametrize(
    ("old", "new"),
    [("**not** ", ""), ("-4", "4"), ("<", ">"), ("120", "12.0"), ("# Dam", ""), ("small", "small. Wow"), (DRAFT, "")],
)
def test_changed_wording_falls_back_to_the_draft(old, new):
    checked = check(DRAFT, DRAFT.replace(old, new).replace("tall", "tall [1]"))
    assert checked.changed
    assert checked.text == check(DRAFT).text


@pytest.mark.parametrize("kept", ["", "It has 3 gates [1]."])
@pytest.mark.parametrize("entry", ["- It has 3 gates.", '1. "It has 3 gates" (no source says so)'])
def test_what_the_agent_lists_is_unsupported(kept, entry):
    checked = check(f"It has 3 gates. {TALL}.", f"{kept} {TALL} [1].\n\nUnsupported claims:\n{entry}")
    assert (checked.changed, claims(checked)) == (False, ["It has 3 gates."])
    assert body(checked).startswith("It has 3 gates")


def test_a_listed_claim_in_other_words_is_kept():
    assert claims(check(f"{TALL}.", f"{TALL} [1].\n\n**Unsupported claims**\n- Its height")) == ["Its height"]


def test_names_and_claims_stay_text_in_the_lists():
    name = "<b>*a*</b>\n## [x](y)\x1b"
    draft = "It is 5 [1]. `<i>` is _so_ 6."
    text = check_report(draft, draft, [{"source": name, "text": "5"}]).text
    page = MarkdownIt().render(text[text.index("## Sources") :])
    assert "<li>[1] &lt;b&gt;*a*&lt;/b&gt; ## [x](y)\\x1b</li>" in page
    assert "<li>`&lt;i&gt;` is _so_ 6. (it has no citation)</li>" in page


PIECES = [*"[]()<>\"'`*|.:-#\n\n  ", "1", "7", "dam", "It", A, B, "Sources", "Source: ", "[1]", "```", "https://x.test"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(*[st.lists(st.sampled_from(PIECES), max_size=25).map("".join)] * 2)
def test_any_text_gets_only_real_sources(draft, reply):
    for cited in (None, reply, draft):
        assert {source["source"] for source in check(draft, cited).sources} == {A, B, "data/fish.csv"}
    assert not check(draft, draft).changed
