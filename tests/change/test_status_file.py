import json

import pytest

from fab.change.status import parse_status, read_status
from supervisor.errors import BadFileError
from tests.support.changes import ENCODING_VARIANTS, PLAN, load_change

OLD = """\
id: 0123
name: 260101-0123-old-one
created: 2026-02-11T00:00:00+05:30
stage: archive  # Nobody reads this.
progress:
  intake: done
  spec: done
  apply: done
checklist:
  generated: true
  path: checklist.md
  completed: 17
  total: 18
confidence:
  score: 4
  indicative: true
stage_metrics:
  spec: {iterations: 1}
last_updated: 2026-02-12T13:00:00Z
"""


@pytest.mark.parametrize(
    ("query", "text", "value"),
    [
        ("current-stage", "review", {"stage": "review"}),
        ("display-stage", "review:active", {"stage": "review", "state": "active"}),
        ("get-issues", "", []),
        ("get-prs", "", []),
        ("get-summary", "", {"summary": ""}),
        (
            "plan",
            "generated:false\ntask_count:0\nacceptance_count:3\nacceptance_completed:1",
            {"generated": False, "task_count": 0, "acceptance_count": 3, "acceptance_completed": 1},
        ),
        (
            "confidence",
            "certain:0\nconfident:0\ntentative:0\nunresolved:0\nscore:0.0",
            {"certain": 0, "confident": 0, "tentative": 0, "unresolved": 0, "score": 0},
        ),
    ],
)
def test_query_prints_text_or_json(run_fab, current_repo, query, text, value):
    (current_repo.add_change(stage="review") / "plan.md").write_text(PLAN)
    assert run_fab("status", query, "ab12") == text
    assert run_fab("status", query, "ab12", "--json") == json.dumps(value, indent=2)


def test_the_stage_lists_are_in_pipeline_order(repo):
    repo.add_change(stage="apply")
    stages = repo.get_json("status", "all-stages", cwd=repo.home)
    assert stages == ["intake", "apply", "review", "hydrate", "ship", "review-pr"]
    assert repo.get_json("status", "progress-map", "ab12")[1] == {
        "stage": "apply",
        "state": "active",
    }
    assert repo.get_output("status", "progress-map", "ab12").startswith(
        "intake:done\napply:active\n"
    )
    assert repo.get_output("status", "progress-line", "ab12") == "intake → apply ⏳"


def test_setters_change_only_their_own_lines(run_fab, current_repo, change):
    before = change.status_path.read_text().splitlines()
    for _ in range(2):
        run_fab("status", "add-issue", "ab12", "0123")
        run_fab("status", "add-pr", "ab12", "https://example.com/1")
    current_repo.run_fab("status", "set-summary", "ab12", "a: b")
    run_fab("status", "set-confidence-fuzzy", "ab12", 0, 0, 0, 0, "3.55", 10, 20.25, 30, 40)
    after = change.status_path.read_text().splitlines()
    assert [line.strip() for line in after[:-1] if line not in before] == [
        *("issues:", '- "0123"', "score: 3.5", "fuzzy: true", "dimensions:", "signal: 10.0"),
        *("reversibility: 20.2", "competence: 30.0", "disambiguation: 40.0"),
        *("prs:", "- https://example.com/1", "summary: 'a: b'"),
    ]
    run_fab("status", "set-summary", "ab12", "")
    run_fab("status", "set-confidence", "ab12", 1, 2, 3, 4, 5, "--indicative")
    status = read_status(change)
    assert "summary" not in status.fields
    assert tuple(status.fields["confidence"].values()) == (1, 2, 3, 4, 5.0)


@pytest.mark.parametrize("text", ["null", "1e10", "naïve 🎉", "two\nlines", " # x", "{a: [b"])
def test_summary_round_trips(run_fab, change, text):
    run_fab("status", "set-summary", "ab12", text)
    assert json.loads(run_fab("status", "get-summary", "ab12", "--json")) == {"summary": text}


def test_control_characters_never_reach_the_terminal(run_fab, change):
    run_fab("status", "set-summary", "ab12", "\x1b[2Jclear")
    assert run_fab("status", "get-summary", "ab12") == "clear"


