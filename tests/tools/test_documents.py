import io
import logging
import os
import sqlite3
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import ToolException

from supervisor_graphs.tools import document_tools
from supervisor_graphs.tools.hits import PASSAGE_CHARS, passages_of


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "docs", {"notes/harbour.md": "The harbour crane lifts 40 tonnes.", "farm.txt": "The goats."})


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def call(tool, **args):
    return tool.invoke({"type": "tool_call", "id": "1", "name": tool.name, "args": args})


def found(search, query):
    return [hit.metadata["source"] for hit in call(search, query=query).artifact]


def test_the_best_hit_comes_first_and_names_its_source(folder):
    search, read = document_tools(folder)
    message = call(search, query="What do the cranes lift?")
    assert message.content.startswith("Source: notes/harbour.md\n(from page 1)\nThe harbour crane lifts 40 tonnes.")
    assert message.artifact[0].page_content == "The harbour crane lifts 40 tonnes."
    assert [hit.metadata for hit in message.artifact] == [{"source": "notes/harbour.md"}, {"source": "farm.txt"}]
    assert search.metadata == read.metadata == {"reach": "documents"}


def test_no_match_has_no_source_and_lists_the_documents(folder):
    message = call(document_tools(folder)[0], query="zeppelin")
    assert message.artifact == []
    assert "farm.txt, notes/harbour.md" in message.content


@pytest.mark.parametrize("query", ['"crane', "crane NOT crane", "name:crane*", "NEAR(crane", "-crane\0", "ｃｒａｎｅ"])  # noqa: RUF001
def test_a_query_is_plain_words(folder, query):
    assert found(document_tools(folder)[0], query) == ["notes/harbour.md"]


@pytest.mark.parametrize(("query", "cause"), [("", "no words"), ("* ?", "no words"), ("a " * 501, "over 1,000")])
def test_a_useless_query_is_refused(folder, query, cause):
    with pytest.raises(ToolException, match=cause):
        call(document_tools(folder)[0], query=query)


@pytest.mark.parametrize(("text", "query"), [("Zürich", "zurich"), ("proﬁt", "profit"), ("東京の人口は多い", "人口")])
def test_words_match_across_spellings_and_scripts(folder, text, query):
    assert found(document_tools(fill(folder, {"x.txt": text}))[0], query) == ["x.txt"]


def test_one_long_file_does_not_crowd_out_the_rest(folder):
    search, _ = document_tools(fill(folder, {"long.txt": "crane " * 3_000, "farm.txt": "goats " * 99 + "crane"}))
    assert set(found(search, "crane")) == {"long.txt", "notes/harbour.md", "farm.txt"}


def test_pages_hold_the_whole_file_and_a_hit_says_which(folder):
    text = " ".join(f"w{number}" for number in range(4_000))
    search, read = document_tools(fill(folder, {"long.txt": text}))
    pages = [call(read, path="long.txt", page=page) for page in (1, 2, 3)]
    assert "".join(page.artifact[0].page_content for page in pages) == text
    assert ["call again" in page.content for page in pages] == [True, True, False]
    assert "(from page 3)" in call(search, query="w3999").content
    for page in (0, 4):
        with pytest.raises(ToolException, match="pages 1 to 3"):
            call(read, path="long.txt", page=page)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.sampled_from(["\n", "\n\n", ". ", " ", "a" * 300, "é" * 1_300]), min_size=1).map("".join))
def test_passages_are_bounded_and_lose_nothing(text):
    passages = list(passages_of(text))
    assert "".join(passages) == text
    assert all(0 < len(passage) <= PASSAGE_CHARS for passage in passages)


def test_other_spellings_of_a_path_give_the_same_source(folder):
    (folder / "alias.md").symlink_to("notes/harbour.md")
    _, read = document_tools(folder)
    for path in ("./notes/harbour.md", " notes\\harbour.md\n", str(folder / "notes/harbour.md"), "alias.md"):
        assert call(read, path=path).artifact[0].metadata == {"source": "notes/harbour.md"}


