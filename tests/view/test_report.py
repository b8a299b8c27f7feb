import re
import shutil
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fab.project import Project
from fab.view.html_report import render_html_report
from fab.view.markdown_report import format_code_span, render_markdown_report
from fab.view.report import build_report
from fab.view.timeline import (
    AttemptSpan,
    build_attempt_spans,
    find_critical_path,
    group_activity_periods,
)
from tests.support.browser import run_chromium
from tests.support.sandbox import Sandbox
from tests.support.scripted_agent import ScriptedAgent

MARKUP_TEXT = "</td></pre><script>document.title=1</script><img src=x> ` ``` {{7*7}}"


@pytest.fixture(scope="module")
def finished_run(tool_directory):
    """Four changes: reworked, paused on a question, dispatched manually, and without evidence."""
    with Sandbox(tool_directory) as sandbox:
        sandbox.create_project()
        agent = ScriptedAgent(sandbox, run={"verify": ["true"]})
        sandbox.add_change("aa11")
        sandbox.add_change("bb22")
        sandbox.add_change("cc33", stage="apply")
        sandbox.add_change("dd44", stage="hydrate")
        (agent.control_directory / "text").write_text(MARKUP_TEXT)
        agent.set_script(
            "aa11.apply",
            """make_edits; write_success; echo '{"type":"result","total_cost_usd":0.5}'""",
        )
        agent.set_script("aa11.review.1", 'write_rejection "$(cat $control_dir/text)"')
        question_lines = '"question: |" "  $(cat $control_dir/text)" "  - [x] forged"'
        agent.set_script("bb22.apply", f"write_result 'status: paused' {question_lines}")
        sandbox.run_fab("dispatch", "start", "cc33", "apply", "--headless")
        sandbox.run_fab("run", "aa11", "bb22", code=1)
        sandbox.run_fab("dispatch", "wait", "cc33", "apply")
        with (sandbox.root / ".fab-run/events.jsonl").open("a") as file:
            file.write('{"cut\n{"time": 1e3, "event": "worker-ended"}\n')
        sandbox.run_fab("report", "--html", sandbox.base / "report.html")
        yield sandbox


def test_markdown_checks_only_items_with_evidence(finished_run):
    markdown = finished_run.get_output("report", "--markdown")
    sections = {
        section[8:12]: section for section in markdown.split("\n## ") if section.startswith("`26")
    }
    checked = {
        key: re.findall(r"^- \[x\] ([a-z ]+):", section, re.M) for key, section in sections.items()
    }
    assert checked == {
        "aa11": ["intake", "apply", "review", "hydrate", "last verification"],
        "bb22": ["intake"],
        "cc33": ["intake"],
        "dd44": ["intake"],
    }
    assert "- [ ] review: marked done, with no evidence" in sections["dd44"]
    assert "next: `fab run aa11 --land`" in sections["aa11"]
    assert "next: `fab pause resolve bb22 --answer TEXT`" in sections["bb22"]
    tree = finished_run.root / re.search("Relative paths are in `(.*)`", sections["aa11"])[1]
    assert all(
        (tree / path).exists() for path in re.findall(r"\(`(.*)`\)$", sections["aa11"], re.M)
    )
    assert "| `all` | 7 |" in markdown
    assert not re.search("<script|<img", MarkdownIt().render(markdown))


def test_html_lists_every_attempt_and_escapes_text(finished_run):
    path = finished_run.base / "report.html"
    html = path.read_text()
    assert len(re.findall('class="bar ', html)) == 7
    assert "review 1: rejected" in html
    assert "$1.00" in html
    assert "1 events could not be read" in html
    assert html.count("&lt;script&gt;") >= 2
    assert not re.search(r"<script|<img|<link|https?://|url\(", html)
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.system
def test_chromium_renders_the_page_without_running_scripts(finished_run):
    result = run_chromium(
        finished_run, finished_run.base / "report.html", "--dump-dom", "--enable-logging=stderr"
    )
    assert "<title>fab report: repo</title>" in result.stdout
    assert len(re.findall('class="bar ', result.stdout)) == 7
    assert not re.search("<script|<img", result.stdout)
    assert "CONSOLE" not in result.stderr


def test_report_survives_deleted_dispatch_directories(finished_run, sandbox):
    shutil.rmtree(sandbox.root)
    shutil.copytree(
        finished_run.root, sandbox.root, ignore=shutil.ignore_patterns(".fab-dispatch", ".git")
    )
    worktree = Project(finished_run.root).find_worktree("260101-aa11-add-thing")
    shutil.copytree(worktree.changes_dir, sandbox.root / "fab/changes", dirs_exist_ok=True)
    report = build_report(Project(sandbox.root), None)
    assert (report.total.attempt_count, report.total.cost_usd) == (6, 1.0)
    assert [each.reasons for each in report.incidents] == [(MARKUP_TEXT,)]
    assert "- [x] review: a run accepted attempt 2" in render_markdown_report(report)


def test_report_of_a_project_without_runs(current_repo):
    report = build_report(Project(current_repo.root), None)
    assert "No worker ran" in render_html_report(report)
    assert "Nothing." in render_markdown_report(report)
    assert not (current_repo.root / ".fab-run").exists()


@given(st.text("a`*[]<>|\\#-\n\r\x1b ", max_size=12))
def test_quoted_text_is_one_code_span(text):
    (inline,) = MarkdownIt().parseInline(format_code_span(text))
    assert [token.type for token in inline.children] == ["code_inline"]


def create_span(change, start_s, end_s):
    return AttemptSpan(change, "apply", 1, start_s, end_s, "success")


def test_critical_path_follows_a_dependency_or_else_a_slot():
    a1, a2, b, c = (
        create_span("a", 0, 4),
        create_span("a", 5, 8),
        create_span("b", 0, 9),
        create_span("c", 10, 20),
    )
    assert find_critical_path([a1, b, a2, c], {"c": ["a"]}) == [a1, a2, c]
    assert find_critical_path([a1, b, a2, c], {}) == [b, c]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9000), st.integers(0, 900))))
def test_periods_contain_every_attempt_and_critical_paths_do_not_overlap(samples):
    spans = [create_span(change, start, start + duration) for change, start, duration in samples]
    periods = group_activity_periods(spans, {"a": ["b"], "b": ["a"]})
    assert sum(len(period.spans) for period in periods) == len(spans)
    for period in periods:
        assert period.critical_path[-1].end_s == period.end_s
        assert all(one.end_s <= other.start_s for one, other in pairwise(period.critical_path))


def test_losing_candidate_ends_when_another_wins():
    started = {"event": "worker-started", "change": "a", "stage": "apply", "attempt": 1, "time": 1}
    ended = started | {"event": "worker-ended", "duration_s": 2, "outcome": "success", "time": 3}
    events = [started | {"candidate": 1}, started | {"candidate": 2}, ended | {"candidate": 1}]
    spans = build_attempt_spans([*events, {"event": "race-won", "change": "a", "time": 4}])
    assert [(s.candidate, s.end_s, s.outcome) for s in spans] == [
        (1, 3, "success"),
        (2, 4, "outrun"),
    ]
