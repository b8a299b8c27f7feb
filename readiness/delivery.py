"""Exactly-once delivery of a line of text to an agent.

Text is never typed again after Enter. Enter is pressed again only when a new sentinel has echoed on
a new line directly after the text, which proves that the agent read the first Enter and inserted a
line break. Only a sentinel that echoes alone in the input field proves submission.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from readiness.errors import InputNotEmptyError, NotReadyError, PaneError, UnconfirmedDeliveryError
from readiness.input_lock import (
    PaneInput,
    Timeouts,
    format_snippet,
    generate_poll_delays,
    lock_pane_input,
)
from readiness.input_text import CHUNK_LENGTH, find_chunk_boundaries, validate_text
from readiness.pane import Pane
from readiness.readiness_probe import (
    DEFAULT_TIMEOUTS,
    ReadinessState,
    probe_input,
    wait_until_ready,
)
from readiness.screen import Screen, strip_layout

# Gemini makes a line break of an Enter that comes within 50 ms of a paste.
ENTER_DELAY_S = 0.06
ENTER_RETRY_DELAYS_S = (0.15, 0.3, 0.6, 1.2)
_OVERLAP_LENGTH = 12


async def deliver_text(
    pane: Pane,
    text: str,
    *,
    before_enter: Callable[[], Awaitable[None]] | None = None,
    timeout_s: float = 60.0,
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
) -> None:
    """Wait up to `timeout_s` for the agent to accept input, then submit `text`.

    `before_enter` is awaited once all of `text` is in the input field. After a crash before that
    point, or an error whose `enter_pressed` is false, call this function again: it continues from
    the prefix that is already typed. Otherwise call only `resume_delivery`.
    """
    validate_text(text)
    async with lock_pane_input(pane, timeouts) as pane_input:
        report = await wait_until_ready(pane_input, timeout_s)
        if report.state is not ReadinessState.READY:
            raise NotReadyError(
                f"pane {pane.id} is {report.state}: {report.reason}; the text was not typed",
                report.snippet,
            )
        await _type_text(
            pane_input, text, await _count_typed_characters(pane_input, report.screen, text)
        )
        await _verify_text_at_cursor(pane_input, text, ENTER_DELAY_S)
        if before_enter:
            await before_enter()
            await _verify_text_at_cursor(pane_input, text, 0)
        await _press_enter(pane_input, text)
        with _flag_possible_submission():
            await _confirm_submission(pane_input, text)


async def resume_delivery(pane: Pane, text: str, timeouts: Timeouts = DEFAULT_TIMEOUTS) -> None:
    """Finish a delivery that reached `before_enter`, and return once `text` is submitted.

    An empty input field means that `text` was submitted; if it is still there, it is submitted now.
    Nothing is typed again, so the call is safe to repeat after any error.
    """
    with _flag_possible_submission():
        async with lock_pane_input(pane, timeouts) as pane_input:
            # An agent that has accepted the text may be slow to clear its input field.
            await pane_input.wait_until(
                lambda screen: not screen.is_at_cursor(_get_visible_suffix(text)),
                timeouts.repaint_s,
            )
            await _confirm_submission(pane_input, text, was_enter_pressed=False)


@contextmanager
def _flag_possible_submission() -> Iterator[None]:
    try:
        yield
    except PaneError as error:
        error.enter_pressed = True
        raise


async def _count_typed_characters(pane_input: PaneInput, echo_screen: Screen, text: str) -> int:
    """Return the length of the prefix of `text` that an interrupted delivery left typed.

    Raises InputNotEmptyError if the input field contains anything else.
    """
    for end in (0, *find_chunk_boundaries(text)):
        if echo_screen.contains_only(text[:end] + echo_screen.sentinels):
            if end == len(text):
                await _remove_line_break(pane_input, text)
            return end
    raise InputNotEmptyError(
        f"pane {pane_input.pane.id} has a draft in its input box; "
        "send or clear it, then deliver again",
        format_snippet(pane_input.screen),
    )


async def _type_text(pane_input: PaneInput, text: str, start: int) -> None:
    for end in find_chunk_boundaries(text):
        if end > start:
            await _paste_chunk(
                pane_input, text[start:end], text[max(0, start - _OVERLAP_LENGTH) : end]
            )
            start = end


async def _paste_chunk(pane_input: PaneInput, chunk: str, expected_suffix: str) -> None:
    previous_screen = pane_input.screen
    await pane_input.paste_text(chunk)
    if not await pane_input.wait_until(
        lambda screen: screen != previous_screen and screen.is_at_cursor(expected_suffix),
        pane_input.timeouts.reaction_s,
    ):
        raise PaneError(
            f"the text did not echo in pane {pane_input.pane.id}, so Enter was not pressed",
            format_snippet(pane_input.screen),
        )


async def _verify_text_at_cursor(pane_input: PaneInput, text: str, delay_s: float) -> None:
    """Check, after `delay_s`, that Enter would submit `text` and not answer a dialog."""
    enter_at = monotonic() + delay_s
    is_agent_reading = (await pane_input.read_terminal_state()).is_agent_reading
    await pane_input.sleep(enter_at - monotonic())
    if not is_agent_reading or not await pane_input.wait_until(
        lambda screen: screen.is_at_cursor(_get_visible_suffix(text)), pane_input.timeouts.echo_s
    ):
        raise PaneError(
            f"the text is no longer at the cursor in pane {pane_input.pane.id}, "
            "so Enter was withheld",
            format_snippet(pane_input.screen),
        )


async def _press_enter(pane_input: PaneInput, text: str) -> None:
    while True:
        with _flag_possible_submission():
            if await pane_input.press_enter():
                if not await _wait_for_cursor_move(pane_input):
                    raise _create_unconfirmed_error(pane_input, "it did not react to Enter")
                return
        await _verify_text_at_cursor(pane_input, text, 0)


async def _wait_for_cursor_move(pane_input: PaneInput) -> bool:
    previous_anchor = pane_input.screen.cursor_anchor
    return await pane_input.wait_until(
        lambda screen: screen.cursor_anchor != previous_anchor, pane_input.timeouts.reaction_s
    )


async def _confirm_submission(
    pane_input: PaneInput, text: str, was_enter_pressed: bool = True
) -> None:
    retry_delays_s = iter(ENTER_RETRY_DELAYS_S)
    while await _is_text_still_in_input(pane_input, text):
        if not await _remove_line_break(pane_input, text) and was_enter_pressed:
            raise _create_unconfirmed_error(pane_input, "the text stayed in its input box")
        if (delay_s := next(retry_delays_s, None)) is None:
            raise _create_unconfirmed_error(pane_input, "it makes a line break of every Enter")
        await _verify_text_at_cursor(pane_input, text, delay_s)
        await _press_enter(pane_input, text)
        was_enter_pressed = True


async def _is_text_still_in_input(pane_input: PaneInput, text: str) -> bool:
    """Probe until the input field is empty (False) or still contains `text` (True)."""
    poll_delays, deadline = generate_poll_delays(), None
    while True:
        if (await pane_input.read_terminal_state()).is_agent_reading and (
            echo_screen := await probe_input(pane_input)
        ):
            if echo_screen.contains_only(echo_screen.sentinels):
                return False
            if echo_screen.is_at_cursor(_get_visible_suffix(text) + echo_screen.sentinels):
                return True
        # The timeout starts after the first probe, which a busy agent may have delayed.
        deadline = deadline or monotonic() + pane_input.timeouts.reaction_s
        if monotonic() >= deadline:
            raise _create_unconfirmed_error(pane_input, "no empty input box came back")
        await pane_input.sleep(next(poll_delays))
        await pane_input.refresh_screen()


async def _remove_line_break(pane_input: PaneInput, text: str) -> bool:
    """Move the cursor back to the end of `text`. Return False if it was on that row already."""
    _, rows_since_text, _ = pane_input.screen.cursor_anchor
    if not rows_since_text:
        return False
    await pane_input.erase_characters(1)
    await _wait_for_cursor_move(pane_input)
    # A text that exactly fills its row looks the same, and has just lost its last character.
    if not pane_input.screen.is_at_cursor(
        _get_visible_suffix(text)
    ) and pane_input.screen.is_at_cursor(_get_visible_suffix(text[:-1])):
        await _paste_chunk(pane_input, text[-1], _get_visible_suffix(text))
    return True


def _get_visible_suffix(text: str) -> str:
    """Return the suffix of `text` that is visible even in an input field that scrolls."""
    return strip_layout(text)[-CHUNK_LENGTH:]


def _create_unconfirmed_error(pane_input: PaneInput, cause: str) -> UnconfirmedDeliveryError:
    return UnconfirmedDeliveryError(
        f"delivery to pane {pane_input.pane.id} is unconfirmed: {cause}. "
        "The agent may still act on the text, so check the pane before you send it again",
        format_snippet(pane_input.screen),
    )
