"""The command line that enforces a policy with bubblewrap."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import cache
from glob import glob
from pathlib import Path

from supervisor.sandbox.policy import Access

# `--die-with-parent` is omitted: it would kill a worker before its SIGTERM handler has finished.
BASE_ARGUMENTS = (
    *("--unshare-user", "--unshare-pid", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_DEVICE_PATTERNS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/kvm")

# A mount's destination, and the arguments that precede it.
type Mounts = dict[Path, tuple[str, ...]]


def build_bubblewrap_command(
    rules: Mapping[Path, Access],
    replacements: Mounts,
    private_directories: Mapping[Path, Path],
    references: str,
) -> list[str]:
    """Return the arguments that precede the confined program. Paths must exist and be resolved.

    `replacements` override `rules`. `private_directories` maps a directory such as /tmp to the one
    that replaces it. An entry of the original stays readable if a rule or `references` names it.
    """
    mounts: Mounts = {}
    references = "\0".join([references, *map(str, rules)])
    for original, private in private_directories.items():
        for path in _find_named_entries(original, references):
            mounts[path] = ("--ro-bind-try", str(path))
        mounts[original] = ("--bind", str(private))
    mounts |= {path: _select_mount(path, access) for path, access in rules.items()} | replacements
    arguments = [*_build_launcher()]
    for path in sorted(mounts, key=lambda path: len(path.parts)):
        arguments += (*mounts[path], str(path))
    for path in (path for path, mount in mounts.items() if mount == ("--tmpfs",)):
        arguments += ("--remount-ro", str(path))
    return [*arguments, "--"]


@cache
def _build_launcher() -> tuple[str, ...]:
    devices = (path for pattern in _DEVICE_PATTERNS for path in glob(pattern))
    bindings = (word for device in devices for word in ("--dev-bind-try", device, device))
    return (shutil.which("bwrap") or "bwrap", *BASE_ARGUMENTS, *bindings)


def _select_mount(path: Path, access: Access) -> tuple[str, ...]:
    if access is Access.HIDDEN:
        # A read-only mount would not prevent connecting to a socket.
        return ("--tmpfs",) if path.is_dir() else ("--dev-bind", os.devnull)
    return ("--bind-try" if access is Access.WRITE else "--ro-bind-try", str(path))


def _find_named_entries(directory: Path, text: str) -> Iterator[Path]:
    """Yield the existing entries of `directory` in `text`, except for targets of redirections."""
    prefix = rf"(?<![\w.>])(?<!> ){re.escape(str(directory))}/"
    for ending in (r"""[^/\0\s:;,&|<>()'"]+""", r"""[^/\0:'"]+"""):
        for name in set(re.findall(f"{prefix}({ending})", text)) - {".", ".."}:
            if os.path.exists(directory / name):
                yield directory / name
