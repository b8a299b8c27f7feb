import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.change.markdown import MAX_BYTES, MarkdownDocument
from fab.change.plan import parse_plan, read_plan
from supervisor.errors import BadFileError
from tests.support.changes import FORMATTING_VARIANTS, PLAN

PIECES = [
    *("## Tasks", "## Acceptance", "## Verification", "### Human", "- [ ] a", "- [X] b", "text"),
    *("", "```", "````", "~~~sh", "~~~", "<!--", "-->", "- `true`", "a \\", "'", "`", "#"),
]
lines = st.lists(st.sampled_from(PIECES), max_size=25)


def parse_plan_text(text):
    return parse_plan(MarkdownDocument(text, "plan.md"))


def test_items_record_line_number_and_heading():
    plan = parse_plan_text(PLAN)
    assert plan.tasks == (
        ("T001 Write it", True, 6, "Phase 1"),
        ("T002 Test it", False, 7, "Phase 1"),
    )
    assert [item.heading for item in plan.acceptance] == ["", "Human", "Human"]


def test_fences_comments_and_nested_items_do_not_count():
    text = (
        "## Tasks (revised)\n- [X] One\n  - [ ] inner\n````md\n```\n- [ ] sample\n## Notes\n````\n"
        "<!--\n- [ ] dropped\n-->\n* [ ] Two\n## Tasksmith\n- [ ] other\n"
    )
    assert [item[:2] for item in parse_plan_text(text).tasks] == [("One", True), ("Two", False)]


def test_no_break_spaces_in_a_command_read_as_plain_ones():
    plan = parse_plan_text("## Verification\n```sh\nmake\xa0test\n```")
    assert plan.verification_commands == ("make test",)


def test_unclosed_fence_hides_no_items():
    assert len(parse_plan_text(f"```\n{PLAN}").acceptance) == 3


@pytest.mark.parametrize(
    "file_variant",
    FORMATTING_VARIANTS.values(),
    ids=FORMATTING_VARIANTS,
)
def test_plan_counts_are_equal_for_every_file_variant(change, file_variant):
    change.plan_path.write_bytes(file_variant(PLAN.removeprefix("# Plan\n\n")).encode())
    assert read_plan(change).get_counts() == parse_plan_text(PLAN).get_counts()


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (b"## Tasks\n<<<<<<< HEAD\n- [x] a\n=======\n", ":2: holds merge-conflict markers"),
        (b"## Tasks\n- [ ] caf\xe9\n", ":2: is not UTF-8 text"),
        (b"\n" * (MAX_BYTES + 1), ": is over the limit of 2 MiB"),
    ],
    ids=["conflict", "encoding", "size"],
)
def test_unreadable_plan_is_reported_and_only_preflight_continues(
    run_fab, change, data, expected_error
):
    change.plan_path.write_bytes(data)
    assert f"plan.md{expected_error}" in run_fab("status", "finish", "ab12", "intake", code=1)
    assert "display_stage: intake" in run_fab("preflight", "ab12")
    assert f"plan.md{expected_error}" in run_fab.stderr


@given(lines)
def test_arbitrary_text_parses_consistently_or_fails_with_line_number(texts):
    plan = parse_plan_text("\n".join(texts))
    for item in (*plan.tasks, *plan.acceptance):
        assert texts[item.line_number - 1] == ("- [X] b" if item.is_checked else "- [ ] a")
    try:
        assert all(command.strip() for command in plan.verification_commands)
    except BadFileError as error:
        assert str(error).split(":")[1].isdigit()


@given(lines)
def test_nothing_inside_a_fence_changes_the_counts(texts):
    fenced = "\n".join(["`````", *texts, "`````", "- [ ] T002"])
    assert (
        parse_plan_text(PLAN.replace("- [ ] T002", fenced)).get_counts()
        == parse_plan_text(PLAN).get_counts()
    )


@pytest.mark.parametrize(
    ("section", "commands"),
    [
        ("```sh\n# why\n$ make test\n\nRscript a.R\n```", ["make test", "Rscript a.R"]),
        ("```console\n$ make\nok\n```\n```json\n{}\n```", ["make"]),
        ("```\npytest \\\n  -q &&\n  ruff check .\n```", ["pytest \\\n  -q &&\n  ruff check ."]),
        (
            "```\npython3 -c '\nprint(1)\n' # it's one\n```",
            ["python3 -c '\nprint(1)\n' # it's one"],
        ),
        ("- `make`\n1. [x] `ls -l` — lists `a`\n* ``echo `id` ``", ["make", "ls -l", "echo `id`"]),
        (
            "Run these:\ngo test ./...\nCI=1 ./check\n! grep -q x a",
            ["go test ./...", "CI=1 ./check", "! grep -q x a"],
        ),
        (
            "ruff check .\ngrep -q 'it is the end.' a\n(cd a && make)",
            ["ruff check .", "grep -q 'it is the end.' a", "(cd a && make)"],
        ),
        ("# rm -rf a\n<!-- rm -rf b -->\n<!--\nrm -rf c\n-->\n### More", []),
        ("Check by hand that we never\nrm the folder\n\nmake sure the tests pass\nnone\nN/A", []),
        ("- Never run `rm -rf a`\n- `a.py` has the code\n- rm it later\n> rm a\n| rm | a |", []),
    ],
)
def test_verification_parses_commands_and_ignores_prose(section, commands):
    assert (
        list(parse_plan_text(f"## Verification\n{section}\n## Notes\nls\n").verification_commands)
        == commands
    )


@pytest.mark.parametrize(
    ("section", "expected_error"),
    [
        ("```sh\nmake", ":2: a code fence or comment under `## Verification` is never closed"),
        ("- `make test", ":2: a backtick"),
        ("```\necho 'a\n```\n", ":3: a command under `## Verification` is unfinished"),
        ("```\nfor a in b; do\n  ls\ndone\n```", ":3: each line under `## Verification` runs in"),
        ("```\ncat <<'END'\nrm a\nEND\n```", ":3: each line under `## Verification` runs in"),
        ("```\n<<<<<<< HEAD\nmake\n```", ":3: holds merge-conflict markers"),
    ],
)
def test_malformed_verification_fails_only_when_commands_are_read(section, expected_error):
    plan = parse_plan_text(f"## Verification\n{section}")
    with pytest.raises(BadFileError, match=f"^plan.md{expected_error}"):
        _ = plan.verification_commands
