"""Codex's trust in the guard's hook. Codex skips a hook that it does not trust."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from supervisor.errors import FabError

_TIMEOUT_S = 30.0

type _Request = Callable[[str, dict[str, Any]], Any]


def is_hook_trusted(root: Path, command: str, *, should_grant: bool = False) -> bool:
    """Return True if Codex runs the user-level hook `command` in `root`.

    With `should_grant`, that one hook is first recorded as trusted, as `/hooks` in Codex does.
    """
    with (
        suppress(FabError, OSError, ValueError, LookupError),
        _open_app_server(root) as send_request,
    ):
        hook = _find_hook(send_request, root, command)
        if should_grant and hook["trustStatus"] != "trusted":
            state = {hook["key"]: {"trusted_hash": hook["currentHash"]}}
            edit = {"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"}
            send_request("config/batchWrite", {"edits": [edit]})
            hook = _find_hook(send_request, root, command)
        return bool(hook["enabled"] and hook["trustStatus"] == "trusted")
    return False


def _find_hook(send_request: _Request, root: Path, command: str) -> Any:
    hooks = send_request("hooks/list", {"cwds": [str(root)]})["data"][0]["hooks"]
    for hook in hooks:
        if (hook.get("source"), hook.get("command")) == ("user", command):
            return hook
    raise FabError("Codex does not list the hook")


@contextmanager
def _open_app_server(cwd: Path) -> Iterator[_Request]:
    """Yield a function that makes a JSON-RPC request of `codex app-server`."""
    with subprocess.Popen(
        ["codex", "app-server"],
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as server:

        def kill_server() -> None:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)

        def send_request(method: str, params: dict[str, Any]) -> Any:
            assert server.stdin
            server.stdin.write(
                json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n"
            )
            server.stdin.flush()
            for message in map(json.loads, server.stdout or ()):
                if message.get("id") == method:
                    return message["result"]
            raise FabError(f"`codex app-server` did not answer {method}")

        timer = threading.Timer(_TIMEOUT_S, kill_server)
        timer.start()
        try:
            send_request("initialize", {"clientInfo": {"name": "fab", "version": "1"}})
            yield send_request
        finally:
            # The server exits at the end of its input.
            server.communicate()
            timer.cancel()
