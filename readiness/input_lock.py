"""An exclusive lock on a pane's input, and the screen reads that accompany typing.

The lock is a hidden variable in the tmux server, so it applies to callers on any machine. The
holder renews a heartbeat with every screen read, and a waiter takes the lock over once the
heartbeat stops. tmux checks the lock and the pane's identity atomically with each keystroke, so a
holder that has lost the lock types nothing.
"""

import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from time import monotonic

from readiness.errors import PaneError, PaneMissingError
from readiness.pane import Pane, get_last_lines
from readiness.runner import shield_from_cancellation, sleep_with_runner
from readiness.screen import Screen
from readiness.terminal import TerminalState, inspect_terminal
from readiness.tmux import TmuxCommand, build_equals_condition

SNIPPET_LINES = 20
_BUSY_TIMEOUT_FACTOR = 8
_HOST_ID = os.uname().nodename.encode().hex()


@dataclass(frozen=True)
class Timeouts:
    """Timeouts for screen changes. They are extended several times while the agent is busy."""

    echo_s: float = 0.5
    reaction_s: float = 3.0
    repaint_s: float = 3.0
    lease_s: float = 5.0


@dataclass(frozen=True)
class PaneSnapshot:
    """One screen read. `ready_pgid` is the process group that a probe last found ready, if any."""

    screen: Screen
    tty: str
    ready_pgid: str


async def read_pane_snapshot(pane: Pane, *extra_commands: TmuxCommand) -> PaneSnapshot:
    """Read the screen and cursor atomically, and run `extra_commands` in the same tmux call.

    Raises PaneMissingError if the pane is dead.
    """
    fields = ("cursor_x", "cursor_y", "pane_tty", "@fab_ready", "pane_dead")
    (x, y, tty, ready_pgid, dead_flag), text = await pane.read_fields(
        fields, ["capture-pane", "-p", "-t", pane.id], *extra_commands
    )
    if dead_flag == "1":
        # tmux prints its exit notice on the bottom row, far below the program's output.
        output = re.sub(r"\n{3,}", "\n\n", await pane.capture_text(1000))
        raise PaneMissingError(f"pane {pane.id} is dead", get_last_lines(output, SNIPPET_LINES))
    return PaneSnapshot(Screen(tuple(text.split("\n")[:-1]), int(x), int(y)), tty, ready_pgid)


def format_snippet(screen: Screen) -> str:
    """Return the last `SNIPPET_LINES` lines of `screen`, for an error message."""
    return get_last_lines("\n".join(screen.rows), SNIPPET_LINES)


def generate_poll_delays(longest_s: float = 0.05) -> Iterator[float]:
    """Yield delays that grow from 2 ms to `longest_s`: most screen changes come within a few ms."""
    delay_s = 0.002
    while True:
        yield delay_s
        delay_s = min(delay_s * 1.5, longest_s)


