"""Clients of `fab serve --stdio` and `fab mcp`, which write and read the lines themselves."""

import json
import subprocess
from base64 import b64decode
from typing import NamedTuple


class _LineClient:
    def __init__(self, sandbox, *argv, **options):
        self.process = sandbox.spawn(*argv, stdin=subprocess.PIPE, **options)
        self._request_count = 0

    def write_message(self, message):
        self.process.stdin.write(
            f"{message if isinstance(message, str) else json.dumps(message)}\n"
        )
        self.process.stdin.flush()

    def read_message(self):
        line = self.process.stdout.readline()
        assert line, f"the server exited: {self.process.stderr.read()}"
        return json.loads(line)

    def send_request(self, **fields):
        self._request_count += 1
        self.write_message({"id": self._request_count, **fields})
        response = self.read_message()
        assert response["id"] == self._request_count, response
        return response


class ServeResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class ServeClient(_LineClient):
    """A running `serve --stdio` of `executable`."""

    def __init__(self, sandbox, executable="fab", **options):
        super().__init__(sandbox, executable, "serve", "--stdio", **options)
        self.greeting = self.read_message()

    def run(self, *args, **fields):
        response = self.send_request(args=args, **fields)
        outputs = (b64decode(response.get(f"{name}_b64", "")) for name in ("stdout", "stderr"))
        return ServeResult(response["exit_code"], *(output.decode() for output in outputs))


class McpClient(_LineClient):
    """A running, initialized `fab mcp`."""

    def __init__(self, sandbox, **options):
        super().__init__(sandbox, "fab", "mcp", **options)
        client = {"name": "test", "version": "1"}
        self.call_method(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        self.write_message({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def call_method(self, method, **params):
        return self.send_request(jsonrpc="2.0", method=method, params=params)["result"]

    def call_tool(self, name, **arguments):
        """Return the structured result of a call that must succeed."""
        result = self.call_method("tools/call", name=name, arguments=arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]

    def get_tool_error(self, name, **arguments):
        """Return the message of a call that must fail."""
        result = self.call_method("tools/call", name=name, arguments=arguments)
        assert result.get("isError"), result
        return result["content"][0]["text"]
