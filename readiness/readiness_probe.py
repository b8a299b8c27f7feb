"""A probe of whether an agent accepts input. It answers no dialog and erases only its own text."""

import re
from dataclasses import dataclass
from enum import StrEnum
from time import monotonic

from readiness.input_lock import (
    PaneInput,
    Timeouts,
    format_snippet,
    generate_poll_delays,
    lock_pane_input,
    read_pane_snapshot,
)
from readiness.pane import Pane
from readiness.runkit import RunKit
from readiness.runner import sleep_with_runner
from readiness.screen import SENTINEL_LENGTH, Screen, generate_sentinel, strip_layout

# Codex shows a working input field before its trust dialog: for up to 0.3 s, or for several seconds
# of computation on its first start.
SCREEN_STABLE_S = 0.3
# A screen with a clock or a spinner never becomes stable.
SCREEN_STABLE_TIMEOUT_S = 1.5
# Some agents never become idle.
STARTUP_S = 10.0
# The time that an agent may take to finish drawing a frame.
FRAME_S = 0.2
DEFAULT_TIMEOUTS = Timeouts()


class ReadinessState(StrEnum):
    """The result of a probe. `PARKED` means that a dialog or a hung program blocks input."""

    READY = "ready"
    BOOTING = "booting"
    PARKED = "parked"


@dataclass(frozen=True)
class ReadinessReport:
    """A probe's result. `reason` completes a message such as "pane %3 is booting: ..."."""

    state: ReadinessState
    screen: Screen
    reason: str = ""

    @property
    def snippet(self) -> str:
        """The last lines of the screen."""
        return format_snippet(self.screen)


async def check_readiness(
    pane: Pane, timeouts: Timeouts = DEFAULT_TIMEOUTS, run_kit: RunKit | None = None
) -> ReadinessReport:
    """Probe `pane` once. A pane that contains a draft is ready, and the draft is preserved."""
    async with lock_pane_input(pane, timeouts) as pane_input:
        return await classify_readiness(pane_input, run_kit)


async def wait_for_screen_change(pane: Pane, screen: Screen, timeout_s: float) -> bool:
    """Poll, without typing, until `pane` differs from `screen`. Return False after `timeout_s`."""
    poll_delays, deadline = generate_poll_delays(longest_s=0.5), monotonic() + timeout_s
    while (await read_pane_snapshot(pane)).screen == screen:
        if (remaining_s := deadline - monotonic()) <= 0:
            return False
        await sleep_with_runner(pane.tmux.runner, min(next(poll_delays), remaining_s))
    return True


async def wait_until_ready(pane_input: PaneInput, timeout_s: float) -> ReadinessReport:
    """Probe until the agent is ready, stays parked, or `timeout_s` expires.

    The screen of a ready report shows the sentinel, which reveals what else the input field
    contains.
    """
    started_at = changed_at = monotonic()
    poll_delays, previous_report = generate_poll_delays(longest_s=0.1), None
    while True:
        report = await classify_readiness(pane_input)
        now = monotonic()
        if report != previous_report:
            previous_report, changed_at = report, now
        is_blocked = (
            report.state is ReadinessState.PARKED
            and now - changed_at >= pane_input.timeouts.reaction_s
        )
        if report.state is ReadinessState.READY or is_blocked or now - started_at >= timeout_s:
            return report
        await pane_input.sleep(next(poll_delays))
        await pane_input.refresh_screen()