class PaneInput:
    """A pane's input, from `lock_pane_input`. `snapshot` is the latest screen read."""

    snapshot: PaneSnapshot

    def __init__(self, pane: Pane, timeouts: Timeouts) -> None:
        self.pane, self.timeouts = pane, timeouts
        self._lock_variable, self._heartbeat_variable = (
            f"FAB_{kind}_{pane.id[1:]}" for kind in ("TYPIST", "BEAT")
        )
        self._token = f"{_HOST_ID}-{os.getpid()}-{os.urandom(4).hex()}"

    @property
    def screen(self) -> Screen:
        """The screen of the latest snapshot."""
        return self.snapshot.screen

    async def refresh_screen(self) -> Screen:
        """Read a new snapshot, renew the lock's heartbeat and return the screen."""
        heartbeat_command = self._build_locked_command(
            f"set-environment -gh {self._heartbeat_variable} {os.urandom(4).hex()}"
        )
        self.snapshot = await read_pane_snapshot(self.pane, heartbeat_command)
        return self.screen

    async def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, blocking only if the pane's runner blocks."""
        await sleep_with_runner(self.pane.tmux.runner, seconds)

    async def read_terminal_state(self) -> TerminalState:
        """Read the pane's terminal modes and foreground processes."""
        return await inspect_terminal(self.pane.tmux, self.snapshot.tty, self.pane.pid)

    async def is_busy(self) -> bool:
        """Return True if a thread in the pane is runnable, so that a response may still come."""
        return (
            await inspect_terminal(self.pane.tmux, self.snapshot.tty, self.pane.pid, True)
        ).is_busy

    async def wait_until(self, predicate: Callable[[Screen], object], timeout_s: float) -> bool:
        """Poll until `predicate` accepts the screen. Return False after `timeout_s`.

        The last read starts after the deadline. While the agent is busy, the deadline is extended
        up to `_BUSY_TIMEOUT_FACTOR` times `timeout_s`.
        """
        started_at, poll_delays, period_count = monotonic(), generate_poll_delays(), 1
        while True:
            is_expired = monotonic() >= started_at + period_count * timeout_s
            is_busy = is_expired and period_count < _BUSY_TIMEOUT_FACTOR and await self.is_busy()
            if predicate(await self.refresh_screen()):
                return True
            if is_expired and not is_busy:
                return False
            period_count += is_expired
            await self.sleep(next(poll_delays))

    async def paste_text(self, text: str) -> None:
        """Send `text` as a bracketed paste, which menus ignore and agents do not debounce."""
        buffer_name = f"fab-text-{os.urandom(6).hex()}"
        paste = self._build_input_command(f"paste-buffer -p -b {buffer_name} -t {self.pane.id}")
        load, delete = ["load-buffer", "-b", buffer_name, "-"], ["delete-buffer", "-b", buffer_name]
        await self._send_input(load, paste, delete, stdin=text)

    async def erase_characters(self, count: int) -> None:
        """Press Backspace `count` times."""
        await self._send_input(self._build_input_command(self._build_key_script("BSpace", count)))

    async def press_enter(self) -> bool:
        """Press Enter and return True, unless the cursor has moved since the last screen read.

        A moved cursor may mean that a dialog has opened.
        """
        cursor_conditions = (
            build_equals_condition("cursor_x", self.screen.cursor_x),
            build_equals_condition("cursor_y", self.screen.cursor_y),
        )
        return await self._send_input(
            self._build_input_command(self._build_key_script("Enter"), *cursor_conditions)
        )

    async def mark_ready(self, pgid: int) -> None:
        """Record in a pane option that foreground process group `pgid` passed the probe."""
        if self.snapshot.ready_pgid != str(pgid):
            script = f"set-option -p -t {self.pane.id} @fab_ready {pgid}"
            await self.pane.tmux.run(self.pane.build_guarded_command(script))

    def _build_key_script(self, key: str, repeat_count: int = 1) -> str:
        """Build a script that presses `key` in this pane only, even if panes are synchronized."""
        target = f"-t {self.pane.id}"
        send = f"send-keys {target} -N {repeat_count} {key}"
        option = f"{target} synchronize-panes"
        unsynchronized_send = f"set-option -p {option} off ; {send} ; set-option -pu {option}"
        return f"if-shell -F {target} '#{{pane_synchronized}}' '{unsynchronized_send}' '{send}'"

    def _build_input_command(self, script: str, *conditions: str) -> TmuxCommand:
        """Build a command that runs `script` under the lock. It first exits copy mode, which would
        consume the keys.
        """
        return self.pane.build_guarded_command(
            f"display-message -p typed ; copy-mode -q -t {self.pane.id} ; {script}",
            build_equals_condition(self._lock_variable, self._token),
            build_equals_condition("pane_dead", 0),
            *conditions,
        )

    async def _send_input(self, *commands: TmuxCommand, stdin: str = "") -> bool:
        lock_check = self._build_locked_command("display-message -p held")
        output = (await self.pane.tmux.run(*commands, lock_check, stdin=stdin)).split()
        if "typed" not in output:
            await self.refresh_screen()
            if "held" not in output:
                raise PaneError(f"another fab took over pane {self.pane.id} while this one stalled")
        return "typed" in output

    def _build_locked_command(self, script: str) -> TmuxCommand:
        return ["if-shell", "-F", build_equals_condition(self._lock_variable, self._token), script]

    async def _acquire_lock(self) -> None:
        acquire_script = f"set-environment -gh {self._lock_variable} {self._token}"
        stale_token, previous_state, changed_at = "", "", 0.0
        for delay_s in generate_poll_delays():
            state = await self.pane.tmux.run(
                [
                    "if-shell",
                    "-F",
                    build_equals_condition(self._lock_variable, stale_token),
                    acquire_script,
                ],
                [
                    "display-message",
                    "-p",
                    f"#{{{self._lock_variable}}} #{{{self._heartbeat_variable}}}",
                ],
            )
            holder = state.partition(" ")[0]
            if holder == self._token:
                return
            if state != previous_state:
                previous_state, changed_at = state, monotonic()
            is_lease_expired = monotonic() - changed_at > self.timeouts.lease_s
            stale_token = holder if is_lease_expired or _has_exited(holder) else ""
            await self.sleep(delay_s)

    async def _release_lock(self) -> None:
        variables = (self._lock_variable, self._heartbeat_variable)
        unset = " ; ".join(f"set-environment -gu {name}" for name in variables)
        with shield_from_cancellation(self.pane.tmux.runner), suppress(PaneError):
            await self.pane.tmux.run(self._build_locked_command(unset))


@asynccontextmanager
async def lock_pane_input(pane: Pane, timeouts: Timeouts) -> AsyncIterator[PaneInput]:
    """Wait for the input lock of `pane`, and hold it for the duration of the block."""
    pane_input = PaneInput(pane, timeouts)
    await pane_input._acquire_lock()
    try:
        await pane_input.refresh_screen()
        yield pane_input
    finally:
        await pane_input._release_lock()


def _has_exited(token: str) -> bool:
    """Return True if the holder of `token` ran on this machine and has exited.

    Its lock can then be taken before the lease expires.
    """
    host, _, rest = token.partition("-")
    with suppress(ValueError, PermissionError):
        try:
            if host == _HOST_ID:
                os.kill(int(rest.partition("-")[0]), 0)
        except ProcessLookupError:
            return True
    return False