def test_nothing_hidden_outside_or_from_a_run_is_seen(folder, tmp_path):
    private = [".env", ".git/config", "run/output/report.md", "../outside/file.txt"]
    fill(folder, dict.fromkeys([*private, "run/memory.sqlite"], "secret"))
    links = {"out.txt": "../outside/file.txt", "out": "../outside", "env.txt": ".env", "last": "run", "loop": "loop"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    search, read = document_tools(folder)
    assert found(search, "secret") == []
    indirect = ["out/file.txt", "last/output/report.md", "notes/../.env", str(tmp_path / "outside/file.txt")]
    for path in [*private, *links, *indirect, "a\0b", "x" * 300, "x" * 50_000, ""]:
        with pytest.raises(ToolException):
            call(read, path=path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["£20", "Müller paid €5 for a “naïve” café.\nSão Paulo", "# coding: koi8-r\né"])
def test_files_read_alike_however_they_were_saved(folder, text, encoding):
    _, read = document_tools(fill(folder, {"x.txt": text.replace("\n", "\r\n").encode(encoding)}))
    assert call(read, path="x.txt").artifact[0].page_content == text


def test_skipped_files_are_named_once_and_briefly(folder, caplog):
    fill(folder, {f"photo{number}.png": b"\x89PNG\0\0" for number in range(50)} | {"a\x1b[2J.txt": "x", "blank": ""})
    os.mkfifo(folder / "fifo")
    with (folder / "huge.txt").open("wb") as file:
        file.truncate(50_000_001)
    search, read = document_tools(folder)
    assert "'blank' (holds no text), 'fifo' (not a regular file) and 51 more" in call(search, query="crane").content
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("supervisor_graphs", "WARNING")
    assert "'huge.txt' (over 50 MB)" in warning.message
    assert warning.message.endswith("and 44 more.")
    assert warning.message.isprintable()
    with pytest.raises(ToolException, match="not text"):
        call(read, path="photo7.png")


def test_a_missing_or_empty_folder_is_an_error(tmp_path):
    for missing in (tmp_path / "missing", ""):
        with pytest.raises(ValueError, match="no folder"):
            document_tools(missing)
    with pytest.raises(ValueError, match=r"no readable document.*photo\.png"):
        document_tools(fill(tmp_path, {".env": "x", "photo.png": b"\0"}))


def test_a_kept_index_reads_only_what_changed(folder, tmp_path, caplog):
    caplog.set_level(logging.INFO, "supervisor_graphs")
    index, before = tmp_path / "new/index.sqlite", sorted(folder.rglob("*"))
    document_tools(folder, index=index)
    assert found(document_tools(folder, index=index)[0], "goats") == ["farm.txt"]
    search, _ = document_tools(fill(folder, {"farm.txt": "Only sheep now."}), index=index)
    assert (found(search, "goats"), found(search, "sheep")) == ([], ["farm.txt"])
    assert [message.partition(" files")[0] for message in caplog.messages] == ["Indexing 2 of 2", "Indexing 1 of 2"]
    assert sorted(folder.rglob("*")) == before


def test_changes_show_in_the_next_call(folder):
    search, _ = document_tools(folder)
    (folder / "farm.txt").rename(folder / "ranch.txt")
    assert found(search, "goats") == ["ranch.txt"]


def test_an_index_never_spoils_other_files(folder, tmp_path):
    fill(tmp_path, {"other/a.txt": "a"})
    document_tools(tmp_path / "other", index=tmp_path / "other.sqlite")
    with closing(sqlite3.connect(tmp_path / "app.sqlite")) as database:
        database.execute("CREATE TABLE files (name)")
    causes = {
        "docs/i": "among the",
        "other.sqlite": "another folder",
        "app.sqlite": "other data",
        "other/a.txt": "not a",
    }
    (tmp_path / "other/a.txt").write_text("Some notes.")
    for index, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            document_tools(folder, index=tmp_path / index)
    assert not (folder / "i").exists()


def test_an_index_may_lie_in_a_run_directory_inside_the_folder(folder):
    fill(folder, {"run/memory.sqlite": ""})
    assert "Not searched" not in call(document_tools(folder, index=folder / "run/i")[0], query="crane").content


def test_64_threads_each_get_their_own_answer(folder, tmp_path):
    search, read = document_tools(folder, index=tmp_path / "index.sqlite")

    def work(number):
        fill(folder, {f"{number}.txt": f"word{number}"})
        return call(read, path=found(search, f"word{number}")[0]).artifact[0].page_content

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(work, range(64))) == [f"word{number}" for number in range(64)]


def pdf(text):
    return (
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R"
        "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
        f"4 0 obj<</Length {len(text) + 30}>>stream\nBT /F 12 Tf 50 700 Td ({text})Tj ET\nendstream endobj\n"
        "trailer\n<</Root 1 0 R>>\n%%EOF\n"
    )


def docx(text):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = f'<w:document xmlns:w="{namespace}"><w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>'
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", body)
    return data.getvalue()


def test_pdf_word_and_html_are_read_and_damaged_ones_named(folder, caplog):
    pytest.importorskip("markitdown")
    text = "The max_load is 40"
    html = '<script>x()</script><p>The <a href="x.html">max_load</a> is 40</p>'
    files = {"a.PDF": pdf(text), "b.docx": docx(text), "c.html": html.encode("utf-16")}
    search, _ = document_tools(fill(folder, files | {"bad.docx": "not a zip", "scan.pdf": pdf("")}))
    hits = call(search, query="max_load").artifact
    assert {hit.metadata["source"]: hit.page_content.strip() for hit in hits} == dict.fromkeys(files, text)
    assert "'bad.docx' (could not be converted" in caplog.text
    assert "'scan.pdf' (holds no text)" in caplog.text


def test_a_file_that_needs_the_extra_is_named_and_read_once_it_is_there(folder, tmp_path, monkeypatch, caplog):
    fill(folder, {"a.pdf": pdf("zeppelin")})
    with monkeypatch.context() as without_extra:
        without_extra.setitem(sys.modules, "markitdown", None)
        document_tools(folder, index=tmp_path / "index")
    assert "'a.pdf' (needs the `documents` extra)" in caplog.text
    pytest.importorskip("markitdown")
    assert found(document_tools(folder, index=tmp_path / "index")[0], "zeppelin") == ["a.pdf"]


def test_a_name_stored_with_separate_accents_is_read_by_its_usual_spelling(tmp_path):
    (tmp_path / "conge\u0301s.md").write_text("25 days")
    _, read = document_tools(tmp_path)

    assert "25 days" in read.invoke("cong\u00e9s.md")
