"""The number and the range of ports that each worktree has to itself."""

import os
import socket
from contextlib import suppress
from itertools import count
from pathlib import Path

from fab.worktrees.location import hash_path

PORT_COUNT = 20
# Below the ports that Linux and macOS assign to outgoing connections.
_PORT_BASES = range(10_000, 32_768 - PORT_COUNT, PORT_COUNT)
_SLOT_LINK = "slot"


def assign_slot(state_directory: Path) -> None:
    """Give the worktree of `state_directory` the lowest slot whose ports are free.

    The caller holds the lock under which worktrees are created.
    """
    if _read_slot(state_directory):
        return
    parent = state_directory.parent
    used = {slot[0] for name in os.listdir(parent) if (slot := _read_slot(f"{parent}/{name}"))}
    # Each repository starts elsewhere in the range, so that two rarely get the same ports.
    offset = int(hash_path(parent), 16)
    for slot_number in count():
        port_base = _PORT_BASES[(offset + slot_number) % len(_PORT_BASES)]
        is_exhausted = slot_number >= len(_PORT_BASES)
        if str(slot_number) not in used and (is_exhausted or _are_ports_free(port_base)):
            (state_directory / _SLOT_LINK).symlink_to(f"{slot_number}:{port_base}")
            return


def read_slot_variables(state_directory: Path) -> dict[str, str]:
    """Return `FAB_SLOT` and `FAB_PORT_BASE` for the worktree of `state_directory`."""
    return dict(zip(("FAB_SLOT", "FAB_PORT_BASE"), _read_slot(state_directory), strict=False))


def _read_slot(state_directory: Path | str) -> list[str]:
    with suppress(OSError):
        return os.readlink(f"{state_directory}/{_SLOT_LINK}").split(":")
    return []


def _are_ports_free(port_base: int) -> bool:
    for port in range(port_base, port_base + PORT_COUNT):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return False
    return True
