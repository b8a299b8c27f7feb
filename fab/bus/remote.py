"""Posting to the bus of a project on a host, through the fab that is installed there."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from fab.bus.envelope import Envelope
from supervisor.hosts.client import get_host_client
from supervisor.hosts.errors import HostError, HostUnreachableError
from supervisor.record import HostSpec
from supervisor.text import truncate_line

_MAX_ATTEMPTS = 3


def get_remote_project_path(root: Path) -> str:
    """Return the default path of `root` on a host: relative to HOME if under it, else unchanged."""
    home = Path.home().resolve()
    return f"~/{root.relative_to(home)}" if root.is_relative_to(home) else str(root)


async def post_to_host(
    host_spec: HostSpec, project_directory: str, change: str, envelope: Envelope
) -> dict[str, Any]:
    """Post `envelope` to `change` in the host's `project_directory`, and return its record.

    Every attempt has the same key, so a lost response does not cause a duplicate.
    """
    envelope = replace(envelope, key=envelope.key or os.urandom(12).hex())
    client = get_host_client(host_spec)
    options = (f"--{name}={getattr(envelope, name)}" for name in ("agent", "summary", "key"))
    command = ("fab", "bus", "post", *options, "--blob=-", "--json", "--", change)
    request = (
        "run_with_input",
        len(envelope.payload),
        re.sub(r"^~(?=/|$)", ".", project_directory),
    )
    # Nothing has been sent yet, so a failure here can be retried without a key.
    if await client.call_for_text("list_missing_programs", "fab"):
        raise HostError(
            f"{client.name} has no `fab` on PATH; install it, or add its directory to `path`"
        )
    for attempt_index in range(_MAX_ATTEMPTS):
        await anyio.sleep(attempt_index / 2)
        try:
            output = await client.call_for_text(*request, *command, stdin=envelope.payload)
            return dict(json.loads(output))
        except HostUnreachableError as error:
            last_error = error
        except ValueError, TypeError:
            raise HostError(
                f"`fab bus post` on {client.name} printed no JSON record: {truncate_line(output)}; "
                "check that this fab is first on the host's PATH"
            ) from None
    raise HostUnreachableError(
        f"{last_error}. The post may have arrived; repeat it with `--key {envelope.key}`, "
        "and it is stored only once"
    )
