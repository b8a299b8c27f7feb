"""A mock model API for the real agent CLIs, which records requests and sends scripted replies."""

import json
import socketserver
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.support.mock_model_dialects import get_dialect

# The prefixes of text that the CLIs themselves add to a user's message.
_INJECTED = ("<", "# AGENTS.md")


@dataclass(frozen=True)
class TextReply:
    """A reply that ends the model's turn with `text`."""

    text: str = "Done."


@dataclass(frozen=True)
class ShellReply:
    """A reply that calls the CLI's shell tool."""

    command: str


@dataclass(frozen=True)
class ToolCallReply:
    """A reply that calls any tool of the CLI."""

    tool: str
    arguments: dict


@dataclass(frozen=True)
class ErrorReply:
    """An HTTP error, by default with the vendor's usual body. Status 0 closes the connection."""

    status: int
    headers: dict = field(default_factory=dict)
    body: dict | None = None


@dataclass(frozen=True)
class DroppedReply:
    """A stream whose connection closes inside its first event."""


@dataclass(frozen=True)
class ModelRequest:
    """One request that an agent CLI sent to the mock."""

    model: str
    body: dict
    prompts: list[str]
    """The user's messages in this conversation, oldest first."""
    outputs: list[str]
    """What tools have returned since the last prompt."""


def script_replies(*replies):
    """Return a script that answers each prompt with `replies` in order, then ends the turn."""
    return lambda request: [*replies, TextReply()][min(len(request.outputs), len(replies))]


class MockModel:
    """An API server on the socket `listener`. `script` maps a `ModelRequest` to a reply.

    `script` may block. CLIs also request titles, summaries and routing decisions. Those requests
    offer no shell tool; they get a fixed reply, and are neither passed to `script` nor recorded in
    `requests`. `billed_request_count` is the number of complete replies, including theirs.
    """

    def __init__(self, listener):
        self.script = script_replies()
        self.requests = []
        self.billed_request_count = 0
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = _Server(None, _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        """Every prompt submitted so far. A prompt that was submitted twice appears twice."""
        submitted_prompts, known_prompts = [], set()
        for request in list(self.requests):
            # Prompts queued during a turn arrive together, and every request repeats the old ones.
            history = [tuple(request.prompts[: n + 1]) for n in range(len(request.prompts))]
            new_prompts = [
                earlier_prompt for earlier_prompt in history if earlier_prompt not in known_prompts
            ]
            if not new_prompts and not request.outputs:
                new_prompts = history[-1:]
            submitted_prompts += [earlier_prompt[-1] for earlier_prompt in new_prompts]
            known_prompts.update(history)
        return submitted_prompts


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_reply(404, "{}")

    do_HEAD = do_GET

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        dialect = get_dialect(path)
        if dialect is None:
            return self.send_reply(404, "{}")
        body = json.loads(data)
        name = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        shell = next(
            (tool for tool in dialect.list_tools(body) if tool in dialect.shell_tools), None
        )
        reply = TextReply("{}")
        if shell:
            request = ModelRequest(name, body, *_parse_conversation(dialect.iterate_messages(body)))
            self.server.model.requests.append(request)
            reply = self.server.model.script(request)
        if isinstance(reply, ShellReply):
            reply = ToolCallReply(shell, dialect.build_shell_arguments(reply.command))
        if isinstance(reply, TextReply | ToolCallReply):
            self.server.model.billed_request_count += 1
        match reply:
            case DroppedReply():
                headers = {"content-type": "text/event-stream", "content-length": 4096}
                return self.send_reply(200, 'data: {"', headers)
            case ErrorReply(0):
                return None
            case ErrorReply(status, headers, error):
                return self.send_reply(
                    status, json.dumps(error or dialect.build_error(status)), headers
                )
            case ToolCallReply(tool, arguments):
                events = dialect.build_stream(name, None, tool, arguments)
            case TextReply(text) if body.get("stream") or "stream" in path:
                events = dialect.build_stream(name, text, None, None)
            case TextReply(text):
                return self.send_reply(200, json.dumps(dialect.build_response(name, text)))
        return self.send_reply(
            200, "".join(map(_format_event, events)), {"content-type": "text/event-stream"}
        )

    def send_reply(self, status, text, headers=None):
        data = text.encode()
        self.send_response(status)
        default_headers = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (default_headers | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def _parse_conversation(messages):
    prompts, outputs = [], []
    for role, text in messages:
        if role == "tool":
            outputs.append(text)
        elif role == "user" and not text.lstrip().startswith(_INJECTED):
            prompts.append(text.strip())
            outputs = []
    return prompts, outputs


def _format_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
