"""A pane, identified by its id and process ids, because a restarted server reuses pane ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from readiness.errors import PaneMissingError
from readiness.tmux import (
    Tmux,
    TmuxCommand,
    build_and_condition,
    build_equals_condition,
    build_row_format,
    escape_format,
    split_rows,
    unescape_name,
)

IDENTITY_FIELDS = ("pane_id", "pane_pid", "pid", "socket_path")


@dataclass(frozen=True)
class Pane:
    """A tmux pane. If `id` has been reused, every method raises PaneMissingError with no effect.

    To rebuild one from stored values: `Pane(Tmux(runner, socket=path), id, pid, server_pid)`.
    """

    tmux: Tmux
    id: str
    pid: int
    server_pid: int | None = None

    @classmethod
    def from_identity(cls, tmux: Tmux, identity: Sequence[str]) -> Pane:
        """Create a pane, bound to its server's socket, from the values of `IDENTITY_FIELDS`."""
        pane_id, pid, server_pid, socket = identity
        return cls(replace(tmux, socket=socket), pane_id, int(pid), int(server_pid))

    @classmethod
    async def find_by_id(cls, tmux: Tmux, pane_id: str) -> Pane:
        """Return the pane that currently has `pane_id`, alive or dead."""
        if not re.fullmatch(r"%[0-9]+", pane_id):
            raise _create_missing_error(pane_id)
        return cls.from_identity(tmux, (await _read_pane_fields(tmux, pane_id, IDENTITY_FIELDS))[0])

    @property
    def socket(self) -> str:
        """The server's socket path, or an empty string if it is unknown."""
        return self.tmux.socket or ""

    async def read_fields(
        self, fields: Sequence[str], *extra_commands: TmuxCommand
    ) -> tuple[list[str], str]:
        """Return the values of the format variables `fields`, and the output of `extra_commands`.

        The commands run before the identity check, so they must be safe to run on another pane.
        """
        (_, pid, server_pid, *values), extra_output = await _read_pane_fields(
            self.tmux, self.id, (*IDENTITY_FIELDS[:3], *fields), *extra_commands
        )
        if int(pid) != self.pid or self.server_pid not in (None, int(server_pid)):
            raise _create_missing_error(self.id)
        return values, extra_output

    async def is_dead(self) -> bool:
        """Return True if the pane's program has exited, in which case `pid` may be reused."""
        (dead_flag,), _ = await self.read_fields(["pane_dead"])
        return dead_flag == "1"

    async def capture_text(self, lines: int) -> str:
        """Return the last `lines` lines, with history and without trailing blank rows.

        This also works on a dead pane.
        """
        _, text = await self.read_fields((), self.build_capture_command(lines))
        return get_last_lines(text, lines)

    def build_capture_command(self, lines: int) -> TmuxCommand:
        """Build a command that prints the screen, preceded by `lines` lines of history."""
        return ["capture-pane", "-p", "-t", self.id, "-S", f"-{min(lines, 2**31 - 1)}"]

    def build_guarded_command(self, script: str, *conditions: str) -> TmuxCommand:
        """Build a command that atomically checks identity and `conditions`, then runs `script`."""
        identity_conditions = [
            build_equals_condition("pane_id", self.id),
            build_equals_condition("pane_pid", self.pid),
        ]
        if self.server_pid:
            identity_conditions.append(build_equals_condition("pid", self.server_pid))
        return [
            "if-shell",
            "-F",
            "-t",
            self.id,
            build_and_condition(*identity_conditions, *conditions),
            script,
        ]

    async def close(self) -> None:
        """Close the pane. Its processes receive only SIGHUP, which they may ignore."""
        if not await self.tmux.run(
            self.build_guarded_command(f"display-message -p ok ; kill-pane -t {self.id}")
        ):
            raise _create_missing_error(self.id)

    async def get_window_name(self) -> str:
        """Return the unescaped name of the pane's window."""
        (name,), _ = await self.read_fields(["window_name"])
        return unescape_name(name)

    async def rename_window(self, name: str) -> None:
        """Set the name of the pane's window to the literal text `name`."""
        await self.read_fields(())
        await self.tmux.run(["rename-window", "-t", self.id, "--", escape_format(name)])


def get_last_lines(text: str, count: int) -> str:
    """Return the last `count` lines of `text`, ignoring trailing blank lines."""
    lines = text.split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    return "".join(f"{line}\n" for line in lines[-count:])


async def _read_pane_fields(
    tmux: Tmux, pane_id: str, fields: Sequence[str], *extra_commands: TmuxCommand
) -> tuple[list[str], str]:
    """Read `fields`, which must start with `pane_id`.

    The id is compared because `display-message` succeeds for a missing pane.
    """
    try:
        output = await tmux.run(
            ["display-message", "-p", "-t", pane_id, build_row_format(fields)], *extra_commands
        )
    except PaneMissingError:
        raise _create_missing_error(pane_id) from None
    rows, extra_output = split_rows(output)
    if not rows or rows[0][0] != pane_id:
        raise _create_missing_error(pane_id)
    return rows[0], extra_output


def _create_missing_error(pane_id: str) -> PaneMissingError:
    return PaneMissingError(f"pane {pane_id} not found")
