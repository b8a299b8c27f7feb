"""The requests and responses of protocol version 1. Each is a JSON object on one line."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from fab import __version__

MAX_LINE_BYTES = MAX_OUTPUT_BYTES = 16 << 20
_MAX_TIMEOUT_MS = 10**11


class InvalidRequestError(Exception):
    """A line that is not a request."""


class Request(NamedTuple):
    """A command to run. An empty `directory` is the server's, and a `timeout_s` of 0 is none."""

    id: int
    args: tuple[str, ...]
    directory: str
    stdin: bytes
    unset_variables: tuple[str, ...]
    timeout_s: float


class CommandResult(NamedTuple):
    """The exit code and output of a command."""

    exit_code: int
    stdout: bytes = b""
    stderr: bytes = b""


def read_lines(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the non-blank lines of `stream`. One over `MAX_LINE_BYTES` is cut past that limit."""
    while line := stream.readline(MAX_LINE_BYTES + 1):
        remainder = line
        while len(remainder) > MAX_LINE_BYTES and not remainder.endswith(b"\n"):
            remainder = stream.readline(MAX_LINE_BYTES + 1)
        if not line.isspace():
            yield line.removesuffix(b"\n")


def parse_request(line: bytes) -> Request:
    """Parse `line`. An absent or null field takes its default, and an unknown one is ignored."""
    if len(line) > MAX_LINE_BYTES:
        raise InvalidRequestError(f"request line exceeds {MAX_LINE_BYTES >> 20} MiB limit")
    try:
        fields = json.loads(line)
        if not isinstance(fields, dict | None):
            raise ValueError("a request must be an object")
        fields = fields or {}
        if not 0 <= (request_id := _get_field(fields, "id", int)) < 1 << 64:
            raise ValueError("id must be an unsigned 64-bit integer")
        return Request(
            request_id,
            _get_strings(fields, "args"),
            _get_field(fields, "dir", str),
            b64decode("".join(_get_field(fields, "stdin_b64", str).splitlines()), validate=True),
            _get_strings(fields, "env_unset"),
            min(max(_get_field(fields, "timeout_ms", int), 0), _MAX_TIMEOUT_MS) / 1000,
        )
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"invalid request JSON: {error}") from None


def format_greeting() -> bytes:
    """Return the first line that the server writes."""
    return _format_line({"protocol": 1, "tool": "fab", "version": __version__})


def format_response(request_id: int, result: CommandResult) -> bytes:
    """Return the line that answers the request `request_id`."""
    streams = {"stdout_b64": result.stdout, "stderr_b64": result.stderr}
    encoded = {
        k: b64encode(data[:MAX_OUTPUT_BYTES]).decode() for k, data in streams.items() if data
    }
    return _format_line({"id": request_id, "exit_code": result.exit_code, **encoded})


def _format_line(fields: dict[str, object]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _get_field[Value](fields: dict[str, Any], name: str, value_type: type[Value]) -> Value:
    value = fields.get(name)
    if value is None:
        return value_type()
    if type(value) is not value_type:
        raise ValueError(f"{name} must be of type {value_type.__name__}")
    return value


def _get_strings(fields: dict[str, Any], name: str) -> tuple[str, ...]:
    values = tuple(_get_field(fields, name, list))
    if not all(isinstance(value, str) and "\0" not in value for value in values):
        raise ValueError(f"{name} must be a list of strings without NUL characters")
    return values
