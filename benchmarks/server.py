"""An OpenAI-compatible server for the scripted model, on loopback and in a process of its own."""

import json
import subprocess
import sys
import threading
from bisect import bisect
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from job import Job
from script import Outage, Script

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Remote:
    port: int

    @property
    def url(self):
        return f"http://{HOST}:{self.port}/v1"

    def begin(self, job):
        self._post("/begin", asdict(job))

    def tally(self):
        """What the server has seen since `begin`."""
        return self._post("/tally")

    def requests(self):
        return self._post("/requests")

    def _post(self, path, body=None):
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("POST", path, json.dumps(body))
            return json.load(connection.getresponse())


@contextmanager
def scripted_server():
    # Leaving the block closes the server's input, which ends it. So does a kill of this process.
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Remote(int(process.stdout.readline()))


def cache_misses(requests):
    """The bytes that a perfect prefix cache would miss, with tools and schema ahead of the messages."""
    seen, missed = [], 0
    for request in requests:
        parts = [request.get("tools"), request.get("response_format"), *request["messages"]]
        text = "".join(json.dumps(part, separators=(",", ":")) for part in parts if part)
        place = bisect(seen, text)
        neighbours = seen[max(0, place - 1) : place + 1]
        missed += len(text) - max((_shared_length(text, other) for other in neighbours), default=0)
        seen.insert(place, text)
    return missed


def _shared_length(text, other):
    return bisect(range(len(text)), False, key=lambda last: not other.startswith(text[: last + 1]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        match self.path:
            case "/begin":
                server.script, server.bodies = Script(Job(**json.loads(body))), []
                self._send("{}")
            case "/requests":
                self._send(f"[{b','.join(server.bodies).decode()}]")
            case "/tally":
                sizes = {"calls": len(server.bodies), "request_bytes": sum(map(len, server.bodies))}
                misses = cache_misses(map(json.loads, server.bodies))
                self._send(json.dumps({**sizes, "cache_misses": misses, **server.script.work_seen()}))
            case _:
                server.bodies.append(body)
                self._complete(json.loads(body), len(body) // 4)

    def _complete(self, request, tokens):
        try:
            message = self.server.script.reply(request)
        except Outage as outage:
            return self._send(json.dumps({"error": {"message": str(outage)}}), status=500)
        written = len(json.dumps(message)) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": written, "total_tokens": tokens + written}
        head = {"id": f"chatcmpl-{len(self.server.bodies)}", "created": 0, "model": request["model"], "usage": usage}
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        reply = {**head, "object": "chat.completion", "choices": [{**choice, "message": message}]}
        return self._send(json.dumps(reply))

    def _send(self, text, status=200):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


if __name__ == "__main__":
    with _Server((HOST, 0), _Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        print(listening.server_port, flush=True)
        sys.stdin.read()
