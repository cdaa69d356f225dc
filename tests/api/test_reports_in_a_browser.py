import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from supervisor_graphs import Report
from support.outputs import made_up, saying

sync_api = pytest.importorskip("playwright.sync_api")

NOTEBOOK = "<!doctype html><meta charset=utf-8><body>"
"""No policy, so here the markup alone has to be safe."""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not on PATH.")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file, as a user would, at a phone's width."""
    page = browser.new_page(viewport={"width": 360, "height": 740})

    def show(html):
        (tmp_path / "page.html").write_text(html, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()


@pytest.fixture
def bait():
    """A server that hostile text points at."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(404)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def hostile(url):
    return (
        f'"></title></style></pre></svg><script>window.ran = 1</script><img src="{url}/img" onerror="window.ran = 1">'
        f'<link rel="stylesheet" href="{url}/css"><iframe src="{url}/frame"></iframe>\n\n'
        f"![image]({url}/markdown) [link](javascript:window.ran=1) <{url}/auto>\n\n{'unbroken' * 40}"
    )


def test_the_bait_is_taken_when_text_is_not_escaped(show, bait):
    assert show(NOTEBOOK + hostile(bait.url)).evaluate("window.ran") == 1
    assert {"/img", "/css", "/frame"} <= set(bait.asked)


def test_hostile_text_runs_nothing_and_requests_nothing(show, bait, tmp_path):
    text = hostile(bait.url)
    for output in saying(text, "</title><img src=x onerror=window.ran=1>", tmp_path / "review"):
        report = Report(output, text, note=text)
        for html in (report.html(), NOTEBOOK + report._repr_html_()):
            page = show(html)
            page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
            assert page.evaluate("window.ran") is None
            assert page.locator("script, img, link, iframe, a").count() == 0
            assert "<script>window.ran = 1</script>" in page.inner_text("body")
            assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert bait.asked == []


def test_the_policy_would_stop_markup_that_got_through(show, bait):
    page = show(Report(made_up([])).html().replace("</body>", hostile(bait.url)))
    assert page.locator("script").count() == 1
    assert (page.evaluate("window.ran"), bait.asked) == (None, [])


def test_the_policy_blocks_nothing_of_the_pages_own(show):
    complaints = []
    show("").on("console", lambda message: complaints.append(message.text))
    page = show(Report({**made_up([("a", 0, 1)], 50), "answer": "| a |\n|--:|\n| 1 |"}).html())
    assert page.locator("h1").evaluate("it => getComputedStyle(it).fontSize") == "22px"
    assert complaints == []


def test_parallel_work_is_seen_to_overlap(show):
    page = show(Report(made_up([("a", 100, 4), ("b", 101, 4), ("c", 106, 2)])).html())
    a, b, c = (bar.bounding_box() for bar in page.locator("rect").all())
    assert a["x"] < b["x"] < a["x"] + a["width"] < b["x"] + b["width"] < c["x"]
    assert a["y"] + a["height"] < b["y"]
    assert a["width"] == pytest.approx(2 * c["width"], abs=1)


def test_800_results_fit_a_phone_and_each_has_a_bar(show):
    page = show(Report(made_up([(f"subagent-{n}", n // 8, 1) for n in range(800)])).html())
    sizes = page.eval_on_selector_all("rect", "bars => bars.map(it => it.getBBox().width * it.getBBox().height)")
    assert len(sizes) == 800 and min(sizes) > 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_inline_form_neither_leaks_nor_follows_the_notebooks_theme(show):
    fragment = Report({**made_up([("a", 0, 1)], 50), "answer": "$1 and $2\n\n| a |\n|---|\n| 1 |"})._repr_html_()
    themed = ".a .b, .a .b :is(h1, p, td, th, small, tr:nth-child(odd))"
    theme = f"<style>{themed} {{color: red; background: #111; font: 30px serif}}</style>"
    outside = '<div id="outside"><h1>a</h1><p class="card good badge">b</p></div>'

    def looks(html, selector):
        read = "all => all.map(getComputedStyle).map(it => [it.color, it.backgroundColor, it.font, it.margin])"
        return show(NOTEBOOK + html).eval_on_selector_all(selector, read)

    assert looks(outside + fragment, "#outside *") == looks(outside, "#outside *")
    cell = f'<div class="a"><div class="b">{fragment}</div></div>'
    assert looks(theme + cell, ".supervisor-report *") == looks(cell, ".supervisor-report *")
    assert "$1 and $2" in show(cell).inner_text(".mathjax_ignore.tex2jax_ignore")
