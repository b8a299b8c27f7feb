import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readiness.input_text import CHUNK_LENGTH, find_chunk_boundaries
from readiness.questions import ScreenQuestion, find_question
from readiness.screen import Screen, generate_sentinel
from tests.support.tui import STYLES, count_cells, wrap_text

WORDS = st.lists(st.text("abé日/.%", min_size=1, max_size=12), min_size=1, max_size=20).map(
    " ".join
)


def build_screen(text, style, text_width, panel=""):
    first_prefix, continuation_prefix = STYLES[style]
    lines = wrap_text(text, text_width)
    rows = [
        (continuation_prefix if index else first_prefix) + line for index, line in enumerate(lines)
    ]
    rows = [row + " " * (text_width + 10 - count_cells(row)) + panel for row in rows]
    return Screen(
        (f"❯ {text}", "─" * 50, *rows, ""),
        len(first_prefix) + count_cells(lines[-1]),
        len(rows) + 1,
    )


@given(WORDS, st.sampled_from(list(STYLES)), st.integers(10, 60), st.sampled_from(["", "v1.2"]))
def test_wrapped_text_and_preceding_draft_are_detected(text, style, text_width, panel):
    assert build_screen(text, style, text_width, panel).contains_only(text)
    for draft in ("x", "x ", "x\n"):
        screen = build_screen(draft + text, style, text_width, panel)
        assert screen.is_at_cursor(text)
        assert not screen.contains_only(text)


@given(st.integers(1, 5), st.sampled_from(list(STYLES)), st.integers(10, 60))
def test_every_sentinel_at_the_cursor_is_recognised(count, style, text_width):
    sentinels = "".join(generate_sentinel() for _ in range(count))
    assert build_screen(f"100%{sentinels}", style, text_width).sentinels == sentinels


@given(st.text("ab /", min_size=1, max_size=400))
def test_chunks_cover_the_text_within_the_length_limit(text):
    ends = [0, *find_chunk_boundaries(text)]
    assert ends[-1] == len(text)
    assert all(0 < end - start <= CHUNK_LENGTH for start, end in itertools.pairwise(ends))


@pytest.mark.parametrize(
    ("capture", "expected"),
    [
        (" \n\n", "blank_capture"),
        ("Ready?\n > \n? for help", "turn_boundary"),
        ("Which one?\n\n", ScreenQuestion("question_mark", "Which one?")),
        ("# why?", "no_indicator"),
        ("12:30:01 retry?", "no_indicator"),
        ("x" * 120 + "?", "no_indicator"),
        ("Delete (yes/no)\n.", ScreenQuestion("yes_no", "Delete (yes/no)")),
        ("Proceed?\n.", ScreenQuestion("action_word", "Proceed?")),
        ("Should I stop", ScreenQuestion("imperative_question", "Should I stop")),
        ("Name: ", ScreenQuestion("colon_prompt", "Name:")),
        ("Pick:\n1) one", ScreenQuestion("enumerated_options", "1) one")),
        ("PRESS any KEY", ScreenQuestion("press_key", "PRESS any KEY")),
        ("Name:" + "\n." * 20, "no_indicator"),
    ],
)
def test_last_question_on_the_screen_is_returned(capture, expected):
    assert find_question(capture) == expected
