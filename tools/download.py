"""Download a URL that a model chose, without letting it reach this machine or its network."""

import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

import httpx2
from langchain_core.tools import ToolException

MAX_REDIRECTS = 10
MAX_URL_CHARS = 4_000
CONNECT_SECONDS = 5
NAT64 = IPv6Network("64:ff9b::/96")


class Download(NamedTuple):
    url: str
    media_type: str
    charset: str | None
    body: bytes


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        # These forms lead to the IPv4 address inside them.
        inner = IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is not None:
            return is_public(str(inner))
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


async def download(url: str, *, allow_private: bool, max_bytes: int) -> Download:
    """Needs an event loop to itself, since it looks names up without yielding."""
    try:
        target = httpx2.URL(url)
        for _ in range(MAX_REDIRECTS + 1):
            outcome = await _get(target, _checked_addresses(target, allow_private), max_bytes)
            if isinstance(outcome, Download):
                return outcome
            target = outcome
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        raise ToolException(f"Could not read {url!r:.200}: {str(error) or type(error).__name__:.300}") from error
    raise ToolException(f"{url!r:.200} redirects more than {MAX_REDIRECTS} times.")


def _checked_addresses(url: httpx2.URL, allow_private: bool) -> list[str]:
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolException(f"Only full http:// and https:// URLs can be read, not {str(url)!r:.200}.")
    if url.userinfo:
        raise ToolException("A URL with a user name or password in it is refused.")
    if len(str(url)) > MAX_URL_CHARS:
        raise ToolException(f"The URL is over {MAX_URL_CHARS:,} characters long.")
    if not 0 <= (url.port or 0) <= 65_535:
        raise ToolException(f"{url.port} is not a port number.")
    found = socket.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    addresses = [str(address[0]) for *_, address in found]
    if not (allow_private or all(map(is_public, addresses))):
        raise ToolException(f"{url.host} is a private, loopback or link-local address, and is refused.")
    return addresses


async def _get(url: httpx2.URL, addresses: list[str], max_bytes: int) -> Download | httpx2.URL:
    """Connect by the addresses that were checked: a second look-up, ours or a proxy's, could give another."""
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    try:
        async with (
            httpx2.AsyncClient(trust_env=False, verify=httpx2.create_ssl_context(), timeout=timeout) as client,
            client.stream(
                "GET",
                url.copy_with(host=addresses[0]),
                headers={"Host": url.netloc.decode(), "User-Agent": "supervisor-graphs"},
                extensions={"sni_hostname": url.raw_host.decode()},  # the certificate is checked against this
            ) as response,
        ):
            if response.has_redirect_location:
                return url.join(response.headers["Location"])
            return await _read(str(url.copy_with(fragment=None)), response, max_bytes)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
    return await _get(url, addresses[1:], max_bytes)


async def _read(url: str, response: httpx2.Response, max_bytes: int) -> Download:
    if not response.is_success:
        raise ToolException(f"{url} answered with HTTP status {response.status_code}.")
    body = bytearray()
    async for chunk in response.aiter_bytes():  # decompressed, a bounded piece at a time
        body += chunk
        if len(body) > max_bytes:
            raise ToolException(f"{url} is larger than the limit of {max_bytes:,} bytes.")
    media_type = response.headers.get("Content-Type", "text/html").partition(";")[0].strip().lower()
    return Download(url, media_type, response.charset_encoding, bytes(body))