@pytest.mark.parametrize(
    ("args", "expected_error"),
    [
        ("set-change-type ab12 other", "Invalid change type 'other' (valid: feat, fix,"),
        ("set-acceptance ab12 total 1", "Invalid plan field 'total'"),
        ("set-acceptance ab12 generated 1", "(expected true/false)"),
        ("set-acceptance ab12 task_count 1.5", "(expected non-negative integer)"),
        ("set-confidence ab12 1 x 3 4 5", "'x' for field 'confident'"),
        ("set-confidence ab12 1 2 3 4 nan", "'nan' for field 'score' (expected 0 to 5)"),
        ("set-checklist ab12 --total 1", '"set-checklist" is now "set-acceptance"'),
    ],
)
def test_invalid_value_is_rejected(run_fab, change, args, expected_error):
    assert expected_error in run_fab("status", *args.split(), code=1)


def test_an_old_file_is_converted_and_loses_nothing_else(run_fab, current_repo):
    path = current_repo.write_file("fab/changes/260101-0123-old-one/.status.yaml", OLD)
    assert run_fab("status", "plan", "0123").endswith("count:18\nacceptance_completed:17")
    run_fab("status", "start", "0123", "review")
    removed_lines = [
        line for line in OLD.splitlines()[:-1] if line not in path.read_text().splitlines()
    ]
    assert removed_lines == [
        *("checklist:", "  path: checklist.md", "  completed: 17", "  total: 18"),
        "  indicative: true",
    ]
    assert read_status(load_change(path.parent)).plan == (True, 0, 18, 17)


@pytest.mark.parametrize("file_variant", ENCODING_VARIANTS.values(), ids=ENCODING_VARIANTS)
def test_file_variants_are_read_and_written_identically(run_fab, change, file_variant):
    clean, text = read_status(change), change.status_path.read_text()
    change.status_path.write_bytes(file_variant(text.replace("active", "Active")).encode())
    change.status_path.chmod(0o640)
    assert read_status(change).progress == clean.progress
    run_fab("status", "finish", "ab12", "intake")
    assert run_fab("status", "display-stage", "ab12") == "apply:active"
    assert change.status_path.read_bytes().decode().startswith(file_variant(text)[:60])
    assert change.status_path.stat().st_mode & 0o777 == 0o640


def test_truncated_file_is_rejected(change):
    text = change.status_path.read_text()
    for length in range(text.index("last_updated")):
        with pytest.raises(BadFileError, match=r"\.status\.yaml"):
            parse_status(text[:length], change.status_path)


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("apply: pending", "apply: nearly", ":9: Invalid state 'nearly' for stage apply"),
        ("apply: pending", "Apply: done", ":9: `progress.Apply` should be in lower case"),
        ("    apply:", "\tapply:", ":9: is indented with a tab"),
        ("task_count: 0", "task_count: many", ":16: `plan.task_count` should be a whole number"),
        ("issues: []", "issues: DEV-1", ":6: `issues` should be a list"),
        ("metrics: {}", "metrics: {apply: 3}", ":25: `stage_metrics.apply` should be `key: value`"),
        ("prs: []", "<<<<<<< HEAD\nprs: []\n=======\n>>>>>>> b", ":26: holds merge-conflict"),
        ("last_updated:", "#", ":27: has no `last_updated`, so it was probably truncated; restore"),
        ("prs: []", "prs: " + "[" * 5000, ":26: is nested over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_corrupt_file_is_reported_with_line_number_and_not_modified(
    run_fab, change, old, new, expected_error
):
    text = change.status_path.read_text().replace(old, new)
    change.status_path.write_text(text)
    for args in (("status", "current-stage"), ("status", "refresh"), ("preflight",)):
        assert f"{change.status_path}{expected_error}" in run_fab(*args, "ab12", code=1)
    assert change.status_path.read_text() == text


def test_validation_lists_every_violation(run_fab, change):
    assert run_fab("status", "validate-status-file", "ab12") == ""
    text = change.status_path.read_text().replace("ship: pending", "ship: ready")
    change.status_path.write_text(text.replace("apply: pending", "apply: active"))
    expected_error = (
        "State 'ready' not allowed for stage ship; Multiple stages are active (expected 0 or 1)"
    )
    assert run_fab("status", "validate-status-file", "ab12", code=1) == f"ERROR: {expected_error}"
    assert run_fab("preflight", code=1).endswith(f"ERROR: Invalid .status.yaml: {expected_error}")
