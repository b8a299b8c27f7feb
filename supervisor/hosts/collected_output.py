"""Decoding the reply of a host's `collect_output`: a header, the log, the result and a pack."""

import os
import shutil
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

from supervisor.dispatch_paths import Dispatch
from supervisor.git import Git
from supervisor.hosts.errors import HostError
from supervisor.storage import files

_BLOCK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class CollectedOutput:
    """The output of `collect_output`. `edited_tree` is the worker's tree, or empty."""

    edited_tree: str
    exit_code: int | None
    termination_reason: str | None
    is_found: bool
    has_untransferable_edits: bool
    result: bytes


def unpack_output(reply: IO[bytes], dispatch: Dispatch, git: Git) -> CollectedOutput:
    """Store the log and the git objects from `reply`, and return the remaining fields."""
    try:
        edited_tree, exit_code, termination_reason, found, untransferable, *sizes = (
            reply.readline().decode().split()
        )
        log_offset, log_bytes, result_bytes = map(int, sizes)
    except ValueError:
        raise HostError(f"the host sent an invalid output header for {dispatch}") from None
    with open(
        os.open(dispatch.log_path, os.O_WRONLY | os.O_CREAT, files.PRIVATE_MODE), "wb"
    ) as log:
        if log.seek(log_offset) < os.fstat(log.fileno()).st_size:
            log.truncate()
        for offset in range(0, log_bytes, _BLOCK_BYTES):
            log.write(reply.read(min(_BLOCK_BYTES, log_bytes - offset)))
    result = reply.read(result_bytes)
    with TemporaryFile() as pack:
        shutil.copyfileobj(reply, pack)
        if pack.tell():
            pack.seek(0)
            git.run_binary("unpack-objects", "-q", stdin=pack)
    return CollectedOutput(
        edited_tree.strip("-"),
        int(exit_code) if exit_code.isdecimal() else None,
        termination_reason.strip("-") or None,
        found == "yes",
        untransferable == "yes",
        result,
    )
