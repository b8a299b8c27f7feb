"""Creation and placement of a worker's pane, configured to save its last screen on exit."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from readiness.errors import NoServerError, PaneError, PaneMissingError, TmuxError
from readiness.pane import Pane
from readiness.tmux import Tmux, TmuxCommand, escape_format
from supervisor.system.watcher import lock_file_async
from supervisor.workers.placement import WINDOW_SIZE_ARGS, PaneGeometry, plan_next_split

# Opens a pane by the given tmux command.
type PaneFactory = Callable[[Sequence[str]], Awaitable[Pane]]

HISTORY_LINES = 2000
_WORKER_OPTION = "@fab_worker"
# A tmux built with libutempter can miss a program's exit, and so run no hook, if the tty closes
# first. This holds the tty open for as long as the pane is there.
_KEEP_TTY_OPEN = "exec cat >/dev/null 3>#{pane_tty}"


@dataclass(frozen=True)
class OpenedPane:
    """A new pane. `split_failure_reason` says why it has a window instead of a split."""

    pane: Pane
    tty: str
    is_split: bool = False
    split_failure_reason: str = ""


async def open_worker_pane(
    tmux: Tmux, options: Mapping[str, Any], create_pane: PaneFactory, log_path: str
) -> OpenedPane:
    """Open a pane beside `options["caller"]`, else in `options["session"]`, else in any window."""
    caller = None
    with suppress(PaneMissingError):
        caller = await Pane.find_by_id(tmux, options.get("caller", ""))
    if caller is None:
        if session := options.get("session"):
            pane = await open_session_window(tmux, session, create_pane)
        else:
            pane = await create_pane(("new-window", "-d"))
        return OpenedPane(pane, await _configure_pane(pane, log_path))

    # Held until the pane is marked as a worker's, which is how the next launch finds the column.
    async with lock_file_async(Path(f"{caller.socket}.placement")):
        fields = ("pane_id", "pane_width", "pane_height", _WORKER_OPTION, "session_id")
        rows = await tmux.list_panes(fields, "-t", caller.id)
        panes = {
            row[0]: PaneGeometry(row[0], int(row[1]), int(row[2]), bool(row[3])) for row in rows
        }
        split = plan_next_split(panes[caller.id], list(panes.values()), options["column_width"])
        if not (
            failure_reason := split.check_minimum_size(options["min_cols"], options["min_rows"])
        ):
            try:
                pane = await create_pane(split.command)
            except TmuxError as error:
                failure_reason = str(error)
            else:
                return OpenedPane(pane, await _configure_pane(pane, log_path), is_split=True)
    pane = await create_pane(("new-window", "-d", "-t", f"{rows[0][4]}:"))
    tty = await _configure_pane(pane, log_path, ["resize-window", "-t", pane.id, *WINDOW_SIZE_ARGS])
    return OpenedPane(pane, tty, split_failure_reason=failure_reason)


async def open_session_window(tmux: Tmux, session: str, create_pane: PaneFactory) -> Pane:
    """Open a window in `session`, creating the session if it does not exist or has just ended."""
    window = ("new-window", "-d", "-t", f"={session}:")
    for placement in (window, ("new-session", "-d", "-s", session, *WINDOW_SIZE_ARGS)):
        with suppress(NoServerError, TmuxError):
            return await create_pane(placement)
    # A concurrent launch has created the session.
    return await create_pane(window)


async def _configure_pane(pane: Pane, log_path: str, *extra_commands: TmuxCommand) -> str:
    """Make tmux save the screen to `log_path` and close `pane` on exit. Return its tty."""
    target, buffer = ("-p", "-t", pane.id), f"fab-screen-{os.urandom(6).hex()}"
    save = f"capture-pane -J -S -{HISTORY_LINES} -b {buffer} -t {pane.id}"
    # In octal, since a hook is parsed as a script.
    path = "".join(f"\\{byte:03o}" for byte in os.fsencode(escape_format(log_path)))
    save += f' ; save-buffer -b {buffer} "{path}"'
    try:
        tty = await pane.tmux.run(
            ["set-option", *target, _WORKER_OPTION, "1"],
            ["set-hook", *target, "pane-died[0]", save],
            ["set-hook", *target, "pane-died[1]", f"kill-pane -t {pane.id} ; deleteb -b {buffer}"],
            ["set-option", *target, "remain-on-exit", "on"],
            ["set-option", "-q", *target, "remain-on-exit-format", ""],
            ["pipe-pane", "-t", pane.id, _KEEP_TTY_OPEN],
            *extra_commands,
            ["display-message", *target, "#{pane_tty}"],
        )
    except PaneError:
        with suppress(PaneError):
            await pane.close()
        raise
    return tty.strip()
