"""Diffs and Markdown as HTML."""

import re
from html import unescape

from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

from fab.web.diff_view import PAGE_LINE_COUNT, parse_patch
from fab.web.rendering import render_markdown


def test_lines_of_a_real_diff_have_their_paths_and_numbers(repo):
    repo.write_file("a b/old.py", "".join(f"line_{n} = {n}\n" for n in range(20)))
    repo.write_file("dashes.txt", "one\n-- a/two\nthree")
    repo.commit_all()
    repo.run_git("mv", "a b/old.py", "a b/né.py")
    repo.write_file("dashes.txt", "one\n++ b/two\nthree")
    repo.write_file('b/"é".bin', b"\0")
    repo.write_file("long.txt", "x\n" * PAGE_LINE_COUNT)
    repo.write_file("z.txt", "left\u202eright\n")
    repo.commit_all()
    diff = parse_patch(repo.run_git("diff", "HEAD^"))
    assert list(diff.start_indexes) == ["a b/né.py", 'b/"é".bin', "dashes.txt", "long.txt", "z.txt"]
    assert [line[1:] for line in diff.lines if line.path == "dashes.txt"][1:5] == [
        ("context", "one", 1, 1),
        ("removed", "-- a/two", 2, 0),
        ("added", "++ b/two", 0, 2),
        ("context", "three", 3, 3),
    ]
    assert (diff.page_count, diff.find_page("long.txt"), diff.find_page("z.txt")) == (2, 1, 2)
    assert diff.highlight_page(2)[-1][1][-1][1] == "left⟨U+202E⟩right"


@given(
    st.sampled_from(["a.py", "a.html", "a.md", "a.unknown"]),
    st.lists(st.tuples(st.sampled_from("+- "), st.text("<b>&\"'#/* \tx`", max_size=12))),
)
def test_highlighting_keeps_the_text_of_each_line(path, lines):
    body = "".join(f"{sign}{text}\n" for sign, text in lines)
    diff = parse_patch(f"diff --git a/{path} b/{path}\n@@ -1 +1 @@\n{body}")
    markups = [str(escape(markup)) for _, markup in diff.highlight_page(1)[0][1][1:]]
    texts = [re.sub(r'<span class="[\w -]+">|</span>', "", markup) for markup in markups]
    assert "<" not in "".join(texts)
    assert list(map(unescape, texts)) == [text for _, text in lines]


def test_markdown_has_no_html_images_or_script_links():
    html = render_markdown("- [x] <b>a</b> ![b](/b.png) [c](javascript:void(0))\n\n<p>d</p>")
    assert "checkbox" in html
    assert not re.search(r"<b>|<img|href=\"javascript|<p>d", html)
