import json
from pathlib import Path

import pytest

from fab.run_state.results import build_result_schema, parse_status_line, read_result
from supervisor.errors import BadFileError

PASS = "status: success\nverdict: pass\n"


@pytest.fixture
def read_text(tmp_path):
    def read_result_text(text, stage="review"):
        (path := tmp_path / "result.yaml").write_text(text)
        return read_result(path, stage)

    return read_result_text


@pytest.mark.parametrize(
    "text",
    [
        "must_fix: [data loss]",
        "must-fix: data loss",
        "mustFix:\n- data loss",
        "Blocking Issues: [data loss]",
        "findings: {blocking: [data loss]}",
        "findings: {must_fix: [], Must-Fix: [data loss]}",
        "findings: {should_fix: {must_fix: [data loss]}}",
        "review: {round: {must_fix: [data loss]}}",
        "findings:\n- {severity: must_fix, text: data loss}",
        "issues:\n- {blocking: true, text: data loss}",
        "findings: {should_fix: ['[MUST FIX] data loss']}",
        "findings:\n  should_fix:\n  - (must-fix) a.py: data loss",
        "summary: |\n  Fine.\n  must_fix:\n  - data loss",
    ],
)
def test_a_must_fix_in_any_position_fails_the_review(read_text, text):
    result = read_text(PASS + text)
    assert result.is_rejection
    assert ["data loss" in finding for finding in result.findings.must_fix] == [True]


def test_a_nested_verdict_fails_the_review(read_text):
    assert read_text(PASS + "review: {verdict: FAIL}").is_rejection


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("verdict: fail", ":3: .* appears twice"),
        ("Verdict: fail", ":3: .* appears twice"),
        ("findings: {must_fix: [a]}\nFindings: {}", ":4: .* appears twice"),
        ("FINDINGS: {major: [a]}", ":3: `findings` should be"),
        ("---\nmust_fix: [a]", "second YAML document"),
        ("findings: {major: [a]}", "`findings` should be lists under must_fix"),
        ("findings: [{severity: high, text: a}]", "`findings` should be lists under must_fix"),
    ],
)
def test_an_ambiguous_review_is_refused(read_text, text, cause):
    with pytest.raises(BadFileError, match=cause):
        read_text(PASS + text)


@pytest.mark.parametrize(
    "text",
    [
        "must_fix: []",
        "must_fix_count: 0\nblocking: false",
        "findings: none",
        "findings: {must_fix: None, nits: [a], major: []}",
        "findings: [{severity: should_fix, text: a}]",
        "summary: 'No must-fix findings; the earlier must_fix: a.py is resolved.'",
        "summary: 'Must-fix: none.'",
    ],
)
def test_a_review_without_a_must_fix_passes(read_text, text):
    assert not read_text(PASS + text).is_rejection


def test_a_passing_status_line_does_not_override_a_must_fix():
    assert parse_status_line("Must-fix: data loss\nSTATUS: pass", "review")["verdict"] == "fail"
    assert parse_status_line("Must-fix: none\nSTATUS: pass", "review")["verdict"] == "pass"


def test_published_schema_is_current():
    path = Path(__file__).parents[2] / "docs/schemas/result.json"
    assert json.loads(path.read_text()) == build_result_schema(), "run `python docs/generate.py`"


def test_unquoted_values_are_read_as_text(read_text):
    result = read_text("status: Failure\nsummary: {a.py: 3}\nFailed-Task: 7", "apply")
    assert (result.status, result.summary, result.failed_task) == ("failure", "a.py: 3", "7")


def test_resolved_paths_are_read_as_text_and_written_back(read_text):
    result = read_text("status: success\nresolved: [logo.png, 010]", "apply")
    assert result.resolved == ("logo.png", "010")
    assert read_text(result.to_yaml(), "apply") == result


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("status: success\nsummary: Added export: CSV", "Added export: CSV"),
        ("status: Completed\nsummary: `a` is new,\n  see: b\nstage: apply", "`a` is new, see: b"),
        ('status: done\nsummary: "a" is new', '"a" is new'),
        ("```yaml\nstatus: ok\nsummary: a: b\n```\n", "a: b"),
        ('Here is the result:\n\n```json\n{"status": "success"}\n```', ""),
        ("result:\n\tstatus: success\n\tsummary: a", "a"),
        ("status: success\nsummary: |\n  ```\n  a: b: c\n  ```\nnote: a: b", "```\na: b: c\n```"),
    ],
)
def test_an_unambiguous_success_is_accepted(read_text, text, summary):
    result = read_text(text, "apply")
    assert (result.status, result.summary) == ("success", summary)


@pytest.mark.parametrize(
    ("text", "must_fix", "should_fix"),
    [
        (PASS + "findings: {must_fix: [None found], should_fix: [No issues.]}", [], []),
        ("verdict: Approved\nfindings:\n- should_fix: a\n- must_fix: []", [], ["a"]),
        ("status: pass\nshould_fix:\n- a.py:3: b: c", [], ["a.py:3: b: c"]),
        (PASS + "findings:\n- [should-fix] a", [], ["[should-fix] a"]),
        ("status: failed\nverdict: changes_requested\nfindings: [a]", ["a"], []),
        (PASS + "must_fix: [None of the tests pass]", ["None of the tests pass"], []),
        (PASS + "must_fix:\n- #12 is open", ["#12 is open"], []),
        (PASS + "summary: 'Must-fix: none is closed'", ["Must-fix: none is closed"], []),
    ],
)
def test_unambiguous_findings_are_accepted(read_text, text, must_fix, should_fix):
    result = read_text(text)
    assert (result.status, result.is_rejection) == ("success", bool(must_fix))
    assert (result.findings.must_fix, result.findings.should_fix) == (must_fix, should_fix)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("status: success\nverdict: pass?", ':2: `verdict` should be pass or fail, but is "pass'),
        ("```\nstatus: mostly done\n```", ':2: `status` should be .* but is "mostly done"'),
        ("status: completed", "has no `verdict`"),
        (f"```\n{PASS}```\nMust-fix: data loss", "outside its code fence"),
        (PASS + "summary: a: b\n  must_fix: [data loss]", ":3: is not valid YAML"),
        (PASS + 'summary: "truncated', "is not valid YAML"),
    ],
)
def test_a_doubtful_review_is_refused_with_the_exact_error(read_text, text, cause):
    with pytest.raises(BadFileError, match=cause):
        read_text(text)
