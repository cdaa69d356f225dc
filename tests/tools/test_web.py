"""Every request here goes to a loopback server that the test started. No search is live."""

import asyncio
import gzip
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.tools import ToolException

from supervisor_graphs.tools import download, web_tools

ddgs = pytest.importorskip("ddgs")
pytest.importorskip("trafilatura")

TEXT = " ".join(f"In {year} the café by the harbour served 1,200 guests at £20 each." for year in range(2001, 2009))
ARTICLE = f"<html><body><nav><a href='/'>Menu</a></nav><article><p>{TEXT}</p></article></body></html>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hosts.append(self.headers["Host"])
        if self.path.startswith("/drip"):
            return self.drip(b"HTTP/1.1 200 OK\r\n" + (b"\r\n" if self.path == "/drip-body" else b"Slow: "))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(body)

    def drip(self, start):
        try:
            self.wfile.write(start)
            while not self.server.hung_up.wait(0.02):
                self.wfile.write(b"x")
        except OSError:
            self.server.hung_up.set()

    def log_message(self, *args):
        pass


@pytest.fixture
def serve():
    servers = []

    def start(pages=(), tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.pages = {"/": (200, {"Content-Type": "text/html"}, ARTICLE.encode())} | dict(pages)
        server.hosts, server.hung_up = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.hung_up.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def lookups(monkeypatch):
    """Makes every name mean loopback, and records what was looked up."""
    names, real = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *a, **k: names.append(name) or real("127.0.0.1", *a, **k))
    return names


def call(tool, **args):
    return tool.invoke({"type": "tool_call", "id": "1", "name": tool.name, "args": args})


def read(url, page=1, **options):
    return call(web_tools(**{"allow_private": True} | options)[1], url=url, page=page)


NOT_PUBLIC = """127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255
:: ::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1:: 2001::1"""


def test_address_classification():
    assert list(filter(download.is_public, NOT_PUBLIC.split())) == []
    assert all(map(download.is_public, ["172.32.0.1", "2600::1", "::ffff:172.32.0.1", "64:ff9b::172.32.0.1"]))


def test_a_page_is_its_main_text_under_its_final_url(serve):
    server = serve({"/old": (301, {"Location": "/#top"}, b"")})
    message = read(server.url + "/old")
    assert message.content == f"Source: {server.url}/\n(page 1 of 1)\n{TEXT}"
    assert [(hit.page_content, hit.metadata) for hit in message.artifact] == [(TEXT, {"source": server.url + "/"})]
    assert [tool.metadata for tool in web_tools()] == [{"reach": "web"}] * 2


def test_plain_text_is_decoded_as_declared_and_paged(serve):
    server = serve({"/": (200, {"Content-Type": "text/plain; charset=koi8-r"}, ("мир " * 3_000).encode("koi8-r"))})
    assert read(server.url, page=2).artifact[0].page_content == "мир " * 600


def test_works_where_an_event_loop_is_running(serve):
    async def cell():
        return read(serve().url)

    assert TEXT in asyncio.run(cell()).content


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_by_default(serve, host):
    server = serve()
    with pytest.raises(ToolException, match="loopback"):
        call(web_tools()[1], url=f"http://{host}:{server.server_port}/")
    assert server.hosts == []


def test_a_redirect_is_checked_too(serve, monkeypatch):
    inner = serve()
    outer = serve({"/": (302, {"Location": inner.url}, b"")})
    verdicts = iter([True, False])
    monkeypatch.setattr(download, "is_public", lambda address: next(verdicts))
    with pytest.raises(ToolException, match="loopback"):
        read(outer.url, allow_private=False)
    assert (len(outer.hosts), inner.hosts) == (1, [])


def test_connects_to_the_checked_address_with_no_second_lookup_or_proxy(serve, lookups, monkeypatch):
    server, proxy = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    read(f"http://site.test:{server.server_port}/")
    assert (lookups, server.hosts, proxy.hosts) == (["site.test"], [f"site.test:{server.server_port}"], [])


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("openssl"), reason="needs OpenSSL's trust store")
def test_the_certificate_is_checked_against_the_name(serve, lookups, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=site.test -addext"
    subprocess.run([*command.split(), "subjectAltName=DNS:site.test"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    port = serve(tls=tls).server_port
    assert TEXT in read(f"https://site.test:{port}/").content
    with pytest.raises(ToolException, match="certificate"):
        read(f"https://other.test:{port}/")


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((500, {}, b""), "HTTP status 500"),
        ((302, {"Location": "/"}, b""), "redirects more than 10"),
        ((302, {"Location": "file:///no-such-file"}, b""), "Only full http"),
        ((200, {"Content-Type": "image/png"}, b"\x89PNG\0"), "not text"),
        ((200, {}, b"<html><script>app()</script></html>"), "holds no text"),
        ((200, {"Content-Length": "99"}, b"cut short"), "Could not read"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 5_000_001)), "larger than the limit"),
    ],
)
def test_a_bad_response_names_its_cause(serve, response, cause):
    with pytest.raises(ToolException, match=cause):
        read(serve({"/": response}).url)


def test_a_bad_url_names_its_cause(serve):
    host = serve().url.removeprefix("http://")
    causes = {
        f"ftp://{host}": "Only full",
        "": "Only full",
        f"http://me:pw@{host}": "password",
        f"http://{host}x": "Could not",
    }
    for url, cause in (causes | {f"http://{host}/{'x' * 4_000}": "over 4,000"}).items():
        with pytest.raises(ToolException, match=cause):
            read(url)


def test_the_size_limit_is_exact(serve):
    url, size = serve().url, len(ARTICLE.encode())
    assert TEXT in read(url, max_bytes=size).content
    with pytest.raises(ToolException, match="larger"):
        read(url, max_bytes=size - 1)


@pytest.mark.parametrize("path", ["/drip-headers", "/drip-body"])
def test_a_slow_drip_is_hung_up_on(serve, path):
    server = serve()
    with pytest.raises(ToolException, match="time limit"):
        read(server.url + path, seconds=1)
    assert server.hung_up.wait(30)


def test_search_hits_from_a_stubbed_engine_are_bounded_sources(monkeypatch):
    hits = [{"title": "T", "href": f"https://site.test/{path}", "body": "b" * 5_000} for path in ("a", "x" * 20_000)]
    monkeypatch.setattr(ddgs, "DDGS", lambda: type("Engine", (), {"text": lambda *a, **k: hits})())
    message = call(web_tools()[0], query="harbour")
    assert message.content == "Source: https://site.test/a\nT\n" + "b" * 1_198
    assert [hit.metadata for hit in message.artifact] == [{"source": "https://site.test/a"}]


def test_a_stubbed_engine_that_fails_or_hangs_is_a_tool_error(monkeypatch):
    from ddgs.exceptions import DDGSException

    def fail():
        raise DDGSException("rate limited")

    monkeypatch.setattr(ddgs, "DDGS", fail)
    with pytest.raises(ToolException, match="rate limited"):
        call(web_tools()[0], query="harbour")
    released = threading.Event()
    monkeypatch.setattr(ddgs, "DDGS", released.wait)
    with pytest.raises(ToolException, match="time limit"):
        call(web_tools(seconds=0.05)[0], query="harbour")
    released.set()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ddgs", None)
    with pytest.raises(ImportError, match="needs the `web` extra"):
        web_tools()
