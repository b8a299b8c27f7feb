import pytest

from fab.intake.lists import parse_list
from fab.intake.request import create_text_request
from supervisor.storage.files import normalize_text
from tests.support.changes import ENCODING_VARIANTS

ITEMS = ["Export as CSV", "Fix the footer"]


@pytest.mark.parametrize(
    "text",
    [
        "Export as CSV\nFix the footer\n",
        "TODO\nExport as CSV\nFix the footer\n",
        "This week:\nExport as CSV\nFix the footer\n",
        "Plans\n=====\nExport as CSV\nFix the footer\n",
        "# Plans\n- Export as CSV\n## Later\n* Fix the footer\n",
        "---\ntitle: Plans\n---\n1. Export as CSV\n2) Fix the footer\n",
        "My plans\n- [ ] Export as CSV\n- [X] Done\n  - detail\n1. [] Fix the footer\n-\n",
        "  • Export as CSV\n<!-- - Hidden -->\n---\n  -Fix the footer\n- ~~Dropped~~\n",
        "\x1b[1m- Export as CSV\x1b[0m\n-\tFix the footer\0\n",
        "☐ Export as CSV\n☑ Done\n[ ] Fix the footer\n",
        "- [x] Done\n  - [ ] Export as CSV\n**Later**\nFix the footer\n",
    ],
)
def test_typed_lists_read_like_a_clean_one(text):
    for transform in (str, *ENCODING_VARIANTS.values()):
        assert parse_list(normalize_text(transform(text)), "todo.md").items == ITEMS


def test_details_stay_with_their_item():
    text = "Notes\n- Export\nas CSV\n  - with a header\n  ```\n  - a,b\n  ```\n- 3.5 is [x](y)\n"
    parsed = parse_list(text, "todo.md")
    assert [item.split() for item in parsed.items] == [
        ["Export", "as", "CSV", "-", "with", "a", "header", "-", "a,b"],
        ["3.5", "is", "[x](y)"],
    ]
    assert [line.number for line in parsed.ignored_lines] == [1]


@pytest.mark.parametrize(
    ("text", "expected_slug"),
    [
        ("Fix the café's $(menu) ../x", "fix-cafes-menu-x"),
        ("Refactor", "refactor-change"),
        ("导出", "new-change"),
    ],
)
def test_slug_is_valid_for_any_title(text, expected_slug):
    assert create_text_request(text).slug == expected_slug