async def classify_readiness(
    pane_input: PaneInput, run_kit: RunKit | None = None
) -> ReadinessReport:
    """Probe the locked pane once, through `run_kit` if it is given and cannot erase a draft."""
    terminal = await pane_input.read_terminal_state()
    was_ready = pane_input.snapshot.ready_pgid == str(terminal.foreground_pgid)
    if terminal.is_agent_reading and not pane_input.screen.is_blank and not was_ready:
        await _wait_for_startup(pane_input)
        terminal = await pane_input.read_terminal_state()
    initial_screen = pane_input.screen
    if terminal.is_shell:
        return ReadinessReport(
            ReadinessState.BOOTING, initial_screen, "a shell is in the foreground"
        )
    if not terminal.is_raw or initial_screen.is_blank:
        return ReadinessReport(
            ReadinessState.BOOTING,
            initial_screen,
            "its program is not reading single keys, as a TUI or readline does",
        )
    # run-kit clears its sentinel with C-u, which would also delete a draft.
    if (
        run_kit
        and not initial_screen.has_draft
        and (state_name := await run_kit.classify_pane(pane_input.pane))
    ):
        return ReadinessReport(ReadinessState(state_name), await pane_input.refresh_screen())
    if echo_screen := await probe_input(pane_input):
        await pane_input.mark_ready(terminal.foreground_pgid)
        return ReadinessReport(ReadinessState.READY, echo_screen)
    if pane_input.screen != initial_screen:
        return ReadinessReport(
            ReadinessState.BOOTING, pane_input.screen, "its screen is still changing"
        )
    return ReadinessReport(
        ReadinessState.PARKED, initial_screen, "a dialog or a stuck program holds its input"
    )


async def probe_input(pane_input: PaneInput) -> Screen | None:
    """Paste a sentinel and erase it. Return the screen that echoed it, or None."""
    initial_screen = pane_input.screen
    while initial_screen.is_at_cursor(sentinel := generate_sentinel()):
        pass
    masked_pattern = re.compile(
        rf"{re.escape(strip_layout(initial_screen.text_before_cursor))}[*•●]{{{SENTINEL_LENGTH}}}"
    )
    await pane_input.paste_text(sentinel)
    if not await pane_input.wait_until(
        lambda screen: screen.is_at_cursor(sentinel), pane_input.timeouts.echo_s
    ):
        if masked_pattern.fullmatch(strip_layout(pane_input.screen.text_before_cursor)):
            await pane_input.erase_characters(SENTINEL_LENGTH)
            await pane_input.wait_until(
                lambda screen: screen.text_before_cursor == initial_screen.text_before_cursor,
                pane_input.timeouts.echo_s,
            )
        return None
    # During a repaint the cursor may be on the border below the input field. It stays on the next
    # row only if the sentinel fills its own row.
    if not pane_input.screen.text_before_cursor.endswith(sentinel[-1]):
        await pane_input.wait_until(
            lambda screen: screen.text_before_cursor.endswith(sentinel[-1]), FRAME_S
        )
    echo_screen = pane_input.screen
    typed = echo_screen.sentinels or sentinel
    await pane_input.erase_characters(len(typed))
    # The echo may have come from the kernel, or from a shell that has regained the terminal.
    if not (await pane_input.read_terminal_state()).is_agent_reading:
        return None
    remaining_count = _count_sentinel_characters(echo_screen) - len(typed)
    is_erased = await pane_input.wait_until(
        lambda screen: _count_sentinel_characters(screen) <= remaining_count,
        pane_input.timeouts.reaction_s,
    )
    return echo_screen if is_erased else None


async def _wait_for_startup(pane_input: PaneInput) -> None:
    """Wait until the screen is unchanged and no thread has run for `SCREEN_STABLE_S`."""
    started_at = rendered_at = busy_at = monotonic()
    is_busy = False
    while (now := monotonic()) - started_at < STARTUP_S:
        is_stable = (
            now - rendered_at >= SCREEN_STABLE_S or now - started_at >= SCREEN_STABLE_TIMEOUT_S
        )
        if is_stable and not is_busy and now - busy_at >= SCREEN_STABLE_S:
            return
        previous_screen, was_busy = pane_input.screen, is_busy
        await pane_input.sleep(SCREEN_STABLE_S / 6)
        # An idle agent wakes periodically, so only two consecutive busy samples count.
        if (is_busy := await pane_input.is_busy()) and was_busy:
            busy_at = monotonic()
        if await pane_input.refresh_screen() != previous_screen:
            rendered_at = monotonic()


def _count_sentinel_characters(screen: Screen) -> int:
    """Count the characters before the cursor that could belong to a sentinel."""
    text = strip_layout("".join(screen.rows[: screen.cursor_y]) + screen.text_before_cursor)
    return len(text) - len(text.rstrip("%+=^"))
