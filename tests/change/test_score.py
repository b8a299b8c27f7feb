import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.change.derived_fields import infer_change_type
from fab.change.markdown import MarkdownDocument
from fab.change.score import IntakeScore, read_intake_score, score_intake
from fab.change.status import read_status
from tests.support.changes import (
    ASSUMPTIONS_HEADER,
    FORMATTING_VARIANTS,
    format_assumption_row,
    load_change,
    read_directory_contents,
    read_history,
)

ratings = st.tuples(*[st.integers(0, 100)] * 4)


def score_text(text):
    return score_intake(MarkdownDocument(text, "intake.md"))


def test_score_saves_logs_and_reports(repo):
    change = load_change(repo.add_change())
    change.intake_path.write_text(
        ASSUMPTIONS_HEADER
        + format_assumption_row(90)
        + format_assumption_row(65)
        + format_assumption_row(40)
    )
    assert repo.get_output("score", "ab12") == (
        "confidence:\n  certain: 1\n  confident: 1\n  tentative: 1\n  unresolved: 0\n"
        "  score: 3.8\n  delta: +3.8\n  fuzzy: true\n  dimensions:\n    signal: 65.0\n"
        "    reversibility: 65.0\n    competence: 65.0\n    disambiguation: 65.0"
    )
    assert read_status(change).confidence == (1, 1, 1, 0, 3.8)
    assert [(entry["delta"], entry["trigger"]) for entry in read_history(change)] == [
        ("+3.8", "calc-score")
    ]


def test_the_gate_writes_nothing_and_fails_below_three(repo):
    change = load_change(repo.add_change())
    change.intake_path.write_text(ASSUMPTIONS_HEADER + format_assumption_row(20))
    before = read_directory_contents(change.dir)
    assert repo.get_output("score", "--check-gate", "--stage", "intake", "ab12") == (
        "gate: pass\nscore: 3.0\nthreshold: 3.0\nchange_type: feat\n"
        "certain: 0\nconfident: 0\ntentative: 1\nunresolved: 0"
    )
    assert read_directory_contents(change.dir) == before
    change.intake_path.write_text(ASSUMPTIONS_HEADER + format_assumption_row(18))
    result = repo.run_fab("score", "--check-gate", "ab12", code=1)
    assert result.stderr == "ERROR: intake gate failed: score 2.9 below threshold 3.0\n"


def test_without_an_intake_there_is_no_score(run_fab, change):
    change.intake_path.unlink()
    assert "intake.md required for scoring" in run_fab("score", "ab12", code=1)
    assert "intake.md not found" in run_fab("score", "--check-gate", "ab12", code=1)


@pytest.mark.parametrize("cell", [r"a \| b", "`a | b`", "a | b", "not S:99 R:99 A:99 D:99"])
def test_row_is_scored_regardless_of_cell_contents(cell):
    intake_score = score_text(
        ASSUMPTIONS_HEADER + format_assumption_row(90) + format_assumption_row(6, cell)
    )
    assert (intake_score.score, intake_score.is_passing, intake_score.problems) == (2.3, False, ())


@pytest.mark.parametrize(
    "scores", ["S:90 R:90 A:90", "", "S:900 R:90 A:90 D:90", "S:-5 R:1 A:1 D:1"]
)
def test_unreadable_row_is_reported_and_fails_gate(run_fab, change, scores):
    change.intake_path.write_text(
        f"{ASSUMPTIONS_HEADER}{format_assumption_row(90)}| 2 | Certain | This | That | {scores} |\n"
    )
    expected_error = f"{change.intake_path}:6: this Assumptions row has no readable scores"
    assert expected_error in run_fab("score", "--check-gate", "ab12", code=1)
    assert run_fab.stdout.startswith("gate: fail\nscore: 5.0\n")
    run_fab("score", "ab12")
    assert expected_error in run_fab.stderr


def test_composite_on_band_boundary_is_in_higher_band():
    assert IntakeScore(((35, 92, 26, 38),)).confidence == (0, 1, 0, 0, 4.5)


def test_only_the_assumptions_table_is_scored():
    weak = format_assumption_row(0)
    text = (
        f"```\n{ASSUMPTIONS_HEADER}{weak}```\n{ASSUMPTIONS_HEADER}{format_assumption_row(90)}"
        f"<!--\n{weak}-->\n\n1 assumption.\n## Next\n{weak}"
    )
    assert score_text(text) == IntakeScore(((90, 90, 90, 90),))
    assert score_text("# Intake\n").score == 0.0


@pytest.mark.parametrize(
    "file_variant",
    FORMATTING_VARIANTS.values(),
    ids=FORMATTING_VARIANTS,
)
def test_intake_score_is_equal_for_every_file_variant(change, file_variant):
    change.intake_path.write_bytes(
        file_variant(
            ASSUMPTIONS_HEADER + format_assumption_row(90, "Naïve") + format_assumption_row(40)
        ).encode()
    )
    assert read_intake_score(change) == IntakeScore(((90,) * 4, (40,) * 4))


@given(st.lists(ratings, min_size=1, max_size=8), ratings)
def test_one_more_decision_never_raises_the_score(rows, extra):
    before, after = IntakeScore(tuple(rows)), IntakeScore((*rows, extra))
    assert 0 <= after.score <= before.score <= 5
    assert sum(after.confidence[:4]) == len(rows) + 1


@given(st.lists(st.tuples(st.text("ab|\\`:# -é", max_size=12), st.integers(0, 100)), max_size=6))
def test_no_text_in_a_cell_loses_a_row(rows):
    intake_score = score_text(
        ASSUMPTIONS_HEADER + "".join(format_assumption_row(rating, cell) for cell, rating in rows)
    )
    assert intake_score == IntakeScore(tuple((rating,) * 4 for _, rating in rows))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Add a prefix and a debugger", "feat"),
        ("Rename it; a BUG-fix", "fix"),
        ("One must-fix: update the README", "docs"),
        ("Deploy after cleanup", "ci"),
    ],
)
def test_type_is_inferred_from_whole_words(text, kind):
    assert infer_change_type(text) == kind
