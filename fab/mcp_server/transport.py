"""The SDK's stdio transport, without its two thread switches for each short response."""

import os
import select

from anyio import AsyncFile
from mcp.server.mcpserver import MCPServer
from mcp.server.stdio import stdio_server

# A writable pipe accepts PIPE_BUF bytes without blocking.
_MAX_DIRECT_BYTES = select.PIPE_BUF


class _DirectOutput(AsyncFile[str]):
    """A line-buffered file that is written on the event loop whenever that cannot block."""

    async def write(self, text: str) -> int:
        if len(text.encode()) <= _MAX_DIRECT_BYTES and select.select((), (self.wrapped,), (), 0)[1]:
            return self.wrapped.write(text)
        return await super().write(text)

    async def flush(self) -> None:
        """Do nothing, since every message ends with a newline."""


class StdioServer(MCPServer):
    """An `MCPServer` whose stdio transport writes through `_DirectOutput`."""

    async def run_stdio_async(self) -> None:
        """Serve until stdin ends. Anything else that is written to stdout goes to stderr."""
        with os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8") as output:
            os.dup2(2, 1)
            async with stdio_server(stdout=_DirectOutput(output)) as (reader, writer):
                server = self._lowlevel_server
                await server.run(reader, writer, server.create_initialization_options())
