import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor_graphs.runtime.parsing import InvalidReply, read_object, without_reasoning

FIELDS = ["action", "answer"]
WRAPPERS = [
    "@",
    "```json\n@\n```",
    "Here is my decision:\n\n@\n\nLet me know {if} that helps [1].",
    '<think>Perhaps {"action": "delegate"}? No.</think>\n@',
    'Perhaps {"action": "delegate"}? No.</think>@',
    'The form is {"action": ...}, so: @',
    "@ That is the form {\"action\": ...} as asked, and not {'rows': 3}.",
    '{"action": "finish", "answer": "a "slip""} Corrected: @',
    'The tool gave {"rows": 3}. @',
    "@ To repeat: @",
]
TRICKY = st.lists(
    st.sampled_from(['"', "{", "}", "```", "</think>", "<think>", "\\", "\n", "é", " ", '{"action": "x"}'])
)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | TRICKY.map("".join)


@given(answer=TEXT, wrapper=st.sampled_from(WRAPPERS), indent=st.sampled_from([None, 2]), ascii=st.booleans())
def test_every_string_comes_through_any_wrapping_unchanged(answer, wrapper, indent, ascii):
    reply = {"action": "finish", "answer": answer}

    assert read_object(wrapper.replace("@", json.dumps(reply, indent=indent, ensure_ascii=ascii)), FIELDS) == reply


@given(answer=TEXT, data=st.data())
def test_a_cut_reply_is_never_repaired(answer, data):
    whole = json.dumps({"action": "finish", "answer": answer})
    cut = whole[: data.draw(st.integers(0, len(whole) - 1))]

    with pytest.raises(InvalidReply):
        read_object(cut, FIELDS)


@pytest.mark.parametrize(
    "text",
    [
        '{"action": "finish"} or {"action": "delegate"}',
        '{"action": "finish", "action": "delegate"}',
        '{"action": "finish", "Action": "delegate"}',
        '```json\n[{"action": "finish"}]\n```',
        '{"action": "finish", "answer": "use {"action": "delegate"} here"}',
        '<think>I might say {"action": "finish"}',
        '{"action": "delegate"} No, wait: {"action": "finish", "answer": "cut',
        'Not {"action": "finish"} but {"action": "delegate", "answer": "say "hi""}',
        "Not {\"action\": \"finish\"} but {'Action': 'delegate'}",
        '{"a":' * 100_000,
        '{"a" x} ' * 100_000,
    ],
    ids=lambda text: text[:60],
)
def test_what_is_ambiguous_or_broken_is_refused(text):
    with pytest.raises(InvalidReply):
        read_object(text, FIELDS)


def test_raw_line_breaks_and_capitalised_keys_are_read():
    assert read_object('{"Action": "finish", "answer": "a\nb", "mood": 1}', FIELDS) == {
        "action": "finish",
        "answer": "a\nb",
    }


def test_fields_that_differ_only_in_case_are_kept_apart():
    assert read_object('{"x": "a", "X": "b"}', ["x", "X"]) == {"x": "a", "X": "b"}


def test_with_no_fields_named_the_object_is_read_whole():
    assert read_object('Here: {"any": {"key": 1}}', (), numbers_as_text=False) == {"any": {"key": 1}}


@pytest.mark.parametrize("thought", ["<think>Hm.</think>\n", "Hm.\n```\ncode\n```\n</think>\n\n"])
def test_prose_loses_the_reasoning_at_its_head(thought):
    assert without_reasoning(f"{thought}The report") == "The report"


@pytest.mark.parametrize(
    "text", ["It ends with </think> and more", "It sends:\n<think>\nHm.\n</think>\n\nHi", "```\n</think>\n\nHi\n```"]
)
def test_prose_that_quotes_the_tags_is_kept(text):
    assert without_reasoning(text) == text
