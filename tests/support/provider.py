"""A scripted OpenAI-compatible server on loopback, as strict about requests as a hosted provider."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
KEY = "test-key-0123456789"


@dataclass
class Says:
    content: str | None = None
    calls: list = field(default_factory=list)
    finish: str | None = None
    refusal: str | None = None
    cut: bool = False
    """A stream that ends with no finish reason."""


@dataclass
class Fails:
    status: int
    message: str = "scripted failure"
    code: str | None = None
    headers: dict = field(default_factory=dict)


SILENCE = object()


def call(name, arguments, id="call_1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Provider(ThreadingHTTPServer):
    """`script` is a list of replies, or a function of the request."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.violations = [], [], []
        self.billed = 0
        self.takes_schemas = True
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert not self.violations

    def model(self, **options):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model="scripted", base_url=self.url, api_key=KEY, **options)

    def answer(self, request):
        self.requests.append(request)
        if broken := list(_violations(request)):
            self.violations += broken
            return Fails(400, broken[0])
        if "response_format" in request and not self.takes_schemas:
            return Fails(400, "This server does not support that parameter.")
        reply = self.script(request) if callable(self.script) else self.script.pop(0)
        return Says(reply) if isinstance(reply, str) else Says(json.dumps(reply)) if isinstance(reply, dict) else reply


def _violations(request):
    unanswered = []
    for message in [*request["messages"], {"role": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                yield "a tool message answers no call"
            unanswered = [id for id in unanswered if id != message["tool_call_id"]]
            continue
        if unanswered:
            yield f"tool calls have no answer: {unanswered}"
        calls = message.get("tool_calls", [])
        unanswered = [call["id"] for call in calls]
        if not all(unanswered) or len(set(unanswered)) < len(unanswered):
            yield "tool call ids are missing or repeated"
        if not all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls):
            yield "tool call arguments are not an object"
        names = [message.get("name", "none"), *(item["function"]["name"] for item in calls + request.get("tools", []))]
        yield from (f"bad name {name!r}" for name in names if not NAME.fullmatch(name))
    if request.get("tools") == []:
        yield "tools is empty"
    if format := request.get("response_format", {}).get("json_schema"):
        if not NAME.fullmatch(format["name"]) or format["schema"].get("type") != "object":
            yield "the schema's name or root is wrong"
        if format.get("strict"):
            yield from _loose_parts(format["schema"])


def _loose_parts(schema):
    if "default" in schema or not {"type", "anyOf", "$ref"} & schema.keys() or schema.get("enum") == []:
        yield f"not allowed in a strict schema: {schema}"
    fields = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(fields)
    if schema.get("type") == "object" and not is_closed:
        yield "a strict schema's objects are closed, with every field required"
    for inner in [*fields.values(), *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
        yield from _loose_parts(inner)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.answer(request)
        if reply is SILENCE:
            self.server.closing.wait(60)
        elif isinstance(reply, Fails):
            self._send(
                reply.status, json.dumps({"error": {"message": reply.message, "code": reply.code}}), reply.headers
            )
        else:
            self._complete(request, reply)

    def _complete(self, request, reply):
        self.server.billed += 0 if reply.cut else 15
        head = {"id": f"chat-{len(self.server.requests)}", "created": 1, "model": request["model"]}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        message = {"role": "assistant", "content": reply.content, "refusal": reply.refusal}
        if reply.calls:
            message["tool_calls"] = [{"index": index, **call} for index, call in enumerate(reply.calls)]
        ending = {"index": 0, "finish_reason": reply.finish or ("tool_calls" if reply.calls else "stop")}
        if not request.get("stream"):
            whole = {**head, "object": "chat.completion", "choices": [{**ending, "message": message}], "usage": usage}
            return self._send(200, json.dumps(whole))
        chunks = [{"choices": [{"index": 0, "delta": message}]}]
        if not reply.cut:
            chunks.append({"choices": [{**ending, "delta": {}}]})
            if request.get("stream_options", {}).get("include_usage"):
                chunks.append({"choices": [], "usage": usage})
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        body = "".join(f"data: {event}\n\n" for event in events + ["[DONE]"] * (not reply.cut))
        return self._send(200, body, {"Content-Type": "text/event-stream"})

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client that timed out, or was killed.
            super().handle()

    def log_message(self, *_):
        pass
