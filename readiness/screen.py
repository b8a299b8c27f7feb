"""Analysis of the input field on a screen. No I/O, and no table of any agent's dialogs.

Agents wrap and frame their input differently, so text is compared without whitespace and
box-drawing characters. It is matched only where it ends at the cursor, because elsewhere it may be
part of the transcript.
"""

import random
import re
import unicodedata
from dataclasses import dataclass
from itertools import takewhile

SENTINEL_LENGTH = 8
# Menus react to letters, digits and space, and to none of these. Adjacent characters in a sentinel
# differ, which distinguishes it from user text such as `%=======`.
_SENTINEL_CHARACTERS = "%+=^"
_SENTINELS_PATTERN = re.compile(r"(?:%(?!%)(?:([%+=^])(?!\1)){6}[%+=^])+$")
_BOX_DRAWING_RANGE = "\u2500-\u259f"
_LAYOUT_PATTERN = re.compile(rf"[\s{_BOX_DRAWING_RANGE}]+")
# Not `$`, `#` or `!`: those are a shell behind ssh or sudo, or an agent's own shell mode.
_PROMPT_PATTERN = re.compile(r"\*|\S*[>❯›»]")
_GAP_PATTERN = re.compile(r"(?<=\S)\s{3}")


def generate_sentinel() -> str:
    """Return a random probe string of `SENTINEL_LENGTH` characters that menus ignore."""
    sentinel = "%"
    while len(sentinel) < SENTINEL_LENGTH:
        sentinel += random.choice(_SENTINEL_CHARACTERS.replace(sentinel[-1], ""))
    return sentinel


def strip_layout(text: str) -> str:
    """Remove whitespace and box-drawing characters from `text`."""
    return _LAYOUT_PATTERN.sub("", text)


@dataclass(frozen=True)
class Screen:
    """The visible rows of a pane, and the cursor position in cells."""

    rows: tuple[str, ...]
    cursor_x: int
    cursor_y: int

    @property
    def is_blank(self) -> bool:
        """Whether every row is empty or whitespace."""
        return not any(row.strip() for row in self.rows)

    @property
    def text_before_cursor(self) -> str:
        """The cursor's row, up to the cursor."""
        return _take_cells(self.rows[self.cursor_y], self.cursor_x)

    @property
    def cursor_anchor(self) -> tuple[str, int, int]:
        """The last text before the cursor, the row count since it, and the cursor column.

        Scrolling does not change this value.
        """
        rows = self._list_rows_from_cursor()
        row_offset = next(
            (row_offset for row_offset, row in enumerate(rows) if strip_layout(row)), 0
        )
        return strip_layout(rows[row_offset]), row_offset, self.cursor_x

    @property
    def sentinels(self) -> str:
        """The sentinels at the cursor: probes that echoed late leave several in a row."""
        last, *above = (
            strip_layout(_strip_side_panel(row)) for row in self._list_rows_from_cursor()
        )
        match = _SENTINELS_PATTERN.search("".join([last, *takewhile(bool, above)][::-1]))
        return match[0] if match else ""

    @property
    def has_draft(self) -> bool:
        """Whether there is text between a prompt symbol and the cursor."""
        words = _split_words(self.text_before_cursor)
        return len(words) > 1 and bool(_PROMPT_PATTERN.fullmatch(words[0]))

    def is_at_cursor(self, text: str) -> bool:
        """Return True if `text` ends at the cursor, ignoring layout."""
        return self._find_text_start(text) is not None

    def contains_only(self, text: str) -> bool:
        """Return True if the input field contains `text` and nothing else.

        `text` must not be empty: an empty field shows a placeholder that resembles a draft.
        """
        start = self._find_text_start(text)
        if start is None:
            return False
        row_index, prefix = start
        if strip_layout(self.rows[self.cursor_y][len(self.text_before_cursor) :].split("   ")[0]):
            return False
        if any(
            _find_text_column(row) == len(prefix) > 0
            for row in self.rows[self.cursor_y + 1 : self.cursor_y + 2]
        ):
            return False
        words = _split_words(prefix)
        if words and not (
            len(words) == 1 and prefix[-1].isspace() and _PROMPT_PATTERN.fullmatch(words[0])
        ):
            return False
        return self._is_first_line(row_index, prefix)

    def _is_first_line(self, row_index: int, prefix: str) -> bool:
        """Return True if the input field has no text above row `row_index`, which starts with
        `prefix`.
        """
        prompt_column = _find_text_column(prefix)
        border = (prefix if prompt_column < 0 else prefix[:prompt_column]).rstrip()
        for row in reversed(self.rows[:row_index]):
            if not row.startswith(border):
                return True
            if not (content := row[len(border) : len(prefix) + 8]).strip():
                continue
            if not strip_layout(content):
                return True
            if border or prompt_column < 0:
                return False
            # This symbol may be a bullet in a draft whose prompt is further left.
            if _find_text_column(row) < prompt_column or prompt_column == 0:
                return prompt_column == 0 or not _PROMPT_PATTERN.fullmatch(_split_words(row)[0])
        return True

    def _list_rows_from_cursor(self) -> list[str]:
        return [self.text_before_cursor, *reversed(self.rows[: self.cursor_y])]

    def _find_text_start(self, text: str) -> tuple[int, str] | None:
        """Return the index of the row where `text` starts and the prefix before it on that row.

        Returns None unless `text` ends at the cursor.
        """
        remaining_text = strip_layout(text)
        for row_offset, full_row in enumerate(self._list_rows_from_cursor()):
            # A side panel may follow the input field after a gap.
            for row in (full_row, _strip_side_panel(full_row)) if row_offset else (full_row,):
                row_text = strip_layout(row)
                if row_text.endswith(remaining_text):
                    return self.cursor_y - row_offset, _remove_last_characters(
                        row, len(remaining_text)
                    )
                if remaining_text.endswith(row_text):
                    remaining_text = remaining_text.removesuffix(row_text)
                    break
            else:
                return None
        return None


def _strip_side_panel(row: str) -> str:
    """Truncate `row` at the first wide gap after the start of its text."""
    gap = _GAP_PATTERN.search(row, max(_find_text_column(row), 0) + 2)
    return row[: gap.start()] if gap else row


def _find_text_column(row: str) -> int:
    """Return the index at which the text of `row` starts, or -1."""
    match = re.search(rf"[^\s{_BOX_DRAWING_RANGE}]", row)
    return match.start() if match else -1


def _split_words(text: str) -> list[str]:
    return _LAYOUT_PATTERN.sub(" ", text).split()


def _remove_last_characters(row: str, count: int) -> str:
    """Remove the last `count` non-layout characters from `row`."""
    indices = [index for index, char in enumerate(row) if strip_layout(char)]
    return row[: indices[-count]] if count else row


def _take_cells(row: str, count: int) -> str:
    """Return the first `count` cells of `row`, using the narrower width where terminals differ."""
    if row.isascii():
        return row[:count]
    cell_count = 0
    for index, char in enumerate(row):
        is_joined = row[index - 1 : index] == "\u200d" or "\U0001f3fb" <= char <= "\U0001f3ff"
        if not is_joined and unicodedata.category(char) not in ("Mn", "Me", "Cf"):
            if cell_count >= count:
                return row[:index]
            cell_count += 2 if unicodedata.east_asian_width(char) in "WF" else 1
    return row
